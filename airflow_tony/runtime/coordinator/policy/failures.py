"""Gives each failure its kind and its message, and tells the cause from the errors that it led to in other tasks.

The patterns here match only what others write: TensorFlow, the dynamic loader, the shell and YARN.
"""

import re
import signal
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from airflow_tony._core.run_store.diagnostics import CANNOT_START_TAG
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Failure
from airflow_tony.runtime.protocol import Ending, Exited, shows_full_disk

# A secondary error: how a task fails because a peer has died.
_SECONDARY_ERROR = re.compile(
    r"^[\w.]*\b(Unavailable|Aborted|Cancelled|DeadlineExceeded|BrokenPipe|Connection(Reset|Refused|Aborted)?)Error\b"
    r"|Collective ops is aborted|[Cc]oordination service|Connection (reset|closed) by peer",
    re.MULTILINE,
)
_ROUTINE_LOG_LINE = re.compile(r"^([IW]\d{4} |[\d :.-]+: [IW] ).*", re.MULTILINE)  # of TensorFlow's C++
_TRACEBACK = "Traceback (most recent call last):"
_LINES_WITHOUT_TRACEBACK = 20
_CANNOT_EXECUTE = (126, 127)
_ABORTED = (-signal.SIGABRT, 128 + signal.SIGABRT)
_PYTHON_CANNOT_BEGIN = re.compile(r"^Fatal Python error: (init_|Failed to)", re.MULTILINE)
_BROKEN_INTERPRETER = re.compile(
    rf"error while loading shared libraries|: not found|exec: |{_PYTHON_CANNOT_BEGIN.pattern}", re.MULTILINE
)
_WRONG_PLATFORM = re.compile(
    r"version `(GLIBC\w*|CXXABI)_[\d.]+' not found|invalid ELF header|wrong ELF class|libc\.musl|Exec format error"
)
_LOADERS_LINE = re.compile(r"\S+: (\S+: version `\S+' not found \(required by .*\)|error while loading shared .*)")
_PERMANENT_ERRORS = {"builtins.SyntaxError", "builtins.ModuleNotFoundError"}  # every start would raise them
_LOAD_ERRORS = {"builtins.ImportError", "builtins.OSError"}
_KIND_OF_OUR_ERROR = {"airflow_tony.training.DataError": "bad_input", "airflow_tony.training.DivergedError": "diverged"}
CLUSTERS_FAULTS = ("container_lost", "node_lost", "preempted", "never_allocated")


class Incident(Struct, frozen=True):
    failure: Failure
    is_secondary: bool = False
    is_permanent: bool = False
    took_container: bool = False
    exception: str = ""  # the line of its traceback that names the exception, where that is the cause

    @property
    def summary(self) -> str:
        """In one line."""
        return " ".join(filter(None, [self.failure.message.partition("\n")[0], self.exception]))

    @property
    def is_clusters_fault(self) -> bool:
        return self.failure.kind in CLUSTERS_FAULTS


def first_cause(incidents: list[Incident]) -> Incident:
    """The earliest, except that news of a lost or frozen task comes seconds after the errors that it caused."""

    def rank(incident: Incident) -> tuple[bool, ...]:
        is_frozen = incident.failure.kind == "stalled" and incident.failure.task is not None
        return (
            not incident.is_permanent or incident.is_secondary,
            not incident.took_container,
            not is_frozen,
            incident.is_secondary,
        )

    return min(incidents, key=rank)


def exit_incident(task: Task, host: str | None, exited: Exited, fatal_exit_codes: Collection[int]) -> Incident:
    """The kind follows from the status and the launcher's record. The log only helps to tell a secondary error."""
    kind, what, is_permanent = _classify(task, exited)
    if exited.status in fatal_exit_codes:
        what, is_permanent = f"{what} Status {exited.status} is in fatal_exit_codes.", True
    raised = exited.ending if exited.ending and exited.ending.cause == "exception" else None
    _, has_traceback, frames = exited.last_output.rpartition(_TRACEBACK)
    last_lines = "\n".join(exited.last_output.splitlines()[-_LINES_WITHOUT_TRACEBACK:])
    detail = _TRACEBACK + frames if has_traceback and (raised or exited.was_stopped) else last_lines
    failure = Failure(str(task), kind, f"{_where(task, host)} {what}\n{detail}".strip())
    may_be_secondary = exited.status > 0 or exited.status == -signal.SIGABRT or exited.was_stopped
    text = f"{raised.classes[0]}: {raised.message}" if raised else _ROUTINE_LOG_LINE.sub("", detail)
    exception = "" if kind in ("exit", "signal", *_KIND_OF_OUR_ERROR.values()) else _exception_line(detail)
    return Incident(
        failure, may_be_secondary and bool(_SECONDARY_ERROR.search(text)), is_permanent, exception=exception
    )


def _classify(task: Task, exited: Exited) -> tuple[str, str, bool]:
    """The failure's kind, what happened, and whether every start would end so."""
    status, ending = exited.status, exited.ending or Ending("exit")
    is_aborted_for_memory = status in _ABORTED and exited.last_output.endswith("std::bad_alloc")
    if exited.shortage == "memory" or "builtins.MemoryError" in ending.classes or is_aborted_for_memory:
        return "out_of_memory", f"ran out of memory. Raise roles.{task.role}.memory.", False
    if exited.shortage == "disk" or shows_full_disk(ending.message):
        what = "failed because the node's disk is full. Free some space on it, or write less to local folders."
        return "disk_full", what, False
    if kind := next(filter(None, map(_KIND_OF_OUR_ERROR.get, ending.classes)), None):
        return kind, "stopped: " + ending.message.partition("\n")[0], True
    if exited.was_stopped:
        return "exception", "raised an exception.", False
    if status < 0:
        return "signal", f"was ended by {_signal_name(-status)}.", False
    load_error = ending.message if _LOAD_ERRORS.intersection(ending.classes) else _loader_error(exited)
    if _WRONG_PLATFORM.search(load_error):
        what = f"needs another platform or C library than the node's ({exited.platform})."
        return "cannot_start", f"{what} Build the environment on a machine like the nodes.", True
    if not exited.ending and (load_error or status in _CANNOT_EXECUTE):
        what = f"could not run its command (status {status}). Check the job's command and environment."
        return "cannot_start", what, True
    is_permanent = ending.cause in ("arguments", "no_script") or bool(_PERMANENT_ERRORS.intersection(ending.classes))
    return "exception" if ending.cause == "exception" else "exit", f"exited with status {status}.", is_permanent


def _loader_error(exited: Exited) -> str:
    """If a program never began, all of its output comes from what tried to load it."""
    output = exited.last_output
    if exited.has_python_begun or not output:
        return ""
    is_refused = exited.status in _CANNOT_EXECUTE or all(map(_LOADERS_LINE.fullmatch, output.splitlines()))
    return output if is_refused or _PYTHON_CANNOT_BEGIN.search(output) else ""


def loss_incident(task: Task, host: str | None, cause: str) -> Incident:
    """`cause` is what the cluster reports about the container. There is no `host` if its executor never connected."""
    raise_memory = f"Raise roles.{task.role}.memory"
    if used := re.search(r"[\d.]+ \w?B of [\d.]+ \w?B (physical|virtual) memory", cause):
        advice = ", or ask for yarn.nodemanager.vmem-check-enabled to be turned off" * (used[1] == "virtual")
        kind, what = "out_of_memory", f"was killed by YARN for using {used[0]}. {raise_memory}{advice}."
    elif "exceeding memory limits" in cause:
        kind, what = "out_of_memory", f"was killed by YARN for using too much memory. {raise_memory}."
    elif "preempted" in cause.lower():
        kind, what = "preempted", "was preempted: the scheduler gave its container to another application."
    elif re.search(r"\*lost\* node|Failed to start, exception", cause):
        kind, what = "node_lost", f"lost its node: {cause}"
    elif host is None and (CANNOT_START_TAG in cause or _BROKEN_INTERPRETER.search(cause)):
        kind, what = "cannot_start", f"could not start its executor: {cause}"
    else:
        kind, what = "container_lost", f"lost its container: {cause}"
    failure = Failure(str(task), kind, f"{_where(task, host)} {what}".strip())
    return Incident(failure, is_permanent=kind == "cannot_start", took_container=True, exception=_exception_line(cause))


def silence_incident(task: Task, host: str | None, how: str) -> Incident:
    message = (
        f"{_where(task, host)} {how}, and the cluster gave no reason. Its node may be down, unreachable or frozen."
    )
    return Incident(Failure(str(task), "node_lost", message), took_container=True)


def stall_incident(who: str, seconds: float, reports_steps: bool) -> Incident:
    what = "no new step" if reports_steps else "no checkpoint and no output"
    return _hang_incident(f"{who} made {what} for {seconds:g} s (stall_timeout).")


def idle_incident(seconds: float) -> Incident:
    return _hang_incident(f"No task made a step, printed, computed, read or wrote for {seconds:g} s (idle_timeout).")


def _hang_incident(what: str) -> Incident:
    return Incident(Failure(None, "stalled", f"{what} The Python stacks in each task's log show where it hung."))


def _exception_line(output: str) -> str:
    """Of the first Python traceback in a program's output."""
    lines = output.partition(_TRACEBACK)[2].splitlines()
    return next((line[:300] for line in lines if line[:1].strip()), "")


def with_remark(incident: Incident, remark: str) -> Incident:
    """At the end of the first line, so that a traceback stays last."""
    first, newline, rest = incident.failure.message.partition("\n")
    return replace(incident, failure=replace(incident.failure, message=f"{first} {remark}{newline}{rest}"))


def _where(task: Task, host: str | None) -> str:
    return f"{task} on {host}" if host else str(task)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
