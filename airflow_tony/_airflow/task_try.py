"""One try of an operator's task: its job is submitted, followed, and stopped with the task."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow_tony._airflow.config import lease_of, time_left
from airflow_tony._airflow.connection import new_client, read_settings
from airflow_tony._airflow.identity import data_date_of, owner_of, reader_of, request_of, run_name_of, sweep_of
from airflow_tony._airflow.lineage import LineageDataset, inputs_of
from airflow_tony._airflow.links import LinkPublisher
from airflow_tony._airflow.mlflow import MlflowTarget, send_ended
from airflow_tony._airflow.results import announce, xcom_result
from airflow_tony._airflow.run_monitor import RunMonitor
from airflow_tony._airflow.run_reference import (
    INTENDED_XCOM_KEY,
    PROBLEM_XCOM_KEY,
    XCOM_KEY,
    RunReference,
    no_access_text,
)
from airflow_tony._airflow.stopping import is_abandoned, stop
from airflow_tony._airflow.task_log import BATCH_LINES, TaskLog, escape_groups
from airflow_tony._airflow.version_compat import (
    AirflowException,
    AirflowFailException,
    AirflowTaskTimeout,
    BaseOperator,
    Instance,
    redact,
)
from airflow_tony._core.client.handle import TryRecord
from airflow_tony._core.client.status import Observation
from airflow_tony._core.client.status_text import ending_text
from airflow_tony._core.job.model import Job, with_absolute_paths
from airflow_tony._core.job.names import check_run_name
from airflow_tony._errors import InputError, NotYetError, TonyError

_LONGEST_PROBLEM = 4000
_ANSWER_SECONDS = 2.0  # of the five that Airflow gives on_kill
_NO_RETRY = "The task failed without using its retries, because a retry would fail in the same way.\n"


class _Interrupted(BaseException):
    """Ends `execute` from a signal handler. No `except Exception` on the way may swallow it."""


class TaskTry:
    """Call `submitting` or `resume` first."""

    def __init__(self, operator: BaseOperator, context: Any, conn_id: str) -> None:
        self._operator = operator
        self._context = context
        self._conn_id = conn_id
        self.instance = Instance.of(context["ti"])
        self.reference: RunReference | None = None
        self._is_active = self._was_deferred = self._has_submitted = False
        self.inputs: list[LineageDataset] = []
        self.outputs: list[LineageDataset] = []

    @property
    def default_job_name(self) -> str:
        """`tony clean` keeps the latest success of each name, so two tasks must not share one."""
        dag_id, _, task_id, map_index = self.instance
        return (f"{dag_id}.{task_id}" + (f".{map_index}" if map_index >= 0 else ""))[-200:]

    @contextmanager
    def active(self) -> Iterator["TaskTry"]:
        """Puts each error in Airflow's terms. Its message comes last in the log, outside every group."""
        self._is_active = True
        try:
            try:
                yield self
            finally:
                self._is_active = False
                if self.reference:
                    self._log.end_group()
        except AirflowTaskTimeout:
            self._stop(wait=True)
            raise
        except _Interrupted as interruption:
            raise AirflowException(str(interruption)) from None
        except TonyError as error:
            raise (AirflowFailException if _is_permanent(error) else AirflowException)(
                escape_groups(str(error))
            ) from None

    @contextmanager
    def submitting(self, run_name: str | None, *, awaits_result: bool) -> Iterator[None]:
        """Around the making of the job and its submit, so that the Training tab can say why either has failed."""
        try:
            self._open_run(run_name).store_in(self.instance, INTENDED_XCOM_KEY)
            yield
        except Exception as error:
            if not self._has_submitted:
                text = str(error) if isinstance(error, TonyError) else f"{type(error).__name__}: {error}"
                self._record_problem(redact(text)[:_LONGEST_PROBLEM])
                ti = self._context["ti"]
                if awaits_result and (_is_permanent(error) or ti.try_number > ti.max_tries):
                    self._stop(wait=True)  # a run that was left alive by a Clear
            raise

    def submit(self, job: Job, *, awaits_result: bool, mlflow: MlflowTarget | None) -> None:
        """Within `submitting`."""
        job = with_absolute_paths(job, Path(self._context["dag"].fileloc).parent)
        data_date, sweep = (
            job.data_date or data_date_of(self._context),
            job.sweep or sweep_of(self._operator, self.instance),
        )
        job = job.model_copy(update={"data_date": data_date, "sweep": sweep})
        reference = self.reference
        assert reference
        self._log.begin_group("Submitting")
        try:
            self.client.submit(
                job,
                reference.run,
                request=request_of(self._context),
                owner=reference.owner,
                awaits_result=awaits_result,
                airflow=self.instance,
                lease=lease_of(self._operator) if awaits_result else None,
                replaces=f"{self.instance.run_id}/",  # this DAG run's own earlier request, as after a Clear
            )
        except TonyError:
            reference.store_in(self.instance)  # the tab still shows earlier tries
            raise
        self._has_submitted = True
        if mlflow:
            mlflow.track(self._run, job, self.instance)
        self._run.add_reader(reader_of(self.instance))
        reference.store_in(self.instance)  # only now, since a sensor takes it to mean that this try has submitted
        self._observe()
        self._record(claim=self.seen.claim.number, owner=reference.owner)
        LinkPublisher(self.instance, self._run, self._log.say).publish(self.seen)
        self._log.end_group()

    def resume(self, run_name: str | None, problem: str | None) -> None:
        """After a deferral. `problem` is why the trigger could not follow the run to its end."""
        reference, self._was_deferred, self._has_submitted = self._open_run(run_name), True, True
        known = RunReference.from_xcom(self.instance.get_xcom(XCOM_KEY))
        # The two differ if the connection's root was edited meanwhile, or if run_name renders differently each time.
        is_same = known and (known.run, known.root) == (reference.run, reference.root)
        if known and known.conn_id == self._conn_id and (is_same or known.is_submitted_by(self.instance)):
            reference = self._open_run(run_name, known)
        self._observe()
        if problem:
            self._check_timeout()
            if not self.seen.status.has_ended:
                text = no_access_text("triggerer", reference.run, problem)
                self._operator.log.warning("%s This task waits on its worker instead.", escape_groups(text))

    def detach(self) -> dict[str, Any]:
        self._log.say(f"The task does not wait for run {self._run.run}. To wait for it, use a TonyJobSensor.")
        return xcom_result(self.seen.status)

    def wait(self) -> bool:
        """Until the application ends. False if the run continues in a new one with new tokens, which costs no retry."""
        self.seen = RunMonitor(self.instance, self._run, self._log).watcher.wait(before_pause=self._check_timeout)
        self._log.end_group()
        if not self._run.release_or_renew(self.seen):
            send_ended(self._run, self._log.say, self.time_left())
            return True
        self._observe()
        return False

    def result(self) -> dict[str, Any]:
        """After `wait`. Raises unless the run has succeeded."""
        status = self.seen.status
        if status.state != "succeeded":
            text = escape_groups(ending_text(status, self._last_logged_lines()))
            raise AirflowFailException(_NO_RETRY + text) if self.seen.is_permanent_failure else AirflowException(text)
        self._log.say(ending_text(status))
        uris = [self._plan.scores.uri] if self._plan.scores else [status.output, status.published]
        result = xcom_result(status, self._plan)
        if self._plan.scores and self._plan.scores.table:
            result["output_table"] = added = self._run.add_to_table(self.seen)
            self._log.say(f"The scores are in the table {added['table']}, as of its snapshot {added['snapshot']}")
            self.outputs = [LineageDataset.of_table(self.client, added)]
        else:
            self.outputs = [LineageDataset.at(self.client, uri) for uri in uris if uri]
        return announce(self._operator, self._context, result, self._run)

    def acknowledge(self) -> None:
        """From here on, a Clear asks for a new result."""
        assert self.reference and self.reference.owner
        self._run.acknowledge(self.seen, self.reference.owner, request_of(self._context))

    def interrupt(self) -> None:
        """In a signal handler. SIGTERM does not end `execute` unless this raises."""
        if not self._is_active:
            return
        self._is_active = False
        if not self.reference:
            raise _Interrupted("The task was stopped before it had submitted its job.")
        run = self.reference.run
        if not is_abandoned(self.instance, _ANSWER_SECONDS):
            raise _Interrupted(
                f"The task was cleared, or its worker is shutting down. Run {run} goes on, and the task's next try "
                f"attaches to it. To stop it, run `tony kill {run}`."
            )
        self._stop(wait=False)
        raise _Interrupted(f"The task was stopped, so run {run} is being stopped too.")

    def time_left(self) -> timedelta | None:
        return time_left(self._operator, self._context)

    def _open_run(self, run_name: str | None, known: RunReference | None = None) -> RunReference:
        self._settings = read_settings(self._conn_id) | ({"root": known.root} if known else {})
        name = known.run if known else check_run_name(run_name or run_name_of(self.instance))
        self._log = TaskLog(self._operator.log, name)
        self.client = new_client(self._settings, self._log.say)
        self._run = self.client.run(name)
        self.reference = known or RunReference(name, self._conn_id, self.client.root, owner_of(self._context))
        return self.reference

    def _observe(self) -> None:
        """Through any outage, since the run is submitted and a failure here would cost a retry."""
        watcher = self._run.watch(self._note_inputs)
        while not (seen := watcher.poll()):
            watcher.pause()
        self.seen = seen

    def _note_inputs(self, seen: Observation) -> None:
        self._plan = plan = self._run.details.plan(seen)
        self.inputs = inputs_of(self.client, plan)

    def _last_logged_lines(self) -> list[str]:
        """From the run's log, since the trigger may have been the one to copy them into the task's."""
        with suppress(TonyError):
            return list(self._run.details.log_tail(str(self._plan.chief))["lines"][-BATCH_LINES:])
        return []

    def _stop(self, *, wait: bool) -> None:
        if self.reference:  # with a new client, since a signal may have interrupted a call of ours
            heir = None if self._has_submitted else (self.instance, self._context["ti"].try_number)
            stop(new_client(self._settings), self.reference, self._log.say, wait=wait, inherited_by=heir)

    def _record(self, **fields: Any) -> None:
        self._run.record_try(TryRecord(reader_of(self.instance), self._context["ti"].try_number, **fields))

    def _record_problem(self, text: str) -> None:
        with suppress(Exception):  # the problem itself matters more
            self.instance.set_xcom(PROBLEM_XCOM_KEY, text)
            if self.reference:
                self._record(problem=text)

    def _check_timeout(self) -> None:
        """Only after a deferral. Otherwise Airflow's own timeout is about to fire, and would cut the stop short."""
        if self._was_deferred and (left := self.time_left()) and left < timedelta(seconds=1):
            raise AirflowTaskTimeout(f"The task ran past its execution_timeout of {self._operator.execution_timeout}.")


def _is_permanent(error: Exception) -> bool:
    return isinstance(error, InputError) and not isinstance(error, NotYetError)
