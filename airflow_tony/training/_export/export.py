"""A trained model as a SavedModel and a Keras file."""

import gc
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from .._context import context
from .._errors import DataError
from .._executor import ask, is_in_run, note
from .._keras.columns import write_order
from .._keras.inputs import declared_inputs, model_inputs, used_columns
from .._keras.partitioned import partitioned_weights, saving_unpartitioned, with_whole_weights
from .._keras.patching import local_reads, overriding
from .._keras.variables import copies, is_keras_3, keras_of
from .._loaders.selection import source_of
from .._protocol import GetBaseline, PublishModel
from .._strategy import is_coordinated, outside_the_scope
from .preprocessing import Preprocessing, preprocessing_of
from .trained import trainings_of

READING = "assets.extra/tony-columns.json"  # how the training read its columns, so that scoring does the same
_READING_FORMAT = 2


class ServingFunction(NamedTuple):
    function: Any
    signature: list[Any]
    reading: dict[str, Any]


def export(model: Any, folder: "str | os.PathLike[str] | None" = None, *, serve: Any = None) -> Path:
    """Write `saved_model/` and `model.keras` into the run's output, or ./output under plain `python`.

    The serving signature takes the columns as the data holds them, and does to them what the dataset's maps did. For
    other inputs, `serve` is a tf.function with an input_signature. Only the chief writes, and needs no other worker.
    """
    me = context()
    target = Path(folder).absolute() if folder else me.output_dir
    if not me.is_chief:
        return target
    shutil.rmtree(target / "saved_model", ignore_errors=True)
    target.mkdir(parents=True, exist_ok=True)
    _write_saved_model(model, target / "saved_model", serve)
    _write_keras_file(model, target / "model.keras")
    return target


def check_export(model: Any, where: str, serve: Any) -> None:
    """Tries before the first step the export that the script asks for after the last."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _write_saved_model(model, Path(scratch), serve, with_weights=False)
    except DataError as error:
        raise DataError(f"{where}: {error}") from None
    except Exception as error:
        cause = " ".join(str(error).split())[-500:]
        raise DataError(
            f"{where}: The model cannot be exported, so the training was not started. Give it a `call` that TensorFlow "
            f"can trace, or pass `serve` to training.export. A trial export failed with {type(error).__name__}: {cause}"
        ) from error


@outside_the_scope
def _write_saved_model(model: Any, folder: Path, serve: Any, *, with_weights: bool = True) -> None:
    with local_reads(model.distribute_strategy):
        serving = serving_function(model, serve)
        function = tf.function(serving.function, input_signature=serving.signature, autograph=False)
        used = tf.Module()
        used.tables = _tables_of(function.get_concrete_function())
        # A parameter server shares no disk with the chief.
        device = "/job:chief" if is_coordinated(model.distribute_strategy) else None
        options = tf.saved_model.SaveOptions(experimental_io_device=device, experimental_skip_saver=not with_weights)
        if partitioned := partitioned_weights(model):  # Keras's archive would store each shard twice more
            used.weights = with_whole_weights(function.get_concrete_function().variables, partitioned)
            used.serve = function
            tf.saved_model.save(used, str(folder), dict.fromkeys(("serve", "serving_default"), function), options)
        else:
            archive = keras_of(model).export.ExportArchive()
            archive.track(used)
            if model.built and type(model).call is not keras_of(model).Model.call:  # else only its layers are called
                archive.track(model)
            # tf-keras would run AutoGraph on our plain function, and warn that it cannot.
            archive.add_endpoint("serve", serving.function if is_keras_3(model) else function, serving.signature)
            with redirect_stdout(io.StringIO()):  # a line for each variable
                archive.write_out(str(folder), options)
    (folder / READING).parent.mkdir(exist_ok=True)
    (folder / READING).write_text(json.dumps(serving.reading))


def _tables_of(function: Any) -> list[Any]:
    """The lookup tables that it uses, such as those of the dataset's maps. It knows only their handles."""
    handles = {id(each) for each in function.captured_inputs if each.dtype == tf.resource}
    handles -= {id(copy.handle) for each in function.variables for copy in copies(each)}
    kind, found = tf.saved_model.experimental.TrackableResource, gc.get_objects() if handles else ()
    return [each for each in found if issubclass(type(each), kind) and id(each._resource_handle_value) in handles]


@outside_the_scope
def _write_keras_file(model: Any, path: Path) -> None:
    with local_reads(model.distribute_strategy), saving_unpartitioned(model, partitioned_weights(model)):
        try:
            with overriding(model, built=True):
                model.save(str(path))
        except (NotImplementedError, TypeError, ValueError) as error:
            with overriding(model, built=True, get_config=dict, get_compile_config=dict, get_build_config=dict):
                model.save(str(path))
            cause = " ".join(str(error).split())[:200]
            note(
                f"{path.name} holds only the weights, because Keras could not save the model's configuration. It works "
                f"with load_weights and start_from, but not with load_model. The error was: {cause}"
            )
    write_order(model, path)


def publish(model: Any, *, serve: Any = None) -> str | None:
    """Make the model the next version under the job's `publish_to` now, if the reported metrics pass its thresholds.

    Returns the version's URI in the chief. Under plain `python` it does nothing.
    """
    if not (is_in_run() and context().is_chief):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        export(model, scratch, serve=serve)
        if ask(GetBaseline()):  # in a process of its own, which is no part of the strategy and leaves it the GPUs
            command = [sys.executable, "-m", f"{__name__.partition('._export')[0]}._compare", scratch]
            subprocess.run(command, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, check=True)
        result = ask(PublishModel(path=scratch))
    note(result["text"])
    return str(result["uri"]) if result["uri"] else None


def serving_function(model: Any, serve: Any) -> ServingFunction:
    if len(trainings := trainings_of(model)) > 1 and serve is None:
        raise DataError(
            "The model has the same layers as several that were trained on different data, so it is not known how to "
            "prepare its columns. Load its weights into the model that was trained, or pass `serve` to training.export."
        )
    specs, datasets = (trainings[-1].specs, trainings[-1].datasets) if trainings else (None, [])
    reading: dict[str, Any] = {"format": _READING_FORMAT}
    if source := datasets and source_of(datasets[0]):
        reading |= {name: getattr(source.options, name) for name in ("fill", "lengths", "dtypes")}
    if serve is not None:
        if not getattr(serve, "input_signature", None):
            raise TypeError("serve must be a tf.function with an input_signature.")
        function, signature = serve, list(serve.input_signature)
    else:
        steps = _preprocessing(model, specs, datasets)
        signature = [_signature(model, specs, steps)]

        def function(features: Any) -> Any:
            return model(model_inputs(model, steps(features) if steps else features), training=False)

    columns = {spec.name: name for name, spec in signature[0].items()} if isinstance(signature[0], Mapping) else {}
    return ServingFunction(lambda *inputs: _named(model, function(*inputs)), signature, {**reading, "columns": columns})


def _preprocessing(model: Any, specs: Any, datasets: list["tf.data.Dataset"]) -> Preprocessing | None:
    """Where the training's maps also augment, the validation's show what is left for a prediction."""
    names = used_columns(model, specs) if isinstance(specs, Mapping) else None
    try:
        return preprocessing_of(datasets[0], names) if datasets else None
    except DataError:
        if len(datasets) > 1 and (steps := preprocessing_of(datasets[1], names, or_plain=True)):
            return steps
        raise


def _signature(model: Any, specs: Any, steps: Preprocessing | None) -> Any:
    taken: set[str] = set()

    def spec(like: Any, name: str) -> Any:
        name = re.sub(r"\W", "_", name, flags=re.ASCII)  # a signature allows no other characters
        name = re.sub(r"^(?![A-Za-z])", "input_", name)
        name = f"{name}_{len(taken)}" if name.lower() in taken else name
        taken.add(name.lower())
        return tf.TensorSpec([None, *like.shape[1:]], like.dtype, name)

    declared = declared_inputs(model)
    if steps:
        return {name: spec(each, name) for name, each in steps.columns.items()}
    if isinstance(specs, Mapping):
        return {name: spec(specs[name], name) for name in used_columns(model, specs)}
    if isinstance(declared, Mapping):
        return {name: spec(each, name) for name, each in declared.items()}
    if declared is not None:
        return tf.nest.map_structure(lambda each: spec(each, each.name), declared)
    if specs is None:
        raise ValueError(
            "The model's inputs are unknown, because it has no Input and training.fit has not seen its data. "
            "Pass `serve` to training.export."
        )
    flat = tf.nest.flatten(specs)
    return tf.nest.pack_sequence_as(specs, [spec(each, f"input_{n}" if n else "input") for n, each in enumerate(flat)])


def _named(model: Any, outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    flat, names = tf.nest.flatten(outputs), getattr(model, "output_names", None) or []
    if len(flat) == 1:
        return {"prediction": flat[0]}
    return {names[n] if len(names) == len(flat) else f"prediction_{n}": each for n, each in enumerate(flat)}
