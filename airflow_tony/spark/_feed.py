"""The driver's side of a feed. It does what the run's chief asks for, until the run ends."""

import logging
import threading
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from pyspark.sql import DataFrame

from airflow_tony._core.client.client import Client
from airflow_tony._core.client.handle import RunHandle
from airflow_tony._core.client.status import Observation, Status, UnknownRunError
from airflow_tony._core.client.status_text import require_success
from airflow_tony._core.drivers.models import seconds_of
from airflow_tony._core.job.model import input_variable
from airflow_tony._errors import InputError, TonyError
from airflow_tony.spark._frames import Frame
from airflow_tony.spark._tasks import cancel, tagged
from airflow_tony.training._live.client import TaskClient

if TYPE_CHECKING:
    from airflow_tony._core.run_store.endpoints import ChiefEndpoint

_LOG = logging.getLogger("airflow_tony")
_POLL_SECONDS = 0.5
_STATUS_SECONDS = 2.0
_MOST_UNREACHABLE_PASSES = 3


def feed(
    data: DataFrame | Mapping[str, DataFrame],
    run: str,
    *,
    client: Client | None = None,
    sort: bool | None = None,
    timeout: str | timedelta = "10m",
) -> Status:
    """Send the rows to the run's inputs of `mode: feed`, as often as its script reads them. Returns at its success.

    `data` is a DataFrame, or one for each input's name. Raises TonyError if the run fails, and fails the run if Spark
    does. `timeout` is how long to wait for the run to be submitted, or to be tried again.
    """
    handle, seconds = (client or Client()).run(run), seconds_of("timeout", timeout)
    seen = _await_run(handle, seconds)
    return require_success(seen.status if seen.status.has_ended else feed_live_run(handle, seen, data, sort, seconds))


def feed_live_run(
    run: RunHandle, seen: Observation, data: DataFrame | Mapping[str, DataFrame], sort: bool | None, seconds: float
) -> Status:
    feeder = _Feeder(run, seen, _frames(data, run.details.plan(seen).inputs, sort), seconds)
    try:
        return feeder.feed()
    except BaseException as error:
        cause = str(error).strip()[-2000:] or type(error).__name__
        run.fail_feed(f"Its feed failed: {cause}", feeder.seen.claim.number)
        raise


def _frames(data: Any, inputs: Mapping[str, Any], sort: bool | None) -> dict[str, Frame]:
    fed = [each.uri.partition(":")[2] for each in inputs.values() if each.mode == "feed"]
    if not isinstance(data, Mapping):
        if len(fed) > 1:
            raise InputError(
                f"The job has several inputs to feed. Pass a dict with a DataFrame for each: {', '.join(fed)}."
            )
        data = {fed[0] if fed else "the DataFrame": data}
    if unknown := [name for name in data if name not in fed]:
        raise InputError(f"The job has no input of mode: feed for {unknown[0]}. It has {', '.join(fed) or 'none'}.")
    return {input_variable(name): Frame(name, frame, sort) for name, frame in data.items()}


def _await_run(run: RunHandle, seconds: float) -> Observation:
    """One that has ended may be about to be tried again, as when both tasks of a DAG are."""
    deadline, has_said = time.monotonic() + seconds, False
    while time.monotonic() < deadline:
        with suppress(UnknownRunError):
            seen = run.observe()
            if not (seen.status.has_ended or seen.is_stopping):
                return seen
        if not has_said:
            _LOG.warning("Waiting up to %g s for run %s to be submitted or retried", seconds, run.run)
        has_said = True
        time.sleep(_POLL_SECONDS)
    return run.observe()


class _Transfer(NamedTuple):
    wanted: dict[str, Any]
    endpoint: "ChiefEndpoint"
    tag: str
    outcome: "Future[str | None]"  # why a task could not reach the chief


class _Feeder:
    """Spark works in another thread, so that this one keeps answering for it."""

    def __init__(self, run: RunHandle, seen: Observation, frames: dict[str, Frame], seconds: float) -> None:
        self._run, self.seen, self._frames, self._seconds = run, seen, frames, seconds
        self._watcher = run.watch(self._follow_chief)
        self._endpoint: ChiefEndpoint | None = None
        self._chief: TaskClient | None = None
        self._transfer: _Transfer | None = None
        self._unreachable: list[ChiefEndpoint] = []
        self._seen_at = self._answered_at = time.monotonic()
        self._pool = ThreadPoolExecutor(1)

    def feed(self) -> Status:
        try:
            while not self._has_ended():
                self._check_transfer()
                if (wanted := self._ask_chief()) is None:
                    time.sleep(_POLL_SECONDS)
                elif self._transfer and (self._transfer.wanted, self._transfer.endpoint) != (wanted, self._endpoint):
                    self._cancel_transfer()
                elif wanted and not self._transfer and self._endpoint:
                    tag = f"tony-{uuid.uuid4().hex}"
                    outcome = self._pool.submit(self._serve, wanted, self._endpoint, tag)
                    self._transfer = _Transfer(wanted, self._endpoint, tag, outcome)
            return self.seen.status
        finally:
            self._cancel_transfer()
            self._pool.shutdown(wait=False)

    def _has_ended(self) -> bool:
        now = time.monotonic()
        if (self._chief and now - self._seen_at < _STATUS_SECONDS) or not (seen := self._watcher.poll()):
            return False
        self.seen, self._seen_at = seen, now
        if seen.is_renewable:  # whoever waits for it submits it again
            return now - self._answered_at > self._seconds
        return seen.status.has_ended

    def _follow_chief(self, _: Observation) -> None:
        endpoint = self._run.details.chief_endpoint()
        if endpoint != self._endpoint or not self._chief:
            self._endpoint, self._chief = endpoint, TaskClient(msgspec.to_builtins(endpoint)) if endpoint else None

    def _ask_chief(self) -> dict[str, Any] | None:
        try:
            known = self._transfer.wanted if self._transfer else {}
            wanted = self._chief.ask("wants", variables=list(self._frames), known=known) if self._chief else None
        except ConnectionError:
            self._chief = None
            return None
        self._answered_at = time.monotonic()
        return None if wanted is None else dict(wanted)

    def _serve(self, wanted: dict[str, Any], endpoint: "ChiefEndpoint", tag: str) -> str | None:
        frame, details = self._frames[wanted["variable"]], msgspec.to_builtins(endpoint)
        try:
            with tagged(frame.spark, tag), closing(TaskClient(details)) as chief:
                if "request" not in wanted:
                    chief.exchange("sample", frame.sample(), variable=wanted["variable"])
                    return None
                results = frame.send(details, wanted)
                if all("sent" in each for each in results):
                    chief.ask("end", request=wanted["request"], sent={each["origin"]: each["sent"] for each in results})
                return next((each["unreachable"] for each in results if "unreachable" in each), None)
        except ConnectionError as error:
            if type(error) is not ConnectionError:  # py4j's, from a JVM that has died
                raise
            return str(error)

    def _check_transfer(self) -> None:
        if self._transfer and self._transfer.outcome.done():
            transfer, self._transfer = self._transfer, None
            cause = transfer.outcome.result()
            self._unreachable = [*self._unreachable, transfer.endpoint] if cause else []
            if self._unreachable.count(transfer.endpoint) >= _MOST_UNREACHABLE_PASSES:
                raise TonyError(f"Spark's driver can reach the job's chief, but its executors cannot. {cause}")

    def _cancel_transfer(self) -> None:
        """Repeatedly, since its Spark job may not have begun yet."""

        def cancel_until_done(transfer: _Transfer) -> None:
            with suppress(Exception):  # Spark has gone
                while not (transfer.outcome.cancel() or wait([transfer.outcome], _POLL_SECONDS).done):
                    cancel(self._frames[transfer.wanted["variable"]].spark, transfer.tag)

        if self._transfer:
            threading.Thread(target=cancel_until_done, args=(self._transfer,), daemon=True).start()
        self._transfer = None
