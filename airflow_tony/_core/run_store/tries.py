"""What each of a scheduler's tries did with a run. Airflow's own record of that, the XComs, is wiped by the next."""

from contextlib import suppress

from msgspec import Struct

from airflow_tony._core.run_store.folder import RunFolder, read_record, write_record
from airflow_tony._errors import TonyError


class TryRecord(Struct, frozen=True):
    reader: str  # stands for the task instance
    number: int  # by the scheduler's count
    claim: int | None = None  # that it took or attached to
    owner: str | None = None  # its token for stopping the run
    problem: str | None = None  # why it could not submit


def record_try(folder: RunFolder, record: TryRecord) -> None:
    with suppress(TonyError):  # not worth failing the try, nor hiding its own error
        if record.claim or folder.latest_claim_number():
            write_record(folder.location / f"tries/{record.reader}.{record.number:06}.json", record)


def read_tries(folder: RunFolder, reader: str = "") -> list[TryRecord]:
    """The earliest first."""
    tries = folder.location / "tries"
    entries = (each for each in tries.entries() if each.name.startswith(reader) and each.name.endswith(".json"))
    ordered = sorted(entries, key=lambda entry: (entry.modified_ms, entry.name))
    return [record for entry in ordered if (record := read_record(tries / entry.name, TryRecord))]
