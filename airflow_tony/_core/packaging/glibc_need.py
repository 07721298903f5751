"""Finds, at the submit, a wheel that needs a newer glibc than the one that travels with the job."""

import posixpath
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from airflow_tony._backends.storage.store import CHUNK_BYTES
from airflow_tony._core.packaging.archive import archive_files, archive_suffix
from airflow_tony._core.packaging.digest import tree_digest
from airflow_tony._core.packaging.glibc import version_of
from airflow_tony._core.packaging.wheels import libraries_in, may_need_newer_glibc, platforms_in
from airflow_tony._core.run_store.plan import GlibcNeed
from airflow_tony._host import own_glibc, tony_home

_METADATA = re.compile(r"(.*/)?lib/python3[^/]*/site-packages/[^/]+\.dist-info/(WHEEL|RECORD)")
_VERSION = re.compile(rb"\0(GLIBC_[\d.]+)(?=\0)")  # as an ELF file lists them


def glibc_need(environment: Path) -> GlibcNeed | None:
    """Only an archive comes from another machine. What is installed here suits this one."""
    if not (environment.is_file() and archive_suffix(environment.name)):
        return None
    memo = tony_home() / "cache" / "glibc" / f"{tree_digest({'': environment})} {own_glibc()}"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(memo.read_bytes(), type=GlibcNeed | None)
    need = _highest(environment)
    memo.parent.mkdir(parents=True, exist_ok=True)
    memo.write_bytes(msgspec.json.encode(need))
    return need


def _highest(archive: Path) -> GlibcNeed | None:
    files = partial(archive_files, archive)
    texts = {name: file.read().decode(errors="replace") for name, file in files(_METADATA.fullmatch)}
    packages = {
        f"{posixpath.dirname(info)}/{library}": Path(info).stem
        for info in set(map(posixpath.dirname, texts))
        if may_need_newer_glibc(platforms_in(texts.get(f"{info}/WHEEL", "")))
        for library in libraries_in(texts.get(f"{info}/RECORD", ""))
    }
    needs = (
        GlibcNeed(packages[name], posixpath.basename(name), version.decode())
        for name, file in (files(packages.get) if packages else ())
        for chunk in iter(partial(file.read, CHUNK_BYTES), b"")
        for version in _VERSION.findall(chunk)
    )
    highest = max(needs, key=lambda each: version_of(each.version), default=None)
    return highest if highest and version_of(highest.version) > version_of(own_glibc()) else None
