"""Ranks the models of runs that compete for one place: those of one sweep, with one data date."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.records import Model, Provenance

_LOWER_IS_BETTER = re.compile(r"loss|error|entropy|perplexity|hinge|divergence|(^|_)(r?ms|ma)[lp]?e($|_)")
_HIGHER_IS_BETTER = re.compile(r"accuracy|precision|recall|(^|_)(acc|auc|f1|r2|iou)($|_)")


class Ranking(NamedTuple):
    metric: str
    is_higher_better: bool

    @classmethod
    def parse(cls, text: str) -> "Ranking | None":
        """From `val_auc`, `max score` or `min score`. None where the name alone does not tell which way is better."""
        direction, _, metric = text.partition(" ")
        if metric and direction in ("min", "max"):
            return cls(metric.strip(), direction == "max")
        is_lower, is_higher = (bool(each.search(text.lower())) for each in (_LOWER_IS_BETTER, _HIGHER_IS_BETTER))
        return cls(text, is_higher) if is_lower != is_higher else None

    def cost(self, model: Provenance) -> float:
        value = _figures(model).get(self.metric)
        return math.inf if value is None else -value if self.is_higher_better else value

    def text(self, model: Provenance) -> str:
        return "no value" if (value := _figures(model).get(self.metric)) is None else f"{value:.6g}"


def ranking_of(models: Sequence[Provenance], best_by: str | None) -> Ranking | None:
    """By default the comparison's first metric, or else the loss, and one on validation data before any other."""
    names = list(dict.fromkeys(name for model in models for name in _figures(model)))
    compared = {name for model in models if model.comparison for name in model.comparison.overall.new}
    names.sort(key=lambda name: (name not in compared, not name.startswith("val_"), name not in ("val_loss", "loss")))
    rankings = filter(None, map(Ranking.parse, [best_by] if best_by else names))
    return next((each for each in rankings if each.metric in names), None)


def members(listing: Listing, like: Provenance, counts: Callable[[Model], bool]) -> list[tuple[Model, Provenance]]:
    """The latest model of each run of that sweep, of those that came after the last rollback."""
    rollbacks = [each.time for each in listing.versions if each.action and each.action.kind == "rollback"]
    latest = {}
    for model in listing.models.values():
        record, action = model.provenance, model.action
        is_original = action and not action.source and all(time <= model.time for time in rollbacks[-1:])
        if record and is_original and is_same_sweep(record, like) and counts(model):
            latest[record.run] = model, record
    return list(latest.values())


def baseline_of(listing: Listing, like: Provenance) -> Model | None:
    """What a new model is compared with: the served one, or for a backfill the newest of its own time.

    A later one may have learnt its validation rows. The others of its sweep do not count, or the order of their ending
    would decide which is refused.
    """
    assert like.data_date

    def is_rival(model: Model) -> bool:
        record, is_automatic = model.provenance, model.action and model.action.kind == "publish"
        return bool(record and is_automatic and is_same_sweep(record, like) and record.run != like.run)

    if listing.is_backfill(like.data_date):
        return listing.newest_before(like.data_date + timedelta(seconds=1), without=is_rival)
    return next(
        (each for each in reversed(listing.versions) if each.state != "rolled_back" and not is_rival(each)), None
    )


def is_same_sweep(one: Provenance | None, other: Provenance) -> bool:
    return bool(one and one.sweep and (one.sweep, one.data_date) == (other.sweep, other.data_date))


def _figures(model: Provenance) -> dict[str, float | None]:
    """The comparison's come first, and stand for any of the same name that the script reported."""
    compared = model.comparison.overall.new if model.comparison else {}
    return {**compared, **model.metrics, **compared}
