"""Our checkpoints on the local disk: tony/<call>/<serial>/ holds the state of the script's nth `fit` or `Loop`."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._errors import DataError
from .._executor import note
from .._keras.variables import Groups, copies

FORMAT = 2
SUBFOLDER = "tony"
_STATE = "state.json"
_VARIABLES = "variables"
_LARGE_BYTES = 16 * 1024**2  # such a variable has files of its own, which are uploaded again only if it changes


class _StoredTensor(NamedTuple):
    reader: Any
    shape: list[int]


class SavedState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.call = int(folder.parent.name)
        self.state: dict[str, Any] = json.loads((folder / _STATE).read_text())
        if self.state["format"] > FORMAT:
            raise DataError(f"The checkpoint in {folder} was written by a later airflow-tony. Upgrade to resume it.")

    def restore(self, groups: Groups, *, is_quiet: bool = False) -> None:
        for group, variables in groups.items():
            if mismatch := self._mismatch(group, variables):
                if group in ("weights", "optimizer"):
                    raise DataError(
                        f"The checkpoint of step {self.state['step']:,} does not fit the script's model: {mismatch}. "
                        "Undo the change to the model, or start the run afresh."
                    )
                if not is_quiet:
                    note(f"The checkpoint's {group} are not restored: {mismatch}.")
                continue
            for number, variable in enumerate(variables):
                value = self._stored[f"{group}/{number}"].reader.get_tensor(f"{group}/{number}")
                for copy in copies(variable):
                    copy.assign(np.asarray(value, copy.dtype.as_numpy_dtype))

    @cached_property
    def _stored(self) -> dict[str, _StoredTensor]:
        prefixes = (index.with_suffix("") for index in self.folder.glob(f"{_VARIABLES}*.index"))
        readers = (tf.train.load_checkpoint(str(prefix)) for prefix in prefixes)
        return {key: _StoredTensor(r, shape) for r in readers for key, shape in r.get_variable_to_shape_map().items()}

    def _mismatch(self, group: str, variables: list["tf.Variable"]) -> str | None:
        shapes = {key: each.shape for key, each in self._stored.items() if key.startswith(group)}
        if len(shapes) != len(variables):
            return f"it has {len(shapes)} variables for the {group}, and the script has {len(variables)}"
        for number, variable in enumerate(variables):
            if not variable.shape.is_compatible_with(shape := shapes[f"{group}/{number}"]):
                return (
                    f"{variable.name} has the shape {variable.shape} in the script and {tuple(shape)} in the checkpoint"
                )
        return None


def saved_in(checkpoint_dir: Path | None) -> list[SavedState]:
    """The newest checkpoint of each call, in the order of the calls."""
    states = checkpoint_dir.glob(f"{SUBFOLDER}/[0-9]*/[0-9]*/{_STATE}") if checkpoint_dir else []
    newest = {path.parent.parent.name: path.parent for path in sorted(states, key=lambda path: int(path.parent.name))}
    return sorted(map(SavedState, newest.values()), key=lambda saved: saved.call)


def save(
    checkpoint_dir: Path,
    call: int,
    groups: Groups,
    state: dict[str, Any],
    add_files: Callable[[Path], None],
    obsolete: Collection[SavedState],
) -> None:
    """The new checkpoint is complete before the old one is deleted."""
    home = checkpoint_dir / SUBFOLDER / str(call)
    unfinished = home / "unfinished"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    _write_variables(unfinished, groups)
    add_files(unfinished)
    (unfinished / _STATE).write_text(json.dumps({"format": FORMAT, **state}))
    earlier = [path for path in home.iterdir() if path.name.isdigit()]
    os.rename(unfinished, home / str(max((int(path.name) for path in earlier), default=0) + 1))
    for folder in {*earlier, *(each.folder for each in obsolete)}:
        shutil.rmtree(folder, ignore_errors=True)


def _write_variables(folder: Path, groups: Groups) -> None:
    files: dict[str, dict[str, tf.Variable]] = defaultdict(dict)
    for group, variables in groups.items():
        for number, variable in enumerate(copies(each)[0] for each in variables):
            is_large = (variable.shape.num_elements() or 0) * variable.dtype.size >= _LARGE_BYTES
            files[f"{_VARIABLES}-{group}-{number}" if is_large else _VARIABLES][f"{group}/{number}"] = variable
    for name, named in files.items():
        tf.raw_ops.SaveV2(  # here, whichever device has the variables: a parameter server shares no disk with the chief
            prefix=str(folder / name),
            tensor_names=list(named),
            shape_and_slices=[""] * len(named),
            tensors=[tf.convert_to_tensor(variable) for variable in named.values()],
        )
