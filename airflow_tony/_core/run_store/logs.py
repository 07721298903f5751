"""Logs in the run folder: each task's output, and the coordinator's events.

A log is a row of segments, each named after the offset at which it begins. HDFS may hold the lease of a failed
append for minutes, so the writer then begins a new segment, and readers skip the overlap. Of a log that outgrows its
limit, the segments in the middle are deleted, and readers say so.
"""

import io
import re
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.masking import Mask
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Epoch, EventKind
from airflow_tony._errors import TonyError

EVENTS = "tony"
_BATCH_BYTES = 4 * 1024 * 1024
_SEGMENTS_OF_THE_END = 4
_MOST_FAILED_APPENDS = 2  # in a row, each to a new segment
_REWRITTEN_BYTES = 1024 * 1024
_LONGEST_LINE_BYTES = 64 * 1024
_SEGMENT = re.compile(r"(\d+)\.(?:(.+)-(\d+)|events)\.(\d+)\.log")


class LogLine(NamedTuple):
    source: str  # a task's name, or EVENTS
    text: str


class EventLine(LogLine):
    """An event that begins or ends a start. Other events are plain lines."""

    kind: str  # start, restart or stop
    origin: str  # of a start: its checkpoint, or "the beginning"


def stored_event(text: str, kind: EventKind, origin: str) -> bytes:
    """The fields of an EventLine go before its text, with a tab after each."""
    return (f"{text}\n" if kind == "note" else f"{kind}\t{origin}\t{text}\n").encode(errors="replace")


def names_of(source: str) -> set[str]:
    """All that select a log: `trial-7.worker:0` is one of `trial-7`, of `worker:0` and of `worker` too."""
    trial, _, task = source.rpartition(".")
    return {source, trial, task, task.partition(":")[0]} - {""}


def left_out(size: int) -> str:
    return f"[tony] {size:,} bytes are left out here, because the log has outgrown its share of max_log_size."


class LogWriter:
    """Mirrors a file or a buffer that only grows. `task` is None for the events that follow start number `start`."""

    def __init__(
        self,
        folder: RunFolder,
        epoch: Epoch,
        start: int,
        task: Task | None,
        source: Path | bytearray,
        mask: Mask | None = None,
        most_bytes: int = sys.maxsize,
    ) -> None:
        """Half of `most_bytes` is for the log's start, and half for its end."""
        self._mask = mask or Mask()
        self._source = source
        self._logs = folder.whole.epoch_folder(epoch) / "logs"
        self._stem = f"{start:04}.{folder.labelled(task).file_name if task else 'events'}"
        self._half = most_bytes // 2
        self._sent = self._failed_appends = 0
        self._segment: Location | None = None
        self._segments_of_the_end: deque[int] = deque()  # where each begins
        self._rewritten = b""  # the segment's content, where it cannot be appended to

    def flush(self, *, final: bool = False) -> None:
        if isinstance(self._source, bytearray) and len(self._source) == self._sent:
            return
        with self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source) as file:
            end = file.seek(0, 2)
            reach = self._mask.longest  # a secret may lie across either end of a batch
            if not final:
                file.seek(begin := max(self._sent, end - reach))
                end -= self._mask.undecided(file.read(max(0, end - begin)))
            while self._sent < end:
                size = self._make_room(end)
                before = self._sent - file.seek(max(0, self._sent - reach))
                if not (data := self._mask.over(file.read(before + size + reach))[before : before + size]):
                    return
                self._send(data)

    def _make_room(self, end: int) -> int:
        """Returns how many bytes to send next."""
        if self._sent < self._half:
            return min(_BATCH_BYTES, end - self._sent, self._half - self._sent)
        begins, segment_bytes = self._segments_of_the_end, self._half // _SEGMENTS_OF_THE_END
        if end - self._sent > self._half:  # what lies before that would be deleted at once
            self._sent, self._segment = end - self._half, None
        if not (self._segment and begins and self._sent < begins[-1] + segment_bytes):
            self._segment = None
            begins.append(self._sent)
        size = min(_BATCH_BYTES, end - self._sent, begins[-1] + segment_bytes - self._sent)
        while self._sent + size - begins[0] > self._half:
            self._segment_at(begins[0]).delete()
            begins.popleft()
        return size

    def _send(self, data: bytes) -> None:
        segment, self._segment = self._segment, None
        can_append = self._failed_appends < _MOST_FAILED_APPENDS  # it cannot in an erasure-coded folder through HttpFS
        if segment and can_append:
            self._failed_appends += 1
            segment.append(data)
            self._failed_appends = 0
        elif segment:
            segment.publish([self._rewritten, data], replace=True)
            self._rewritten += data
        else:
            segment = self._segment_at(self._sent)
            segment.create([data], appendable=True)
            self._rewritten = b"" if can_append else data
        self._segment = segment if len(self._rewritten) < _REWRITTEN_BYTES else None
        self._sent += len(data)

    def _segment_at(self, offset: int) -> Location:
        return self._logs / f"{self._stem}.{offset}.log"


class _Stream(NamedTuple):
    epoch: Epoch
    start: int
    is_events: bool
    task: Task

    def __str__(self) -> str:
        return f"{self.epoch}/{self.start}/{self.source}"

    @property
    def source(self) -> str:
        return EVENTS if self.is_events else str(self.task)


class _Segment(NamedTuple):
    begin: int
    end: int
    file: Location


class LogReader:
    """Yields each line once, in bounded memory. `sources` are tasks, roles or EVENTS; by default all."""

    def __init__(self, folder: RunFolder, first_claim: int, sources: Collection[str] = ()) -> None:
        self._folder = folder
        self._first_claim = first_claim
        self._sources = set(sources)
        self._offsets: dict[str, int] = defaultdict(int)
        self._partial: dict[str, bytes] = {}
        self._is_in_mid_line: set[str] = set()
        self.skipped_bytes = 0
        self.only_start: tuple[Epoch, int] | None = None

    def starts(self) -> list[tuple[Epoch, int]]:
        """Those in which the sources have written, the earliest first."""
        return list(dict.fromkeys((stream.epoch, stream.start) for stream in self._segments()))

    @property
    def position(self) -> dict[str, int]:
        """After the last line that was yielded. Another reader can `seek` to it."""
        return {name: offset - len(self._partial.get(name, b"")) for name, offset in self._offsets.items()}

    def seek(self, position: Mapping[str, int]) -> None:
        self._offsets, self._partial = defaultdict(int, position), {}

    def skip_all_but(self, most_bytes: int) -> None:
        """Of the tasks' output so far, and apart from that, of the events."""
        self._skip_backlog(self._segments(), most_bytes)

    def new_lines(self, *, final: bool, most_bytes: int | None = None) -> Iterator[LogLine]:
        """With `final`, a last line counts even without its newline. `most_bytes` keeps the end of a backlog."""
        streams = self._segments()
        if most_bytes is not None:
            self._skip_backlog(streams, most_bytes)
        newest = {stream.task: stream for stream in streams}
        for stream, segments in streams.items():
            for line in self._read(str(stream), segments):
                yield _decoded(stream, line)
            if (final or stream != newest[stream.task]) and (rest := self._partial.pop(str(stream), b"")):
                yield _decoded(stream, rest)

    def _segments(self) -> dict[_Stream, list[_Segment]]:
        streams = defaultdict(list)
        for epoch in self._folder.epochs():
            logs = self._folder.epoch_folder(epoch) / "logs"
            for entry in logs.entries() if epoch.claim >= self._first_claim else []:
                if match := _SEGMENT.fullmatch(entry.name):
                    stream = _Stream(epoch, int(match[1]), match[2] is None, Task(match[2] or "", int(match[3] or 0)))
                    if self.only_start not in (None, (epoch, stream.start)):
                        continue
                    if not self._sources or self._sources & names_of(stream.source):
                        streams[stream].append(_Segment(int(match[4]), int(match[4]) + entry.size, logs / entry.name))
        return {stream: sorted(streams[stream], key=lambda segment: segment.begin) for stream in sorted(streams)}

    def _skip_backlog(self, streams: dict[_Stream, list[_Segment]], most_bytes: int) -> None:
        for is_events in (False, True):  # so that no task's output displaces an event
            self._skip({each: streams[each] for each in streams if each.is_events == is_events}, most_bytes)

    def _skip(self, streams: dict[_Stream, list[_Segment]], most_bytes: int) -> None:
        for stream, segments in reversed(streams.items()):
            name, end = str(stream), max(segment.end for segment in segments)
            unread = max(0, end - self._offsets[name])
            if unread > most_bytes:
                self.skipped_bytes += unread - most_bytes + len(self._partial.pop(name, b""))
                self._offsets[name] = end - most_bytes
                self._is_in_mid_line.add(name)
            most_bytes = max(0, most_bytes - unread)

    def _read(self, name: str, segments: list[_Segment]) -> Iterator[bytes]:
        for begin, end, file in segments:
            if (missing := begin - self._offsets[name]) > 0:
                self._offsets[name], cut_line = begin, self._partial.pop(name, b"")
                self._is_in_mid_line.add(name)
                yield left_out(missing + len(cut_line)).encode()
            while (offset := self._offsets[name]) < end:
                try:
                    data = file.read(offset - begin, min(_BATCH_BYTES, end - offset))
                except FileNotFoundError:
                    if file.parent.stat():  # its writer has deleted it, or is replacing it
                        break
                    raise TonyError(f"{file} was deleted while it was read.") from None
                if not data:
                    return
                self._offsets[name] += len(data)
                *lines, rest = (self._partial.pop(name, b"") + data).split(b"\n")
                if len(rest) > _LONGEST_LINE_BYTES:
                    lines, rest = [*lines, rest], b""
                self._partial[name] = rest
                if lines and name in self._is_in_mid_line:
                    self._is_in_mid_line.remove(name)
                    if len(lines) > 1:  # else that piece is all there is to show
                        self.skipped_bytes += len(lines.pop(0)) + 1
                yield from lines


def _decoded(stream: _Stream, line: bytes) -> LogLine:
    text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")  # a progress bar's last form
    fields = text.split("\t", 2)
    if not (stream.is_events and len(fields) == 3 and fields[0] in get_args(EventKind)):
        return LogLine(stream.source, text)
    event = EventLine(EVENTS, fields[2])
    event.kind, event.origin = fields[:2]
    return event
