"""Job and Role. Building one checks its values and touches no file."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from airflow_tony._core.job import fields
from airflow_tony._core.job.problems import InvalidJobError, Problem, explain, unknown
from airflow_tony._core.job.resources import Resource
from airflow_tony._core.job.tony_xml.translation import job_fields
from airflow_tony._core.job.yaml_file import read_job_file, with_overrides, with_typed_read_options

_LOG = logging.getLogger("airflow_tony")
_MOST_TASKS = 10_000
_MOST_TRIALS, _MOST_PARALLEL_TRIALS, _MOST_PARAMETERS = 1000, 100, 50
_ROLES_THAT_NEVER_EXIT = ("ps", "tensorboard")
_ROLES_OUTSIDE_THE_GANG = ("evaluator", "tensorboard")
_POSITIVE_COUNT = TypeAdapter(fields.PositiveCount)
_LEAST_HEARTBEAT_TIMEOUT = timedelta(seconds=2)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def __init__(self, /, **values: Any) -> None:
        known = type(self).model_fields
        # A key with no value, as in `env:` with all its lines commented out, is a key left out.
        given = {key: value for key, value in values.items() if value is not None or key not in known}
        try:
            super().__init__(**given)
        except ValidationError as error:
            raise InvalidJobError(list(explain(error, known))) from None


class Cutoff(Model):
    """How long a role may go on once others have ended."""

    after: fields.Words = Field(min_length=1)
    timeout: fields.Duration
    then: Literal["fail", "stop"] = "fail"


class InstanceRange(Model):
    """How many tasks an elastic role may run."""

    min: fields.PositiveCount
    max: fields.PositiveCount

    @model_validator(mode="after")
    def _check_fields_together(self) -> "InstanceRange":
        if self.max < self.min:
            raise InvalidJobError([(("max",), f"must be at least min ({self.min}), not {self.max}")])
        return self


class Role(Model):
    """A group of identical tasks, each in a container of its own."""

    instances: int | InstanceRange = 1
    memory: fields.Memory = "2g"
    vcores: fields.PositiveCount = 1
    gpus: fields.Count = 0
    command: fields.Command | None = None
    env: fields.Variables = Field(default_factory=dict)
    files: list[fields.File] = Field(default_factory=list)
    node_label: fields.Word | None = None
    tracked: bool | None = None
    image: fields.Image | None = None
    sidecar: bool | None = None
    on_failure: Literal["restart", "ignore"] = "restart"
    depends_on: fields.Words = Field(default_factory=list)
    timeout: fields.Duration | None = None
    cutoff: Cutoff | None = None

    @field_validator("instances", mode="before")
    @classmethod
    def _read_count_or_range(cls, given: Any) -> Any:
        """Here, since a union would report a mistake once for each of its two forms."""
        if isinstance(given, Mapping):
            return InstanceRange(**{str(key): value for key, value in given.items()})
        return given if isinstance(given, InstanceRange) else _POSITIVE_COUNT.validate_python(given)

    @property
    def max_instances(self) -> int:
        return self.instances if isinstance(self.instances, int) else self.instances.max

    @property
    def min_instances(self) -> int:
        return self.instances if isinstance(self.instances, int) else self.instances.min

    @property
    def is_elastic(self) -> bool:
        return self.min_instances < self.max_instances


class Input(Model):
    path: fields.Paths = ""
    table: fields.Word | None = None
    catalog: fields.Word | None = None
    where: fields.Word | None = None
    as_of: fields.Date | None = None
    allow_gaps: bool | None = None
    mode: Literal["copy", "share", "stream", "follow", "feed"] = "copy"
    timeout: fields.Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _stream_rows_by_default(cls, given: Any) -> Any:
        has_rows = isinstance(given, Mapping) and (given.get("table") or given.get("where"))
        return {**given, "mode": given.get("mode") or "stream"} if has_rows else given

    @model_validator(mode="after")
    def _check_fields_together(self) -> "Input":
        if problem := next(self._problems(), None):
            raise InvalidJobError([((problem[0],), problem[1])])
        return self

    def _problems(self) -> Iterator[tuple[str, str]]:
        if self.table and self.path:
            yield "path", "give either path or table, not both"
        if self.table and self.mode != "stream":
            yield "mode", "must be stream for a table, since copies of its files would not give its rows"
        if not self.table and (self.mode == "feed") == bool(self.path):
            yield "path", "must be left out for a feed" if self.path else "is required"
        if self.timeout and self.mode != "feed":
            yield "timeout", "is only for mode: feed"
        yield from (
            (name, "is only for a table") for name in ("catalog", "as_of") if getattr(self, name) and not self.table
        )
        if self.catalog and "/" in str(self.table):
            yield "catalog", "must be left out for a table that is given by its path"
        if self.mode in ("follow", "feed"):
            yield from (
                (name, f"is not for mode: {self.mode}") for name in ("where", "allow_gaps") if getattr(self, name)
            )
            if isinstance(self.path, list):
                yield "path", "must be one folder for mode: follow"


class Range(Model):
    """A parameter's numbers. They are whole if all of these are."""

    low: fields.Number
    high: fields.Number
    log: bool = False
    step: fields.Number | None = None

    @model_validator(mode="after")
    def _check_fields_together(self) -> "Range":
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("with log, low must be above 0, and there can be no step")
        if self.step is not None and not 0 < self.step <= self.high - self.low:
            raise ValueError("step must be above 0, and at most the distance from low to high")
        if (repr(self.low), repr(self.high), self.step) == ("0", "1", None):
            raise ValueError("write 0.0 and 1.0 for the numbers in between, or [0, 1] for only these two")
        return self


def _parameter(given: object) -> Range | list[Any]:
    if isinstance(given, list | tuple):
        return fields.choices(given)
    if not isinstance(given, Mapping | Range):
        raise ValueError("must be a list of choices, or a range such as {low: 0.001, high: 0.1, log: true}")
    return Range(**{str(key): value for key, value in dict(given).items()})


class Study(Model):
    """Runs the job many times with other parameters, and makes the best of these trials its result."""

    parameters: dict[fields.ParameterName, Annotated[Range | list[Any], BeforeValidator(_parameter)]]
    minimize: fields.Word | None = None
    maximize: fields.Word | None = None
    trials: fields.PositiveCount = 20
    parallel: fields.PositiveCount = 2
    sampler: Literal["tpe", "random"] = "tpe"
    prune: bool = True
    prune_after: fields.PositiveCount = 2

    @model_validator(mode="after")
    def _check_fields_together(self) -> "Study":
        if bool(self.minimize) == bool(self.maximize):
            raise ValueError("give either minimize or maximize, with the name of a metric that the script reports")
        sizes = {
            "parameters": (len(self.parameters), _MOST_PARAMETERS),
            "trials": (self.trials, _MOST_TRIALS),
            "parallel": (self.parallel, _MOST_PARALLEL_TRIALS),
        }
        for name, (size, most) in sizes.items():
            if not 0 < size <= most:
                raise InvalidJobError([((name,), f"must number between 1 and {most:,}, not {size:,}")])
        return self


class Compare(Model):
    """How much worse than the served model a new one may be, and on which rows."""

    data: fields.Identifier
    label: fields.Word
    margins: fields.Margins = Field(min_length=1)
    slices: fields.Words = Field(default_factory=list, max_length=20)
    slice_margins: fields.Margins | None = None
    min_slice_rows: fields.PositiveCount = 100
    output: fields.Word | None = None
    columns: fields.Words | None = None
    read: dict[fields.ReadOption, JsonValue] = Field(default_factory=dict)


class Job(Model):
    """What to run, with what, and how hard to try. docs/reference/job.md describes each field."""

    name: fields.Word = Field(default="job", max_length=200)
    code: fields.Word | None = None
    command: fields.Command | None = None
    environment: fields.Word | None = None
    python: fields.Word | None = None
    roles: dict[fields.Identifier, Role] = Field(default_factory=lambda: {"worker": Role()})
    inputs: dict[fields.Identifier, Input] = Field(default_factory=dict)
    env: fields.Variables = Field(default_factory=dict)
    restarts: fields.Count = 3
    max_restarts: fields.Count | None = None
    cluster_restarts: fields.Count = 10
    fatal_exit_codes: fields.ExitCodes = Field(default_factory=list)
    warm_start: bool = True
    idle_timeout: fields.Duration = timedelta(hours=1)
    stall_timeout: fields.Duration | None = None
    timeout: fields.Duration | None = None
    heartbeat_timeout: fields.Duration = timedelta(seconds=15)
    allocation_timeout: fields.Duration = timedelta(minutes=2)
    evaluator_timeout: fields.Duration = timedelta(seconds=30)
    grace_period: fields.Duration = timedelta(seconds=10)
    keep_checkpoints: fields.PositiveCount = 3
    max_log_size: fields.Size = "128m"
    on_change: Literal["resume", "fresh", "fail"] | None = None
    queue: fields.Word | None = None
    tags: list[fields.Tag] = Field(default_factory=list, max_length=8)  # YARN allows ten, and two are ours
    data_date: fields.Date | None = None
    start_from: fields.Word | None = None
    thresholds: dict[fields.Word, fields.Threshold] = Field(default_factory=dict)
    publish_to: fields.Word | None = None
    compare: Compare | None = None
    require_approval: bool = False
    sweep: fields.Word | None = None
    best_by: fields.Word | None = None
    keep_versions: fields.PositiveCount | None = None
    group: fields.Word | None = None
    study: Study | None = None
    secrets: fields.Secrets = Field(default_factory=dict)
    framework: fields.Framework = "tensorflow"
    gang: bool = True
    open_ports: bool = False
    listeners: fields.Listeners = Field(default_factory=list)
    node_label: fields.Word | None = None
    queue_timeout: fields.Duration | None = None
    launch_timeout: fields.Duration | None = None
    container_env: fields.ContainerVariables = Field(default_factory=dict)
    libhdfs: bool = False
    file_systems: fields.Words = Field(default_factory=list)
    tensorboard_dir: fields.Word | None = None
    checkpoint_path: fields.WorkingPath | None = None
    output_path: fields.WorkingPath | None = None

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> "Job":
        """Read a job file. `overrides` has dotted keys, such as `roles.worker.instances`."""
        file = Path(path).expanduser().absolute()
        values = with_overrides({"name": file.stem, **read_job_file(file)}, overrides or {})
        return with_absolute_paths(cls(**with_typed_read_options(values)), file.parent)

    @classmethod
    def from_tony_xml(
        cls,
        path: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        *,
        say: Callable[[str], None] = _LOG.warning,
    ) -> "Job":
        """Read a job in TonY's terms. `overrides` has TonY's keys and flags, and dotted keys of a job's own fields.

        `say` is told of each key that has no effect here.
        """
        file = Path(path).expanduser().absolute()
        return with_absolute_paths(cls(**job_fields(file, overrides or {}, say)), file.parent)

    @field_validator("roles", mode="before")
    @classmethod
    def _allow_bare_role_names(cls, roles: Any) -> Any:
        if not isinstance(roles, Mapping):
            return roles
        return {name: {} if role is None else role for name, role in roles.items()}

    @field_validator("inputs", mode="before")
    @classmethod
    def _allow_bare_paths(cls, inputs: Any) -> Any:
        if not isinstance(inputs, Mapping):
            return inputs
        bare = (str, os.PathLike, list, tuple)
        return {name: {"path": each} if isinstance(each, bare) else each for name, each in inputs.items()}

    @model_validator(mode="after")
    def _check_fields_together(self) -> "Job":
        problems = [*self._problems_of_fields(), *self._problems_of_order(), *self._problems_of_framework()]
        if problems := problems or list(self._problems_of_elastic_roles()):
            raise InvalidJobError(problems)
        return self

    def _problems_of_fields(self) -> Iterator[Problem]:
        if self.environment and self.python:
            yield ("python",), "give either environment or python, not both"
        if without := [name for name, role in self.roles.items() if not (role.command or self.command)]:
            yield ("command",), f"is required, for the job or for {' and '.join(without)}"
        if not any(is_tracked(name, role) for name, role in self.roles.items()):
            yield ("roles",), "needs a role whose exit ends the job, such as worker"
        if "tony" in self.roles:
            yield ("roles", "tony"), "is reserved for the run's own log. Choose another name for the role"
        if "chief" in self.roles and self.roles["chief"].max_instances > 1:
            yield ("roles", "chief", "instances"), "must be 1: a job has one chief"
        if self.study and any(each.mode in ("feed", "follow") for each in self.inputs.values()):
            yield ("study",), "cannot read an input with mode: feed or follow, because every trial needs the same rows"
        gangs = self.study.parallel if self.study else 1
        if sum(role.max_instances for role in self.roles.values()) * gangs > _MOST_TASKS:
            yield ("roles",), f"the instances add up to more than {_MOST_TASKS:,}"
        if len({input_variable(name) for name in self.inputs}) < len(self.inputs):
            yield ("inputs",), "two names differ only in case or in - and _, and would share a variable. Rename one"
        if self.heartbeat_timeout < _LEAST_HEARTBEAT_TIMEOUT:
            yield ("heartbeat_timeout",), "must be at least 2s"
        needing = (name for name in ("compare", "require_approval", "keep_versions") if getattr(self, name))
        yield from (((name,), "needs publish_to") for name in needing if not self.publish_to)
        if self.compare and self.compare.data not in self.inputs:
            yield ("compare", "data"), unknown(self.compare.data, self.inputs, "input")
        elif self.compare and self.inputs[self.compare.data].mode not in ("copy", "stream"):
            yield ("compare", "data"), "must name an input with mode: copy or stream, since the chief scores all of it"
        if self.checkpoint_path == ".":
            yield ("checkpoint_path",), "must name a folder or a file within the working directory"
        plain = {*self.env, *self.container_env, *(name for role in self.roles.values() for name in role.env)}
        yield from ((("secrets", name), "is in env too. Remove it from env") for name in self.secrets if name in plain)

    def _problems_of_order(self) -> Iterator[Problem]:
        for name, role in self.roles.items():
            if role.sidecar and role.tracked:
                yield ("roles", name, "tracked"), "cannot be true for a sidecar"
            if role.cutoff and runs_alone(self, name):
                cause = "is only for a role that starts and restarts with the others. Set tracked: true"
                yield ("roles", name, "cutoff"), cause
            for other in role.depends_on:
                if other not in self.roles:
                    yield ("roles", name, "depends_on", other), unknown(other, self.roles, "role")
                elif not is_tracked(other, self.roles[other]) or runs_alone(self, other):
                    yield ("roles", name, "depends_on"), f"{other} runs until the job ends, so {name} would never start"
            for other in role.cutoff.after if role.cutoff else []:
                if other not in self.roles:
                    yield ("roles", name, "cutoff", other), unknown(other, self.roles, "role")
        try:
            TopologicalSorter({name: role.depends_on for name, role in self.roles.items()}).prepare()
        except CycleError as error:
            yield ("roles",), f"depends_on has a cycle: {' before '.join(error.args[1])}"

    def _problems_of_framework(self) -> Iterator[Problem]:
        if self.framework == "pytorch" and not self.gang:
            yield ("gang",), "must be true for pytorch, whose tasks need each other's addresses"
        if not self.gang and any(each.mode in ("feed", "follow") for each in self.inputs.values()):
            cause = "must be true for an input with mode: feed or follow, because the chief distributes its rows"
            yield ("gang",), cause

    def _problems_of_elastic_roles(self) -> Iterator[Problem]:
        for count, (name, role) in enumerate((name, role) for name, role in self.roles.items() if role.is_elastic):
            obstacles = {
                "another role has one": count > 0,
                "the role does not train": not is_tracked(name, role) or runs_alone(self, name),
                "gang is false": not self.gang,
                "the job has a study": self.study is not None,
                "the role has on_failure: ignore": role.on_failure == "ignore",
                "a role has depends_on": any(each.depends_on for each in self.roles.values()),
                "an input has mode: share, which divides its files once. Use mode: stream or copy": any(
                    each.mode == "share" for each in self.inputs.values()
                ),
            }
            for why in (why for why, applies in obstacles.items() if applies):
                yield ("roles", name, "instances"), f"cannot be a range of min and max, because {why}"


class TablePartition(Model):
    table: fields.Word
    partition: dict[str, fields.Word]
    catalog: fields.Word | None = None


class ScoringJob(Job):
    """A job whose tasks write parts of one data set, which appears whole at its success."""

    scores: fields.Word | None = None
    output_table: TablePartition | None = None  # in place of `scores`
    key_columns: list[str] = Field(default_factory=list)
    overwrite: bool = False
    format: fields.Word | None = None  # of the data. The planner checks it, since plug-ins add formats


def names_a_run(start_from: str) -> bool:
    return "/" not in start_from and not start_from.endswith((".keras", ".h5"))


def is_tracked(name: str, role: Role) -> bool:
    """Whether the job waits for the role's tasks to exit."""
    return name not in _ROLES_THAT_NEVER_EXIT and not role.sidecar if role.tracked is None else role.tracked


def runs_alone(job: Job, name: str) -> bool:
    """Whether each of the role's tasks restarts by itself, and does not decide whether the job succeeds."""
    if (is_sidecar := job.roles[name].sidecar) is not None:
        return is_sidecar
    others_train = any(is_tracked(n, role) for n, role in job.roles.items() if n not in _ROLES_OUTSIDE_THE_GANG)
    return name in _ROLES_OUTSIDE_THE_GANG and not job.roles[name].tracked and others_train


def archive_of_python(job: Job) -> str | None:
    """Where `python` lies within an archive among the roles' files, that archive's name."""
    archives = [Resource.parse(file) for role in job.roles.values() for file in role.files]
    top, is_within, _ = (job.python or "").partition("/")
    return top if is_within and any(each.is_archive and each.name == top for each in archives) else None


def input_variable(name: str) -> str:
    return f"TONY_INPUT_{name.upper().replace('-', '_')}"


def absolute_path(path: str, folder: Path) -> str:
    is_uri = re.match(r"[A-Za-z][A-Za-z0-9+.-]*:/", path)
    return path if is_uri else os.path.normpath(folder / os.path.expanduser(path))


def with_absolute_paths(job: Job, folder: Path) -> Job:
    """The same job, with its relative paths taken from `folder`."""
    absolute = partial(absolute_path, folder=folder)

    def table_of(each: Input | TablePartition) -> dict[str, str | None]:
        table = each.table and (absolute(each.table) if "/" in each.table else each.table)
        return {"table": table, "catalog": each.catalog and absolute(each.catalog)}

    def located(each: Input) -> Input:
        path = list(map(absolute, each.path)) if isinstance(each.path, list) else each.path and absolute(each.path)
        return each.model_copy(update={"path": path, **table_of(each)})

    if isinstance(job, ScoringJob) and (output := job.output_table):
        job = job.model_copy(update={"output_table": output.model_copy(update=table_of(output))})
    paths = ["code", "environment", "tensorboard_dir", "publish_to", "scores"]
    if job.python and "/" in job.python and not archive_of_python(job):
        paths.append("python")
    if job.start_from and not names_a_run(job.start_from):
        paths.append("start_from")
    return job.model_copy(
        update={
            **{field: absolute(path) for field in paths if (path := getattr(job, field, None))},
            "secrets": {
                name: f"file:{absolute(source[5:])}" if source.startswith("file:") else source
                for name, source in job.secrets.items()
            },
            "roles": {
                name: role.model_copy(update={"files": [absolute(file) for file in role.files]})
                for name, role in job.roles.items()
            },
            "inputs": {name: located(each) for name, each in job.inputs.items()},
        }
    )
