"""Steps into the import of top-level packages, and describes what such an import can depend on."""

import os
import sys

from . import MORE_PER_START_VARIABLE, PER_START_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FRAMEWORKS = ("tensorflow", "keras", "tf_keras")


class ImportWatch:
    """Calls `around(name, load)` in place of running the code of a package, or else of the modules in `only`."""

    def __init__(self, around: "Callable[[str, Callable[[], None]], None]", only: "set[str] | None" = None) -> None:
        self._around, self._only = around, only
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name not in self._only if self._only else path is not None or name in sys.stdlib_module_names:
            return None
        for finder in list(sys.meta_path):
            if finder is not self and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if is_source(spec):
                    self._step_into(name, spec.loader)
                return spec
        return None

    def _step_into(self, name: str, loader: "Any") -> None:
        def exec_module(module: "ModuleType") -> None:
            del loader.exec_module
            self._around(name, lambda: loader.exec_module(module))

        loader.exec_module = exec_module


def is_source(spec: "ModuleSpec | None") -> bool:
    return spec is not None and type(spec.loader).__name__ == "SourceFileLoader"


def packages() -> "dict[str, str | None]":
    """Each loaded top-level module, with its file."""
    found = {name: module for name, module in list(sys.modules.items()) if "." not in name and name[:2] != "__"}
    return {name: getattr(module, "__dict__", {}).get("__file__") for name, module in found.items()}


def variables() -> dict[str, str]:
    """Without the secrets, since these are written to a file. A standby has inherited them."""
    left_out = (
        *PER_START_VARIABLES,
        *os.environ.get(MORE_PER_START_VARIABLE, "").split(),
        *os.environ.get("TONY_SECRETS", "").split(),
    )
    return {name: value for name, value in os.environ.items() if name not in left_out}


def set_variables(wanted: dict[str, str]) -> None:
    current = variables()
    for name in current.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - current.items())


def circumstances() -> tuple[object, ...]:
    """What the frameworks' import reads, beside the variables."""
    return keras_settings(), *process_state()


def keras_settings() -> dict[str, bytes | None]:
    keras_home = os.environ.get("KERAS_HOME") or os.path.expanduser("~")
    return {path: read(path) for path in (f"{keras_home}/keras.json", f"{keras_home}/.keras/keras.json")}


def process_state() -> tuple[object, ...]:
    is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
    return sys.getdlopenflags(), sorted(os.sched_getaffinity(0)), is_redirected, _is_logging_configured()


def _is_logging_configured() -> bool:
    """TensorFlow adds a handler of its own only where there is none."""
    root = getattr(sys.modules.get("logging"), "root", None)
    loggers = list(root.manager.loggerDict.values()) if root else []
    return bool(root and root.handlers) or any(getattr(each, "disabled", False) for each in loggers)


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
