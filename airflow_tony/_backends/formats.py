"""The table of file formats: how each is recognized, and which class reads it.

To add one, subclass Format in a file of its own in training/_data, and name that class in the format's line.
The client checks inputs against this table before a submit, so it needs no pyarrow.
"""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from .._errors import InputError
from . import plugins

HEAD_BYTES = 64 * 1024
TAIL_BYTES = 64
DEFAULT_FORMAT = "csv"  # it has no magic number
DECRYPT_ADVICE = "Have Spark, which has the keys, write or feed the unencrypted rows"


class FileFormat(NamedTuple):
    title: str  # completes "it is ..."
    reader: str | None = None  # module:class in training/_data, or None if we only recognize the format
    name: str | None = None  # a pattern for the file's name
    magic: bytes | Callable[[bytes], bool] | None = None  # a pattern or a test for its first bytes
    ending: bytes | None = None  # a pattern for its last bytes, if text could begin with the magic number
    is_wrapper: bool = False  # around some other format, so a script may be able to stream it by itself
    advice: str | None = None

    def has_name(self, name: str) -> bool:
        return bool(self.name and re.search(self.name, name))

    def has_magic(self, head: bytes) -> bool:
        return self.magic(head) if callable(self.magic) else bool(self.magic and re.match(self.magic, head))

    def has_ending(self, tail: Callable[[], bytes]) -> bool:
        return not self.ending or bool(re.search(self.ending, tail(), re.DOTALL))


def is_record_header(data: bytes) -> bool:
    """A TFRecord begins with its length, and a masked CRC-32C of that."""
    crc = 0xFFFFFFFF
    for byte in data[:8]:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return data[8:12] == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


FORMATS = {
    "parquet": FileFormat("Parquet", "parquet:Parquet", r"\.parquet$", rb"PAR1"),
    "orc": FileFormat("ORC", "orc:Orc", r"\.orc$", rb"ORC", rb"ORC.\Z|\AORC\Z"),
    "avro": FileFormat("Avro", "avro:Avro", r"\.avro$", rb"Obj\x01"),
    "tfrecord": FileFormat("TFRecord", "tfrecord:TfRecord", r"\.tfrec(?!.*\.json$)", is_record_header),
    "records": FileFormat("TFRecord", "tfrecord:RawRecords"),
    "csv": FileFormat("CSV", "csv:Csv"),
    "json": FileFormat("JSON", None, r"\.(nd)?jsonl?(\.\w+)?$", rb'\s*(\[\s*)?\{\s*"'),
    "sequence": FileFormat("a SequenceFile", magic=rb"SEQ\x06"),
    "arrow": FileFormat("an Arrow or Feather file", magic=rb"ARROW1\0"),
    "encrypted": FileFormat("encrypted Parquet", magic=rb"PARE", ending=rb"PARE\Z", advice=DECRYPT_ADVICE),
    "zip": FileFormat("a ZIP archive", magic=rb"PK\x03\x04", is_wrapper=True),
    "zstd": FileFormat("compressed with Zstandard", magic=rb"\x28\xb5\x2f\xfd", is_wrapper=True),
}
READABLE = {name: each for name, each in FORMATS.items() if each.reader}
UNREADABLE = [each for each in FORMATS.values() if not each.reader]


def format_names() -> list[str]:
    """What `format` may be."""
    return list(dict.fromkeys([*READABLE, *plugins.registered(plugins.FORMATS)]))


def readable_formats() -> str:
    *others, last = dict.fromkeys(READABLE[name].title if name in READABLE else name for name in format_names())
    return f"{', '.join(others)} and {last}"


def plugin_for(name: str, head: bytes) -> str | None:
    """The plug-in that recognizes a file by its name and its first bytes. Plug-ins are asked before the table."""
    for plugin in sorted(plugins.registered(plugins.FORMATS).keys() - READABLE.keys()):
        create = plugins.load(plugins.FORMATS, plugin)
        try:
            if create().matches(name, head):
                return plugin
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            raise InputError(f"The format plug-in {plugin} failed when it was asked about {name}: {cause}.") from None
    return None
