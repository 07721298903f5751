"""The strategy that fits the job's roles, and the wait of a task that only works for the chief."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NoReturn

import tensorflow as tf

from ._bridge import Bridge
from ._context import cluster, context
from ._executor import ask, is_in_run
from ._protocol import ReportServing
from ._seeds import prepare_draws

_CHIEFS_EXIT_SECONDS = 3
_state: dict[str, Any] = {}
_is_needed = threading.Event()  # by a chief that saves a checkpoint when it is stopped


def strategy(**options: Any) -> "tf.distribute.Strategy":
    """The strategy for the job's roles, the same at every call. Call it before any other work of TensorFlow's.

    In a `ps`, and in a worker that a chief coordinates, it serves until the job ends and never returns.
    `options` go to the strategy that takes them: `variable_partitioner`, `communication_options`, `cross_device_ops`.
    """
    if unknown := options.keys() - {"variable_partitioner", "communication_options", "cross_device_ops"}:
        raise TypeError(f"strategy() got an unexpected keyword argument {unknown.pop()!r}")
    if "strategy" not in _state:
        _state["strategy"] = _choose(options)
        if not is_coordinated(_state["strategy"]):
            prepare_draws(_state["strategy"])
    return _state["strategy"]


def current_strategy() -> "tf.distribute.Strategy":
    return tf.distribute.get_strategy() if tf.distribute.has_strategy() or not _state else _state["strategy"]


def is_coordinated(distribution: "tf.distribute.Strategy") -> bool:
    return isinstance(distribution, tf.distribute.ParameterServerStrategy)


def outside_the_scope(function: Callable[..., None]) -> Callable[..., None]:
    """For the chief alone: a variable made in the scope would wait for all workers. A scope is one thread's."""

    def call(*args: Any, **kwargs: Any) -> None:
        if not tf.distribute.has_strategy():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    return call


def _devices_of(role: str) -> list[str]:
    return [f"/job:{role}/replica:0/task:{number}" for number in range(len(cluster().get(role, [])))]


def slots_of(distribution: "tf.distribute.Strategy") -> list[str | None]:
    """Where steps run: the device of each coordinated worker, or a lone None for this process."""
    return [*_devices_of("worker")] if is_coordinated(distribution) else [None]


@contextmanager
def servers_outliving_sigterm() -> Iterator[None]:
    """Every task gets its SIGTERM at once, and the chief needs the others for one more checkpoint."""
    if "coordinates" not in _state:
        yield
        return
    servers = [f"{task}/device:CPU:0" for task in _devices_of("ps") + _devices_of("worker")]
    for server in servers:
        _HOLD.call_on(server, "hold")
    try:
        yield
    finally:
        if not isinstance(sys.exc_info()[1], Exception):  # else one may be dead, and the call would hang
            for server in servers:
                with suppress(tf.errors.OpError):  # it left before it could answer
                    _HOLD.call_on(server, "")


def _choose(options: dict[str, Any]) -> "tf.distribute.Strategy":
    def only(name: str) -> dict[str, Any]:
        return {name: options[name]} if name in options else {}

    me, roles = context(), {"chief" if name == "master" else name: tasks for name, tasks in cluster().items()}
    role = "chief" if me.role == "master" else me.role
    if role == "tensorboard":  # its executor does the work
        _serve()
    if role in roles and me.has_parameter_servers:
        if "worker" not in roles:
            raise ValueError("A job with a ps role needs a worker role too, to compute the gradients.")
        if role != "chief":
            _start_server(roles, role, me.index)
        if not me.is_chief:
            _serve()
        roles.setdefault("chief", [_free_address(roles["worker"][0])])  # worker 0 both coordinates and computes
        _state["coordinates"] = True
        return tf.distribute.ParameterServerStrategy(_resolver(roles, "chief", 0), **only("variable_partitioner"))
    if role in roles and me.workers > 1:
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(
                _resolver(roles, role, me.index), **only("communication_options")
            )
        except RuntimeError as error:
            raise RuntimeError(f"{error} Call training.strategy() before TensorFlow does any other work.") from None
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy(**only("cross_device_ops"))
    return tf.distribute.get_strategy()


def _resolver(roles: dict[str, list[str]], role: str, index: int) -> Any:
    gpus = {"GPU": len(tf.config.get_visible_devices("GPU"))}
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(roles), task_type=role, task_id=index, num_accelerators=gpus, rpc_layer="grpc"
    )


def _start_server(roles: dict[str, list[str]], role: str, index: int) -> None:
    if role == "worker" and find_spec("pyarrow"):
        from ._data import dataset  # noqa: F401  (so that the chief can have it read its share)

        if os.environ.get("TONY_LIVE_INPUTS"):
            from ._live import pipeline  # noqa: F401
    _state["server"] = tf.distribute.Server(tf.train.ClusterSpec(roles), role, index, "grpc")


def _free_address(beside: str) -> str:
    """In a run, the executor has a port for it that only the job's hosts reach."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return f"{beside.rpartition(':')[0]}:{os.environ.get('TONY_SPARE_PORT') or probe.getsockname()[1]}"


def _serve() -> NoReturn:
    is_stopped: list[bool] = []
    signal.signal(signal.SIGTERM, lambda *_: is_stopped.append(True))
    if is_in_run():
        ask(ReportServing())
    while not is_stopped:
        time.sleep(0.1)
    if _is_needed.is_set():
        while _is_needed.is_set():
            time.sleep(0.1)
        time.sleep(_CHIEFS_EXIT_SECONDS)  # else the chief would log errors about this task as it exits
    os._exit(128 + signal.SIGTERM)  # TensorFlow's server cannot be shut down


def _hold(text: bytes) -> bool:
    (_is_needed.set if text else _is_needed.clear)()
    return True


_HOLD = Bridge(_hold)
