"""Settings, resolved into a cluster and a root folder."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from airflow_tony._backends.clusters.interface import Cluster
from airflow_tony._backends.clusters.table import cluster_class, default_cluster
from airflow_tony._backends.services import Services
from airflow_tony._backends.settings import Settings
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.client.bucket_logins import BucketLogins
from airflow_tony._core.client.secrets import BUILT_IN_SOURCES, Sources
from airflow_tony._core.job.names import check_run_name
from airflow_tony._core.run_store.folder import RunFolder
from airflow_tony._core.run_store.plan import Plan
from airflow_tony._errors import InputError
from airflow_tony._host import tony_home


class Backends(Services):
    def __init__(
        self, settings: Settings, *, is_complete: bool = False, secret_sources: Sources = BUILT_IN_SOURCES
    ) -> None:
        settings = settings if is_complete else settings.over_environment()
        self.cluster_name = settings.cluster or default_cluster(settings)
        self.secret_sources = secret_sources
        self._cluster_class = cluster_class(self.cluster_name)
        self._clusters: dict[str, Cluster] = {}
        super().__init__(settings, needs_hadoop=self._cluster_class.needs_hadoop)
        self.bucket_logins = BucketLogins(settings, secret_sources)

    @cached_property
    def file_systems(self) -> FileSystems:
        return self._open_file_systems().with_bucket_variables(self.bucket_logins.here)

    def for_job(self, env: Mapping[str, str], secrets: Mapping[str, str]) -> "Backends":
        """The same, but that it reaches buckets as a job with these fields does."""
        other = copy.copy(self)
        other.bucket_logins = replace(self.bucket_logins, env=env, secrets=secrets)
        other.file_systems = self.file_systems.with_bucket_variables(other.bucket_logins.here)
        return other

    def for_plan(self, plan: Plan) -> "Backends":
        return self.for_job(plan.roles[plan.chief.role].env, plan.secrets)

    @cached_property
    def root(self) -> Location:
        file_systems = self.file_systems
        uri = self.settings.root or self._cluster_class.default_root(self)
        try:
            root = file_systems.locate(uri)
        except InputError as error:
            raise InputError(f"root: {error}") from None
        if not root.store.can_rename:
            raise InputError(
                f"root: {root} is in a bucket, which has no atomic rename, and a run's claims need one to keep two "
                "applications from training at once. Use HDFS or a local path. To put models in the bucket, "
                "set publish_to."
            )
        if not root.store.can_hold_runs:
            raise InputError(f"root: {root.store.scheme}:// cannot hold run folders. Use HDFS or a local path.")
        if root.is_local and self._cluster_class.ships_python:
            raise InputError(
                f"root: YARN's nodes cannot see {root.path}. Give an hdfs:// URI, or use the local cluster."
            )
        if root.is_local and Path(root.path).is_file():
            raise InputError(f"root: {root} is a file, but must be a folder.")
        return root

    @property
    def bundles(self) -> Location:
        return self.root / "bundles"

    @property
    def own_folders(self) -> set[Path]:
        """Local paths that must never be shipped as code: those that we write to, and the keytab."""
        homes = {tony_home(), *([Path(self.root.path)] if self.root.is_local else [])}
        written = [home / name for home in homes for name in ("runs", "bundles", "applications", "cache", "sandbox")]
        keytabs = [Path(self.settings.keytab).expanduser()] if self.settings.keytab else []
        return {path.resolve() for path in (*written, *keytabs)}

    def run_folder(self, name: str) -> RunFolder:
        return RunFolder(self.root, check_run_name(name))

    def cluster(self, name: str | None = None) -> Cluster:
        """By default the configured one. A run's earlier claim may name another."""
        name = name or self.cluster_name
        if name not in self._clusters:
            self._clusters[name] = cluster_class(name)(self, self.root)
        return self._clusters[name]
