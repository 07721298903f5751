"""What each kind of table must do to take a partition."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from airflow_tony._backends.storage.location import Location
from airflow_tony._errors import UnusableInputError

Partition = Mapping[str, str]  # each key's value, as text that Arrow casts to its type
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")  # by Hive, in the name of a partition's folder


class ConflictError(Exception):
    """Another writer has committed since the table was read, and nothing of ours was."""


class Part(NamedTuple):
    location: Location
    size: int
    modified_ms: int


class TableWriter(ABC):
    """One reading of a table. Building it refuses a table that cannot take scores."""

    schema: pa.Schema
    keys: list[str]  # the columns that it is partitioned by
    stores_keys = False  # in its files too

    @abstractmethod
    def folder(self, partition: Partition) -> Location: ...

    @abstractmethod
    def files(self, partition: Partition) -> list[str]:
        """Those that the partition's new files will replace in the table's log."""

    @abstractmethod
    def snapshot_of(self, commit: str) -> str | None:
        """The snapshot that this commit has made, if it has."""

    @abstractmethod
    def replace(self, partition: Partition, parts: Sequence[Part], commit: str) -> str:
        """All at once. Returns the new snapshot."""

    def typed(self, partition: Partition) -> dict[str, pa.Scalar]:
        return {key: pa.scalar(text).cast(self.schema.field(key).type) for key, text in partition.items()}


def folder_name(partition: Partition) -> str:
    def escaped(text: str) -> str:
        return _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)

    return "/".join(f"{escaped(key)}={escaped(value)}" for key, value in partition.items())


def cannot_write(name: str, why: str) -> UnusableInputError:
    return UnusableInputError(
        f"{name} {why}, so scores cannot be added to it directly. Write them to an output_path, and have Spark run "
        f"INSERT OVERWRITE {name} PARTITION (...) SELECT * FROM parquet.`FOLDER`."
    )
