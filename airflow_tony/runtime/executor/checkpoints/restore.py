"""Brings a committed checkpoint back, and proves it whole."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.retries import retry_outages, transfer_each
from airflow_tony._core.run_store.folder import DamagedRecordError, read_record
from airflow_tony._core.run_store.records import Checkpoint, CheckpointFile, Manifest
from airflow_tony._errors import BrokenOffError
from airflow_tony.runtime.executor.checkpoints.checksums import write_summed
from airflow_tony.runtime.executor.checkpoints.leftovers import Leftovers
from airflow_tony.runtime.executor.checkpoints.peers import Peer, PeerServer


@dataclass(frozen=True)
class Shortcuts:
    """Where a file may be nearer than in the run folder, and who wants it next."""

    leftovers: Leftovers | None = None
    peer: Peer | None = None
    server: PeerServer | None = None
    check_wanted: Callable[[], None] = lambda: None  # raises if this start has been given up


def restore(
    run: Location,
    checkpoint: Checkpoint,
    target: Path,
    present: Collection[CheckpointFile] = (),
    shortcuts: Shortcuts = Shortcuts(),
) -> Manifest:
    """Leaves out the files that are `present` elsewhere."""
    manifest = retry_outages(lambda: read_record(run / checkpoint.manifest, Manifest))
    if manifest is None:
        raise DamagedRecordError(f"{run / checkpoint.manifest} is missing.")
    for file in manifest.files:
        if os.path.isabs(file.name) or ".." in file.name.split("/"):
            raise DamagedRecordError(f"{run / checkpoint.manifest} names a file outside its folder.")
        (target / file.name).parent.mkdir(parents=True, exist_ok=True)
    known = set(present)
    wanted = [file for file in manifest.files if file not in known]
    plain = [file for file in wanted if file.link is None]
    kept = shortcuts.leftovers.move_into(target, plain) if shortcuts.leftovers else set()
    peers = [shortcuts.peer] if shortcuts.peer else []  # emptied once it has failed

    def fetch(file: CheckpointFile) -> None:
        shortcuts.check_wanted()
        if file in kept and not shortcuts.peer:  # later checkpoints will count on the stored copy
            _check_size(run / file.data, file)
        elif file not in kept and not any(_fetch_from(peer, file, target) for peer in list(peers)):
            peers.clear()
            shortcuts.check_wanted()
            _download(run / file.data, file, target)
        os.utime(target / file.name, ns=(file.modified_ns, file.modified_ns))  # scripts pick the newest by it
        if shortcuts.server:
            shortcuts.server.offer(file.sha256, target / file.name)

    transfer_each(fetch, plain)
    for file in wanted:
        if file.link is not None:
            (target / file.name).symlink_to(file.link)
    return manifest


def _fetch_from(peer: Peer, file: CheckpointFile, target: Path) -> bool:
    try:
        return write_summed(peer.chunks(file.sha256, file.size), target / file.name) == file.sha256
    except ConnectionError:
        return False


def _download(source: Location, file: CheckpointFile, target: Path) -> None:
    try:
        sha256 = write_summed(source.chunks(), target / file.name)
    except FileNotFoundError:
        raise DamagedRecordError(f"{source} is missing.") from None
    if sha256 != file.sha256:
        if (found := source.stat()) and (target / file.name).stat().st_size < found.size == file.size:
            raise BrokenOffError(f"The download of {source} broke off.")
        raise DamagedRecordError(f"{source} does not match its checksum.")


def _check_size(source: Location, file: CheckpointFile) -> None:
    if not (found := source.stat()):
        raise DamagedRecordError(f"{source} is missing.")
    if found.size != file.size:
        raise DamagedRecordError(f"{source} does not have its recorded size.")
