"""Tells a person's stop from a Clear, or a shutdown of the worker or triggerer. To the process, all look alike."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context

from airflow_tony._airflow.identity import reader_of
from airflow_tony._airflow.run_reference import RunReference
from airflow_tony._airflow.version_compat import DELETED, Instance
from airflow_tony._core.client.client import Client
from airflow_tony._core.client.status import UnknownRunError
from airflow_tony._errors import TonyError

_STATES_WITHOUT_A_NEXT_TRY = ("success", "failed", "skipped", "upstream_failed", "removed", DELETED)


def is_abandoned(instance: Instance, seconds: float) -> bool:
    """False if Airflow does not answer in time: a run that goes on can still be stopped, or attached to."""
    answers: list[str | None] = []

    def ask() -> None:
        with suppress(Exception):
            answers.append(instance.state(missing=DELETED))

    thread = threading.Thread(target=copy_context().run, args=[ask], daemon=True)
    thread.start()
    thread.join(seconds)
    return bool(answers) and answers[0] in _STATES_WITHOUT_A_NEXT_TRY


def stop(
    client: Client,
    reference: RunReference,
    say: Callable[[str], None],
    *,
    wait: bool,
    inherited_by: tuple[Instance, int] | None = None,
) -> None:
    """Has no effect once a later try has taken the run over.

    `inherited_by` is a task instance and a try of it. The run is then stopped too if an earlier try still owns it, as
    after a Clear.
    """
    run, owners = client.run(reference.run), [reference.owner]
    try:
        if inherited_by:
            earlier = [each for each in run.try_records(reader_of(inherited_by[0])) if each.number <= inherited_by[1]]
            owners += [each.owner for each in earlier if each.claim][-1:]
        for owner in dict.fromkeys(filter(None, owners)):
            run.stop(reason="Airflow stopped its task.", owner=owner, wait=wait)
    except UnknownRunError:
        pass  # stopped before it was claimed
    except TonyError as error:
        say(f"Could not stop run {reference.run}: {error} If it is still running, stop it with `tony kill`.")
