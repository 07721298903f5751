"""HDFS over its REST API, with no JVM. The client, the runtime and training scripts all use this one client."""

import posixpath
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace as with_fields
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from ..._errors import NotConnectedError, RefusedError, UnavailableError
from ..hadoop.http import CALL_DEADLINE, TRANSFER_DEADLINE, Deadline, Endpoint, HttpClient, HttpResponse, Identity
from ..hadoop.tokens import container_tokens, token_for
from .data_nodes import FailedDataNodes
from .delegation import SharedToken, shared_token
from .store import CHUNK_BYTES, Entry, Store

_REFUSALS = {
    "AccessControlException",
    "AuthorizationException",
    "FileAlreadyExistsException",
    "IllegalArgumentException",
    "InvalidPathException",
    "InvalidToken",
    "MaxDirectoryItemsExceededException",
    "ParentNotDirectoryException",
    "PathComponentTooLongException",
    "SecurityException",
}
# A NameNode that stands by, or is taking over, does not know the latest tokens, and reports that as a refusal.
_FAILING_OVER = re.compile("StandbyException|RetriableException")
_STANDING_BY = re.compile(b"StandbyException|ObserverRetryOnActiveException|in startup mode|still not started")
_DEAD_TOKEN = re.compile("InvalidToken|can't be found in cache|(is|has) expired")
_CANNOT_DECRYPT = re.compile("DECRYPT_EEK|No KeyProvider|KeyVersion|/kms/v1/")
_NOT_WEBHDFS = "the server there does not speak WebHDFS"
_HEADERS = {"Content-Type": "application/octet-stream"}
_WORKERS_DEADLINE = Deadline(60.0, 60.0)  # nobody waits at a terminal, and a worker of Spark has no second try


class WebHdfsStore(Store):
    scheme = "hdfs"
    is_writable = can_hold_runs = True

    def __init__(
        self,
        endpoint: Endpoint,
        identity: Identity,
        authority: str = "",
        is_default: bool = True,
        deadline: Deadline | None = None,
        is_gateway: bool = False,
    ) -> None:
        self.authority = authority
        self.prefix = "hdfs://" if is_default else f"hdfs://{authority}"
        self._is_default = is_default
        self._deadline = deadline
        self._is_gateway = is_gateway
        self._active_url = ""
        self._failed = FailedDataNodes()
        self._http = HttpClient(endpoint, identity, _is_standby)

    @property
    def url(self) -> str:
        return self._http.active_url

    def browse_url(self, path: str) -> str:
        return f"{self.url}/explorer.html#{quote(path)}"

    def arguments(self) -> dict[str, object]:
        """The user's interpreter may have no Kerberos library, so it gets a delegation token."""
        identity, endpoint = self._http.identity, self._http.endpoint
        token = self._token.text() if identity.negotiate else identity.token
        return {
            "urls": sorted(endpoint.urls, key=lambda url: url != self.url),
            "setting": endpoint.setting,
            "identity": {**vars(identity), "negotiate": None, "token": token},
            "authority": self.authority,
            "is_default": self._is_default,
        }

    def keep_credentials(self) -> None:
        self._token.outlives_process = True

    @classmethod
    def from_arguments(cls, **arguments: Any) -> "WebHdfsStore":
        url, *standbys = arguments.pop("urls")
        endpoint = Endpoint("HDFS", url, arguments.pop("setting"), tuple(standbys))
        return cls(endpoint, Identity(**arguments.pop("identity")), deadline=_WORKERS_DEADLINE, **arguments)

    def stat(self, path: str) -> Entry | None:
        try:
            return _entry(self._field(self._call("GET", "GETFILESTATUS", path), "FileStatus"), posixpath.basename(path))
        except FileNotFoundError:
            return None

    def list(self, path: str) -> list[Entry]:
        try:
            found = self._field(self._call("GET", "LISTSTATUS", path), "FileStatuses")["FileStatus"]
        except FileNotFoundError:
            return []
        return [_entry(each, each["pathSuffix"]) for each in found if each["pathSuffix"]]

    def read(self, path: str, offset: int, length: int | None) -> Iterator[bytes]:
        with closing(self._transfer("GET", "OPEN", path, offset=offset, length=length)) as response:
            yield from response.chunks(CHUNK_BYTES)

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        try:
            with closing(self._transfer("GET", "OPEN", path, offset=offset, length=len(buffer))) as response:
                return response.read_into(buffer)
        except UnavailableError as error:
            if "out of the range" in str(error):  # HDFS has no exception of its own for an offset past the end
                return 0
            raise

    def create(self, path: str, chunks: Iterable[bytes]) -> None:
        self._transfer("PUT", "CREATE", path, iter(chunks), overwrite="true")

    def create_appendable(self, path: str, chunks: Iterable[bytes]) -> None:
        """With replication, since an erasure-coded file cannot be appended to."""
        try:
            self._transfer("PUT", "CREATE", path, iter(chunks), overwrite="true", createflag="create,should_replicate")
        except RefusedError as error:
            if "createflag" not in str(error).lower():  # Hadoop 2 knows neither that flag nor erasure coding
                raise
            self.create(path, chunks)

    def append(self, path: str, data: bytes) -> None:
        self._transfer("POST", "APPEND", path, data)

    def rename(self, source: str, target: str, replace: bool) -> bool:
        while not self._rename(source, target, "OVERWRITE" if replace else None):
            if not replace:
                return False
            if not (self.stat(source) and self.stat(target)):
                raise FileNotFoundError(f"{self.prefix}{source} cannot be moved")
            self.delete(target)  # HttpFS knows no options, so through it a file is missing for a moment
        return True

    def place(self, source: str, target: str) -> bool:
        try:
            if not self._rename(source, target, "NONE"):  # with no option, it would move into a target that exists
                return False
        except RefusedError:
            if self.stat(target):
                return False
            raise
        inside = posixpath.join(target, posixpath.basename(source))  # as it does through HttpFS
        return not (self.stat(inside) and self._rename(inside, source, None))

    def share(self, path: str, group: str, is_folder: bool) -> None:
        self._call("PUT", "SETOWNER", path, group=group)
        self.set_mode(path, 0o750 if is_folder else 0o640)

    def give(self, path: str, user: str) -> None:
        self._call("PUT", "SETOWNER", path, owner=user)

    def set_mode(self, path: str, mode: int) -> None:
        self._call("PUT", "SETPERMISSION", path, permission=f"{mode:o}")

    def whoami(self) -> str:
        return self._own_name

    def delete(self, path: str) -> None:
        self._call("DELETE", "DELETE", path, recursive="true")

    def make_folder(self, path: str, mode: int) -> None:
        self._call("PUT", "MKDIRS", path, permission=f"{mode:o}")

    def touch(self, path: str) -> None:
        self._call("PUT", "SETTIMES", path, modificationtime=time.time_ns() // 10**6)

    def now_ms(self) -> int:
        if not (date := self._call("GET", "GETFILESTATUS", "/").headers["Date"]):
            raise self._http.endpoint.unreachable(_NOT_WEBHDFS)
        return int(parsedate_to_datetime(date).timestamp() * 1000)

    def is_encrypted(self, path: str) -> bool:
        return bool(self._field(self._call("GET", "GETFILESTATUS", path), "FileStatus").get("encBit"))

    def is_unguarded_home(self, path: str) -> bool:
        identity = self._http.identity
        return posixpath.dirname(path) == "/user" and not (identity.negotiate or identity.token)

    def new_token(self, renewer: str | None = None) -> str:
        """By default we are its renewer."""
        return str(self._field(self._call("GET", "GETDELEGATIONTOKEN", "/", renewer=renewer), "Token")["urlString"])

    def renew_token(self, token: str) -> int:
        return int(self._field(self._call("PUT", "RENEWDELEGATIONTOKEN", "/", token=token), "long"))

    def cancel_token(self, token: str) -> None:
        self._call("PUT", "CANCELDELEGATIONTOKEN", "/", token=token)

    @cached_property
    def _own_name(self) -> str:
        """The user name that the NameNode's rules make of our principal."""
        return posixpath.basename(str(self._field(self._call("GET", "GETHOMEDIRECTORY", "/"), "Path")))

    @property
    def _token(self) -> SharedToken:
        return shared_token((self._http.endpoint.urls, self._http.identity), self)

    def _rename(self, source: str, target: str, option: str | None) -> bool:
        """A NameNode may have done it, and failed before it answered. The next one then finds no source."""
        server = self.url

        def was_done() -> bool:
            return self.url != server and not self.stat(source) and self.stat(target) is not None

        try:
            answer = self._call("PUT", "RENAME", source, destination=target, renameoptions=option)
            return not answer.content or bool(self._field(answer, "boolean")) or was_done()
        except FileNotFoundError:
            if was_done():
                return True
            raise

    def _call(self, method: str, operation: str, path: str, **parameters: object) -> HttpResponse:
        response = self._request(method, operation, path, parameters)
        if not response.ok and self._takes_containers_token(response):
            response = self._request(method, operation, path, parameters)
        # One of so many may be an Observer, which answers reads from an earlier state. Only the active one writes.
        if len(self._http.endpoint.urls) > 2 and method == "GET" and self._active_url != (answered := self.url):
            if _is_standby(refusal := self._request("PUT", "MKDIRS", "/", {})):  # which changes nothing
                return self._checked(refusal, path)
            self._active_url = self.url
            if self.url != answered:
                return self._call(method, operation, path, **parameters)
        return self._checked(response, str(parameters.get("destination", path)))

    def _takes_containers_token(self, refusal: HttpResponse) -> bool:
        """Flink's workers may outlive the process that renewed their token. YARN renews the one of their container."""
        identity = self._http.identity
        if not identity.token or _is_standby(refusal) or not _DEAD_TOKEN.search(self._http.refusal(refusal)):
            return False
        if not (own := token_for([self.authority], container_tokens())) or own.text == identity.token:
            return False
        self._http.identity = with_fields(identity, token=own.text)
        return True

    def _request(self, method: str, operation: str, path: str, parameters: Mapping[str, object]) -> HttpResponse:
        is_download = operation == "OPEN"  # which a gateway answers itself
        return self._http.request(
            method,
            f"/webhdfs/v1{quote(path, safe='/=')}",
            {"op": operation, **parameters},
            headers=_HEADERS,
            deadline=self._deadline or (TRANSFER_DEADLINE if is_download else CALL_DEADLINE),
            stream=is_download,
            follow=operation not in ("OPEN", "CREATE", "APPEND"),
        )

    def _transfer(
        self, method: str, operation: str, path: str, body: bytes | Iterable[bytes] = b"", **parameters: object
    ) -> HttpResponse:
        """With the DataNode that the NameNode's answer names, whose URL holds the credentials."""
        options: dict[str, Any] = {"deadline": self._deadline or TRANSFER_DEADLINE, "stream": method == "GET"}
        failure: UnavailableError | None = None
        while True:
            excluded = ",".join(avoided := self._failed.addresses()) or None
            try:
                answer = self._call_with_token(method, operation, path, excludedatanodes=excluded, **parameters)
            except UnavailableError as error:
                self._failed.clear()  # they may be the only ones with the file, and may have come back
                if failure or not avoided:
                    raise failure or error from None
                continue
            if not answer.redirect:
                if method == "GET":
                    return answer
                raise self._http.endpoint.unreachable(_NOT_WEBHDFS)
            try:
                response = self._http.send(method, answer.redirect, body=body, headers=_HEADERS, **options)
            except UnavailableError as error:
                # Once a part of the body is sent, only the caller knows how to send it again.
                if self._failed.add(answer.redirect) in avoided or not isinstance(error, NotConnectedError):
                    raise
                failure = error
            else:
                return self._checked(response, path)

    def _call_with_token(self, method: str, operation: str, path: str, **parameters: object) -> HttpResponse:
        """Only transfers show a token in their URLs. Other calls use Kerberos, which leaves nothing in a log."""
        if self._is_gateway or not self._http.identity.negotiate:
            return self._call(method, operation, path, **parameters)
        token = self._token.text()
        try:
            return self._call(method, operation, path, delegation=token, **parameters)
        except RefusedError as error:
            if not _DEAD_TOKEN.search(str(error)):
                raise
            self._token.forget(token)
            return self._call(method, operation, path, delegation=self._token.text(), **parameters)

    def _field(self, response: HttpResponse, name: str) -> Any:
        try:
            return response.json()[name]
        except (ValueError, KeyError, TypeError):
            raise self._http.endpoint.unreachable(_NOT_WEBHDFS) from None

    def _checked(self, response: HttpResponse, path: str) -> HttpResponse:
        if response.ok:
            return response
        if response.status in (401, 403) and b"RemoteException" not in response.content:
            raise RefusedError(f"HDFS at {self.url} refused the request: {self._http.refusal(response)}.")
        remote, uri = self._field(response, "RemoteException"), f"{self.prefix}{path}"
        kind = str(remote.get("exception"))
        cause = self._http.without_token(str(remote.get("message"))).strip().partition("\n")[0][:500].rstrip(".")
        if kind == "FileNotFoundException":
            raise FileNotFoundError(f"{uri} does not exist")
        if "QuotaExceededException" in kind:
            advice = "Free some space, for example with `tony clean`, or ask for a larger quota"
            raise RefusedError(f"HDFS refused {uri}: {cause}. {advice}.")
        if _CANNOT_DECRYPT.search(cause):
            raise RefusedError(
                f"HDFS refused {uri}, which is in an encryption zone: {cause}. Keep the job's files outside the zone, "
                "or ask that the key server lets the DataNodes act for users. Without Kerberos, webhdfs_url may "
                "instead name an HttpFS gateway that has that right."
            )
        if kind in _REFUSALS and not _FAILING_OVER.search(cause):
            raise RefusedError(f"HDFS refused {uri}: {cause}.")
        raise UnavailableError(f"HDFS at {self.url} cannot serve {path} now: {cause}.")


def _is_standby(response: HttpResponse) -> bool:
    """A NameNode that has just been restarted does not yet say that it stands by."""
    return not response.ok and (response.status == 503 or bool(_STANDING_BY.search(response.content)))


def _entry(status: dict[str, Any], name: str) -> Entry:
    is_folder, mode = status["type"] == "DIRECTORY", int(status["permission"], 8)
    return Entry(
        name, is_folder, status["length"], status["modificationTime"], status["owner"], mode, status.get("group", "")
    )
