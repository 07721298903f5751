"""The runtime bundle: this package and what the coordinator and the executors import."""

import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import airflow_tony
from airflow_tony._backends.storage.buckets.providers import LIBRARY, load_library, providers_of
from airflow_tony._core.packaging import glibc
from airflow_tony._core.packaging.archive import GZIP
from airflow_tony._core.packaging.bundle import Bundle, packed
from airflow_tony._core.packaging.digest import tree_digest
from airflow_tony._core.packaging.interpreter import find_patchelf, own_interpreter, relocated
from airflow_tony._core.packaging.tree import Generated, Tree, walk
from airflow_tony._core.run_store.diagnostics import CANNOT_START_TAG
from airflow_tony._errors import TonyError
from airflow_tony._host import own_glibc

RUNTIME_PREFIX = "runtime-v2-"  # changes when an earlier runtime cannot read what a submitter now sends it
_DISTRIBUTIONS = ("cryptography", "msgspec", "psutil", "skein", "zstandard")
_UNNEEDED_FILES = ("skein/java/", "skein/test/", "zstandard/_cffi")

# Run with -I -S, so that nothing but the standard library and this bundle can be imported.
_BOOT = """\
import os, runpy, sys
if "%d.%d" % sys.version_info[:2] != "{version}":
    sys.exit("{tag} runtime_python must be Python {version}, as the submitter's is, and not " + sys.version)
sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), "packages"))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
# Run once a node, with the folder that the unpacked bundle will become. It fails if the interpreter cannot run there.
_PREPARE = f"""\
here=${{0%/*}}
[ -e "$here/bin/python" ] || exit 0
set -- "$here/bin/python" -I -S "$here/boot.py" {glibc.__name__} "$1"
"$@" 2>/dev/null || "$here/{glibc.FOLDER}/{glibc.LOADER}" --library-path "$here/{glibc.FOLDER}" "$@" \\
  "$(getconf GNU_LIBC_VERSION 2>/dev/null || echo no glibc)"
"""


def runtime_bundle(*, with_interpreter: bool, uris: Iterable[str] = ()) -> Bundle:
    """It has the library for buckets only if one of the job's `uris` needs that."""
    tree: Tree = relocated(own_interpreter()) if with_interpreter else {}
    boot = _BOOT.format(tag=CANNOT_START_TAG, version="{}.{}".format(*sys.version_info))
    tree["boot.py"], tree["prepare.sh"] = Generated(boot.encode()), Generated(_PREPARE.encode())
    tree.update((f"{glibc.FOLDER}/{name}", each) for name, each in _glibc_files().items())
    tree.update((f"packages/airflow_tony/{name}", path) for name, path in walk(Path(airflow_tony.__file__).parent))
    needed = [*_DISTRIBUTIONS, *(["setuptools"] if sys.version_info >= (3, 12) else [])]
    if providers_of(uris):
        load_library(None)  # or say how to install it
        needed.append(LIBRARY)
    tree.update((f"packages/{name}", path) for name, path in _dependency_files(needed))
    return Bundle(f"{RUNTIME_PREFIX}{tree_digest(tree)}{GZIP}", partial(packed, tree, GZIP))


def optuna_bundle() -> Bundle:
    """For a study's coordinator alone, which keeps no database."""
    files = _dependency_files(["optuna"], without=("alembic", "sqlalchemy", "pyyaml"))
    return Bundle.of_tree("optuna", {name: path for name, path in files if "/tests/" not in name})


def _glibc_files() -> Tree:
    """From the folder of the C library that this process runs on. Nothing if that is not glibc."""
    maps = Path("/proc/self/maps").read_text(errors="replace") if sys.platform == "linux" else ""
    libc = re.search(r"(/.*)/libc(\.so\.6|-2\.\d+\.so)", maps)
    if not libc or not (loader := next(Path(libc[1]).glob("ld-linux*.so.*"), None)):
        return {}
    libraries = (loader.with_name(name) for name in (*glibc.PRELOADED, *glibc.NAME_SERVICES))
    tools: Tree = {
        glibc.LOADER: loader,
        glibc.PATCHELF: find_patchelf(),
        glibc.VERSION: Generated(own_glibc().encode()),
    }
    return tools | {each.name: each for each in libraries if each.exists()}


def _dependency_files(names: Iterable[str], without: Iterable[str] = ()) -> Iterator[tuple[str, Path]]:
    pending, seen = list(names), set(without)
    while pending:
        name = canonicalize_name(pending.pop())
        if name in seen:
            continue
        seen.add(name)
        distribution = importlib.metadata.distribution(name)
        if not distribution.files:
            raise TonyError(f"{name} does not list its files, so it cannot be shipped. Install it with pip.")
        for file in distribution.files:
            path = Path(str(file.locate()))
            if not str(file).startswith(("..", *_UNNEEDED_FILES)) and ".dist-info/" not in str(file) and path.is_file():
                yield str(file), path
                if path.suffix == ".py" and (bytecode := Path(importlib.util.cache_from_source(str(path)))).exists():
                    yield importlib.util.cache_from_source(str(file)), bytecode
        for requirement in map(Requirement, distribution.requires or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                pending.append(requirement.name)
