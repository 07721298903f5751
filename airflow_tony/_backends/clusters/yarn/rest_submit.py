"""Starts skein's application master with no Java: its files go up by WebHDFS, and the request by YARN's REST API."""

import importlib.util
import os
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote

from airflow_tony._backends.clusters.certificate import new_certificate
from airflow_tony._backends.clusters.interface import JARS_FOLDER, STARTUP_FILE
from airflow_tony._backends.clusters.yarn import master
from airflow_tony._backends.clusters.yarn.credentials import application_tokens
from airflow_tony._backends.hadoop.queues import default_label
from airflow_tony._backends.hadoop.resource_manager import ApplicationRefusedError
from airflow_tony._backends.services import Services
from airflow_tony._backends.storage.location import Location
from airflow_tony._core.packaging.bundle import Bundle, ship
from airflow_tony._core.run_store.privacy import check_own
from airflow_tony._errors import TonyError

_Files = dict[str, dict[str, Any]]  # by their names in the container
_CERTIFICATE, _KEY, _SCRIPT, _SPECIFICATION = ".skein.crt", ".skein.pem", ".skein.sh", ".skein.proto"
_ACCEPT_SECONDS = 120.0
_POLL_SECONDS = 0.05
_PARALLEL_CALLS = 6


def application_folder(root: Location, application_id: str) -> Location:
    return root / "applications" / application_id


class RestSubmitter:
    def __init__(self, services: Services, root: Location) -> None:
        self._services = services
        self._manager = services.resource_manager
        self._root = root

    def submit(self, request: Mapping[str, Any], startup: bytes) -> str:
        """`request` is in skein's terms."""
        application_id = self._manager.new_application()["application-id"]
        folder = application_folder(self._root, application_id)
        try:
            folder.make_folder()
            check_own(folder.parent)
            files = self._upload(request, startup, folder)
            with application_tokens(self._services, request["file_systems"]) as tokens:
                self._send(application_id, self._context(application_id, request, folder, files, tokens))
        except BaseException:
            with suppress(TonyError):
                folder.delete()
            raise
        return str(application_id)

    def _upload(self, request: Mapping[str, Any], startup: bytes, folder: Location) -> _Files:
        """Returns the master's files. Those of the other containers are listed in one of them."""
        from google.protobuf.json_format import ParseDict

        certificate, key = new_certificate()
        scripts = {each["script"]: f"{name}.sh" for name, each in request["services"].items()}  # roles share theirs
        contents = {_CERTIFICATE: certificate, _KEY: key, STARTUP_FILE: startup}
        contents |= {name: script.encode() for script, name in scripts.items()}
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            jars = pool.submit(self._jars)
            own = dict(pool.map(lambda name: (name, _write(folder / name, contents[name])), contents))
        security = {name: own[name] for name in (_CERTIFICATE, _KEY)}
        describe = cache(lambda uri: _describe(self._services.file_systems.locate(uri)))

        def resolved(files: _Files) -> _Files:
            return {
                name: {**describe(each["source"]), "type": each["type"].upper(), "visibility": "PRIVATE"}
                for name, each in files.items()
            }

        services = {
            name: {
                **each,
                "script": f"bash {_SCRIPT} ><LOG_DIR>/{name}.log 2>&1",
                "files": _for_skein({**resolved(each["files"]), **security, _SCRIPT: own[scripts[each["script"]]]}),
                "env": {**each["env"], **_language()},
            }
            for name, each in request["services"].items()
        }
        masters = {name: request["master"][name] for name in ("resources", "script")}
        specification = ParseDict({**request, "master": masters, "services": services}, _specification_class()())
        return {
            **resolved(request["master"]["files"]),
            **security,
            **jars.result(),
            STARTUP_FILE: own[STARTUP_FILE],
            _SPECIFICATION: _write(folder / _SPECIFICATION, specification.SerializeToString()),
        }

    def _jars(self) -> _Files:
        """Uploaded once, so that the nodes keep them in their caches."""
        folder = self._root / JARS_FOLDER
        bundles = {name: _bundle(name, content) for name, content in master.added_files().items()}
        bundles["skein.jar"] = Bundle.of_file("skein", master.skein_jar(), ".jar")
        ship(bundles.values(), folder, lambda _: None)
        check_own(folder, [each.name for each in bundles.values()])
        return {name: {**_describe(folder / each.name), "visibility": "PRIVATE"} for name, each in bundles.items()}

    def _context(
        self, application_id: str, request: Mapping[str, Any], folder: Location, files: _Files, tokens: dict[str, str]
    ) -> dict[str, Any]:
        configuration, masters = self._services.configuration, request["master"]
        variables = {
            **masters["env"],
            "CLASSPATH": master.classpath(configuration),
            "SKEIN_APPLICATION_ID": application_id,
            **_language(),
            **({} if tokens else {"HADOOP_USER_NAME": self._services.identity.user}),
        }
        resources = {
            name: {"resource": _uri(each["source"]), **{key: each[key] for key in each.keys() - {"source"}}}
            for name, each in files.items()
        }
        # Here YARN takes no label for its default partition, and not for the queue's own default.
        label = request["node_label"] or default_label(self._manager.scheduler(), request["queue"])
        return {
            "application-id": application_id,
            "application-name": request["name"],
            "application-type": "skein",
            "application-tags": {"tag": request["tags"]},
            "queue": request["queue"],
            "priority": 0,
            "max-app-attempts": request["max_attempts"],
            "app-node-label-expression": label,
            "am-container-node-label-expression": label,
            "resource": {"memory": masters["resources"]["memory"], "vCores": masters["resources"]["vcores"]},
            "am-container-spec": {
                "local-resources": _entries(resources.items()),
                "environment": _entries(variables.items()),
                "commands": {"command": master.command(masters["resources"]["memory"], folder)},
                "credentials": {"tokens": _entries(tokens.items())},
                "application-acls": _entries(_access_lists(request.get("acls"))),
            },
        }

    def _send(self, application_id: str, context: Mapping[str, Any]) -> None:
        """YARN checks the queue and the tokens only after it has answered."""
        deadline, report = time.monotonic() + _ACCEPT_SECONDS, None
        while not report or report["state"] in ("NEW", "NEW_SAVING", "SUBMITTED"):
            if time.monotonic() > deadline:
                raise ApplicationRefusedError(f"it has not accepted {application_id} in {_ACCEPT_SECONDS:g} s.")
            if not report:  # also after a failover, which loses an application that was not saved yet
                self._manager.submit(context)
            time.sleep(_POLL_SECONDS)
            report = self._manager.application(application_id)
        if report["state"] == "FAILED" and not report.get("amContainerLogs"):
            raise ApplicationRefusedError(report.get("diagnostics", ""))


def _bundle(name: str, content: bytes) -> Bundle:
    return Bundle(master.stored_name(name, content), lambda: (chunk for chunk in [content]))


def _write(file: Location, content: bytes) -> dict[str, Any]:
    file.create([content])
    return _describe(file)


def _describe(file: Location) -> dict[str, Any]:
    if not (entry := file.stat()):
        raise TonyError(f"{file} does not exist any more. Submit the job again.")
    kind = {"type": "FILE", "visibility": "APPLICATION"}
    return {"source": file, **kind, "size": entry.size, "timestamp": entry.modified_ms}


def _language() -> dict[str, str]:
    return {"LANG": os.environ["LANG"]} if "LANG" in os.environ else {}


def _uri(file: Location) -> str:
    return f"hdfs://{file.store.authority}{quote(file.path)}"


def _for_skein(files: _Files) -> _Files:
    def url(file: Location) -> dict[str, Any]:
        host, _, port = file.store.authority.partition(":")
        return {"scheme": "hdfs", "host": host, "port": int(port or 0), "file": file.path}

    return {name: {**each, "source": url(each["source"])} for name, each in files.items()}


def _entries(items: Iterable[tuple[str, object]]) -> dict[str, Any]:
    return {"entry": [{"key": key, "value": value} for key, value in items]}


def _access_lists(rules: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    if not rules:
        return []
    viewers = "*" if "*" in rules["view_users"] else f"{','.join(rules['view_users'])} {','.join(rules['view_groups'])}"
    return [("VIEW_APP", viewers), ("MODIFY_APP", " ")]


@cache
def _specification_class() -> Any:
    """From its file alone: skein itself would load gRPC, which does not survive the forks of an Airflow worker."""
    found = importlib.util.spec_from_file_location("skein_pb2", master.skein_folder() / "proto" / "skein_pb2.py")
    assert found and found.loader
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    return module.ApplicationSpec
