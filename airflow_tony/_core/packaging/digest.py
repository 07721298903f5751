"""Names a tree after its content."""

import hashlib
import marshal
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

from airflow_tony._backends.storage.location import file_chunks, sha256_of
from airflow_tony._core.packaging.tree import Tree
from airflow_tony._errors import InputError
from airflow_tony._host import tony_home

_DIGEST_LENGTH = 32
_THREADS = min(4, os.cpu_count() or 1)
_IDENTITY = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_PLAIN_MARSHAL = 2  # later versions depend on reference counts
_SETTLED_NS = 2 * 10**9  # a younger file could change again within one tick of its timestamp


def tree_digest(tree: Tree) -> str:
    """Reads the files only if one has been touched since the last call. Bytecode does not count."""
    members = sorted((name, source) for name, source in tree.items() if "__pycache__/" not in name)
    try:
        stats = {name: os.stat(source) for name, source in members if isinstance(source, Path)}
        seen = [(name, _IDENTITY(stats[name]) if name in stats else ascii(source)) for name, source in members]
        fingerprint = hashlib.sha256(marshal.dumps(seen, _PLAIN_MARSHAL))
        memo = tony_home() / "cache" / "digests" / fingerprint.hexdigest()
        if memo.exists():
            return memo.read_text()

        began, content = time.time_ns(), hashlib.sha256()
        files = [source for _, source in members if isinstance(source, Path)]
        with ThreadPoolExecutor(_THREADS) as pool:
            sums = dict(zip(files, pool.map(sha256_of, map(file_chunks, files)), strict=True))
        for name, source in members:
            what = (sums[source], bool(stats[name].st_mode & 0o100)) if isinstance(source, Path) else source
            content.update(ascii((name, what)).encode())
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    digest = content.hexdigest()[:_DIGEST_LENGTH]
    if all(began - found.st_ctime_ns > _SETTLED_NS for found in stats.values()):
        memo.parent.mkdir(parents=True, exist_ok=True)
        unfinished = memo.with_name(uuid.uuid4().hex)
        unfinished.write_text(digest)
        unfinished.replace(memo)
    return digest
