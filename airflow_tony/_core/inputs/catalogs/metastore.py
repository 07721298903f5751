"""The calls that we make to a Hive metastore, through the Thrift client that pyiceberg keeps."""

import getpass
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from hive_metastore import ThriftHiveMetastore, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
from thrift.Thrift import TApplicationException, TException
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport, TTransportException

from airflow_tony._backends.hadoop.kerberos import kerberos_for
from airflow_tony._backends.services import Services
from airflow_tony._backends.settings import described
from airflow_tony._core.inputs.catalogs.sasl import KerberosTransport
from airflow_tony._core.job.problems import unknown
from airflow_tony._errors import InputError, UnavailableError, UnusableInputError
from airflow_tony._properties import Properties

_CONNECT_SECONDS, _CALL_SECONDS = 15, 300
_PARTITIONS_A_CALL = 300
_DEFAULT_PORT = 9083

logging.getLogger("thrift").addHandler(logging.NullHandler())  # or it prints each error before we report it


class Metastore:
    def __init__(self, client: Any, uri: str) -> None:
        self.client, self._uri = client, uri

    def table(self, name: str) -> Any:
        if not (parts := re.fullmatch(r"(?:([^.\s]+)\.)?([^.\s]+)", name.replace("`", "").lower())):
            raise UnusableInputError(f"table: must be database.table, or a path, not {name!r:.200}.")
        database = parts[1] or "default"
        try:
            table = self._table(database, parts[2])
        except ttypes.NoSuchObjectException:
            if database not in (databases := self.client.get_all_databases()):
                hint = f"{database} is an {unknown(database, databases[:100], 'database')}"
            else:
                tables = self.client.get_all_tables(database)
                hint = (
                    f"It is an {unknown(parts[2], tables[:100], 'table')}"
                    if tables
                    else f"The database {database} has no tables."
                )
                hint += " Name a table as database.table." * ("." not in name)
            raise InputError(f"the metastore {self._uri} has no table {name}. {hint}") from None
        table.parameters = table.parameters or {}
        return table

    def partition_names(self, table: Any) -> list[str]:
        return list(self.client.get_partition_names(table.dbName, table.tableName, -1))

    def partitions(self, table: Any, names: Sequence[str]) -> Iterator[Any]:
        for first in range(0, len(names), _PARTITIONS_A_CALL):
            batch = names[first : first + _PARTITIONS_A_CALL]
            yield from self.client.get_partitions_by_names(table.dbName, table.tableName, batch)

    def _table(self, database: str, name: str) -> Any:
        """Hive 2.1 lacks the first call, and Hive 4.0.1 has removed the second."""
        knows = ttypes.ClientCapabilities([ttypes.ClientCapability.INSERT_ONLY_TABLES])  # enough to refuse them by name
        try:
            return self.client.get_table_req(ttypes.GetTableRequest(database, name, knows)).table
        except TApplicationException as error:
            if error.type != error.UNKNOWN_METHOD:
                raise
        return self.client.get_table(database, name)


@contextmanager
def connect(uris: str, setting: str, services: Services, site: Properties) -> Iterator[Metastore]:
    """To the first of the URIs that answers. `setting` says where they come from. Thrift's errors become ours."""
    problems = []
    principal = _principal(services, site)
    for uri in re.findall(r"[^,\s]+", uris):
        host, port = _address(uri)
        socket = TSocket(host, port)
        socket.setTimeout(_CONNECT_SECONDS * 1000)
        transport = TBufferedTransport(_secured(socket, principal, host, services) if principal else socket)
        try:
            try:
                transport.open()
                client = ThriftHiveMetastore.Client(TBinaryProtocolAccelerated(transport))
                if not principal:
                    client.set_ugi(services.settings.proxy_user or services.settings.user or getpass.getuser(), [])
            except (TTransportException, OSError, EOFError) as error:
                problems.append(f"{uri}: {str(error).rstrip('.')}.")
                continue
            socket.setTimeout(_CALL_SECONDS * 1000)
            yield Metastore(client, uri)
            return
        except TTransportException as error:
            raise UnavailableError(f"The Hive metastore {uri} stopped answering: {error}.") from None
        except TException as error:
            cause = str(getattr(error, "message", None) or error).partition("\n")[0].rstrip(".")
            raise InputError(f"the metastore {uri} refused a call: {cause:.500}.") from None
        finally:
            socket.close()
    hint = f"It was asked for a Kerberos login as {principal}" if principal else "If it needs Kerberos"
    raise UnavailableError(
        f"The Hive metastore does not answer. {' '.join(problems)} Check {setting}. "
        f"{hint}{'; to change that' * bool(principal)}, set {described('metastore_principal')}."
    )


def _principal(services: Services, site: Properties) -> str | None:
    """The metastore's own, if it uses Kerberos."""
    if given := services.settings.metastore_principal:
        return None if given == "none" else given
    has_hadoop = services.nodes_access
    is_secured = site.get("hive.metastore.sasl.enabled", str(bool(has_hadoop and has_hadoop.is_secured)))
    return site.get("hive.metastore.kerberos.principal", "hive/_HOST") if is_secured.lower() == "true" else None


def _secured(socket: Any, principal: str, host: str, services: Services) -> KerberosTransport:
    settings = services.settings
    login = kerberos_for(settings.principal, settings.keytab, settings.ticket_cache)
    return KerberosTransport(socket, login, principal.replace("_HOST", host))


def _address(uri: str) -> tuple[str, int]:
    try:
        parts = urlsplit(uri)
        if parts.scheme == "thrift" and parts.hostname:
            return parts.hostname, parts.port or _DEFAULT_PORT
    except ValueError:
        pass
    raise UnusableInputError(f"a metastore's URI must be like thrift://host:9083, not {uri!r:.200}.")
