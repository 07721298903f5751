"""Builds a virtual environment from a requirements file or a project, once for each content."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from uv import find_uv_bin

from airflow_tony._core.packaging.code import named_files_tree
from airflow_tony._core.packaging.digest import tree_digest
from airflow_tony._core.packaging.interpreter import own_interpreter
from airflow_tony._core.packaging.pip_settings import uv_variables
from airflow_tony._core.packaging.project import PROJECT, is_package, lock_of, project_sources
from airflow_tony._core.packaging.tree import Tree
from airflow_tony._errors import NotYetError, TonyError
from airflow_tony._host import locked, tony_home

_INSTALL_SECONDS = 60 * 60
_FILE_OPTION = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCAL_PACKAGE = re.compile(r"(?:-e|--editable)?[\s=]*(?:\S+\s*@\s*)?(?:file://)?([./][^;\[]*|\S+\.(?:whl|tar\.gz)$)")
_BUILD_PRODUCTS = re.compile(r"[^/]*/build/|.*\.egg-info/")


def requirements_digest(file: Path) -> str:
    """Covers the files that it includes, the local packages that it names and the interpreter."""
    tree: Tree = {"python": own_interpreter().executable}
    for number, path in enumerate(_all_sources(file)):
        found = named_files_tree([(path.name, path)])
        tree.update({f"{number}/{name}": each for name, each in found.items() if not _BUILD_PRODUCTS.match(name)})
    return tree_digest(tree)


def built_environment(file: Path, say: Callable[[str], None]) -> Path:
    target = tony_home() / "cache" / "environments" / requirements_digest(file)
    with locked(target.with_suffix(".lock")):
        if not (target / ".complete").exists():
            say(f"Installing {file} (once, until it changes)")
            shutil.rmtree(target, ignore_errors=True)
            _uv(file, "venv", "--no-project", "--python", str(own_interpreter().executable), str(target))
            options = ["--python", str(target / "bin" / "python"), "--compile-bytecode"]
            if any(path.is_dir() for path in _all_sources(file)):
                options.append("--refresh")  # or uv reuses its build of a local package whose modules have changed
            _uv(file, "pip", "install", *options, *_wanted(file, target))
            (target / ".complete").touch()
    return target


def _wanted(file: Path, scratch: Path) -> list[str]:
    if file.name != PROJECT:
        return ["-r", str(file)]
    wanted = [str(file.parent)] if is_package(file) else ["-r", str(file)]
    if lock := lock_of(file):
        # As constraints, so that a mirror serves them, and a dependency that a stale lock lacks is not left out.
        pins = scratch / "locked.txt"
        _uv(file, "export", "--frozen", "--no-dev", "--no-hashes", "--output-file", str(pins))
        # A path is no constraint. The uv that Airflow 3.0's constraints pin lacks --no-emit-local.
        pins.write_text(re.sub(r"(?m)^(-e |[./]|file:).*", "", pins.read_text()))
        wanted += ["--constraint", str(pins), "--directory", str(lock.parent)]
    return wanted


def _all_sources(file: Path) -> Iterator[Path]:
    return project_sources(file) if file.name == PROJECT else _sources(file, file.parent, set())


def _sources(file: Path, base: Path, seen: set[Path]) -> Iterator[Path]:
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    yield file
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if (included := _FILE_OPTION.fullmatch(line)) and (file.parent / included[2]).is_file():
            yield from _sources(file.parent / included[2], base, seen)
        elif (local := _LOCAL_PACKAGE.match(line)) and (base / local[1].strip()).exists():
            yield (base / local[1].strip()).resolve()


def _uv(file: Path, *arguments: str) -> None:
    command = [find_uv_bin(), *arguments, "--quiet", "--no-python-downloads"]
    # An older uv lacks the flag and ignores the variable. Its editable installs are copied when they are packed.
    environment = {**uv_variables([file, *_all_sources(file)]), **os.environ, "UV_NO_EDITABLE": "1"}
    try:
        done = subprocess.run(
            command, cwd=file.parent, env=environment, capture_output=True, text=True, timeout=_INSTALL_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TonyError(
            f"environment: `{shlex.join(command)}` did not finish within an hour. "
            "Check that the package index can be reached."
        ) from None
    if done.returncode:
        raise NotYetError(f"environment: cannot install {file}:\n{done.stderr.strip()[-3000:]}")
