"""What a folder of versions records about each model. A field may be added with a default."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, to_builtins

from airflow_tony._core.run_store.plan import AirflowRun

ActionKind = Literal["publish", "promote", "rollback", "reject", "remove"]
ModelState = Literal[
    "served", "earlier", "rolled_back", "backfill", "refused", "held", "promoted", "rejected", "outranked"
]


class Figures(Struct, frozen=True):
    """Both models' metrics on the same rows: those where `column` has `value`, or else all."""

    rows: int
    new: dict[str, float | None]
    served: dict[str, float | None] = {}
    column: str | None = None
    value: str | None = None


class Comparison(Struct, frozen=True):
    baseline: str | None  # the name of the model that it was compared with. The first model has none
    overall: Figures
    slices: list[Figures] = []
    failures: list[str] = []  # each margin that it missed
    problem: str | None = None  # why the baseline could not be scored


class Action(Struct, frozen=True):
    """What put a model into its place, or took it away."""

    kind: ActionKind
    by: str
    reason: str
    time: datetime
    source: str | None = None  # the model that this one is a copy of
    replaced: str | None = None  # the version that was served until then
    served_for: datetime | None = None  # the data date of that version, where it is later than this model's
    request: str | None = None  # the same for every try of one promotion or rollback


class Provenance(Struct, frozen=True):
    key: str  # the same for every try that would publish this model, and for every copy of it
    run: str
    step: int | None
    metrics: dict[str, float | None]
    started_from: str | None
    data_date: datetime | None = None
    training: str | None = None  # the same for all models of one run, until it starts afresh
    sweep: str | None = None
    parameters: dict[str, Any] = {}
    inputs: dict[str, dict[str, Any]] = {}
    code: str | None = None  # these three are digests
    environment: str | None = None
    packages: str | None = None
    vcore_hours: float | None = None
    gpu_hours: float | None = None
    airflow: AirflowRun | None = None
    comparison: Comparison | None = None
    action: Action | None = None
    removal: Action | None = None  # only in the record that outlives the model


class Model(Struct, frozen=True):
    """An entry of the folder. One that another tool has written has no provenance."""

    name: str
    uri: str
    state: ModelState
    data_date: datetime
    time: datetime  # when it came
    provenance: Provenance | None

    @property
    def is_version(self) -> bool:
        return self.name.isdigit()

    @property
    def action(self) -> Action | None:
        return self.provenance.action if self.provenance else None

    @property
    def served_for(self) -> datetime:
        """The version's place among the data dates. A rollback keeps that of the version that it replaces."""
        return (self.action and self.action.served_for) or self.data_date

    def to_dict(self) -> dict[str, Any]:
        return dict(to_builtins(self))


class Event(Struct, frozen=True):
    time: datetime
    kind: ActionKind
    model: str
    by: str | None
    reason: str | None
    source: str | None = None
    replaced: str | None = None
