"""Copies an input to the container, since TensorFlow cannot read HDFS."""

from pathlib import Path

from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.retries import transfer_each
from airflow_tony._core.inputs.unchanged import changed
from airflow_tony._core.run_store.plan import InputFile, InputPlan


def fetch_input(plan: InputPlan, folder: Path, file_systems: FileSystems) -> str:
    """Returns the value of the input's variable."""
    if plan.mode == "stream" and (plan.table or plan.paths or plan.where):
        return f"input:{folder.name.removeprefix('tony_input_')}"  # no path gives these rows
    if plan.mode not in ("copy", "share"):
        return plan.uri

    def fetch(file: InputFile) -> None:
        source = file_systems.locate(file.uri)
        try:
            file_systems.locate(str(folder / file.name)).create(source.chunks())
        except FileNotFoundError:
            raise changed(file, "deleted") from None
        found = source.stat()  # afterwards, to catch a change during the copy too
        if not found or found.size != file.size or file.modified_ms not in (None, found.modified_ms):
            raise changed(file, "overwritten")

    folder.mkdir(parents=True, exist_ok=True)
    transfer_each(fetch, plan.files)
    return str(folder / plan.files[0].name if plan.is_file and plan.files else folder)
