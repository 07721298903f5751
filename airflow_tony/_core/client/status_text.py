"""A status in words, for the terminal and for Airflow's task log."""

import time
from collections.abc import Callable, Iterable
from itertools import dropwhile

from airflow_tony._core.client.status import Status
from airflow_tony._core.models.verdicts import verdict_text
from airflow_tony._errors import TonyError

TRACEBACK = "Traceback (most recent call last):"
_PROGRESS_EVERY_SECONDS = 10.0


def metrics_text(status: Status) -> str:
    return ", ".join(f"{name} {'NaN' if value is None else f'{value:.4g}'}" for name, value in status.metrics.items())


def checkpoint_text(status: Status) -> str:
    if not status.checkpoint:
        return "no checkpoint"
    return "a checkpoint" if status.checkpoint_step is None else f"a checkpoint at step {status.checkpoint_step:,}"


def study_text(status: Status) -> str:
    if not (study := status.study):
        return ""
    parameters = ", ".join(f"{name}={value}" for name, value in study.parameters.items())
    best = f"; the best is trial {study.best} ({parameters})" if study.best else ""
    return f"{study.succeeded + study.pruned + study.failed} of {study.trials} trials have finished{best}"


def progress_text(status: Status) -> str:
    parts = [
        status.state,
        study_text(status),
        "" if status.step is None else f"step {status.step:,}",
        metrics_text(status),
        f"{size} instance{'s' * (size > 1)}" if (size := status.sizes[-1].instances if status.sizes else 0) else "",
        f"has {checkpoint_text(status)}" if status.checkpoint else "",
        f"{status.restarts} restart{'s' * (status.restarts > 1)}" if status.restarts else "",
    ]
    return "; ".join(filter(None, parts))


def ending_text(status: Status, shown: Iterable[str] = ()) -> str:
    """A traceback that is among the `shown` lines of output is not repeated."""
    if status.state == "succeeded":
        uri = status.model or status.published
        published = f"\n{verdict_text(uri, status.verdict_reason)}" if uri else ""
        return f"Run {status.run} {progress_text(status)}.\nOutput: {status.output}{published}"
    verb = "failed" if status.state == "failed" else f"was {status.state}"
    cause, _, detail = (status.failure.message if status.failure else "The cause is unknown.").partition("\n")
    lines = [f"Run {status.run} {verb}: {cause}"]
    if status.output:
        lines.append(f"Output: {status.output}")
    elif status.study and status.study.best:
        lines.append(f"{study_text(status)}. The next try does not repeat them.")
    elif status.checkpoint:
        lines.append(f"It has {checkpoint_text(status)}, and the next try resumes from it.")
    header, *frames = detail.splitlines() or [""]
    if header == TRACEBACK and set(filter(None, frames)) <= set(shown):
        lines.append("The traceback is in the task's output above. It ends with:")
        detail = "\n".join(dropwhile(lambda line: line.startswith(" "), frames))
    return "\n".join([*lines, detail]).rstrip()  # so that the exception comes last


def require_success(status: Status) -> Status:
    if status.state != "succeeded":
        raise TonyError(ending_text(status))
    return status


class ProgressLines:
    """Says each change of state at once, and other progress now and then."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._state = self._text = ""
        self._said_at = 0.0

    def __call__(self, status: Status) -> None:
        text = progress_text(status)
        is_due = status.state != self._state or time.monotonic() - self._said_at > _PROGRESS_EVERY_SECONDS
        if is_due and text != self._text and not status.has_ended:
            self._state, self._text, self._said_at = status.state, text, time.monotonic()
            self._say(f"Run {status.run} is {text}")
