"""How a container finds its run folder."""

import os

import msgspec

from airflow_tony._backends.hadoop.http import Identity
from airflow_tony._backends.hadoop.tokens import Token, container_tokens
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.hdfs import HdfsAccess, NameService
from airflow_tony._core.run_store.folder import RunFolder


class Login(msgspec.Struct, frozen=True):
    """For the local cluster, whose containers are the submitter's own processes, and get no token from YARN."""

    principal: str | None
    keytab: str | None
    ticket_cache: str | None
    proxy_user: str | None


class RunAddress(msgspec.Struct, frozen=True):
    cluster: str
    root: str
    run: str
    claim: int
    hdfs: HdfsAccess | None
    ports: tuple[int, int] | None = None  # the first and the last that other hosts may reach
    login: Login | None = None
    buckets: dict[str, str] = {}  # the variables for S3 and GCS. Their keys are secrets

    def open(self) -> tuple[FileSystems, RunFolder]:
        file_systems = FileSystems(self.hdfs, self._logged_in if self.login else None)
        file_systems = file_systems.with_bucket_variables(lambda provider: provider.merged(os.environ, self.buckets))
        return file_systems, RunFolder(file_systems.locate(self.root), self.run)

    def tokens(self) -> list[Token]:
        """Those that the cluster has given this container for a secured HDFS."""
        return container_tokens() if self.hdfs and self.hdfs.is_secured and not self.login else []

    def _logged_in(self, _: NameService) -> Identity:
        from airflow_tony._backends.hadoop.kerberos import kerberos_for

        assert self.hdfs and self.login
        login = self.login
        kerberos = kerberos_for(login.principal, login.keytab, login.ticket_cache)
        return kerberos.identity(login.proxy_user, self.hdfs.trusted)
