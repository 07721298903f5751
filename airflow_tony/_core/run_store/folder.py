"""Names, reads and writes the files of one run."""

import copy
import hashlib
import re
from typing import TypeVar

import msgspec

from airflow_tony._backends.storage.location import Location
from airflow_tony._backends.storage.store import Entry
from airflow_tony._core.run_store.plan import Plan, Task
from airflow_tony._core.run_store.records import (
    EXPIRED,
    FORMAT,
    Claim,
    Epoch,
    Owner,
    State,
    StopRequest,
    Submission,
    Success,
)
from airflow_tony._core.run_store.trials import Trials
from airflow_tony._errors import BrokenOffError, TonyError

_Record = TypeVar("_Record")
_EPOCH = re.compile(r"(\d+)-(\d+)(?:\.(\d+))?")


class DamagedRecordError(TonyError):
    pass


class _Versioned(msgspec.Struct):
    format: int


def read_record(file: Location, kind: type[_Record]) -> _Record | None:
    for last_try in (False, False, True):  # WebHDFS reads in steps, and the file can be replaced between them
        try:
            return msgspec.json.decode(file.read(), type=kind)
        except FileNotFoundError:
            return None
        except BrokenOffError:
            if last_try:
                raise
        except (msgspec.DecodeError, UnicodeError) as error:
            if last_try:
                raise DamagedRecordError(f"{file} is damaged: {error}.") from None
    return None


def write_record(file: Location, record: object, *, replace: bool = True) -> bool:
    return file.publish([msgspec.json.encode(record)], replace=replace)


def runs_folder(root: Location) -> Location:
    return root / "runs"


def run_entries(root: Location) -> list[Entry]:
    return [entry for entry in runs_folder(root).entries() if entry.is_folder and not entry.name.startswith(".")]


class RunFolder:
    def __init__(self, root: Location, name: str) -> None:
        self.name = name
        self.location = runs_folder(root) / name
        self.whole = self  # for a trial, its study's folder
        self._claims = self.location / "claims"
        self._label = ""

    def of_trial(self, number: int, path: str) -> "RunFolder":
        """A trial has checkpoints, notes and output of its own. It shares the claims, plans, logs and TensorBoard."""
        trial = copy.copy(self)
        trial.location, trial._label = self.location / path, f"trial-{number}."
        return trial

    def labelled(self, task: Task) -> Task:
        """As the logs and TensorBoard name it."""
        return Task(self._label + task.role, task.number)

    @property
    def key(self) -> str:
        """Tells this run from all others on a cluster, in characters that a YARN tag keeps."""
        return hashlib.sha256(self.location.path.encode()).hexdigest()[:24]

    def latest_claim_number(self) -> int | None:
        names = (entry.name for entry in self._claims.entries())
        return max((int(name[:-5]) for name in names if re.fullmatch(r"\d+\.json", name)), default=None)

    def latest_claim(self) -> Claim | None:
        number = self.latest_claim_number()
        return None if number is None else self.claim(number)

    def claim(self, number: int) -> Claim | None:
        file = self._claim_file(number, "json")
        try:
            claim = read_record(file, Claim)
        except DamagedRecordError:
            self._check_format(read_record(file, _Versioned))
            raise
        self._check_format(claim)
        return claim

    def take_claim(self, claim: Claim) -> bool:
        """Of all who try for one number, one gets True."""
        return write_record(self._claim_file(claim.number, "json"), claim, replace=False)

    def save_plan(self, plan: Plan) -> str:
        content = msgspec.json.encode(plan)
        digest = hashlib.sha256(content).hexdigest()[:32]
        self.location.make_folder()
        (self.location / f"plans/{digest}.json").publish([content], replace=False)
        return digest

    def plan(self, claim: Claim) -> Plan:
        return self.plan_named(claim.plan)

    def plan_named(self, digest: str) -> Plan:
        file = self.whole.location / f"plans/{digest}.json"
        plan = read_record(file, Plan)
        if plan is None:
            raise DamagedRecordError(f"{file} is missing.")
        return plan

    def submission(self, claim: int) -> Submission:
        return read_record(self._claim_file(claim, "submission.json"), Submission) or Submission()

    def write_submission(self, claim: int, submission: Submission) -> None:
        write_record(self._claim_file(claim, "submission.json"), submission)

    def seconds_since_submitter_wrote(self, claim: int) -> float:
        """By the store's clock, which stamped the files too."""
        entry = self._claim_file(claim, "submission.json").stat() or self._claim_file(claim, "json").stat()
        return self.location.age_seconds(entry) if entry else float("inf")

    def seconds_since_claim(self, claim: int) -> float:
        entry = self._claim_file(claim, "json").stat()
        return max(0.0, self.location.age_seconds(entry)) if entry else 0.0

    def claimed_ms(self, claim: int) -> int | None:
        entry = self._claim_file(claim, "json").stat()
        return entry.modified_ms if entry else None

    def owner_file(self, claim: int) -> Location:
        return self._claim_file(claim, "owner.json")

    def owner(self, claim: int) -> Owner | None:
        return read_record(self.owner_file(claim), Owner)

    def set_owner(self, claim: int, owner: Owner) -> None:
        write_record(self.owner_file(claim), owner)

    def may_stop(self, claim: int, token: str | None) -> bool:
        """Without a token, a request comes from a person."""
        return token is None or ((owner := self.owner(claim)) is not None and owner.token == token)

    def request_stop(self, claim: int, request: StopRequest) -> None:
        write_record(self._claim_file(claim, "stop.json"), request)

    def stop_request(self, claim: int) -> StopRequest | None:
        """The request to stop, unless it comes from someone who has been relieved as the owner."""
        request = read_record(self._claim_file(claim, "stop.json"), StopRequest)
        return request if request and self.may_stop(claim, request.owner) else None

    def request_finish(self, claim: int) -> None:
        write_record(self._claim_file(claim, "finish.json"), {})

    def is_finish_requested(self, claim: int) -> bool:
        return self._claim_file(claim, "finish.json").stat() is not None

    def write_queue_reason(self, claim: int, reason: str) -> None:
        """A watcher leaves it for the coordinator, which has no credentials to ask the cluster with."""
        write_record(self._claim_file(claim, "queue.json"), reason)

    def queue_reason(self, claim: int) -> str | None:
        return read_record(self._claim_file(claim, "queue.json"), str)

    def carry_requests(self, expired: int, renewed: int) -> None:
        """What was asked of an application holds for the one that goes on from it with new tokens."""
        if self.is_finish_requested(expired):
            self.request_finish(renewed)
        if (request := self.stop_request(expired)) and request.kind != EXPIRED:
            self.request_stop(renewed, request)

    def epochs(self) -> list[Epoch]:
        found = (_EPOCH.fullmatch(entry.name) for entry in (self.location / "epochs").entries())
        return sorted(Epoch(*map(int, match.groups("0"))) for match in found if match)

    def epoch_folder(self, epoch: Epoch) -> Location:
        return self.location / f"epochs/{epoch}"

    def packages(self, epoch: Epoch) -> Location:
        return self.epoch_folder(epoch) / "packages.txt"

    def open_epoch(self, epoch: Epoch) -> None:
        (self.epoch_folder(epoch) / "heartbeat").create([b""])

    def beat(self, epoch: Epoch) -> None:
        (self.epoch_folder(epoch) / "heartbeat").touch()

    def heartbeat(self, epoch: Epoch) -> int | None:
        """A value that changes while the coordinator lives. It is not a time to compare with any clock."""
        entry = (self.epoch_folder(epoch) / "heartbeat").stat()
        return entry.modified_ms if entry else None

    def write_state(self, epoch: Epoch, state: State) -> None:
        write_record(self.epoch_folder(epoch) / "state.json", state)

    def latest_state(self, first_claim: int, last_claim: int) -> tuple[Epoch, State] | None:
        for epoch in reversed(self.epochs()):
            if first_claim <= epoch.claim <= last_claim and (
                state := read_record(self.epoch_folder(epoch) / "state.json", State)
            ):
                return epoch, state
        return None

    def write_trials(self, epoch: Epoch, trials: Trials) -> None:
        write_record(self.epoch_folder(epoch) / "trials.json", trials)

    def trials(self, first_claim: int, last_claim: int) -> Trials:
        for epoch in reversed(self.epochs()):
            if first_claim <= epoch.claim <= last_claim and (
                found := read_record(self.epoch_folder(epoch) / "trials.json", Trials)
            ):
                return found
        return Trials()

    def record_success(self, success: Success) -> None:
        write_record(self.location / "last-success.json", success)

    def last_success(self) -> Entry | None:
        return (self.location / "last-success.json").stat()

    def note(self, generation: int, key: str) -> Location:
        """Where tasks keep what one has worked out for all, such as the rows in each input file."""
        return self.location / f"notes/{generation:06}/{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def last_written_ms(self) -> int:
        """By the store's clock. A folder's time changes whenever a record is renamed into it."""
        entries = self.location.entries() + (self.location / "epochs").entries()
        return max((entry.modified_ms for entry in entries), default=0)

    def _claim_file(self, number: int, suffix: str) -> Location:
        return self._claims / f"{number:06}.{suffix}"

    def _check_format(self, claim: Claim | _Versioned | None) -> None:
        if claim and claim.format > FORMAT:
            raise TonyError(
                f"{self.location} has format {claim.format}, and this release reads up to {FORMAT}. "
                "Upgrade airflow-tony."
            ) from None
