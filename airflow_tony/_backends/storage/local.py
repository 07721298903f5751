"""The local disk."""

import errno
import grp
import os
import pwd
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ..._errors import InputError, TonyError
from .location import Location, Uri
from .store import CHUNK_BYTES, Entry, Store


class LocalStore(Store):
    scheme = "file"
    prefix = ""
    is_local = is_writable = can_hold_runs = True
    poll_seconds = 0.1

    @classmethod
    def locate(cls, uri: Uri) -> Location:
        if uri.authority not in ("", "localhost"):
            raise InputError(f"{uri.text} names the host {uri.authority}. Write a local path as file:///path.")
        return Location(cls(), uri.path)

    def stat(self, path: str) -> Entry | None:
        with _translated("read", path):
            try:
                found = os.stat(path) if os.path.exists(path) else os.lstat(path)  # a broken link is listed too
            except (FileNotFoundError, NotADirectoryError):
                return None
        is_folder, modified_ms = stat.S_ISDIR(found.st_mode), found.st_mtime_ns // 10**6
        owner, mode = _user_name(found.st_uid), stat.S_IMODE(found.st_mode)
        return Entry(
            os.path.basename(path), is_folder, found.st_size, modified_ms, owner, mode, _group_name(found.st_gid)
        )

    def list(self, path: str) -> list[Entry]:
        with _translated("list", path):
            try:
                names = sorted(os.listdir(path))
            except (FileNotFoundError, NotADirectoryError):
                return []
        return [entry for name in names if (entry := self.stat(os.path.join(path, name)))]

    def read(self, path: str, offset: int, length: int | None) -> Iterator[bytes]:
        with _translated("read", path), open(path, "rb") as file:
            file.seek(offset)
            while chunk := file.read(
                CHUNK_BYTES if length is None else min(CHUNK_BYTES, offset + length - file.tell())
            ):
                yield chunk

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.readinto(buffer)

    def create(self, path: str, chunks: Iterable[bytes]) -> None:
        with _translated("write", path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(chunks)

    def append(self, path: str, data: bytes) -> None:
        with _translated("write", path), open(path, "ab") as file:
            file.write(data)

    def rename(self, source: str, target: str, replace: bool) -> bool:
        with _translated("write", target):
            if replace or os.path.isdir(source):
                os.replace(source, target)
                return True
            try:
                os.link(source, target)  # unlike a rename, it fails if the target exists
            except FileExistsError:
                return False
            os.unlink(source)
            return True

    def place(self, source: str, target: str) -> bool:
        with _translated("write", target):
            try:
                os.rename(source, target)
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                    return False
                raise
            return True

    def share(self, path: str, group: str, is_folder: bool) -> None:
        with _translated(f"give the group {group}", path):
            try:
                shutil.chown(path, group=group)
            except LookupError:
                raise TonyError(f"This machine has no group named {group}. Choose another for `group`.") from None
            os.chmod(path, 0o750 if is_folder else 0o640)

    def set_mode(self, path: str, mode: int) -> None:
        with _translated("change the mode of", path):
            os.chmod(path, mode)

    def whoami(self) -> str:
        return _user_name(os.geteuid())

    def delete(self, path: str) -> None:
        with _translated("delete", path), suppress(FileNotFoundError):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def make_folder(self, path: str, mode: int) -> None:
        with _translated("make", path):
            os.makedirs(path, mode=mode, exist_ok=True)

    def touch(self, path: str) -> None:
        with _translated("write", path):
            os.utime(path)

    def now_ms(self) -> int:
        return time.time_ns() // 10**6


@cache
def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@cache
def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return ""


@contextmanager
def _translated(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise TonyError(f"Cannot {action} {path}: {error.strerror}.") from None
