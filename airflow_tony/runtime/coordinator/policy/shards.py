"""Makes one checkpoint of the files that several tasks have saved, from parts that belong to the same save."""

import posixpath
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_tony._core.run_store.records import CheckpointFile
from airflow_tony.runtime import protocol
from airflow_tony.runtime.coordinator.policy.context import Member, PolicyContext
from airflow_tony.runtime.coordinator.policy.input_shares import sharers
from airflow_tony.runtime.saving import is_occasional, names_a_rank, series_of, shape_of, wait_seconds

_FIRST_SAVE_SECONDS = 1.0  # in which every executor looks at its folder
_MANY_WRITERS, _SECONDS_BETWEEN_CHOICES = 32, 0.2
_SAVES_AHEAD_OF_AN_INDEPENDENT_TASK = 3
_WARN_AFTER_SECONDS = 300.0
_TENSORFLOWS_FILES = (".index", ".data-")


@dataclass(eq=False)
class _Part:
    """One task's share of a save. Serial 0 is what it began with."""

    saved: protocol.PartSaved
    at: float
    files: list[CheckpointFile] | None = None  # once they are uploaded


@dataclass(eq=False)
class _Writer:
    member: Member
    used: _Part  # in the last checkpoint
    held: list[_Part] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    is_saving: bool = False
    heard: int = 0  # the serial of its last save
    saved_at: deque[float] = field(default_factory=lambda: deque(maxlen=5))
    copied: set[str] = field(default_factory=set)  # the series of which it writes the same files as the chief

    @property
    def has_ended(self) -> bool:
        return self.member.is_done and not self.member.is_busy


class _SkippedSave(NamedTuple):
    """A task that saved together with the others has left out a save, so only the time tells which parts match."""

    trusted_from: float
    tolerance_seconds: float


class ShardMatcher:
    """Of one start."""

    def __init__(self, context: PolicyContext, start: int, gang: list[Member], chief: Member) -> None:
        self.start = start
        self._context = context
        self._gang = gang
        self._writers: dict[Member, _Writer] = {}
        self._chief = self._writer(chief)
        self._chief.used.files = []
        self._chiefs_names: set[str] = set()  # all that it has had
        self._chiefs_folders: set[str] = set()
        self._chosen: dict[_Writer, _Part] = {}  # while they are uploaded
        self._committed: set[tuple[str, str, str | None]] = set()
        self._first_heard_at: float | None = None
        self._chose_at = float("-inf")
        self._is_chief_alone = self._has_warned = False
        self._skipped: _SkippedSave | None = None
        self._awaited: _Writer | None = None

    def receive(self, member: Member, report: protocol.Writing | protocol.PartSaved | protocol.PartStored) -> None:
        writer = self._writer(member)
        if isinstance(report, protocol.PartStored):
            self._note_stored(writer, report)
            return
        writer.names, writer.is_saving = report.names, isinstance(report, protocol.Writing) and report.is_saving
        if writer is self._chief:
            self._chiefs_names.update(report.names)
            self._chiefs_folders |= _folders(report.names)
        if writer.is_saving or isinstance(report, protocol.PartSaved):
            self._first_heard_at = self._context.now if self._first_heard_at is None else self._first_heard_at
        if isinstance(report, protocol.PartSaved):
            writer.held.append(_Part(report, self._context.now - report.age_seconds))
            writer.heard = report.serial
            writer.saved_at.append(writer.held[-1].at)
            self._send_keep(writer)

    def note_chief_is_alone(self) -> None:
        """Its saves hold the whole state."""
        self._is_chief_alone = True
        for writer in [writer for writer in self._writers.values() if writer.held]:
            self._send_keep(writer)

    def advance(self) -> protocol.Uploaded | None:
        """Returns a checkpoint once all its parts are in the run folder."""
        while self._chosen or self._choose():
            missing = [(w, part) for w, part in self._chosen.items() if part.files is None and part.saved.serial]
            if lost := [(w, part) for w, part in missing if part not in w.held or not w.member.is_busy]:
                self._chosen = {}
                for writer, part in lost:
                    writer.held = [each for each in writer.held if each is not part]
            elif missing:
                break
            elif checkpoint := self._assemble():
                return checkpoint
        return None

    def _writer(self, member: Member) -> _Writer:
        if member not in self._writers:
            nothing = protocol.PartSaved(self.start, 0, None, False, [], {}, 0.0, None)
            self._writers[member] = _Writer(member, _Part(nothing, float("-inf")))
        return self._writers[member]

    def _note_stored(self, writer: _Writer, report: protocol.PartStored) -> None:
        if not report.serial and report.files:
            writer.used.files, self._committed = report.files, _contents(report.files)
            self._chiefs_folders |= _folders(file.name for file in report.files)
        for part in [part for part in writer.held if part.saved.serial == report.serial]:
            part.files = report.files
            if report.files is None:
                writer.held.remove(part)

    def _send_keep(self, writer: _Writer) -> None:
        """It keeps its oldest snapshot, which a slower task will reach, and its newest two."""
        chosen = self._chosen.get(writer)
        waiting = [part for part in writer.held if part is not chosen]
        if self._is_chief_alone or (writer is not self._chief and not self._shards_of(writer, writer.names)):
            waiting = []
        elif writer is self._chief and len(self._writers) == 1 and not self._expects_peers(writer):
            waiting = waiting[-1:]
        kept = {chosen, *waiting[:1], *waiting[-2:]}
        writer.held = [part for part in writer.held if part in kept]
        if writer.member.is_busy:
            names = {name for part in writer.held for name in part.saved.names}
            without = sorted(names.difference(self._shards_of(writer, names)))
            serials, upload = [part.saved.serial for part in writer.held], chosen.saved.serial if chosen else None
            self._context.send(writer.member, protocol.Keep(self.start, writer.heard, serials, upload, without))

    def _shards_of(self, writer: _Writer, names: Iterable[str]) -> list[str]:
        """Without the copies of the chief's files, among them those that the chief has yet to write."""
        if writer is self._chief:
            return list(names)
        writer.copied |= {series_of(name) for name in self._chiefs_names.intersection(writer.names)}

        def is_copy(name: str) -> bool:
            pointer = posixpath.join(posixpath.dirname(name), "checkpoint")
            is_tensorflows = any(each in name for each in _TENSORFLOWS_FILES) and series_of(pointer) in writer.copied
            return name in self._chiefs_names or series_of(name) in writer.copied or is_tensorflows

        return [name for name in names if not is_copy(name)]

    def _expects_peers(self, writer: _Writer) -> bool:
        """Whether it has written one rank's file, such as shard-0, and none of the other ranks'."""
        ranked = [name for name in self._shards_of(writer, writer.names) if names_a_rank(name)]
        return 1 in Counter(shape_of(series) for series in set(map(series_of, ranked))).values()

    def _choose(self) -> bool:
        now, first = self._context.now, self._first_heard_at
        if first is None or not any(writer.held for writer in self._writers.values()):
            return False
        is_soon = len(self._writers) > _MANY_WRITERS and now - self._chose_at < _SECONDS_BETWEEN_CHOICES
        may_receive_more = now - first < _FIRST_SAVE_SECONDS and not all(
            each in self._writers and self._writers[each].names for each in self._gang
        )
        if (is_soon or may_receive_more) and any(each.is_busy for each in self._gang):
            return False
        self._chose_at = now
        others = [w for w in self._writers.values() if w is not self._chief and self._shards_of(w, w.names)]
        for copier in [writer for writer in set(self._writers.values()) - {self._chief, *others} if writer.held]:
            self._send_keep(copier)
        slowest = min((w for w in others if w.held), key=lambda w: w.heard, default=None)
        for leader in (self._chief, slowest) if slowest else (self._chief,):
            writers = [self._chief, *others, *self._silent_peers(leader)]
            for part in reversed(leader.held):
                if chosen := self._same_save(leader, part, writers):
                    self._chosen = chosen
                    for writer in [writer for writer, each in chosen.items() if each in writer.held]:
                        self._send_keep(writer)
                    return True
        self._warn_if_stuck()
        return False

    def _warn_if_stuck(self) -> None:
        oldest = min((writer.held[0].at for writer in self._writers.values() if writer.held), default=self._context.now)
        if self._awaited and not self._has_warned and self._context.now - oldest > _WARN_AFTER_SECONDS:
            self._has_warned = True
            self._context.say(
                f"Warning: no checkpoint could be taken for 5 minutes, because {self._awaited.member.task} has not "
                "saved its part of the same save. Call training.commit(step) in every task that saves"
            )

    def _silent_peers(self, leader: _Writer) -> list[_Writer]:
        if not (leader.held and self._expects_peers(leader)):
            return []
        tasks = set(sharers(self._context.plan, leader.member.task.role))
        peers = [self._writer(member) for member in self._gang if member.task in tasks]
        return [peer for peer in peers if not peer.names and not peer.heard]

    def _same_save(self, leader: _Writer, lead: _Part, writers: list[_Writer]) -> dict[_Writer, _Part] | None:
        chosen = {leader: lead}
        agreed = {shape: (count, lead) for shape, count in self._counts(leader, lead).items()}
        for writer in (each for each in writers if each is not leader):
            for part in (*reversed(writer.held), writer.used):
                counts = self._counts(writer, part)
                is_last = part is (writer.held or [writer.used])[-1]
                are_alike = all(
                    _is_same_save(self._skipped, part, count, *agreed[shape])
                    or (is_last and writer.has_ended and count < agreed[shape][0])
                    for shape, count in counts.items()
                    if shape in agreed
                )
                is_uncertain = (
                    are_alike and bool(counts.keys() & agreed) and self._may_have_skipped(writer, part, leader, lead)
                )
                if are_alike and not is_uncertain and self._keeps_step(writer, part, is_last, leader, lead):
                    chosen[writer] = part
                    agreed = {shape: (count, part) for shape, count in counts.items()} | agreed
                    break
            else:
                self._awaited = writer
                return None
        return chosen

    def _may_have_skipped(self, writer: _Writer, part: _Part, leader: _Writer, lead: _Part) -> bool:
        """Whether two tasks that saved together last time are now a whole save apart, though their counts agree."""
        if (
            self._skipped
            or writer.has_ended
            or _has_same_step(part, lead)
            or not (part in writer.held and writer.used.saved.serial and leader.used.saved.serial)
        ):
            return False
        (first, early), (_, late) = sorted([(writer, part), (leader, lead)], key=lambda each: each[1].at)
        interval = early.at - max(at for at in (first.used.at, *first.saved_at) if at < early.at or at == first.used.at)
        if abs(writer.used.at - leader.used.at) >= interval / 4 or late.at - early.at < interval * 0.75:
            return False
        if any(abs(at - late.at) < interval / 8 for at in first.saved_at):
            self._skipped = _SkippedSave(late.at + 1.5 * interval, interval / 8)
            return True
        return first.is_saving or self._context.now - late.at < _FIRST_SAVE_SECONDS + interval / 8

    def _counts(self, writer: _Writer, part: _Part) -> dict[str, int]:
        """A file that it is still writing for the first time has been saved 0 times."""
        names = self._shards_of(writer, {*writer.names, *part.saved.names})
        return {shape: part.saved.counts.get(shape, 0) for shape in map(shape_of, names) if not is_occasional(shape)}

    def _keeps_step(self, writer: _Writer, part: _Part, is_last: bool, leader: _Writer, lead: _Part) -> bool:
        """For files with no counterpart, such as a parameter server's: whether both saved as often since last time."""
        own, leaders = self._counts(writer, part).keys(), self._counts(leader, lead).keys()
        is_silent = not own and not writer.heard and self._expects_peers(leader)
        if not is_silent and not (own - leaders and leaders - own):
            return True
        saves = _saves_since(writer.used, part, own - leaders)
        leaders_saves = _saves_since(leader.used, lead, leaders - own)
        if _has_same_step(part, lead) or (saves == leaders_saves and not is_silent):
            return True
        if not is_last or (writer.is_saving and not writer.has_ended):
            return False
        if writer.has_ended or saves > leaders_saves:
            return saves < leaders_saves or is_silent or saves >= leaders_saves + _SAVES_AHEAD_OF_AN_INDEPENDENT_TASK
        misses = sum(at > part.at for at in leader.saved_at) - 1
        return self._context.now - lead.at >= wait_seconds(3 if writer.heard > 1 else 2, misses)

    def _assemble(self) -> protocol.Uploaded | None:
        chosen, self._chosen = self._chosen, {}
        chiefs = chosen[self._chief]
        given = chiefs.files or []
        # The chief prunes old saves as if all shared one folder.
        pruned = {each for each in self._chiefs_folders - _folders(f.name for f in given) if series_of(each) != each}
        files = {file.name: file for file in given if file.writer is None}
        for writer, part in chosen.items():
            writer.used, writer.held = part, [each for each in writer.held if each.saved.serial > part.saved.serial]
            if writer is not self._chief:
                shards = set(self._shards_of(writer, (file.name for file in part.files or [])))
                for file in (file for file in part.files or [] if file.name in shards):
                    if not pruned & _folders([file.name]):
                        files.setdefault(file.name, file)
        renewed = {str(writer.member.task) for writer in self._writers.values() if writer.used.saved.serial}
        for file in (file for file in given if file.writer not in renewed):
            files.setdefault(file.name, file)
        if (contents := _contents(files.values())) <= self._committed:
            return None
        self._committed = contents
        steps = [part.saved.step for part in (chiefs, *chosen.values()) if part.saved.step is not None]
        return protocol.Uploaded(self.start, steps[0] if steps else None, list(files.values()), chiefs.saved.explicit)


def _has_same_step(one: _Part, other: _Part) -> bool:
    return one.saved.step is not None and one.saved.step == other.saved.step


def _is_same_save(skipped: _SkippedSave | None, one: _Part, count: int, others_count: int, other: _Part) -> bool:
    if all(each.saved.explicit and each.saved.step is not None for each in (one, other)):
        return _has_same_step(one, other)
    if skipped and count > 1:
        is_trusted = _has_same_step(one, other) or one.at > skipped.trusted_from
        return is_trusted and abs(one.at - other.at) <= skipped.tolerance_seconds
    tolerances = [each.saved.tolerance_seconds for each in (one, other) if each.saved.tolerance_seconds is not None]
    if not tolerances or not (count and others_count):
        return count == others_count
    if one.saved.step is not None and other.saved.step is not None:
        return _has_same_step(one, other)
    return abs(one.at - other.at) <= min(tolerances)


def _saves_since(before: _Part, part: _Part, shapes: Iterable[str]) -> int:
    return max((part.saved.counts.get(each, 0) - before.saved.counts.get(each, 0) for each in shapes), default=0)


def _folders(names: Iterable[str]) -> set[str]:
    return {name[:end] for name in names for end, character in enumerate(name) if character == "/"}


def _contents(files: Iterable[CheckpointFile]) -> set[tuple[str, str, str | None]]:
    return {(file.name, file.sha256, file.link) for file in files}
