"""Settings, resolved into clients for Hadoop's services and the file systems."""

import getpass
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from airflow_tony._backends.hadoop.configuration import HadoopConfiguration
from airflow_tony._backends.hadoop.http import Endpoint, Identity
from airflow_tony._backends.hadoop.kerberos import Kerberos, kerberos_for
from airflow_tony._backends.hadoop.remembered import remembered
from airflow_tony._backends.hadoop.resource_manager import ResourceManager
from airflow_tony._backends.hadoop.served_configuration import served_configuration
from airflow_tony._backends.hadoop.trust import read_trust
from airflow_tony._backends.settings import Settings, described
from airflow_tony._backends.storage.file_systems import FileSystems
from airflow_tony._backends.storage.hdfs import HdfsAccess, NameService
from airflow_tony._errors import InputError


class Services:
    def __init__(self, settings: Settings, *, needs_hadoop: bool = False) -> None:
        """Unless it `needs_hadoop`, a missing or wrong Hadoop configuration only means that there is no HDFS."""
        self.settings = settings
        self._needs_hadoop = needs_hadoop

    @cached_property
    def file_systems(self) -> FileSystems:
        return self._open_file_systems()

    def _open_file_systems(self) -> FileSystems:
        access = self.nodes_access
        if access and (gateway := self._given("HDFS", "httpfs_url")):
            first = replace(access.services[0], endpoint=gateway, is_gateway=True)
            access = replace(access, services=[first, *access.services[1:]])
        return FileSystems(access, lambda _: self.identity)

    @cached_property
    def nodes_access(self) -> HdfsAccess | None:
        """Containers bypass an HttpFS gateway, which would not accept their tokens."""
        try:
            configuration = self.configuration
            default, names = configuration.default_file_system, configuration.name_services()
            if not names:
                raise InputError(f"fs.defaultFS is {default}, but {configuration.source} mounts no HDFS there.")
        except InputError:
            if self._needs_hadoop:
                raise
            return None
        first, *others = (NameService(name, configuration.webhdfs(name), configuration.aliases(name)) for name in names)
        services = [replace(first, endpoint=self._overridden(first.endpoint, "webhdfs_url")), *others]
        # On a secured cluster a token names the user, and a local run must not need a ticket to begin.
        user = "" if configuration.is_secured else self.identity.user
        return HdfsAccess(
            default, services, user, configuration.mount_tables(), self._trusted, configuration.is_secured
        )

    @cached_property
    def configuration(self) -> HadoopConfiguration:
        settings = self.settings
        if settings.hadoop_conf_dir:
            return HadoopConfiguration(Path(settings.hadoop_conf_dir).expanduser().absolute())
        if not (settings.resource_manager_url or settings.webhdfs_url):
            raise InputError(
                "To use YARN, set TONY_RESOURCE_MANAGER_URL and TONY_WEBHDFS_URL (resource_manager_url and webhdfs_url "
                'in a connection), or set HADOOP_CONF_DIR. For the sandbox, run eval "$(tony sandbox env)".'
            )
        return served_configuration(
            self._given("HDFS", "webhdfs_url"),
            self._given("YARN", "resource_manager_url"),
            Identity(settings.user or getpass.getuser(), trusted=self._trusted),
            lambda: self._login.identity(None, self._trusted),
        )

    @cached_property
    def kerberos(self) -> Kerberos | None:
        return self._login if self.configuration.is_secured else None

    @cached_property
    def identity(self) -> Identity:
        proxied = self.settings.proxy_user
        if self.kerberos:
            return self.kerberos.identity(proxied, self._trusted)
        caller = self.settings.user or getpass.getuser()
        return Identity(proxied or caller, caller if proxied else None, trusted=self._trusted)

    @cached_property
    def user_name(self) -> str:
        """The cluster's name for us, which its auth_to_local rules make of a principal."""
        if not (self.kerberos and self.nodes_access) or self.identity.impersonator:
            return self.identity.user
        first = self.nodes_access.services[0]
        store = self.file_systems.locate(f"hdfs://{first.authority}/").store
        return remembered(f"name {self.kerberos.principal} {first.endpoint.urls}", lambda: {"": store.whoami()})[""]

    @cached_property
    def resource_manager(self) -> ResourceManager:
        if not (self.configuration.folder or self.settings.resource_manager_url):
            raise InputError(f"To use YARN, also set {described('resource_manager_url')}.")
        endpoint = self._overridden(self.configuration.resource_manager(), "resource_manager_url")
        return ResourceManager(endpoint, self.identity)

    @property
    def _login(self) -> Kerberos:
        return kerberos_for(self.settings.principal, self.settings.keytab, self.settings.ticket_cache)

    @cached_property
    def _trusted(self) -> str | None:
        if self.settings.ca_file:
            return read_trust(Path(self.settings.ca_file).expanduser(), "", described("ca_file"))
        if not self.settings.hadoop_conf_dir:
            return None
        configuration, key = self.configuration, "ssl.client.truststore.location"
        policies = [configuration.get(f"{service}.http.policy").upper() for service in ("dfs", "yarn")]
        overrides = [self.settings.webhdfs_url, self.settings.httpfs_url, self.settings.resource_manager_url]
        if not (configuration.get(key) and ("HTTPS_ONLY" in policies or "https:" in str(overrides))):
            return None
        password = configuration.get("ssl.client.truststore.password")
        return read_trust(Path(configuration.get(key)), password, f"{key} in ssl-client.xml")

    def _given(self, service: str, setting: str) -> Endpoint | None:
        urls = self.settings.urls(setting)
        return Endpoint(service, urls[0], described(setting), tuple(urls[1:])) if urls else None

    def _overridden(self, endpoint: Endpoint, setting: str) -> Endpoint:
        """A daemon that has served the configuration has also named the standbys that the setting leaves out."""
        if not (given := self._given(endpoint.service, setting)):
            return endpoint
        if self.configuration.folder or len(given.urls) >= len(endpoint.urls):
            return given
        return replace(given, standbys=(*given.standbys, *(url for url in endpoint.urls if url not in given.urls)))
