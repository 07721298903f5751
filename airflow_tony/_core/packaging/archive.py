"""Writes our archives, and unpacks both ours and the user's."""

import fcntl
import gzip
import io
import os
import shutil
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from airflow_tony._backends.storage.store import CHUNK_BYTES
from airflow_tony._core.packaging.tree import Generated, Link, Tree
from airflow_tony._errors import InputError, TonyError

ZSTD = ".tar.zst"
GZIP = ".tar.gz"  # for the runtime, which a node must unpack with nothing of ours
USER_SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")


def archive_suffix(name: str) -> str | None:
    return next((suffix for suffix in USER_SUFFIXES if name.lower().endswith(suffix)), None)


def is_zip(path: Path) -> bool:
    """Whatever its name, as a jar or a wheel is."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def pack(tree: Tree, target: IO[bytes], suffix: str) -> None:
    import zstandard  # only here and in _unpack_ours: most executors find their archives unpacked

    compressed = (
        gzip.GzipFile(fileobj=target, mode="wb", compresslevel=1)
        if suffix == GZIP
        else zstandard.ZstdCompressor(level=1, threads=-1, write_checksum=True).stream_writer(target, closefd=False)
    )
    with compressed, tarfile.open(fileobj=compressed, mode="w|", bufsize=64 * 1024) as tar:
        for name, source in sorted(tree.items()):
            member = tarfile.TarInfo(name)
            if isinstance(source, Link):
                member.type, member.linkname = tarfile.SYMTYPE, source.target
                tar.addfile(member)
            elif isinstance(source, Generated):
                member.size, member.mode = len(source.content), 0o755 if source.executable else 0o644
                tar.addfile(member, io.BytesIO(source.content))
            elif "__pycache__/" not in name or name.endswith(".pyc"):  # the rest is Python's, half written
                with source.open("rb") as file:
                    found = os.fstat(file.fileno())
                    member.size, member.mode = found.st_size, 0o755 if found.st_mode & 0o100 else 0o644
                    member.mtime = int(found.st_mtime)  # bytecode is valid only beside a source of the same time
                    tar.addfile(member, file)


def unpack(archive: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    if archive.name.endswith(ZSTD):
        _unpack_ours(archive, target)
    elif archive_suffix(archive.name) == ".zip" or is_zip(archive):
        with _readable(archive):
            _unpack_zip(archive, target)
    else:
        # The system's tar keeps members inside the target. tarfile does so only from Python 3.11.4.
        command = ["tar", "--no-same-owner", "-xf", str(archive.absolute())]
        done = subprocess.run(command, cwd=target, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise InputError(f"Cannot unpack {archive.name}: {' '.join(done.stderr.splitlines()[:2])}")


def archive_names(archive: Path) -> Iterator[str]:
    with _readable(archive):
        if archive_suffix(archive.name) == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                yield from zipped.namelist()
        else:
            with tarfile.open(archive) as tar:
                yield from (member.name for member in tar)


def archive_files(archive: Path, is_wanted: Callable[[str], object]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each must be read before the next is asked for."""
    with _readable(archive):
        if archive_suffix(archive.name) == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                yield from ((name, zipped.open(name)) for name in filter(is_wanted, zipped.namelist()))
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    if member.isfile() and is_wanted(member.name) and (file := tar.extractfile(member)):
                        yield member.name, file


def unpack_once(archive: Path, target: Path, finish: Callable[[Path], None] = lambda _: None) -> Path:
    """Of all the processes that ask at once, one unpacks and the others wait for it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(f"{target.name}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (os.fstat(lock.fileno()).st_size and target.is_dir()):
            lock.truncate(0)
            shutil.rmtree(target, ignore_errors=True)
            unpack(archive, target)
            finish(target)
            lock.write("unpacked\n")
    return target


@contextmanager
def _readable(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(":.")
        raise InputError(f"Cannot unpack {archive.name}: {cause}.") from None


def _unpack_ours(archive: Path, target: Path) -> None:
    import zstandard

    # The system's tar is several times as fast as tarfile on an environment's 30,000 files.
    with subprocess.Popen(["tar", "-xf", "-"], cwd=target, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tar:
        assert tar.stdin
        try:
            with archive.open("rb") as file, suppress(BrokenPipeError):
                zstandard.ZstdDecompressor().copy_stream(file, tar.stdin, write_size=CHUNK_BYTES)
        except zstandard.ZstdError as error:
            raise TonyError(f"{archive.name} is damaged ({error}). Delete it from the bundles folder.") from None
    if tar.returncode:
        raise TonyError(f"tar could not unpack {archive.name} into {target}. Is that disk full?")


def _unpack_zip(archive: Path, target: Path) -> None:
    """zipfile keeps paths inside the target, but drops modes and links, which an environment needs."""
    links = {}
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path, mode = Path(zipped.extract(member, target)), member.external_attr >> 16
            if mode & 0o170000 == 0o120000:
                links[path] = path.read_text()
            elif mode & 0o100 and not member.is_dir():
                path.chmod(0o755)
    for path, points_to in links.items():  # last, so that nothing is written through one
        path.unlink()
        path.symlink_to(points_to)
