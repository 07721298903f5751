"""Puts a model into a folder of versions. It appears whole or not at all.

Publishing, promoting and rolling back all add an entry. Those who see the same highest version choose the same number,
and one gets it. The others decide again, so every decision is about the version that it really replaces.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import msgspec
from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.records import Action, Model, Provenance
from airflow_tony._core.models.versions import LAST_VERSION, PROVENANCE, KeptName, is_number, read_provenance
from airflow_tony._core.run_store.records import Verdict
from airflow_tony._errors import InputError, TonyError

Files = Mapping[str, Callable[[], Iterable[bytes]]]
# Gives the verdict with the action to record, or else the name of an entry that makes a new one needless.
Decide = Callable[[Listing], tuple[Verdict, Action] | str]

_UNFINISHED_SECONDS = 24 * 3600


def place(listing: Listing, files: Callable[[], Files], group: str | None, record: Provenance, decide: Decide) -> str:
    """Returns the entry's name."""
    base = listing.base
    if isinstance(decided := decide(listing), str):
        return decided
    with suppress(TonyError):  # another user's, in a folder with the sticky bit
        base.sweep_unfinished(_UNFINISHED_SECONDS)
    unfinished, wanted = base.unfinished(), files()
    try:
        if group:
            unfinished.make_folder()
        transfer_each(lambda name: (unfinished / name).create(wanted[name]()), wanted)
        while not isinstance(decided := decide(listing := Listing(base)), str):
            name, action = _name_and_action(listing, record, *decided)
            (unfinished / PROVENANCE).create([msgspec.json.encode(replace(record, action=action))])
            if group:
                for path, entry in unfinished.tree():
                    (unfinished / path).share_with(group, is_folder=entry.is_folder)
                unfinished.share_with(group, is_folder=True)
            if unfinished.place_at(base / name):
                mark_highest_version(base)
                return name
        return decided
    finally:
        with suppress(TonyError):
            unfinished.delete()


def place_copy(listing: Listing, source: Model, decide: Decide) -> str:
    """The copy has the readers of its source."""
    folder = listing.base / source.name
    gone = f"{folder} was removed while it was being copied. Nothing has changed."

    def files() -> Files:
        paths = (path for path, entry in folder.tree() if not entry.is_folder and path != PROVENANCE)
        if not (found := {path: (folder / path).chunks for path in paths}):
            raise InputError(f"{folder} holds no model.")
        return found

    def decide_if_whole(now: Listing) -> tuple[Verdict, Action] | str:
        if not isinstance(decided := decide(now), str) and source.name not in now.models:
            raise InputError(gone)
        return decided

    record = read_provenance(folder) or Provenance(f"version-{source.name}", "", None, {}, None)
    try:
        return place(
            listing, files, listing.group_of(source.name), replace(record, data_date=source.data_date), decide_if_whole
        )
    except FileNotFoundError:
        raise InputError(gone) from None


def now_in(listing: Listing) -> datetime:
    """By the store's clock, but after all that is recorded, since that clock may count whole seconds."""
    now = datetime.fromtimestamp(listing.base.store.now_ms() / 1000, timezone.utc)
    actions = [each.action for each in listing.models.values()] + [each.action for each in listing.rejected.values()]
    times = [each.time for each in (*actions, *(each.removal for each in listing.removed.values())) if each]
    return max([now, *(each + timedelta(milliseconds=1) for each in times)])


def mark_highest_version(base: Location) -> None:
    names = [entry.name for entry in base.entries()]
    marked = [name.removeprefix(LAST_VERSION) for name in names if name.startswith(LAST_VERSION)]
    highest = max(map(int, filter(is_number, names)), default=0)
    if highest > max(map(int, filter(is_number, marked)), default=0):
        (base / f"{LAST_VERSION}{highest}").publish([b""], replace=False)
        for number in marked:
            with suppress(TonyError):  # another user's, in a folder with the sticky bit
                (base / f"{LAST_VERSION}{number}").delete()


def _name_and_action(listing: Listing, record: Provenance, verdict: Verdict, action: Action) -> tuple[str, Action]:
    assert record.data_date
    if verdict != "published":
        taken = [kept.serial + 1 for kept in map(KeptName.parse, listing.entries) if kept]
        return KeptName(verdict, record.data_date, max([int(action.time.timestamp() * 1000), *taken])).name, action
    if served := listing.served:
        served_for = served.served_for if served.served_for > record.data_date else None
        action = replace(action, replaced=served.name, served_for=served_for)
    return str(listing.next_number), action
