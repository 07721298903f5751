"""Scores a new SavedModel and the served one on the same rows, each through its own serving signature.

The arguments are the folder that gets the figures, and any others in which the new model may lie.
"""

import json
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ._data.catalog import Catalog
from ._data.read_options import ReadOptions
from ._data.schema import Schema
from ._errors import DataError
from ._executor import ask, note, pulse
from ._export.metrics import HIGHER_IS_BETTER, Scores
from ._protocol import COMPARISON_FILE, Baseline, GetBaseline

if TYPE_CHECKING:
    from ._export.predictor import Predictor

_BATCH_ROWS = 1024
_MOST_SLICES = 1000


class Validation:
    """The job's `compare`, with the rows that it names."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, read = settings, dict(settings["read"])
        self._fill = read.pop("fill", None)
        self._catalog = catalog = Catalog(settings["data"], ReadOptions(**read))
        self._labels = Schema(catalog, [], [settings["label"]], {}, {}, {})
        if self._labels.columns[0].dtype == "string":
            raise DataError(f"The label {settings['label']} is text, but must be the number that the model predicts.")
        self._slice_kinds = {column: self._kind_of_slice(column) for column in settings["slices"]}

    @cached_property
    def slices(self) -> list[tuple[str, str | None, np.ndarray]]:
        return [each for column, kind in self._slice_kinds.items() for each in self._slices_of(column, kind)]

    def score(self, predictor: "Predictor") -> Scores:
        catalog, columns, (label,) = self._catalog, self._settings["columns"], self._labels.columns
        output = self._settings["output"] or ", ".join(predictor.outputs)
        if output not in predictor.outputs:
            raise DataError(f"The model's outputs are {', '.join(predictor.outputs)}. Name one in compare.output.")
        scores = Scores({*self._settings["margins"], *self._settings["slice_margins"]})
        schema = predictor.schema(catalog, columns, self._fill)
        for piece in catalog.pieces:
            for block in catalog.read(piece, {**schema.kinds, **self._labels.kinds}):
                with piece.file.naming_errors():
                    features, labels = schema.cleaned(block), label.dense(label.clean(block[label.name]))
                first = 0
                for outputs in predictor.batches(features, schema, catalog.names, columns, _BATCH_ROWS):
                    pulse()
                    predicted = _matrix(outputs[output])
                    wanted, first = labels[first : first + len(predicted)], first + len(predicted)
                    scores.add(wanted.reshape(len(predicted), -1).astype("float64"), predicted)
        return scores

    def figures(self, new: Scores, served: Scores | None) -> Iterator[dict[str, Any]]:
        """Over all rows, and then for each slice."""
        groups: list[tuple[str | None, str | None, Any]] = [(None, None, slice(None)), *self.slices]
        for column, value, rows in groups:
            margins = self._settings["slice_margins" if column else "margins"]
            values = new.measure(rows, margins)
            defined = [name for name in margins if new.is_defined(name, rows)]
            if not column and len(defined) < len(margins):
                raise DataError("auc is not defined, because all rows have the same label.")
            yield {
                "column": column,
                "value": value,
                "rows": len(rows) if column else self._catalog.rows,
                "new": {name: values[name] for name in defined},
                "served": served.measure(rows, defined) if served else {},
            }

    def failures(self, figures: dict[str, Any], baseline: str | None) -> Iterator[str]:
        column = figures["column"]
        where = f" for {column} = {figures['value']!r:.100} ({figures['rows']:,} rows)" if column else ""
        if column and figures["rows"] < self._settings["min_slice_rows"]:
            return
        for name, new in figures["new"].items():
            served, margin = figures["served"].get(name), self._settings["slice_margins" if column else "margins"][name]
            if new is None:
                yield f"{name} is NaN{where}."
            elif served is not None and (served - new if name in HIGHER_IS_BETTER else new - served) > margin:
                yield f"{name} is {new:.6g}{where}, and model {baseline} has {served:.6g}. The margin is {margin:g}."

    def _kind_of_slice(self, column: str) -> str:
        kind = self._catalog.kind(column, dtype="string" if self._catalog.format.is_text else None)
        if kind.startswith("list<") or kind == "vector":
            raise DataError(f"The slice {column} is an array, but must have one value in each row.")
        return kind

    def _slices_of(self, column: str, kind: str) -> Iterator[tuple[str, str | None, np.ndarray]]:
        """Each value of the column, with the numbers of its rows."""
        catalog, codes, blocks = self._catalog, dict[Any, int](), []
        for piece in catalog.pieces:
            for block in catalog.read(piece, {column: kind}):
                pulse()
                encoded = block[column].cast(pa.string()).dictionary_encode(null_encoding="encode")
                known = [codes.setdefault(each, len(codes)) for each in encoded.dictionary.to_pylist()]
                if len(codes) > _MOST_SLICES:
                    raise DataError(f"The slice {column} has more than {_MOST_SLICES:,} values. Choose a coarser one.")
                blocks.append(np.array(known, "int16")[encoded.indices.to_numpy()])
        coded = np.concatenate(blocks)
        rows = np.split(np.argsort(coded, kind="stable"), np.bincount(coded).cumsum()[:-1])
        return ((column, value, rows[codes[value]]) for value in sorted(codes, key=str))


def _matrix(values: pa.Array) -> np.ndarray:
    rows = len(values)
    while pa.types.is_list(values.type):
        values = values.flatten()
    if pa.types.is_string(values.type):
        raise DataError("The model's output is text. Name one that is a number in compare.output.")
    return np.asarray(values.to_numpy(zero_copy_only=False), "float64").reshape(rows, -1)


def _load(folders: list[Path]) -> "Predictor":
    for folder in (each for given in folders for each in (given / "saved_model", given)):
        if (folder / "saved_model.pb").exists():
            from ._export.predictor import Predictor  # only now, so that what is wrong is told before TensorFlow loads

            return Predictor.load(folder, "serving_default")
    raise DataError(
        "There is no SavedModel to score. Call training.export(model), or set output_path to the SavedModel's folder."
    )


def _compare(validation: Validation, new: Scores, baseline: Baseline) -> dict[str, Any]:
    served, problem, name = None, None, baseline["name"]
    if baseline["path"]:
        try:
            served = validation.score(_load([Path(baseline["path"])]))
        except (ConnectionError, MemoryError):
            raise
        except Exception as error:  # such as a column that the data no longer has. A person must decide
            problem = " ".join(str(error).split())[:500]
    overall, *slices = figures = list(validation.figures(new, served))
    failures = [text for each in figures for text in validation.failures(each, name)]
    return {"baseline": name, "overall": overall, "slices": slices, "failures": failures, "problem": problem}


def _compare_with_the_latest(settings: dict[str, Any], folders: list[Path]) -> dict[str, Any]:
    validation = Validation(settings)
    new = validation.score(_load(folders))
    comparison: dict[str, Any] = {}
    while (baseline := ask(GetBaseline())) and not (comparison and comparison["baseline"] == baseline["name"]):
        comparison = _compare(validation, new, baseline)  # again, if another version has come meanwhile
    for name, value in comparison["overall"]["new"].items():
        served = comparison["overall"]["served"].get(name)
        other = "" if served is None else f", and {served:.6g} for model {comparison['baseline']}"
        note(f"{name} is {'NaN' if value is None else f'{value:.6g}'} for the new model{other}.")
    return comparison


def main() -> None:
    folders, baseline = [Path(each) for each in sys.argv[1:]], ask(GetBaseline())
    assert baseline
    result: dict[str, Any] = {"settings": (settings := baseline["settings"])}
    note(f"Scoring the new model on the input {settings['data']}, to compare it with the served one.")
    try:
        result["comparison"] = _compare_with_the_latest(settings, folders)
    except (ValueError, TypeError) as error:
        if baseline["is_trial"]:  # so that the study ends early
            raise DataError(f"compare: {error}") from None
        result["error"] = str(error)  # the run fails once its output is stored, since it may have no checkpoint
    folders[0].mkdir(parents=True, exist_ok=True)
    (folders[0] / COMPARISON_FILE).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
