"""The columns that `key=value` folders stand for."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from .kinds import ARROW_TYPES

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PATTERNS = {
    "int": r"0|-?[1-9]\d{0,17}",
    "digits": r"-?\d{1,18}",
    "float": r"-?\d{1,15}(\.\d+)?([eE][-+]?\d+)?",
    "date": r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])",
}


def partition_of(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def partition_kinds(names: Sequence[str]) -> dict[str, str]:
    values: dict[str, set[str]] = {}
    for name in names:
        for key, value in partition_of(name).items():
            values.setdefault(key, set()).update([] if value is None else [value])
    return {key: next((kind for kind in _PATTERNS if _fits(found, kind)), "string") for key, found in values.items()}


def _fits(texts: set[str], kind: str) -> bool:
    if not all(re.fullmatch(_PATTERNS[kind], each) for each in texts):
        return False
    try:
        pa.array(list(texts), pa.string()).cast(ARROW_TYPES[kind])
    except pa.ArrowInvalid:  # as for 30 February
        return False
    return True


def partition_column(value: str | None, kind: str, rows: int) -> pa.Array:
    return pa.repeat(pa.array([value], pa.string()).cast(ARROW_TYPES[kind])[0], rows)
