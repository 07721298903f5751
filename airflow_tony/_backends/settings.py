"""A client's settings, from its arguments or from environment variables."""

import os
import re
from dataclasses import dataclass, fields, replace
from urllib.parse import urlsplit

from airflow_tony._errors import InputError

_OTHERS_VARIABLES = {
    "hadoop_conf_dir": "HADOOP_CONF_DIR",
    "user": "HADOOP_USER_NAME",
    "proxy_user": "HADOOP_PROXY_USER",
}
LOGIN = ("principal", "keytab", "ticket_cache")
_LEAST_PORTS = 8


@dataclass(frozen=True)
class Settings:
    cluster: str | None = None
    root: str | None = None
    hadoop_conf_dir: str | None = None
    classpath: str | None = None
    webhdfs_url: str | None = None
    resource_manager_url: str | None = None
    runtime_python: str | None = None
    user: str | None = None
    httpfs_url: str | None = None
    ca_file: str | None = None
    principal: str | None = None
    keytab: str | None = None
    ticket_cache: str | None = None
    proxy_user: str | None = None
    catalog_url: str | None = None
    catalog_credential: str | None = None  # where the secret is, as in env:NAME
    metastore_principal: str | None = None
    viewers: str | None = None
    port_range: str | None = None
    aws_conn_id: str | None = None
    gcp_conn_id: str | None = None

    def over_environment(self) -> "Settings":
        """Fills in the missing ones. A login is taken whole, so that a keytab never meets another's principal."""
        settled = LOGIN if self.keytab or self.ticket_cache else ()
        names = [field.name for field in fields(self) if not getattr(self, field.name) and field.name not in settled]
        return replace(self, **{name: os.environ.get(_variable(name)) or None for name in names})

    def urls(self, setting: str) -> list[str]:
        urls = re.findall(r"[^,;\s]+", getattr(self, setting) or "")
        if wrong := next((url for url in urls if not _is_http_url(url)), None):
            raise InputError(f"{described(setting)}: must be a URL such as http://host:port, not {wrong!r}.")
        return [url.rstrip("/").removesuffix("/webhdfs/v1") for url in urls]

    def ports(self) -> tuple[int, int] | None:
        if not self.port_range:
            return None
        found = re.fullmatch(r"\s*([0-9]{4,5})\s*-\s*([0-9]{4,5})\s*", self.port_range)
        if not (found and 1024 <= int(found[1]) <= int(found[2]) - _LEAST_PORTS + 1 and int(found[2]) <= 65535):
            raise InputError(
                f"{described('port_range')}: must span {_LEAST_PORTS} or more ports between 1024 and 65535, "
                f"such as 30000-30099, not {self.port_range!r}."
            )
        return int(found[1]), int(found[2])


def described(setting: str) -> str:
    return f"{_variable(setting)} ({setting} in a connection)"


def _variable(setting: str) -> str:
    return _OTHERS_VARIABLES.get(setting, f"TONY_{setting.upper()}")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
