"""Tables on a terminal, plain lines in a pipe. Users' text is never read as markup."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from airflow_tony._core.client.handle import EVENTS, LogLine, RunHandle
from airflow_tony._core.client.status import Status
from airflow_tony._core.client.status_text import (
    ProgressLines,
    checkpoint_text,
    ending_text,
    metrics_text,
    progress_text,
    study_text,
)

if TYPE_CHECKING:
    from airflow_tony._core.run_store.records import GangSize, Peak, TaskStatus

_LATEST_SIZES = 8
_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "lost": "red", "killed": "yellow"}
_TASK_COLUMNS: tuple[str, ...] = ("TASK", "STATE", "HOST", "STEP")
_MOST_LIVE_ROWS = 16
_BACKLOG_BYTES = 1024 * 1024  # shown on attaching
_RECENT_LINES = 500  # a traceback further up than this is printed again at the end
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str) -> None:
    show_line(LogLine(EVENTS, text))


def show_line(line: LogLine) -> None:
    show(f"[{line.source}] {line.text}")


def show(text: str) -> None:
    print(_without_control_codes(text) if sys.stdout.isatty() else text, flush=True)


def follow(run: RunHandle) -> Status:
    """Show the run's output and progress, and then how it ended."""
    recent: deque[str] = deque(maxlen=_RECENT_LINES)
    with _live_table() if sys.stdout.isatty() else nullcontext((show_line, ProgressLines(say))) as (write, on_status):

        def on_line(line: LogLine) -> None:
            recent.append(line.text)
            write(line)

        status = run.wait(on_line=on_line, on_status=on_status, tail_bytes=_BACKLOG_BYTES)
    show(ending_text(status, recent))
    return status


@contextmanager
def _live_table() -> Iterator[tuple[Callable[[LogLine], None], Callable[[Status], None]]]:
    console = Console()
    lines: list[LogLine] = []

    def flush() -> None:  # in batches, since each print redraws the table
        if lines:
            text = Text("\n").join(
                Text.assemble((f"[{line.source}] ", "dim"), _without_control_codes(line.text)) for line in lines
            )
            console.print(text, soft_wrap=True)
            lines.clear()

    def on_line(line: LogLine) -> None:
        lines.append(line)
        if len(lines) >= 1000:
            flush()

    def on_status(status: Status) -> None:
        flush()
        # Those that are not healthy come first, where they do not all fit.
        tasks = status.tasks
        if len(tasks) > _MOST_LIVE_ROWS:
            tasks = sorted(tasks, key=lambda task: task.state in ("running", "succeeded"))[:_MOST_LIVE_ROWS]
        title = Text(_without_control_codes(f"\n{status.run}: {progress_text(status)}"), style="bold")
        more = [Text(f"and {len(status.tasks) - len(tasks)} more")] * (len(tasks) < len(status.tasks))
        live.update(Group(title, _table(_TASK_COLUMNS, _task_rows(tasks)), *more), refresh=True)

    with Live(console=console, auto_refresh=False) as live:
        yield on_line, on_status


def say_on_stderr(text: str) -> None:
    print(f"[tony] {text}", file=sys.stderr, flush=True)


def _size_text(size: "GangSize") -> str:
    return f"{size.instances} from " + (f"{size.seconds:,.0f} s" if size.step is None else f"step {size.step:,}")


def show_status(status: Status) -> None:
    facts = {
        "run": status.run,
        "state": status.state,
        "application": status.application_id,
        "tries": status.tries,
        "restarts": status.restarts,
        "study": study_text(status) or None,
        "instances": ", ".join(map(_size_text, status.sizes[-_LATEST_SIZES:])) or None,
        "step": status.step,
        "metrics": metrics_text(status) or None,
        "checkpoint": status.checkpoint and f"{status.checkpoint} ({checkpoint_text(status)})",
        "start from": status.started_from,
        "tensorboard": status.tensorboard,
        "output": status.output,
        "published": status.published,
        "kept as": None if status.published else status.model,
        "verdict": status.verdict and f"{status.verdict}. {status.verdict_reason}",
    }
    show("\n".join(f"{name + ':':<13}{value}" for name, value in facts.items() if value is not None) + "\n")
    columns, rows = _TASK_COLUMNS, _task_rows(status.tasks)
    if status.peaks:
        columns, rows = (
            (*columns, "PEAK USE"),
            [(*row, _peak_text(status.peaks.get(str(row[0]).rpartition(".")[2]))) for row in rows],
        )
    show_table(columns, rows)
    if status.failure:
        show(f"\nfailure ({status.failure.kind}): {status.failure.message}")


def _task_rows(tasks: Iterable["TaskStatus"]) -> list[Sequence[object]]:
    return [(task.name, task.state, task.host, task.step) for task in tasks]


def _peak_text(peak: "Peak | None") -> str | None:
    if not peak:
        return None
    gpu = "" if peak.gpu_percent is None else f", GPU {peak.gpu_percent}% and {peak.gpu_memory_mib} MiB"
    return f"{peak.memory_mib} MiB, {peak.cores:.1f} cores{gpu}"


def show_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if sys.stdout.isatty():
        Console().print(_table(columns, rows))
        return
    cells = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value), style=_COLOURS.get(str(value), "")) for value in row))
    return table


def _cell(value: object) -> str:
    return "-" if value is None else _without_control_codes(str(value))


def _without_control_codes(text: str) -> str:
    """A task's output must not steer the terminal."""
    return _CONTROL.sub("", text)
