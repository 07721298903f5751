"""What `start_from`, and a scoring job's `model`, stand for."""

import re
from collections.abc import Callable
from datetime import datetime

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.status import UnknownRunError, read_status
from airflow_tony._core.job.model import names_a_run
from airflow_tony._core.models.listing import Listing
from airflow_tony._core.models.publishing import KERAS_FILE, SAVED_MODEL
from airflow_tony._core.models.versions import versions
from airflow_tony._core.run_store.folder import read_record
from airflow_tony._core.run_store.plan import Origin
from airflow_tony._core.run_store.records import Checkpoint, Manifest
from airflow_tony._errors import InputError

_MANIFEST = re.compile(r"(.*)/(epochs/[^/]+/checkpoints/\d+\.json)")


def resolve_origin(
    start_from: str, publish_to: str | None, data_date: datetime, backends: Backends, say: Callable[[str], None]
) -> Origin | None:
    location = backends.file_systems.locate(
        _latest_of_run(start_from, backends) if names_a_run(start_from) else start_from
    )
    if match := _MANIFEST.fullmatch(str(location)):
        if location.is_local and backends.cluster().ships_python:
            raise InputError(f"YARN's nodes cannot see {location}. Start from the run's exported model instead.")
        if not (manifest := read_record(location, Manifest)):
            raise InputError(f"{location} does not exist. A run keeps only its last checkpoints.")
        return Origin(str(location), match[1], Checkpoint(manifest.number, manifest.step, match[2]))
    if (listing := Listing(location)).models:
        missing = f"{location} has no model dated before {data_date:%Y-%m-%d %H:%M:%S} UTC"
        if not (newest := listing.newest_before(data_date)):
            if str(location) != publish_to:
                raise InputError(f"{missing}, this run's data date. To start from a later one, name its version.")
            say(f"{missing}, so this run starts from scratch")
            return None
        location = location / newest.name
    elif str(location) == publish_to:
        say(f"{location} has no version yet, so this run starts from scratch")
        return None
    return Origin(str(location / KERAS_FILE if (location / KERAS_FILE).stat() else location))


def saved_model_in(location: Location) -> Location:
    """`location` is a SavedModel, a run's output, or a folder of versions."""
    location = location / found[-1] if (found := versions(location)) else location
    for folder in (location, location / SAVED_MODEL):
        if (folder / "saved_model.pb").stat():
            return folder
    raise InputError(f"{location} holds no SavedModel." if location.stat() else f"{location} does not exist.")


def _latest_of_run(name: str, backends: Backends) -> str:
    try:
        status = read_status(backends, backends.run_folder(name)).status
    except UnknownRunError as error:
        raise InputError(f"{error} For a folder, write ./{name}") from None
    if not status.has_ended:
        raise InputError(f"run {name} is still running, and may delete its checkpoint before it is read. Let it end.")
    if not (found := status.checkpoint or status.output):
        raise InputError(f"run {name} has no checkpoint and no output to start from.")
    return found
