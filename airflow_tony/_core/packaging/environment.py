"""The job's Python environment, from any of the forms that `environment` takes."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from airflow_tony._core.packaging.archive import USER_SUFFIXES, ZSTD, archive_names, archive_suffix
from airflow_tony._core.packaging.bundle import Bundle, packed
from airflow_tony._core.packaging.conda import conda_tree
from airflow_tony._core.packaging.editables import without_editables
from airflow_tony._core.packaging.interpreter import describe, relocated
from airflow_tony._core.packaging.project import is_environment, is_package, project_file
from airflow_tony._core.packaging.requirements import built_environment, requirements_digest
from airflow_tony._core.packaging.tree import Generated, Tree, size_of, walk
from airflow_tony._core.packaging.wheels import check_platforms, files_outside
from airflow_tony._errors import InputError

_Say = Callable[[str], None]
_PYTHON_SHEBANG = re.compile(rb"#![^\n]*python[^\n]*\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''\n")
_LARGEST_SCRIPT_BYTES = 1024 * 1024
_LARGEST_REQUIREMENTS_BYTES = 16 * 1024 * 1024


def check_environment(path: Path) -> None:
    if project := project_file(path):
        is_package(project)
    elif path.is_dir():
        if not is_environment(path):
            raise InputError(
                f"{path} is neither a venv nor a conda prefix, and has no pyproject.toml. "
                "To name an interpreter, use `python`."
            )
        if not (path / "bin" / "python").exists():
            raise InputError(f"{path} has no working bin/python. Create the environment again.")
        check_platforms(path)
    elif not path.exists():
        raise InputError(f"{path} does not exist.")
    elif archive_suffix(path.name):
        if not any(re.fullmatch(r"(\./)?([^/]+/)?bin/python3?", name) for name in archive_names(path)):
            raise InputError(
                f"{path} holds no bin/python, either at its top or one folder down. Pack a venv or a conda environment."
            )
    elif path.suffix not in (".txt", ".in", ".lock") or path.stat().st_size > _LARGEST_REQUIREMENTS_BYTES:
        raise InputError(
            f"{path} is not a requirements file (.txt), a pyproject.toml, a venv, a conda prefix "
            f"or an archive ({', '.join(USER_SUFFIXES)})."
        )


def local_python(path: Path, say: _Say) -> Path:
    """The interpreter of any environment but an archive, for use where it lies."""
    path = project_file(path) or path
    return (path if path.is_dir() else built_environment(path, say)) / "bin" / "python"


def environment_bundle(path: Path, say: _Say) -> Bundle:
    path = project_file(path) or path
    if path.is_dir():
        return Bundle.of_tree("environment", _conda_tree(path) if (path / "conda-meta").is_dir() else _venv_tree(path))
    if suffix := archive_suffix(path.name):
        return Bundle.of_file("environment", path, suffix)
    # Named after the requirements, so that a new Airflow worker installs nothing that the store has already.
    build = partial(built_environment, path, say)
    name, tree = f"environment-{requirements_digest(path)}{ZSTD}", cache(lambda: _venv_tree(build()))
    return Bundle(name, lambda: packed(tree(), ZSTD), build, unpacked_bytes=lambda: size_of(tree()))


def _venv_tree(prefix: Path) -> Tree:
    """A venv only points at its interpreter, so a copy of that goes with it."""
    interpreter = describe(prefix / "bin" / "python")
    tree = relocated(interpreter)
    for folder in reversed(interpreter.site_packages):
        packages = {**dict(walk(folder, allow_broken_links=True)), **without_editables(folder)}
        tree.update((f"lib/python{interpreter.version}/site-packages/{name}", each) for name, each in packages.items())
        tree = dict(files_outside(folder)) | tree
    for name, path in walk(
        prefix, lambda path: path.parent == prefix and path.name in ("lib", "lib64"), allow_broken_links=True
    ):
        if name.startswith(("bin/", "share/", "etc/")) and not re.fullmatch(r"bin/(python[\d.]*|.?ctivate.*)", name):
            tree[name] = _portable_script(path) if name.startswith("bin/") else path
    return tree


def _conda_tree(prefix: Path) -> Tree:
    tree = conda_tree(prefix)
    for folder in {each.resolve() for each in prefix.glob("lib/python3*/site-packages")}:
        place = folder.relative_to(prefix.resolve())
        tree.update((f"{place}/{name}", each) for name, each in without_editables(folder).items())
    return {
        name: _portable_script(each) if name.startswith("bin/") and isinstance(each, Path) else each
        for name, each in tree.items()
    }


def _portable_script(path: Path) -> Path | Generated:
    """An installed script names its interpreter by an absolute path. On a node, that is first on PATH."""
    if path.stat().st_size > _LARGEST_SCRIPT_BYTES:
        return path
    content = path.read_bytes()
    shebang = _PYTHON_SHEBANG.match(content)
    return Generated(b"#!/usr/bin/env python\n" + content[shebang.end() :], executable=True) if shebang else path
