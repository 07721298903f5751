"""Reads the *-site.xml files of a Hadoop configuration folder, as Hadoop does."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from airflow_tony._backends.hadoop.http import Endpoint
from airflow_tony._errors import InputError
from airflow_tony._properties import Properties

_FILES = ("core-site.xml", "hdfs-site.xml", "yarn-site.xml", "ssl-client.xml")
_XINCLUDE = "{http://www.w3.org/2001/XInclude}"


class HadoopConfiguration:
    def __init__(self, folder: Path | None, source: str = "") -> None:
        """Without a folder it is empty, and `source` says where its values will come from."""
        self.folder = folder
        self.source = source or str(folder)
        self._properties = Properties(self.source)
        if folder and not (folder / _FILES[0]).is_file():
            raise InputError(
                f"HADOOP_CONF_DIR (hadoop_conf_dir in a connection): {folder} has no {_FILES[0]}. "
                "Set it to the folder with the cluster's *-site.xml files."
            )
        for file in filter(Path.exists, [folder / name for name in _FILES] if folder else []):
            self._properties.load(file)

    @classmethod
    def from_values(cls, values: Mapping[str, str], source: str) -> "HadoopConfiguration":
        configuration = cls(None, source)
        configuration.values.update((key, value.strip()) for key, value in values.items() if value and value.strip())
        return configuration

    @property
    def values(self) -> dict[str, str]:
        return self._properties.values

    def where(self, file: str) -> str:
        return str(self.folder / file) if self.folder else self.source

    def get(self, key: str, default: str = "") -> str:
        return self._properties.get(key, default)

    def words(self, key: str) -> list[str]:
        return re.findall(r"[^,\s]+", self.get(key))

    def is_true(self, key: str, default: bool = False) -> bool:
        return self.get(key, str(default)).lower() == "true"

    @property
    def is_secured(self) -> bool:
        return self.get("hadoop.security.authentication").lower() == "kerberos"

    @property
    def default_file_system(self) -> str:
        uri = self.get("fs.defaultFS") or self.get("fs.default.name")
        if not re.match(r"hdfs://[^/]|viewfs:/", uri):
            raise InputError(
                f"fs.defaultFS in {self.where('core-site.xml')} must be an hdfs:// or viewfs:// URI, not {uri!r}."
            )
        return "{0.scheme}://{0.netloc}".format(urlsplit(uri))

    def mount_tables(self) -> dict[str, dict[str, str]]:
        """For each viewfs:// name, the URI that each path stands for."""
        tables: dict[str, dict[str, str]] = {}
        for key in self.values:
            if link := re.fullmatch(r"fs\.viewfs\.mounttable\.(.+?)\.link(?:\.(/.*)|Fallback|MergeSlash)", key):
                tables.setdefault(link[1], {})[(link[2] or "").rstrip("/")] = self.get(key)
        if (unnamed := self.get("fs.viewfs.mounttable.default.name.key", "default")) in tables:
            tables[""] = tables[unnamed]
        return tables

    def name_services(self) -> list[str]:
        """The authority of each HDFS that the configuration names."""
        targets = [target for table in self.mount_tables().values() for target in table.values()]
        uris = [urlsplit(uri) for uri in (self.default_file_system, *targets)]
        named = [*(uri.netloc for uri in uris if uri.scheme == "hdfs" and uri.netloc), *self.words("dfs.nameservices")]
        if not self.folder:  # first, the one whose NameNode has served this configuration
            named = [*self.words("dfs.nameservice.id"), *named]
        # Without high availability, Java knows a name service by its address alone.
        return list(dict.fromkeys(self.get(f"dfs.namenode.rpc-address.{name}") or name for name in named))

    def aliases(self, authority: str) -> list[str]:
        """By which a URI or a token may name it too: its name service, and its NameNodes' RPC addresses."""
        suffixes = list(filter(None, self._name_nodes(authority)))
        addresses = [self.get(f"dfs.namenode.rpc-address{suffix}") for suffix in suffixes]
        services = [name for name in self.words("dfs.nameservices") if f".{name}" in suffixes]
        return list(filter(None, [*services, *addresses]))

    def webhdfs(self, authority: str | None = None) -> Endpoint:
        authority = authority or next(iter(self.name_services()), "")
        is_https = self.get("dfs.http.policy").upper() == "HTTPS_ONLY"
        scheme, port = ("https", 9871) if is_https else ("http", 9870)
        key, urls = f"dfs.namenode.{scheme}-address", []
        for suffix in self._name_nodes(authority):
            host = _host(self.get(f"dfs.namenode.rpc-address{suffix}") if suffix else "") or _host(authority)
            address = self.get(key + suffix) or self.get(key) or f"{host}:{port}"
            if not suffix and authority != self.name_services()[0]:  # the plain key is the first NameNode's
                address = f"{host}:{address.rpartition(':')[2]}"
            urls.append(f"{scheme}://{address.replace('0.0.0.0', host)}")
        return Endpoint("HDFS", urls[0], f"{key} in {self.where('hdfs-site.xml')}", tuple(urls[1:]))

    def resource_manager(self) -> Endpoint:
        is_https = self.get("yarn.http.policy").upper() == "HTTPS_ONLY"
        scheme, part, port = ("https", "https.address", 8090) if is_https else ("http", "address", 8088)
        key, urls = f"yarn.resourcemanager.webapp.{part}", []
        for suffix in self._resource_managers():
            host = self.get(f"yarn.resourcemanager.hostname{suffix}", "0.0.0.0")
            if host == "0.0.0.0":
                host = _host(self.get(f"yarn.resourcemanager.address{suffix}")).replace("0.0.0.0", "") or "localhost"
            urls.append(f"{scheme}://{self.get(key + suffix, f'{host}:{port}').replace('0.0.0.0', host)}")
        return Endpoint("YARN", urls[0], f"{key} in {self.where('yarn-site.xml')}", tuple(urls[1:]))

    def resource_manager_addresses(self, default_host: str) -> list[tuple[str, int]]:
        """Those of their RPC."""
        addresses = []
        for suffix in self._resource_managers():
            named = self.get(f"yarn.resourcemanager.hostname{suffix}", "0.0.0.0").replace("0.0.0.0", default_host)
            host, _, port = self.get(f"yarn.resourcemanager.address{suffix}", named).partition(":")
            addresses.append((host.replace("0.0.0.0", named), int(port or 8032)))
        return addresses

    def _resource_managers(self) -> list[str]:
        """The suffix of each one's keys."""
        is_available = self.is_true("yarn.resourcemanager.ha.enabled")
        return [f".{each}" for each in self.words("yarn.resourcemanager.ha.rm-ids") if is_available] or [""]

    def _name_nodes(self, authority: str) -> list[str]:
        """The suffix of each one's keys."""
        if members := self.words(f"dfs.ha.namenodes.{authority}"):
            return [f".{authority}.{member}" for member in members]
        for service in self.words("dfs.nameservices"):
            if authority in (service, self.get(f"dfs.namenode.rpc-address.{service}")):
                return [f".{service}"]
        return [""]


def site_xml(values: Mapping[str, object], include: Path | None = None, *, is_final: bool = False) -> bytes:
    """`include` names a file that is read after the values, if it exists. No later file overrides final values."""
    root = ElementTree.Element("configuration")
    for name, value in values.items():
        each = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(each, "name").text = name
        ElementTree.SubElement(each, "value").text = str(value)
        if is_final:
            ElementTree.SubElement(each, "final").text = "true"
    if include:
        ElementTree.SubElement(
            ElementTree.SubElement(root, f"{_XINCLUDE}include", href=str(include)), f"{_XINCLUDE}fallback"
        )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _host(address: str) -> str:
    return address.rpartition(":")[0] or address
