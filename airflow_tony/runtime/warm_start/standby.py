"""An interpreter that has imported TensorFlow as the script did, and forks once for each warm start.

It is started by the task's own command and stops short of the script, so a fork has the right `__main__` and argv.
"""

import marshal
import os
import sys

from . import ARGUMENTS_FILE, READY, RECIPE_FILE, REQUEST_FILE, UNUSABLE
from .imports import FRAMEWORKS, ImportWatch, is_source, keras_settings, packages, read, set_variables, variables
from .preloaded import PreloadedModules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FORK_AWARE_THREADS = (b"jemalloc_bg_thd",)
_MADV_DONTNEED = 4


def serve(setting: str, on_fork: "Callable[[], None]") -> None:
    """Returns only in a fork, which goes on to run the script as any interpreter would."""
    descriptor, _, folder = setting.partition(":")
    line, is_task = int(descriptor), False
    try:
        oom_score = _set_oom_score(b"1000")  # under cgroups, the kernel takes this process before the task
        preloaded = _load(marshal.loads(read(f"{folder}/{RECIPE_FILE}") or b""), folder)
        _freeze_heap()
        _drop_file_pages()
        os.write(line, f"{READY}\n".encode())
        while os.read(line, 1):
            if _fork_for_executor(line):
                os.close(line)
                _set_oom_score(oom_score)
                _take_place_of_a_new_process(read(f"{folder}/{REQUEST_FILE}") or b"")
                if (arguments := read(f"{folder}/{ARGUMENTS_FILE}")) is not None:
                    _set_arguments([os.fsdecode(each) for each in arguments.split(b"\0")[:-1]])
                on_fork()
                preloaded.hide()
                is_task = True
                return
    except BaseException as error:
        os.write(line, f"{UNUSABLE}{str(error) or repr(error)}".splitlines()[0].encode(errors="replace") + b"\n")
    finally:
        if not is_task:  # whatever went wrong, only a fork may reach the script
            os._exit(0)


def _load(recipe: "dict[str, Any]", folder: str) -> PreloadedModules:
    imports, framework = recipe["imports"], recipe["framework"]
    initial, known, descriptors = variables(), set(packages()), _descriptors()
    filters = list(getattr(sys.modules.get("warnings"), "filters", []))

    def as_in_the_cold_start(name: str, load: "Callable[[], None]") -> None:
        if name not in imports or name in FRAMEWORKS:
            load()
            return
        outer = variables()
        set_variables(imports[name]["before"])
        load()
        set_variables(outer)

    os.chdir(folder)  # the working directory is deleted before each start
    watch = ImportWatch(as_in_the_cold_start)
    set_variables(imports[framework]["before"])
    settings = keras_settings()
    __import__(framework)
    if any(each not in recipe["keras_settings"] for each in (settings, keras_settings())):
        raise RuntimeError("the script writes its own keras.json")
    set_variables(initial)
    watch.close()

    loaded, cold = packages(), recipe["packages"]
    for name in (*loaded, *imports[framework]["brings"]):
        # The import system's own modules get a __file__ only once something has imported importlib.
        if loaded.get(name, "") != cold.get(name, "") and not name.startswith(("_tony", "_frozen_importlib")):
            raise RuntimeError(f"the script changes which {name} {framework} imports")
    if any(each["random_words"] is None for name, each in imports.items() if name in loaded):
        raise RuntimeError("an import reseeds `random`")
    if _descriptors() != descriptors or not _is_alone():
        raise RuntimeError(f"importing {framework} leaves a thread or a file open, which a fork cannot share")
    hidden = [
        name
        for name in loaded.keys() - known - sys.stdlib_module_names
        if is_source(getattr(sys.modules[name], "__spec__", None))
    ]
    new_filters = [each for each in getattr(sys.modules.get("warnings"), "filters", []) if each not in filters]
    return PreloadedModules(recipe, hidden, new_filters, folder)


def _descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def _is_alone() -> bool:
    """OpenBLAS ends its threads at a fork, and starts them again when it needs them."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    others = [
        read(f"/proc/self/task/{each}/comm") for each in os.listdir("/proc/self/task") if int(each) != os.getpid()
    ]
    return all(name is None or name.strip() in _FORK_AWARE_THREADS for name in others)


def _freeze_heap() -> None:
    """Or each fork would copy most of our memory when it first collects garbage."""
    import gc  # only now, since the modules had to be those of the cold start

    gc.freeze()


def _drop_file_pages() -> None:
    """YARN adds up resident pages, shared or not. Libraries' code is most of ours, and a fork maps it anew anyway."""
    ctypes = sys.modules.get("ctypes")
    if ctypes is None:
        return
    advise, mapping = ctypes.CDLL(None).madvise, [b""]
    for fields in map(bytes.split, (read("/proc/self/smaps") or b"").splitlines()):
        if not fields[0].endswith(b":"):
            mapping = fields
        elif fields[:2] == [b"Anonymous:", b"0"] and mapping[1] in (b"r--p", b"r-xp") and b".so" in mapping[-1]:
            start, end = (int(each, 16) for each in mapping[0].split(b"-"))
            advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_DONTNEED)


def _set_oom_score(score: bytes) -> bytes:
    before = read("/proc/self/oom_score_adj") or b"0"
    try:
        with open("/proc/self/oom_score_adj", "wb") as file:
            file.write(score)
    except OSError:
        return before
    return before


def _fork_for_executor(line: int) -> bool:
    """Twice, so that the executor adopts the task, as if it had started it. True in the task."""
    reading, writing = os.pipe()
    if (middle := os.fork()) == 0:
        os.close(reading)
        if os.fork():
            os._exit(0)
        os.setsid()
        os.write(writing, b"%d\n" % os.getpid())
        os.close(writing)
        return True
    os.close(writing)
    os.waitpid(middle, 0)
    os.write(line, os.read(reading, 32) or f"{UNUSABLE}the standby interpreter cannot fork\n".encode())
    os.close(reading)
    return False


def _take_place_of_a_new_process(request: bytes) -> None:
    folder, log, *assignments = map(os.fsdecode, request.split(b"\0"))
    os.chdir(folder)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.environ.update(each.partition("=")[::2] for each in assignments)
    sys.path_importer_cache.clear()


def _set_arguments(arguments: list[str]) -> None:
    sys.orig_argv[len(sys.orig_argv) - len(sys.argv[1:]) :] = arguments
    sys.argv[1:] = arguments
