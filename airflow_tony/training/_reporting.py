"""`training.report`."""

import os
from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import SupportsFloat, SupportsInt

from ._context import context
from ._event_files import EventWriter
from ._executor import ask, call, is_in_run
from ._pace import pace
from ._protocol import GetIdentity

_MOST_WRITERS_OF_A_ROLE = 8  # each one's file is appended to on HDFS every few seconds

_reports_without_step = count(1)
_last_step: int | None = None


def report(
    step: SupportsInt | None = None,
    metrics: Mapping[str, SupportsFloat] | None = None,
    *,
    total_steps: SupportsInt | None = None,
    **named: SupportsFloat,
) -> None:
    """Show the step and any metrics in the run's status and in TensorBoard, as in `report(step=100, loss=0.3)`.

    Report a step before you save it: a checkpoint is labelled with the last step reported before it was written.
    With `total_steps`, the Training tab shows how much time is left.
    """
    global _last_step
    values = {**(metrics or {}), **named}
    if total_steps is not None:
        pace["total_steps"] = int(total_steps)
    call(step, values)
    _last_step = _last_step if step is None else int(step)
    if values and is_in_run():
        at = next(_reports_without_step) if _last_step is None else _last_step
        _writer(os.getpid()).add("reported", at, {str(name): float(value) for name, value in values.items()})


@cache
def _writer(pid: int) -> EventWriter:
    me = context()
    try:
        start = ask(GetIdentity())["start"]
    except OSError:  # `call` has warned of it
        return EventWriter(None, "", 0)
    return EventWriter(me.tensorboard_dir if me.index < _MOST_WRITERS_OF_A_ROLE else None, start, 2**62)
