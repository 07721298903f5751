"""What ORC's footers say and pyarrow does not tell: each stripe's rows, where its columns lie, and their statistics."""

from functools import lru_cache
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, message_factory
from pyarrow import orc

from ..._backends.formats import HEAD_BYTES
from .files import File

MAGIC = b"ORC"
_BROTLI = 6
# Each field's number and type, from ORC's specification. A star marks a list. Protobuf keeps the other fields unread.
_FIELDS = {
    "Tail": {"postscript": (1, "PostScript"), "footer": (2, "Footer")},
    "PostScript": {
        "footer_length": (1, "uint64"),
        "compression": (2, "uint32"),
        "chunk_bytes": (3, "uint64"),
        "metadata_length": (5, "uint64"),
    },
    "Footer": {
        "stripes": (3, "*Stripe"),
        "types": (4, "*Type"),
        "rows": (6, "uint64"),
        "statistics": (7, "*Statistics"),
        "writer": (9, "uint32"),
        "encryption": (10, "Encryption"),
        "calendar": (11, "uint32"),
        "stripefooter": (15, "group"),  # not ORC's: see `stripe_footer`
    },
    "Stripe": {
        "offset": (1, "uint64"),
        "index_length": (2, "uint64"),
        "data_length": (3, "uint64"),
        "footer_length": (4, "uint64"),
        "rows": (5, "uint64"),
    },
    "Type": {"kind": (1, "uint32"), "subtypes": (2, "*uint32"), "names": (3, "*bytes"), "attributes": (7, "*Pair")},
    "Pair": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Statistics": {
        "values": (1, "uint64"),
        "strings": (4, "Strings"),
        "binaries": (8, "Binaries"),
        "timestamps": (9, "Timestamps"),
        "has_null": (10, "bool"),
    },
    "Strings": {"size": (3, "sint64")},
    "Binaries": {"size": (1, "sint64")},
    "Timestamps": {"min": (1, "sint64"), "max": (2, "sint64"), "min_utc": (3, "sint64"), "max_utc": (4, "sint64")},
    "Encryption": {"variants": (3, "*Variant")},
    "Variant": {"column": (1, "uint32")},
    "StripeFooter": {"streams": (1, "*Stream"), "zone": (3, "bytes")},
    "Stream": {"kind": (1, "uint32"), "column": (2, "uint32"), "length": (3, "uint64")},
}
_BEGIN_GROUP, _END_GROUP = bytes([15 << 3 | 3]), bytes([15 << 3 | 4])


def _message_classes() -> dict[str, Any]:
    described, kinds = descriptor_pb2.FileDescriptorProto(name="tony_orc.proto"), descriptor_pb2.FieldDescriptorProto
    described.package = "tony_orc"
    for message, fields in _FIELDS.items():
        add = described.message_type.add(name=message).field.add
        for name, (number, kind) in fields.items():
            field = add(name=name, number=number, label="LABEL_REPEATED" if kind[0] == "*" else "LABEL_OPTIONAL")
            if (kind := kind.lstrip("*")) in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".tony_orc.{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            if kind == "group":
                field.type_name = ".tony_orc.StripeFooter"
    return {name.rpartition(".")[2]: each for name, each in message_factory.GetMessages([described]).items()}


_MESSAGES = _message_classes()


class Tail:
    """The end of a file. Its messages are shared between threads, so a caller changes only copies."""

    def __init__(self, file: File) -> None:
        data = file.tail(HEAD_BYTES)
        length = data[-1] + 1
        if not data[:-1].endswith(MAGIC) and file.head(len(MAGIC)) != MAGIC:
            raise ValueError("it is not ORC, as the other files are")
        try:
            self._postscript = _MESSAGES["PostScript"].FromString(data[-length:-1])
        except Exception:
            self._postscript = _MESSAGES["PostScript"]()
        if not 0 < self._postscript.footer_length < file.size - length:
            raise ValueError("it has no ORC footer, so it is cut short or still being written")
        if self._postscript.compression == _BROTLI:
            raise ValueError("it is ORC compressed with Brotli, which pyarrow cannot read. Write it with zstd")
        if (size := self._postscript.footer_length + length) > len(data):
            data = file.tail(size)
        self.footer = self._decompressed(data[-size:-length])

    def stripe_footer(self, stored: bytes) -> Any:
        """pyarrow decompresses only a file's footer for us, but with any codec. So this goes inside one, as a group."""
        least = _MESSAGES["Footer"](types=[{"kind": self.footer.types[0].kind}]).SerializeToString()
        return self._decompressed(self.stored(least + _BEGIN_GROUP) + stored + self.stored(_END_GROUP)).stripefooter

    def stored(self, data: bytes) -> bytes:
        """In a compressed file, a chunk may be left as it is, and says so in its header."""
        if not self._postscript.compression:
            return data
        size = self._postscript.chunk_bytes or HEAD_BYTES
        chunks = (data[offset : offset + size] for offset in range(0, len(data), size))
        return b"".join((len(chunk) << 1 | 1).to_bytes(3, "little") + chunk for chunk in chunks)

    def ending(self, stored_footer: bytes) -> bytes:
        """Of a file like this one, that has another footer."""
        postscript = copied(self._postscript)
        postscript.footer_length, postscript.metadata_length = len(stored_footer), 0
        data: bytes = postscript.SerializeToString()
        return stored_footer + data + bytes([len(data)])

    def _decompressed(self, stored_footer: bytes) -> Any:
        reader = orc.ORCFile(pa.BufferReader(MAGIC + self.ending(stored_footer))).reader
        return _MESSAGES["Tail"].FromString(reader.serialized_file_tail()).footer


tail_of = lru_cache(maxsize=16)(Tail)


def copied(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())
