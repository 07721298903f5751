"""Where tasks leave their output and TensorBoard files, and how the outputs become one folder."""

from collections.abc import Mapping

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import Task
from airflow_tony._core.run_store.records import Epoch


def task_output(folder: RunFolder, epoch: Epoch, start: int, task: Task) -> Location:
    return _uploads(folder, epoch) / f"{start:04}.{task.file_name}"


def task_working_files(folder: RunFolder, epoch: Epoch, start: int) -> Location:
    """What the chief wrote in its working directory."""
    return _uploads(folder, epoch) / f"{start:04}.work"


def kept_working_files(folder: RunFolder, epoch: Epoch) -> Location:
    return folder.location / f"work/{epoch}"


def task_tensorboard(folder: RunFolder, generation: int, task: Task) -> Location:
    return run_tensorboard(folder.whole, generation) / folder.labelled(task).file_name


def run_tensorboard(folder: RunFolder, generation: int) -> Location:
    return folder.location / f"tensorboard/{generation:06}"


def assemble_output(folder: RunFolder, epoch: Epoch, starts: Mapping[Task, int]) -> str:
    """Merge by renames; the earlier task wins a path. Safe to repeat. Returns the path within the run folder.

    The chief's working files are the output where there is no other. Beside an export they are kept apart from it.
    """
    output = f"output/{epoch}"
    for task, start in starts.items():
        source = task_output(folder, epoch, start, task)
        if source.stat():
            _merge(source, folder.location / output, source_is_folder=True)
    working_files = task_working_files(folder, epoch, next(iter(starts.values()), 0))
    if working_files.stat():
        has_output = (folder.location / output).stat()
        working_files.move_to(kept_working_files(folder, epoch) if has_output else folder.location / output)
    (folder.location / output).make_folder(is_private=False)
    _uploads(folder, epoch).delete()
    return output


def _uploads(folder: RunFolder, epoch: Epoch) -> Location:
    return folder.epoch_folder(epoch) / "outputs"


def _merge(source: Location, target: Location, *, source_is_folder: bool) -> None:
    existing = target.stat()
    if existing is None:
        source.move_to(target)
    elif existing.is_folder and source_is_folder:
        for entry in source.entries():
            _merge(source / entry.name, target / entry.name, source_is_folder=entry.is_folder)
