"""Moves a folder within a bucket, which has no rename, so that only one writer gets a name and nobody reads half.

    .unfinished-x/.tony-claim   the source's own random token
    _tony-move.TOKEN.8          says that this source is on its way to 8, and lists its files
    8/.tony-claim               a conditional PUT of the token. Whoever makes it has the name

The files are then copied on the server, and the record of the move is deleted. Until then our listings leave 8 out.
A move that has its claim is never undone. Anyone who meets it finishes it, by writing the same bytes.
"""

import json
import posixpath
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, unquote

from .objects import Object, Objects

CLAIM = ".tony-claim"
MOVE = "_tony-move."  # sorts after digits, so a listing that has seen half a version goes on to see this too
# Readers begin with these. TensorFlow Serving tries a version again while it has no graph, but if only the variables
# are missing, it serves the model without them.
LAST_FILES = ("saved_model.pb", "saved_model.pbtxt", "_SUCCESS")
_PARALLEL_CALLS = 8


class _Move(NamedTuple):
    token: str
    target: str

    @property
    def record(self) -> str:
        folder, name = posixpath.split(self.target)
        return posixpath.join(folder, f"{MOVE}{self.token}.{quote(name, safe='')}")  # Spark would read a name with =


class Moves:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def place(self, source: str, target: str) -> bool:
        """Safe to repeat. When it returns False, the folder that is in the way is whole."""
        objects = self._objects
        objects.put_new(f"{source}/{CLAIM}", uuid.uuid4().hex.encode())
        move = _Move(self._claim(source) or "", target)
        if not (any(each.size for each in objects.below(target)) or objects.head(target)):  # folders are empty objects
            files = {each.path.removeprefix(source): each.size for each in objects.below(source)}
            files.pop(f"/{CLAIM}", None)
            objects.put(move.record, [json.dumps([posixpath.basename(source), files]).encode()])
            objects.put_new(f"{target}/{CLAIM}", move.token.encode())
        self._finish_those_of(target)
        if self._claim(target) != move.token:
            return False
        self._delete(objects.below(source))
        return True

    def delete(self, path: str) -> None:
        found = self._objects.below(path)
        if any(each.path == f"{path}/{CLAIM}" for each in found):
            self._finish_those_of(path)
            found = self._objects.below(path)
        self._delete(found)
        self._objects.delete(path)

    def unfinished_targets(self, listed: Iterable[Object]) -> set[str]:
        """`listed` are the objects of one folder."""
        return {move.target for move in _moves(listed) if self._claim(move.target) == move.token}

    def is_unfinished(self, target: str) -> bool:
        return bool((token := self._claim(target)) and self._objects.head(_Move(token, target).record))

    def _finish_those_of(self, folder: str) -> None:
        """The moves to it and from it."""
        token = self._claim(folder)
        for move in _moves(self._objects.children(posixpath.dirname(folder))[0]):
            if (move.token == token or move.target == folder) and (winner := self._claim(move.target)):
                if winner == move.token:
                    self._copy(move)
                self._objects.delete(move.record)

    def _copy(self, move: _Move) -> None:
        objects = self._objects
        if not (record := objects.text(move.record)):
            return
        name, sizes = json.loads(record)
        source = posixpath.join(posixpath.dirname(move.target), name)
        try:
            _in_order(lambda file: objects.copy(source + file, move.target + file, sizes[file]), sizes, _is_last)
        except FileNotFoundError:
            if objects.head(move.record):  # nobody has finished it, so something else has deleted the source
                self._delete(objects.below(move.target))

    def _delete(self, found: list[Object]) -> None:
        """The claim goes last, so that the name stays taken while any file is left."""

        def turn(path: str) -> tuple[bool, bool, bool]:
            name = posixpath.basename(path)
            return not _is_last(path), name.startswith(("_", ".")), name == CLAIM

        _in_order(self._objects.delete, [each.path for each in found], turn)

    def _claim(self, folder: str) -> str | None:
        return self._objects.text(f"{folder}/{CLAIM}")


def _moves(listed: Iterable[Object]) -> Iterator[_Move]:
    for folder, name in (posixpath.split(each.path) for each in listed):
        if name.startswith(MOVE):
            token, _, target = name.removeprefix(MOVE).partition(".")
            yield _Move(token, posixpath.join(folder, unquote(target)))


def _is_last(path: str) -> bool:
    return posixpath.basename(path) in LAST_FILES


def _in_order(
    action: Callable[[str], None], paths: Iterable[str], turn: Callable[[str], bool | tuple[bool, ...]]
) -> None:
    """Those of one turn at the same time."""
    with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
        for _, together in groupby(sorted(paths, key=turn), turn):
            list(pool.map(action, together))
