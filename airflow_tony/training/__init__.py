"""What a training script may import. The same script runs in a job and under plain `python`.

This folder runs in the user's interpreter, alone. Importing it needs only the standard library; TensorFlow, NumPy and
pyarrow come from the script's own environment, when a call needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, SupportsInt

from ._context import context
from ._errors import DataError, DivergedError
from ._executor import call
from ._pace import spending
from ._reporting import report

if TYPE_CHECKING:
    from ._checkpoints.committed import checkpoints
    from ._data.dataset import dataset
    from ._export.export import export, publish
    from ._export.serving import serve
    from ._fit.fit import evaluate, fit
    from ._fit.loop import Loop
    from ._strategy import strategy

__all__ = [
    "DataError",
    "DivergedError",
    "Loop",
    "checkpoints",
    "commit",
    "context",
    "dataset",
    "evaluate",
    "export",
    "fit",
    "publish",
    "report",
    "serve",
    "strategy",
]

_LAZY = {
    "Loop": "_fit.loop",
    "checkpoints": "_checkpoints.committed",
    "dataset": "_data.dataset",
    "evaluate": "_fit.fit",
    "export": "_export.export",
    "fit": "_fit.fit",
    "publish": "_export.export",
    "serve": "_export.serving",
    "strategy": "_strategy",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name not in ("tensorflow", "numpy", "pyarrow"):
            raise
        message = f"training.{name} needs {error.name}. Add it to the job's environment."

    def raise_missing(*_: Any, **__: Any) -> None:
        raise ModuleNotFoundError(message)

    return raise_missing  # only when it is called, so that `import *` works in any environment


def __dir__() -> list[str]:
    return __all__


def commit(step: SupportsInt | None = None) -> None:
    """Declare that TONY_CHECKPOINT_DIR is whole now. The script may change it again while it is uploaded.

    After the first call, checkpoints are taken only when you ask. Each task that writes a part of the checkpoint
    calls it with the same step.
    """
    with spending("checkpoint_seconds"):
        call(step, {}, commit=True)
