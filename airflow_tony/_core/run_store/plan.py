"""A job with everything resolved: what a claim runs, whatever happens to the submitter's files afterwards."""

import hashlib
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from airflow_tony._core.run_store.records import Checkpoint, Parameter

InputMode = Literal["copy", "share", "stream", "follow", "feed"]
LIVE_MODES = ("follow", "feed")  # their rows come while the job runs
TRAINING_ROLES = ("chief", "master", "worker")  # the first that a job has holds its chief
FEED_SCHEME = "feed:"
NO_PYTHON = "none"  # as `python`: the command brings its own, or needs none
START_FROM_VARIABLE = "TONY_START_FROM"


class Task(NamedTuple):
    role: str
    number: int

    def __str__(self) -> str:
        return f"{self.role}:{self.number}"

    @property
    def file_name(self) -> str:
        return f"{self.role}-{self.number}"  # HDFS allows no colon


class LinkedFile(Struct, frozen=True):
    """Fetched once a node, and linked into the working directory."""

    name: str
    uri: str
    is_archive: bool
    modified_ms: int | None = None  # None where the URI names the content

    @property
    def local_name(self) -> str:
        """In the container's own folder, where two files of one name must not meet."""
        return f"linked-{hashlib.sha256(self.uri.encode()).hexdigest()[:16]}"


class CutoffPlan(Struct, frozen=True):
    after: list[str]
    seconds: float
    fails: bool


class RolePlan(Struct, frozen=True):
    instances: int
    memory_mib: int
    vcores: int
    gpus: int
    command: str | list[str]
    env: dict[str, str]
    tracked: bool
    node_label: str | None = None
    files: str | None = None  # an archive's URI
    runs_alone: bool = False  # its tasks are outside the gang
    image: str | None = None
    links: list[LinkedFile] = []
    ignores_failure: bool = False
    depends_on: list[str] = []
    timeout_seconds: float | None = None
    cutoff: CutoffPlan | None = None
    min_instances: int | None = None  # of an elastic role, whose `instances` are the most


class InputFile(Struct, frozen=True, omit_defaults=True):
    name: str  # relative to the input, and unique in it
    uri: str
    size: int
    modified_ms: int | None  # None where it cannot change: a bundle, or a file of an Iceberg or Delta table
    # The rest is only for the files of a table.
    format: str | None = None
    partition: dict[str, str | None] = {}  # the value of a column in every row, as text that Arrow casts to its type
    deleted: str | None = None  # base64 of zlib of a bitmap, lowest bit first, in which a deleted row's bit is set


class TableColumn(Struct, frozen=True, omit_defaults=True):
    """How to find a column in a file: by `field_id` if both have ids, or else by one of `stored_as`, in any case."""

    name: str
    stored_as: list[str]
    field_id: int | None = None
    default: str | None = None  # where a file lacks the column, as text that Arrow casts to its type


class TablePlan(Struct, frozen=True):
    name: str  # as the job wrote it
    kind: Literal["hive", "iceberg", "delta"]
    snapshot: str  # Iceberg's snapshot id, Delta's version, or a digest of a Hive table's files
    schema: str  # base64 of the serialized Arrow schema, with a field for each of `columns`
    columns: list[TableColumn]
    committed_ms: int | None = None  # of the snapshot
    catalog: str | None = None  # the URI of the metastore or the REST catalog


class InputPlan(Struct, frozen=True):
    uri: str
    mode: InputMode
    is_file: bool
    files: list[InputFile]
    timeout_seconds: float | None = None  # for a feed to begin
    digest: str | None = None  # of the files' names and content, where the local cluster reads them in place
    paths: list[str] = []  # where the input is a list of them. `uri` is then the first
    table: TablePlan | None = None  # `uri` is then its location
    where: str | None = None  # as the job wrote it
    row_filter: list[Any] | None = None  # what is left of `where` for the rows, as `_backends.row_filter` takes it

    @property
    def uris(self) -> list[str]:
        """At least one on each file system that it reads."""
        files = self.files if self.table or self.paths else []
        return [self.uri, *{tuple(file.uri.split("/", 3)[:3]): file.uri for file in files}.values()]


class Policy(Struct, frozen=True):
    restarts: int = 0
    max_restarts: int | None = None
    stall_seconds: float | None = None
    timeout_seconds: float | None = None
    keep_checkpoints: int = 3
    cluster_restarts: int = 10
    fatal_exit_codes: list[int] = []
    warm_start: bool = True
    heartbeat_seconds: float = 15.0  # of silence, after which either side gives the other up
    allocation_seconds: float = 120.0
    evaluator_seconds: float = 30.0
    grace_seconds: float = 10.0
    gang: bool = True
    queue_seconds: float | None = None
    launch_seconds: float | None = None
    idle_seconds: float = 3600.0  # where there is no stall_seconds
    open_ports: bool = False
    log_mib: int = 128  # for all tasks together, in one start


class Threshold(Struct, frozen=True):
    metric: str
    comparison: str  # >=, >, <= or <
    value: float


class ComparePlan(Struct, frozen=True):
    data: str  # the name of an input
    label: str
    margins: dict[str, float]  # by metric
    slices: list[str]
    slice_margins: dict[str, float]
    min_slice_rows: int
    output: str | None = None
    columns: list[str] | None = None
    read: dict[str, Any] = {}  # as the arguments of training.dataset


class PublishPolicy(Struct, frozen=True):
    compare: ComparePlan | None = None
    require_approval: bool = False
    sweep: str | None = None
    best_by: str | None = None
    keep_versions: int | None = None


class AirflowRun(Struct, frozen=True):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class Origin(Struct, frozen=True):
    """What `start_from` was resolved to. A model travels as an input; a checkpoint is restored from its run."""

    uri: str
    run: str | None = None  # the URI of the checkpoint's run folder
    checkpoint: Checkpoint | None = None


class OutputTable(Struct, frozen=True):
    name: str  # as the job wrote it
    kind: Literal["hive", "iceberg", "delta"]
    location: str
    partition: dict[str, str]
    schema: str  # base64 of the serialized Arrow schema of its files
    given_catalog: str | None = None
    catalog: str | None = None  # the URI of the metastore or the REST catalog


class Scores(Struct, frozen=True):
    """Where a scoring job's parts go."""

    uri: str
    overwrite: bool = False
    table: OutputTable | None = None  # `uri` is then its partition's folder

    @property
    def is_logged(self) -> bool:
        """Whether a table's log says which files count. Earlier ones must then stay, for earlier snapshots."""
        return bool(self.table and self.table.kind != "hive")


class RangePlan(Struct, frozen=True):
    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None

    @property
    def is_whole(self) -> bool:
        return all(isinstance(each, int) for each in (self.low, self.high, self.step or 1))


class StudyPlan(Struct, frozen=True):
    parameters: dict[str, RangePlan | list[Parameter]]
    metric: str
    maximizes: bool
    trials: int
    parallel: int = 1
    sampler: str = "tpe"
    prune_after: int | None = None  # reports of the metric. None turns pruning off
    library: str | None = None  # the URI of an archive with Optuna, for the coordinator alone


class GlibcNeed(Struct, frozen=True):
    package: str
    library: str
    version: str  # as in GLIBC_2.38


class Plan(Struct, frozen=True):
    name: str
    roles: dict[str, RolePlan]
    policy: Policy
    inputs: dict[str, InputPlan] = {}  # by the variable that names each
    code: str | None = None  # these three are archives' URIs
    environment: str | None = None
    runtime: str | None = None
    python: str | None = None
    runtime_python: str | None = None
    glibc_need: GlibcNeed | None = None  # the environment's, if the submitter's glibc does not meet it
    queue: str | None = None
    tags: list[str] = []
    data_date: datetime | None = None
    start_from: str | None = None  # as the job wrote it
    origin: Origin | None = None
    thresholds: list[Threshold] = []
    publish_to: str | None = None
    publishing: PublishPolicy = PublishPolicy()
    airflow: AirflowRun | None = None  # the task instance that submitted it
    group: str | None = None
    scores: Scores | None = None
    study: StudyPlan | None = None
    secrets: dict[str, str] = {}  # where each comes from, and never its value
    framework: str = "tensorflow"  # one of ours, or a package's module:function
    listeners: list[str] = []
    extensions: str | None = None  # an archive's URI, with the modules of those two
    node_label: str | None = None
    container_env: dict[str, str] = {}
    yarn_env: dict[str, str] = {}  # what tells YARN how to run the containers
    libhdfs: bool = False
    file_systems: list[str] = []
    tensorboard_dir: str | None = None
    checkpoint_path: str | None = None  # these two are relative to a task's working directory
    output_path: str | None = None
    reservations: dict[str, str] = {}  # by an archive's URI, the bundle that stands for its size in a node's cache

    @property
    def bundles(self) -> frozenset[str]:
        """The names that it needs in the bundles folder."""
        listed = (each for each in self.inputs.values() if not each.table)
        inputs = (file.uri for each in listed for file in each.files if file.modified_ms is None)
        files = (role.files for role in self.roles.values())
        links = (link.uri for link in self._links if link.modified_ms is None)
        library = self.study and self.study.library
        uris = (self.code, self.environment, self.runtime, self.extensions, library, *files, *links, *inputs)
        return frozenset(uri.rpartition("/")[2] for uri in (*uris, *self.reservations.values()) if uri)

    @property
    def uris(self) -> list[str]:
        """At least one on each file system that it names."""
        ends = (self.origin and self.origin.uri, self.scores and self.scores.uri, self.publish_to)
        read = [uri for each in self.inputs.values() for uri in each.uris] + [link.uri for link in self._links]
        named = (self.environment, self.tensorboard_dir, *read, *ends, *self.file_systems)
        return [uri for uri in named if isinstance(uri, str)]

    @property
    def _links(self) -> list[LinkedFile]:
        return [link for role in self.roles.values() for link in role.links]

    @property
    def tasks(self) -> list[Task]:
        return [Task(name, number) for name, role in self.roles.items() for number in range(role.instances)]

    @property
    def elastic_role(self) -> str | None:
        return next((name for name, role in self.roles.items() if role.min_instances), None)

    def resized(self, instances: int) -> "Plan":
        """As it is for one start of an elastic job."""
        roles = {name: replace(r, instances=instances) if r.min_instances else r for name, r in self.roles.items()}
        return replace(self, roles=roles)

    @property
    def fences_ports(self) -> bool:
        """Whether the addresses in TF_CONFIG are only for the job's own hosts."""
        return self.framework == "tensorflow" and self.policy.gang and not self.policy.open_ports

    @property
    def log_bytes(self) -> int:
        """The most that is kept of one task's output in one start."""
        return max(self.policy.log_mib * 2**20 // sum(role.instances for role in self.roles.values()), 2**20)

    @property
    def chief(self) -> Task:
        tracked = [name for name, role in self.roles.items() if role.tracked and not role.runs_alone]
        awaited = {name for role in self.roles.values() for name in role.depends_on}
        tracked.sort(key=awaited.__contains__)  # a stage that only prepares does not train
        return Task(next((name for name in TRAINING_ROLES if name in tracked), tracked[0]), 0)
