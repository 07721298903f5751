"""From a job to its plan and bundles. All that can be wrong with a job shows here, before anything is uploaded."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from airflow_tony._backends.formats import format_names
from airflow_tony._backends.storage.buckets.providers import providers_of
from airflow_tony._backends.storage.local import LocalStore
from airflow_tony._backends.storage.location import Uri
from airflow_tony._core.client.backends import Backends
from airflow_tony._core.client.commands import script_of, why_not_runnable
from airflow_tony._core.client.origins import resolve_origin, saved_model_in
from airflow_tony._core.client.output_tables import plan_output_table
from airflow_tony._core.client.role_files import RoleFiles
from airflow_tony._core.client.secrets import look_up_setting
from airflow_tony._core.client.study_planning import with_study
from airflow_tony._core.inputs.listing import list_input
from airflow_tony._core.inputs.selection import select
from airflow_tony._core.job.fields import bounds_of, for_yarn
from airflow_tony._core.job.model import (
    Input,
    Job,
    ScoringJob,
    archive_of_python,
    input_variable,
    is_tracked,
    runs_alone,
)
from airflow_tony._core.job.problems import unknown
from airflow_tony._core.job.units import parse_size
from airflow_tony._core.models.publishing import check_publishable
from airflow_tony._core.models.sweeps import Ranking
from airflow_tony._core.models.versions import date_at
from airflow_tony._core.packaging.archive import USER_SUFFIXES, archive_suffix
from airflow_tony._core.packaging.bundle import Bundle
from airflow_tony._core.packaging.code import code_tree, size_warning
from airflow_tony._core.packaging.digest import tree_digest
from airflow_tony._core.packaging.environment import check_environment, environment_bundle, local_python
from airflow_tony._core.packaging.extensions import added_frameworks, module_tree, plugins_tree
from airflow_tony._core.packaging.glibc_need import glibc_need
from airflow_tony._core.packaging.reservation import reservation
from airflow_tony._core.packaging.runtime import optuna_bundle, runtime_bundle
from airflow_tony._core.packaging.tree import Tree
from airflow_tony._core.run_store.plan import (
    FEED_SCHEME,
    NO_PYTHON,
    START_FROM_VARIABLE,
    ComparePlan,
    CutoffPlan,
    InputFile,
    InputPlan,
    Origin,
    Plan,
    Policy,
    PublishPolicy,
    RolePlan,
    Scores,
    Threshold,
)
from airflow_tony._core.run_store.privacy import is_open_to_all
from airflow_tony._core.run_store.scores import check_replaceable
from airflow_tony._errors import InputError, NotYetError, UnusableInputError
from airflow_tony.runtime.coordinator.policy.input_shares import sharers
from airflow_tony.runtime.frameworks import BUILT_IN, REMOVED

_FEED_SECONDS = 600.0
_MOST_DIGESTED_BYTES = 1024**3
_OPEN_TO_ALL = "anyone may write to {} or to a folder above it"
_NOT_SAFE = "so it is not safe to run. Remove the write permission for others."


class ResolvedOrigin(NamedTuple):
    origin: Origin
    model: InputPlan | None  # unless it is a checkpoint

    @classmethod
    def of(cls, plan: Plan) -> "ResolvedOrigin | None":
        return cls(plan.origin, plan.inputs.get(START_FROM_VARIABLE)) if plan.origin else None


class Planner:
    """Building one checks the job but for `start_from`, and `complete` packs it.

    `scratch` must last until the bundles are shipped.
    """

    def __init__(self, job: Job, backends: Backends, scratch: Path, say: Callable[[str], None]) -> None:
        self._job = job
        self._backends = backends = backends.for_job(job.env, job.secrets)
        self.file_systems = backends.file_systems
        self._say = say
        self._ships_python = backends.cluster().ships_python
        self.bundles: list[Bundle] = []
        secret_files = {Path(source[5:]).resolve() for source in job.secrets.values() if source.startswith("file:")}
        self._never_shipped = backends.own_folders | secret_files
        self._files = RoleFiles(backends.file_systems, self._never_shipped, self._add)
        backends.settings.ports()
        with _field("code"):
            code = code_tree(self._local(job.code), self._never_shipped, scratch) if job.code else {}
            if warning := size_warning(code):
                say(warning)
            code_uri = self._add(Bundle.of_tree("code", code)) if code else None
        plan = Plan(
            name=job.name,
            roles={name: self._role(name, code) for name in job.roles},
            policy=_policy(job),
            code=code_uri,
            queue=job.queue,
            tags=job.tags,
            data_date=job.data_date,
            start_from=job.start_from,
            thresholds=[Threshold(name, *bound) for name, text in job.thresholds.items() for bound in bounds_of(text)],
            publish_to=job.publish_to and self._shared_folder("publish_to", job.publish_to),
            publishing=_publish_policy(job),
            group=job.group,
            secrets=job.secrets,
            node_label=job.node_label,
            container_env=job.container_env,
            yarn_env=for_yarn(job.container_env),
            libhdfs=job.libhdfs,
            file_systems=[self._located("file_systems", uri) for uri in job.file_systems],
            tensorboard_dir=job.tensorboard_dir and self._located("tensorboard_dir", job.tensorboard_dir, True),
            checkpoint_path=job.checkpoint_path,
            output_path=job.output_path,
        )
        plan = self._with_extensions(with_study(plan, job.study, say) if job.study else plan, code)
        self._check_python()
        plan = replace(plan, inputs={input_variable(name): self._input(name, plan) for name in job.inputs})
        self.checked = self._with_scores(plan)
        self._uris = [*self.checked.uris, job.start_from or ""]
        self._warn_of_buckets()

    def complete(self, origin: ResolvedOrigin | None = None) -> Plan:
        plan = self._packed
        if not origin:
            return plan
        model = {START_FROM_VARIABLE: origin.model} if origin.model else {}
        return replace(plan, origin=origin.origin, inputs={**plan.inputs, **model})

    def find_origin(self, data_date: datetime | None = None) -> ResolvedOrigin | None:
        """What `start_from` stands for. `data_date` is the run's, where the job names none."""
        if not self._job.start_from:
            return None
        # A second ahead, so that a model published in this second counts.
        date = self._job.data_date or data_date or date_at(self._backends.root.store.now_ms() + 1000)
        with _field("start_from", NotYetError):
            origin = resolve_origin(self._job.start_from, self.checked.publish_to, date, self._backends, self._say)
            if not origin:
                return None
            if origin.checkpoint:
                return ResolvedOrigin(origin, None)
            return ResolvedOrigin(origin, self._reachable(list_input(origin.uri, "copy", self._backends.file_systems)))

    @cached_property
    def _packed(self) -> Plan:
        plan = replace(self.checked, inputs={name: self._reachable(each) for name, each in self.checked.inputs.items()})
        if plan.publish_to:
            with _field("publish_to"):
                check_publishable(self._backends.file_systems.locate(plan.publish_to), plan.group)
        python, environment = self._job.python, None
        if self._job.environment:
            location = self._backends.file_systems.locate(self._job.environment)
            if not location.is_local:
                environment = str(location)
            elif self._ships_python or archive_suffix(location.path):
                environment = self._add(environment_bundle(Path(location.path), self._say))
                plan = replace(plan, glibc_need=glibc_need(Path(location.path)))
            else:
                python = str(local_python(Path(location.path), self._say))
        if not self._ships_python:
            return replace(plan, environment=environment, python=None if environment else python or sys.executable)
        runtime_python = self._backends.settings.runtime_python
        runtime = self._add(runtime_bundle(with_interpreter=not runtime_python, uris=self._uris))
        plan = replace(plan, environment=environment, python=python, runtime=runtime, runtime_python=runtime_python)
        if plan.study:
            plan = replace(plan, study=replace(plan.study, library=self._add(optuna_bundle())))
        links = (link for role in plan.roles.values() for link in role.links)
        archives = [environment] if environment else [e.uri for e in links if e.name == archive_of_python(self._job)]
        return replace(plan, reservations={uri: self._reserve(uri) for uri in archives})

    def _warn_of_buckets(self) -> None:
        for warning in self._backends.bucket_logins.warnings(self._uris) if self._ships_python else ():
            self._say(warning)
        if self._job.group and providers_of([self._job.publish_to or ""]):
            self._say(
                f"Warning: `group` does not apply to {self._job.publish_to}. Its bucket's policy says who may read"
            )

    def _reserve(self, uri: str) -> str:
        archive = self._backends.file_systems.locate(uri)
        ours = next((each for each in self.bundles if str(self._backends.bundles / each.name) == uri), None)
        entry = None if ours else archive.stat()
        return self._add(
            reservation(archive, entry.modified_ms if entry else None, ours.unpacked_bytes if ours else None)
        )

    def _role(self, name: str, code: Tree) -> RolePlan:
        role = self._job.roles[name]
        with _field(f"roles.{name}.files"):
            files, links = self._files.sort(role.files)
            files = {**self._site_files(), **files}
            files_uri = self._add(Bundle.of_tree("files", files)) if files else None
        if role.image and not self._ships_python:
            self._say(
                f"roles.{name}.image: the local cluster does not use Docker images, so the tasks run directly on this "
                "machine"
            )
        command = role.command or self._job.command
        assert command
        field = f"roles.{name}.command" if role.command else "command"
        sets_path = "PATH" in {*self._job.env, *self._job.container_env, *role.env}
        with _field(field):
            if problem := why_not_runnable(command, {**code, **files}, sets_path=sets_path):
                raise InputError(problem)
        script, linked = script_of(command), {link.name.partition("/")[0] for link in links}
        if script and script not in code and script not in files and script.partition("/")[0] not in linked:
            where = f"code ({self._job.code})" if self._job.code else "the job, which has no `code`"
            raise InputError(f"{field}: {script} is not in {where}. The command runs in a copy of the code folder.")
        cutoff = role.cutoff
        return RolePlan(
            instances=role.max_instances,
            min_instances=role.min_instances if role.is_elastic else None,
            memory_mib=parse_size(role.memory),
            vcores=role.vcores,
            gpus=role.gpus,
            command=command,
            env={**self._job.env, **role.env},
            tracked=is_tracked(name, role),
            node_label=role.node_label or self._job.node_label,
            files=files_uri,
            runs_alone=runs_alone(self._job, name),
            image=role.image,
            links=links,
            ignores_failure=role.on_failure == "ignore",
            depends_on=role.depends_on,
            timeout_seconds=_seconds(role.timeout),
            cutoff=CutoffPlan(cutoff.after, cutoff.timeout.total_seconds(), cutoff.then == "fail") if cutoff else None,
        )

    def _site_files(self) -> Tree:
        """Without them, libhdfs reads those of the node."""
        if not (self._job.libhdfs and self._backends.nodes_access and (folder := self._backends.configuration.folder)):
            return {}
        found = (folder / f"{name}-site.xml" for name in ("core", "hdfs", "yarn"))
        return {file.name: file for file in found if file.is_file()}

    def _located(self, field: str, uri: str, is_written: bool = False) -> str:
        with _field(field):
            location = self._backends.file_systems.locate(uri)
            if is_written:
                location.store.check_writable()
                if not location.store.can_rename:
                    raise InputError(f"{location} is in a bucket, where no file can be appended to. Use HDFS.")
            return str(location)

    def _with_extensions(self, plan: Plan, code: Tree) -> Plan:
        framework, modules = self._job.framework, plugins_tree()
        if framework not in BUILT_IN:
            with _field("framework"):
                if framework not in (added := added_frameworks()):
                    known = [*BUILT_IN, *added]
                    raise InputError(REMOVED.get(framework) or unknown(framework, known, f"framework {framework}"))
                framework = added[framework]
                modules |= module_tree(framework, {})
        with _field("listeners"):
            for listener in self._job.listeners:
                modules |= module_tree(listener, code)
        uri = self._add(Bundle.of_tree("extensions", modules)) if modules else None
        return replace(plan, framework=framework, listeners=self._job.listeners, extensions=uri)

    def _check_python(self) -> None:
        job = self._job
        for name, location in self._files.open_to_all.items():
            if name == archive_of_python(job):
                raise InputError(f"python: {_OPEN_TO_ALL.format(location)}, {_NOT_SAFE}")
            self._say(f"Warning: {_OPEN_TO_ALL.format(location)}, and could change what this job runs")
        if job.python == NO_PYTHON or archive_of_python(job):
            return
        if job.environment:
            with _field("environment"):
                location = self._backends.file_systems.locate(job.environment)
                if location.is_local:
                    check_environment(Path(location.path))
                elif not location.store.can_hold_runs:
                    raise InputError(f"must be on this machine or on HDFS, but is {location}.")
                elif not archive_suffix(location.path):
                    raise InputError(f"on HDFS, it must be an archive ({', '.join(USER_SUFFIXES)}), not {location}.")
                elif not (entry := location.stat()):
                    raise InputError(f"{location} does not exist.")
                elif is_open_to_all(location, entry):
                    raise InputError(f"{_OPEN_TO_ALL.format(location)}, {_NOT_SAFE}")
        elif self._ships_python and not job.python:
            raise InputError(
                "environment: on YARN a job needs an environment to ship, such as requirements.txt, "
                "or `python`, the path of an interpreter that the nodes have."
            )
        elif job.python and not self._ships_python and not shutil.which(job.python):
            raise InputError(f"python: {job.python} does not exist, or is not executable.")

    def _input(self, name: str, plan: Plan) -> InputPlan:
        with _field(name if isinstance(self._job, ScoringJob) else f"inputs.{name}", NotYetError):
            given, file_systems = self._job.inputs[name], self._backends.file_systems
            if given.mode == "feed":
                return InputPlan(f"{FEED_SCHEME}{name}", "feed", False, [], _seconds(given.timeout) or _FEED_SECONDS)
            if given.mode == "follow":
                return InputPlan(self._shared_folder("path", str(given.path), is_written=False), "follow", False, [])
            if isinstance(self._job, ScoringJob) and name == "model":
                given = Input(path=str(saved_model_in(file_systems.locate(str(given.path)))))
            listed = _selected(given, self._backends, self._say)
            tasks = max(len(sharers(plan, role)) for role, each in plan.roles.items() if each.tracked)
            if listed.mode == "share" and len(listed.files) < tasks:
                raise InputError(
                    f"{tasks} tasks cannot share {len(listed.files)} file{'s' * (len(listed.files) > 1)}. "
                    "Write more files, or use mode: copy."
                )
            if listed.mode == "stream" and self._is_out_of_reach(listed):
                remedy = "Put the table" if listed.table else "Use mode: copy, or put the data"
                raise InputError(f"YARN's nodes cannot stream from this machine's disk. {remedy} on HDFS.")
            return listed

    def _shared_folder(self, field: str, path: str, *, is_written: bool = True) -> str:
        with _field(field):
            location = self._backends.file_systems.locate(path)
            if is_written:
                location.store.check_writable()
            if location.is_local and self._ships_python:
                raise InputError(f"YARN's nodes cannot see {location}. Give an hdfs:// URI.")
            if (entry := location.stat()) and not entry.is_folder:
                raise InputError(f"{location} is a file, but must be a folder.")
            return str(location)

    def _with_scores(self, plan: Plan) -> Plan:
        if not isinstance(self._job, ScoringJob):
            return plan
        if self._job.format and self._job.format not in format_names():
            raise InputError(f"format: must be one of {', '.join(format_names())}, not {self._job.format!r}.")
        field, scores = "output_path", Scores(self._job.scores or "", self._job.overwrite)
        if self._job.output_table:
            with _field(field := "output_table", NotYetError):
                scores = plan_output_table(self._job, self._backends)
        scores = replace(scores, uri=self._shared_folder(field, scores.uri))
        with _field(field):
            if any(file.uri.startswith(f"{scores.uri}/") for each in plan.inputs.values() for file in each.files):
                raise InputError(
                    f"{scores.uri} holds the data or the model, which the scores would replace. Choose another folder."
                )
            if not scores.is_logged:
                check_replaceable(self._backends.file_systems.locate(scores.uri), scores.overwrite)
        return replace(plan, scores=scores)

    def _reachable(self, listed: InputPlan) -> InputPlan:
        """Nodes cannot see the submitter's disk, so a local input travels like the code."""
        if not self._is_out_of_reach(listed):
            return self._with_digest(listed)
        files = [
            replace(file, uri=self._add(Bundle.of_file("input", self._local(file.uri), "")), modified_ms=None)
            if _is_local(file)
            else file
            for file in listed.files
        ]
        return replace(listed, files=files)

    def _with_digest(self, listed: InputPlan) -> InputPlan:
        """So that the same data at a new path, as in another checkout of a DAG bundle, does not count as a change."""
        is_local = listed.files and not listed.table and all(map(_is_local, listed.files))
        if not is_local or sum(file.size for file in listed.files) > _MOST_DIGESTED_BYTES:
            return listed
        return replace(listed, digest=tree_digest({file.name: self._local(file.uri) for file in listed.files}))

    def _is_out_of_reach(self, listed: InputPlan) -> bool:
        return self._ships_python and any(map(_is_local, listed.files))

    def _local(self, path: str) -> Path:
        if Uri.parse(path).scheme != LocalStore.scheme:
            raise InputError(f"must be on this machine, but {path} is not.")
        return Path(self._backends.file_systems.locate(path).path)

    def _add(self, bundle: Bundle) -> str:
        self.bundles.append(bundle)
        return str(self._backends.bundles / bundle.name)


def select_input(field: str, given: Input, backends: Backends, say: Callable[[str], None]) -> InputPlan:
    with _field(field, NotYetError):
        return _selected(given, backends, say)


def _selected(given: Input, backends: Backends, say: Callable[[str], None]) -> InputPlan:
    return select(given, backends, lambda source: look_up_setting(source, backends.secret_sources), say)


def _is_local(file: InputFile) -> bool:
    return file.uri.startswith("/")


def _policy(job: Job) -> Policy:
    return Policy(
        restarts=job.restarts,
        max_restarts=job.max_restarts,
        cluster_restarts=job.cluster_restarts,
        fatal_exit_codes=job.fatal_exit_codes,
        warm_start=job.warm_start and job.framework in ("tensorflow", "standalone"),  # others have their own variables
        keep_checkpoints=job.keep_checkpoints,
        stall_seconds=_seconds(job.stall_timeout),
        timeout_seconds=_seconds(job.timeout),
        heartbeat_seconds=job.heartbeat_timeout.total_seconds(),
        allocation_seconds=job.allocation_timeout.total_seconds(),
        evaluator_seconds=job.evaluator_timeout.total_seconds(),
        grace_seconds=job.grace_period.total_seconds(),
        gang=job.gang,
        queue_seconds=_seconds(job.queue_timeout),
        launch_seconds=_seconds(job.launch_timeout),
        idle_seconds=job.idle_timeout.total_seconds(),
        open_ports=job.open_ports,
        log_mib=parse_size(job.max_log_size),
    )


def _publish_policy(job: Job) -> PublishPolicy:
    if job.best_by and not Ranking.parse(job.best_by):
        raise InputError(f'best_by: say which way is better, as in "max {job.best_by}" or "min {job.best_by}".')
    compare = None
    if given := job.compare:
        slice_margins = given.margins if given.slice_margins is None else given.slice_margins
        compare = ComparePlan(**{**given.model_dump(), "slice_margins": slice_margins})
    return PublishPolicy(compare, job.require_approval, job.sweep, job.best_by, job.keep_versions)


def _seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None


@contextmanager
def _field(name: str, kind: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except UnusableInputError as error:
        raise UnusableInputError(f"{name}: {error}") from None
    except InputError as error:
        raise kind(f"{name}: {error}") from None
    except OSError as error:
        raise kind(f"{name}: cannot read {error.filename}: {error.strerror}.") from None
