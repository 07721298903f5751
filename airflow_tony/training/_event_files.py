"""Event files for TensorBoard. They are encoded here, since a script that only reports may have no package at all."""

import math
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path

_LARGEST_FLOAT32 = 3.4028234e38


class EventWriter:
    """`start` sorts as the starts happened, so that TensorBoard reads their files in that order."""

    def __init__(self, folder: Path | None, start: str, first_step: int) -> None:
        self._folder = folder
        self._start = start
        self._first_step = first_step

    def add(self, name: str, step: int, values: Mapping[str, float]) -> None:
        if self._folder is None or not values:
            return
        path = self._folder / name / f"events.out.tfevents.{self._start}"
        records = _record(step, _field(5, b"".join(_scalar(tag, value) for tag, value in values.items())))
        with suppress(OSError):  # a curve is not worth failing the training
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                # The session's START has TensorBoard forget the steps that an earlier start took past the checkpoint.
                restart = _record(min(step, self._first_step + 1), _field(7, b"\x08\x01"))
                records = _record(0, _field(3, b"brain.Event:2")) + restart + records
            with path.open("ab", buffering=0) as file:
                file.write(records)


def _scalar(tag: str, value: float) -> bytes:
    """A Summary.Value."""
    value = value * math.inf if abs(value) > _LARGEST_FLOAT32 else value
    return _field(1, _field(1, tag.encode(errors="replace")) + b"\x15" + struct.pack("<f", value))


def _record(step: int, content: bytes) -> bytes:
    """An Event, framed as in a TFRecord file."""
    event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step % 2**64) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _crc_table() -> list[int]:
    return [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]
