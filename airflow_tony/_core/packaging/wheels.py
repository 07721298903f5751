"""Finds an installed wheel that cannot run, so that it is named before a script has to import it."""

import csv
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from airflow_tony._core.packaging.glibc import LACKS_VERSION, version_of
from airflow_tony._core.run_store.plan import GlibcNeed, Plan
from airflow_tony._errors import InputError
from airflow_tony._host import own_glibc, own_platform

_NATIVE = re.compile(r"[^\s:]+\.(so(\.\d+)*|pyd|dylib)")
_OLD_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_LOADER_SECONDS = 120


def check_platforms(prefix: Path) -> None:
    """The nodes have this machine's processor, since they run its interpreter."""
    for info, tags in _native_wheels(prefix):
        if not any("linux" in tag and tag.endswith(os.uname().machine) for tag in tags) and _libraries(info):
            raise InputError(
                f"the package {info.stem} is built for {tags[0]}, and cannot run on Linux {os.uname().machine}. "
                "Install it again on such a machine."
            )


def check_loadable(prefix: Path, python: Path) -> None:
    """On a node. A wheel's tags only tell which to ask the loader about, since they often claim more than it needs."""
    for info, tags in _native_wheels(prefix):
        if not may_need_newer_glibc(tags):
            continue
        # As ldd does it: the loader lists what it would load, and runs nothing.
        variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": " ".join(f"./{each}" for each in _libraries(info))}
        listing = subprocess.run(
            [python, "-c", ""], cwd=info.parent, env=variables, capture_output=True, timeout=_LOADER_SECONDS
        )
        if lacking := LACKS_VERSION.search(os.fsdecode(listing.stdout + listing.stderr)):
            raise InputError(_cannot_run(GlibcNeed(info.stem, os.path.basename(lacking[2]), lacking[1])))


def why_tasks_cannot_run(plan: Plan) -> str | None:
    """On the master's node, which stands for the tasks' unless they have other labels, or images."""
    is_typical = any(not role.image and role.node_label == plan.node_label for role in plan.roles.values())
    if is_typical and plan.glibc_need and version_of(plan.glibc_need.version) > version_of(own_glibc()):
        return _cannot_run(plan.glibc_need)
    return None


def _cannot_run(need: GlibcNeed) -> str:
    return (
        f"environment: the package {need.package} cannot run on this node ({own_platform()}), because {need.library} "
        f"needs {need.version}. Give `environment` a requirements file, or build the environment on the machine that "
        "submits the job."
    )


def platforms_in(wheel_file: str) -> list[str]:
    """Empty for a wheel that runs anywhere."""
    tags = re.findall(r"^Tag: \S+-(\S+)", wheel_file, re.MULTILINE)
    return ".".join(tags).split(".") if tags and "any" not in tags else []


def libraries_in(record_file: str) -> list[str]:
    return [row[0] for row in csv.reader(record_file.splitlines()) if row and _NATIVE.fullmatch(row[0])]


def may_need_newer_glibc(tags: list[str]) -> bool:
    return bool(tags) and not any((needed := _glibc_of(tag)) and needed <= version_of(own_glibc()) for tag in tags)


def files_outside(site_packages: Path) -> Iterator[tuple[str, Path]]:
    """What wheels have put elsewhere in their prefix, as mkl does into lib/, by its name there. No headers."""
    for record in sorted(site_packages.glob("*.dist-info/RECORD")):
        for row in csv.reader(re.findall(r'(?m)^"?\.\./.*', record.read_text(errors="replace"))):
            name = os.path.relpath(path := site_packages / row[0], site_packages.parents[2])
            if not name.startswith(("../", "bin/", "include/")) and path.is_file():
                yield name, path


def _native_wheels(prefix: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each one's .dist-info folder, and the platforms that it is tagged with."""
    for wheel in sorted(prefix.glob("lib/python3*/site-packages/*.dist-info/WHEEL")):
        if tags := platforms_in(wheel.read_text(errors="replace")):
            yield wheel.parent, tags


def _libraries(info: Path) -> list[str]:
    return libraries_in((info / "RECORD").read_text(errors="replace")) if (info / "RECORD").exists() else []


def _glibc_of(tag: str) -> tuple[int, ...]:
    return version_of(_OLD_TAGS.get(tag.partition("_")[0], tag)) if tag.startswith("manylinux") else ()
