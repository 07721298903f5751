"""A scoring job's parts. They gather in a hidden folder beside the output, which then takes the output's place."""

from airflow_tony._backends.storage.location import Location
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import Scores
from airflow_tony._errors import InputError

COMMIT_PREFIX = "tony-scores-"  # of a folder in a partition of an Iceberg or Delta table
_MARKER = "_TONY_SCORES"  # Spark and Hive pass over names that begin with _ or a dot


def output_of(scores: Scores, claim_id: str) -> str:
    return f"{scores.uri}/{COMMIT_PREFIX}{claim_id}" if scores.is_logged else scores.uri


class ScoresFolder:
    def __init__(self, output: Location, run: RunFolder, generation: int) -> None:
        self._output = output
        self._run = run.name
        self._prefix = f".tony-scores-{run.key}-"
        self.parts = output.parent / f"{self._prefix}{generation}"

    def deliver(self, *, overwrite: bool) -> None:
        """Safe to repeat."""
        if self.parts.stat():
            check_replaceable(self._output, overwrite)
            self.parts.sweep_unfinished(float("-inf"))
            (self.parts / _MARKER).create([f"{self._run}\n".encode()])
            (self.parts / "_SUCCESS").create([b""])
            replaced = self._output.parent / f"{self._prefix}replaced"
            while not self.parts.place_at(self._output):
                if not self._output.store.can_rename:  # its _SUCCESS goes first, and the new one comes last
                    self._output.delete()
                    continue
                replaced.delete()
                self._output.place_at(replaced)
        for entry in self._output.parent.entries():  # also the parts of tries that were given up
            if entry.name.startswith(self._prefix):
                (self._output.parent / entry.name).delete()


def check_replaceable(output: Location, overwrite: bool) -> None:
    if not output.name:
        raise InputError(f"{output} is the top of a file system, which cannot be replaced. Name a folder in it.")
    names = [entry.name for entry in output.entries()]
    if names and _MARKER not in names and not overwrite:
        raise InputError(
            f"{output} holds files that no scoring job wrote, such as {names[0]}. To replace them, set overwrite."
        )
