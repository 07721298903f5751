"""The names in a folder of published models.

TensorFlow Serving serves the highest of a folder's entries whose names are numbers, and passes over all others.

    8/                                        a version
    backfill-20131201T000000Z-1798583861000/  a model that is not served: the verdict, its data date, and when it came
    .last-version-8                           outlives the version, so that its number is not used again
    .removed-3, .rejected-held-...            the record of that action
    .in-use-<run>-8                           a run starts from that model, or scores with it
    .index.json                               a cache of the records, which never change
"""

import re
from datetime import datetime, timezone
from typing import NamedTuple, cast

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.records import Provenance
from airflow_tony._core.run_store.folder import read_record
from airflow_tony._core.run_store.records import Verdict
from airflow_tony._errors import TonyError, UnavailableError

PROVENANCE = "assets.extra/tony-run.json"
LAST_VERSION, REMOVED, REJECTED, IN_USE = ".last-version-", ".removed-", ".rejected-", ".in-use-"
_KEPT = re.compile(r"(backfill|refused|held|outranked)-([0-9]{8}T[0-9]{6})Z-([0-9]+)")


class KeptName(NamedTuple):
    """Of a model that gets no number."""

    verdict: Verdict
    data_date: datetime  # to the second
    serial: int

    @classmethod
    def parse(cls, name: str) -> "KeptName | None":
        if not (match := _KEPT.fullmatch(name)):
            return None
        date = datetime.fromisoformat(re.sub(r"(....)(..)(..)T(..)(..)(..)", r"\1-\2-\3T\4:\5:\6+00:00", match[2]))
        return cls(cast(Verdict, match[1]), date, int(match[3]))

    @property
    def name(self) -> str:
        return f"{self.verdict}-{self.data_date.astimezone(timezone.utc):%Y%m%dT%H%M%S}Z-{self.serial}"


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def is_model_name(name: str) -> bool:
    return is_number(name) or bool(_KEPT.fullmatch(name))


def verdict_of(name: str) -> Verdict:
    return kept.verdict if (kept := KeptName.parse(name)) else "published"


def versions(base: Location) -> list[str]:
    return sorted((entry.name for entry in base.entries() if is_number(entry.name)), key=int)


def read_provenance(model: Location) -> Provenance | None:
    try:
        return read_record(model / PROVENANCE, Provenance)
    except UnavailableError:
        raise
    except TonyError:  # someone else's version
        return None


def date_at(time_ms: int) -> datetime:
    """Data dates are whole seconds, as the clock of WebHDFS is."""
    return datetime.fromtimestamp(time_ms // 1000, timezone.utc)
