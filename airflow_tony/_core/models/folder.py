"""What people and tasks do with a folder of versions."""

import builtins
from collections.abc import Iterator

from msgspec.structs import replace

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.models.listing import Listing, is_same_model, write_shared
from airflow_tony._core.models.placing import now_in, place_copy
from airflow_tony._core.models.records import Action, ActionKind, Event, Model, Provenance
from airflow_tony._core.models.versions import REJECTED, read_provenance
from airflow_tony._core.run_store.records import Verdict
from airflow_tony._errors import InputError

_LONGEST_TEXT = 2000


class ModelFolder:
    """The models in a job's `publish_to`. A model is named as its folder is, or by its URI.

    Promoting and rolling back copy a model to the next number, so a model server sees an ordinary new version.
    `by` and `reason` are recorded. With `if_serving`, they do nothing unless that version is the one being served.
    A second call with the same `request` returns the result of the first.
    """

    def __init__(self, base: Location) -> None:
        self._base = base
        self.uri = str(base)

    def list(self) -> builtins.list[Model]:
        """The latest first. Only `show` gives the slices of a comparison."""
        return self.overview()[0]

    def show(self, model: str | int | None = None) -> Model:
        """By default the one being served."""
        found = self._find(self._listing(), model)
        return replace(found, provenance=read_provenance(self._base / found.name))

    def history(self) -> builtins.list[Event]:
        """Who published, promoted, rolled back, rejected and removed what, and why. The latest first."""
        return self.overview()[2]

    def rollback_target(self) -> Model | None:
        return self._listing().rollback_target

    def overview(self) -> tuple[builtins.list[Model], Model | None, builtins.list[Event]]:
        """`list`, `rollback_target` and `history`, from one reading of the folder."""
        listing = self._listing()
        history = sorted(_events(listing), key=lambda event: event.time)[::-1]
        return builtins.list(reversed(listing.models.values())), listing.rollback_target, history

    def promote(
        self, model: str | int, *, by: str, reason: str, if_serving: str | int | None = None, request: str | None = None
    ) -> Model:
        """Publish a model that was kept back. If the served version has a later data date, it becomes a backfill."""
        listing = self._listing()
        source = self._find(listing, model)

        def decide(now: Listing) -> tuple[Verdict, Action] | str:
            if done := _done(now, request):
                return done
            self._check_serving(now, if_serving)
            is_backfill = now.is_backfill(source.data_date)
            holder = now.newest_until(source.data_date) if is_backfill else now.served
            if is_backfill and source.state != "promoted" and (source.is_version or source.state == "backfill"):
                raise InputError(
                    f"{source.uri} has older data than the served version. To serve it all the same, roll back to it."
                )
            if holder and is_same_model(holder, now.models.get(source.name, source)):
                return holder.name
            return "backfill" if is_backfill else "published", _action(now, "promote", by, reason, source, request)

        return self.show(place_copy(listing, source, decide))

    def rollback(
        self,
        to: str | int | None = None,
        *,
        by: str,
        reason: str,
        if_serving: str | int | None = None,
        request: str | None = None,
    ) -> Model:
        """Serve an earlier model again: by default the one before, passing over those that were rolled back."""
        listing = self._listing()
        if done := _done(listing, request):
            return self.show(done)
        served = self._find(listing, None)
        self._check_serving(listing, if_serving)
        if not (source := listing.rollback_target if to is None else self._find(listing, to)):
            raise InputError(f"{self.uri} has no earlier version to roll back to. Name the model to serve instead.")
        if is_same_model(source, served):
            raise InputError(f"Version {served.name} of {self.uri} is that model, and is being served already.")
        if not source.is_version and source.state != "backfill":
            raise InputError(f"{source.uri} has never been published. To serve it, promote it.")

        def decide(now: Listing) -> tuple[Verdict, Action] | str:
            if done := _done(now, request):
                return done
            self._check_serving(now, served.name)
            return "published", _action(now, "rollback", by, reason, source, request)

        return self.show(place_copy(listing, source, decide))

    def reject(self, model: str, *, by: str, reason: str) -> Model:
        """Record that a held model is not to be served. It is kept, and can still be promoted."""
        listing = self._listing()
        found = self._find(listing, model)
        if found.state not in ("held", "rejected") or not found.provenance:
            raise InputError(f"{found.uri} is {found.state}. Only a model that is held can be rejected.")
        if found.state == "held":
            record = replace(found.provenance, action=_action(listing, "reject", by, reason, None, None))
            write_shared(self._base / f"{REJECTED}{found.name}", record, listing.group_of(found.name))
        return self.show(found.name)

    def _listing(self) -> Listing:
        listing = Listing(self._base)
        if not listing.entries and not ((entry := self._base.stat()) and entry.is_folder):
            raise InputError(f"There is no folder {self.uri}. Give the publish_to of a job that has been submitted.")
        return listing

    def _find(self, listing: Listing, model: str | int | None) -> Model:
        if model is None:
            if not listing.served:
                raise InputError(f"{self.uri} has no version yet.")
            return listing.served
        name = self._name(model)
        if name in listing.removed:
            raise InputError(f"Model {name} has been removed from {self.uri}, because of keep_versions.")
        if name not in listing.models:
            raise InputError(f"{self.uri} has no model {name!r:.200}. `tony models list` shows those that it has.")
        return listing.models[name]

    def _name(self, model: str | int) -> str:
        return str(model).rstrip("/").removeprefix(f"{self.uri}/")

    def _check_serving(self, listing: Listing, expected: str | int | None) -> None:
        served = listing.served.name if listing.served else "none"
        if expected is not None and served != self._name(expected):
            raise InputError(
                f"The served version of {self.uri} is now {served}, not {expected}, so nothing was changed. "
                "Look at the versions again before you repeat this."
            )


def _action(
    listing: Listing, kind: ActionKind, by: str, reason: str, source: Model | None, request: str | None
) -> Action:
    for name, text in (("by", by), ("reason", reason)):
        if not (isinstance(text, str) and text.strip() and len(text) <= _LONGEST_TEXT):
            raise InputError(f"{name}: must be text of 1 to {_LONGEST_TEXT:,} characters. It is recorded.")
    return Action(kind, by, reason, now_in(listing), source.name if source else None, request=request)


def _done(listing: Listing, request: str | None) -> str | None:
    records = {**{name: each.provenance for name, each in listing.models.items()}, **listing.removed}
    done = (name for name, each in records.items() if each and each.action and each.action.request == request)
    return next(done, None) if request else None


def _events(listing: Listing) -> Iterator[Event]:
    def told(name: str, action: Action) -> Event:
        return Event(action.time, action.kind, name, action.by, action.reason, action.source, action.replaced)

    def by_run(record: Provenance | None) -> str | None:
        return f"run {record.run}" if record else None

    for name, model in listing.models.items():
        action = model.action
        yield told(name, action) if action else Event(model.time, "publish", name, by_run(model.provenance), None)
    for name, record in (*listing.removed.items(), *listing.rejected.items()):
        yield from (told(name, action) for action in (record.action, record.removal) if action)
