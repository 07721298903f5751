"""The objects of one bucket. A key is written as an absolute path. Only this file calls obstore's client."""

import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...._errors import InputError, RefusedError, TonyError, UnavailableError
from .providers import PROVIDERS, load_library

_BLOCK_BYTES = 8 * 1024 * 1024
_MOST_COPIED_BYTES = 5 * 1024**3  # by S3, in one call
_WRITER = "tony-writer"
_BAD_LOGINS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId")
_first_use = threading.Lock()
_first_process = cache(os.getpid)


class Object(NamedTuple):
    path: str
    size: int
    modified_ms: int


class _AnswerError(Exception):
    """The server's answer to a condition or a range, which the caller expects."""


class Objects:
    def __init__(
        self, scheme: str, bucket: str, variables: Callable[[], Mapping[str, str]], library: str | None
    ) -> None:
        self._prefix, self._bucket, self._provider = f"{scheme}://{bucket}", bucket, PROVIDERS[scheme]
        self._find_variables, self._context = variables, copy_context()
        self._library = library
        self._has_answered = False

    @cached_property
    def variables(self) -> dict[str, str]:
        with _first_use:  # Airflow's lookups need the context that made the store, and one thread at a time
            return dict(self._context.run(self._find_variables))

    def head(self, path: str) -> Object | None:
        with suppress(FileNotFoundError), self._calling("read", path) as client:
            return _object(client.head(path))
        return None

    def children(self, path: str) -> tuple[list[Object], list[str]]:
        """The objects in a folder, and the paths of the folders in it."""
        with self._calling("list", path) as client:
            found = client.list_with_delimiter(path)
        return _inside(path, found["objects"]), [f"/{each}" for each in found["common_prefixes"]]

    def below(self, path: str) -> list[Object]:
        with self._calling("list", path) as client:
            return _inside(path, client.list(path).collect())

    def first_below(self, path: str) -> Object | None:
        """It may be the empty object that stands for the folder."""
        with self._calling("list", path) as client:
            return next((_object(page[0]) for page in client.list(path, chunk_size=1)), None)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[memoryview]:
        """All from one version of the object. obstore resumes a block that breaks off."""
        end, same = offset + (2**62 if length is None else length), dict[str, str]()
        while offset < end:
            try:
                with self._calling("read", path) as client:
                    found = client.get(path, options={"range": (offset, min(end, offset + _BLOCK_BYTES)), **same})
                    end, same = min(end, found.meta["size"]), {"if_match": found.meta["e_tag"]}
                    block = memoryview(found.bytes())
            except _AnswerError:
                if same:
                    raise UnavailableError(f"{self._prefix}{path} was overwritten while it was read.") from None
                return  # it ends before the offset
            offset += len(block)
            yield block

    def text(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            return b"".join(self.read(path)).decode()
        return None

    def put(self, path: str, chunks: Iterable[bytes]) -> None:
        """The object appears whole, or not at all."""
        rest, first = iter(chunks), bytearray()
        while len(first) <= _BLOCK_BYTES and (chunk := next(rest, None)) is not None:
            first += chunk
        with self._calling("write", path) as client:
            if len(first) <= _BLOCK_BYTES:
                client.put(path, bytes(first), use_multipart=False)
            else:
                client.put(path, chain([bytes(first)], rest), chunk_size=_BLOCK_BYTES, max_concurrency=1)

    def put_new(self, path: str, data: bytes) -> bool:
        """False if the object exists. Of any number of writers, one succeeds."""
        writer = {_WRITER: uuid.uuid4().hex}
        with suppress(_AnswerError), self._calling("write", path) as client:
            client.put(path, data, mode="create", attributes=writer, use_multipart=False)
            return True
        # obstore repeats a call whose answer was lost, so the object that is in the way may be our own.
        with suppress(FileNotFoundError), self._calling("read", path) as client:
            return bool(client.get(path, options={"head": True}).attributes.get(_WRITER) == writer[_WRITER])
        return False

    def copy(self, source: str, target: str, size: int) -> None:
        if size > _MOST_COPIED_BYTES:
            return self.put(target, map(bytes, self.read(source)))
        with self._calling("write", target) as client:
            client.copy(source, target)
        return None

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._calling("delete", path) as client:
            client.delete(path)

    def now_ms(self) -> int:
        return int((time.time() + self._clock_offset) * 1000)

    @cached_property
    def _clock_offset(self) -> float:
        if not (date := self._provider.headers(self._bucket, self.variables)["Date"]):
            raise UnavailableError(f"{self._provider.url(self.variables)} does not answer for {self._prefix}.")
        return parsedate_to_datetime(date).timestamp() - time.time()

    @cached_property
    def _client(self) -> Any:
        with _first_use:
            obstore = load_library(self._library)
        try:
            return self._provider.client(obstore, self._bucket, self.variables)
        except obstore.exceptions.BaseError as error:
            raise InputError(
                f"The credentials or settings for {self._prefix} are wrong: {self._cause(error)}."
            ) from None

    @contextmanager
    def _calling(self, action: str, path: str) -> Iterator[Any]:
        if _first_process() != os.getpid():  # obstore would wait forever for threads that were not copied
            raise InputError(
                f"Cannot {action} {self._prefix}{path} in a process that was forked after a bucket had been used. "
                'Start it with multiprocessing\'s "spawn" method.'
            )
        client = self._client
        try:
            yield client
        except TonyError:  # from the chunks that were to be written
            raise
        except Exception as error:
            raise self._translated(error, action, self._prefix + path) from None
        self._has_answered = True

    def _translated(self, error: Exception, action: str, uri: str) -> Exception:
        """obstore gives the status and the server's own code only in its message."""
        text, kind, provider = str(error), type(error).__name__, self._provider
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
        failed, code = f"Cannot {action} {uri}", _element("Code", text)
        is_busy = status in (408, 429) or status >= 500 or code == "RequestTimeout"
        request = re.search(r"Error performing [A-Z]+ ([^\s?]+)", text)
        if request and f"/{self._bucket}/" not in f"{unquote(request[1])}/":
            # Once the role has worked, its service is only down for a moment.
            cause = self._cause(error).replace("HTTP error: builder error", "its metadata service is turned off")
            return (UnavailableError if self._has_answered or is_busy else InputError)(
                f"{failed}: no credentials for {provider.title} were given, and this machine has no role to use "
                f"({cause}). {self._how_to_log_in}"
            )
        if code == "NoSuchBucket" or (status == 404 and action == "list"):
            return InputError(f"{failed}: {provider.url(self.variables)} has no bucket named {self._bucket}.")
        if isinstance(error, FileNotFoundError) or kind == "NotFoundError":
            return FileNotFoundError(f"{uri} does not exist")
        if status == 409:  # with another conditional write, which may yet fail
            return UnavailableError(f"{failed}: {self._cause(error)}.")
        if kind in ("AlreadyExistsError", "PreconditionError") or status == 416:
            return _AnswerError()
        if code in _BAD_LOGINS or status == 401:
            return InputError(
                f"{failed}: {provider.title} rejects the credentials ({self._cause(error)}). {self._how_to_log_in}"
            )
        if status == 403:
            return RefusedError(f"{failed}: {self._cause(error)}. Ask the bucket's owner for the permission.")
        if "without LOCATION" in text or code == "AuthorizationHeaderMalformed":
            vars(self).pop("_client", None)  # the next one asks for the region again
            return UnavailableError(f"{failed}: the bucket is in another region. Set AWS_REGION to the right one.")
        if is_busy or (not status and re.search("HTTP error|response body", text)):
            return UnavailableError(f"{failed} at {provider.url(self.variables)}: {self._cause(error)}.")
        return InputError(f"{failed}: {self._cause(error)}.")

    def _cause(self, error: Exception) -> str:
        """Never the server's whole answer, which can quote the request with its session token."""
        text = str(error)
        if code := _element("Code", text):
            cause = f"{code}: {_element('Message', text)}"
        else:
            cause = re.sub(r"^.*Error performing .*? - |^Generic \w+ error: ", "", text.partition("\n")[0])
            details = re.findall(r'message: "([^"]+)"|(TimedOut|InvalidCertificate)', text)
            cause = ": ".join([cause.partition("<")[0].strip(": "), *map("".join, details[-1:])])
        for secret in filter(None, map(self.variables.get, self._provider.secrets)):
            cause = cause.replace(secret, "***")
        return cause[:400].rstrip(". ")

    @property
    def _how_to_log_in(self) -> str:
        names = " and ".join(self._provider.secrets[:2])
        if any(map(self.variables.get, self._provider.secrets)):
            return f"Check the login that the job has from {self._provider.connection} or as {names}, and its rights."
        return f"Name an Airflow connection as {self._provider.connection}, or list {names} in the job's `secrets`."


def _object(found: Mapping[str, Any]) -> Object:
    """In whole seconds, since only a listing tells more."""
    return Object(f"/{found['path']}", found["size"], int(found["last_modified"].timestamp()) * 1000)


def _inside(folder: str, found: Iterable[Mapping[str, Any]]) -> list[Object]:
    """Without the empty object that Hadoop writes for the folder itself."""
    return [each for each in map(_object, found) if each.path != folder]


def _element(name: str, text: str) -> str:
    return found[1] if (found := re.search(f"<{name}>([^<]*)<", text)) else ""
