"""S3 and GCS: the variables that set each one up, and its client."""

import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import timedelta
from email.message import Message
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ...._errors import InputError
from ... import plugins

LIBRARY = "obstore"
_CONNECT_SECONDS, _REQUEST_SECONDS = 10, 60
# For a moment's throttling. Containers then wait out a longer outage by themselves.
_RETRIES = {
    "max_retries": 5,
    "retry_timeout": timedelta(seconds=_REQUEST_SECONDS),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3), "base": 3},
}
_RED_HAT_AUTHORITIES = Path("/etc/pki/tls/cert.pem")  # where an interpreter from another system does not look


class Provider(ABC):
    title: str
    connection: str  # the setting that names an Airflow connection
    secrets: tuple[str, ...]  # the variables of one login, which is taken whole from one place
    settings: tuple[str, ...]  # the variables that hold on every machine
    lookups: tuple[str, ...] = ()  # those that say how one machine finds its own role

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.secrets, *self.settings, *self.lookups)

    def merged(self, *layers: Mapping[str, str]) -> dict[str, str]:
        """A later layer wins, and its login replaces the whole of an earlier one."""
        found: dict[str, str] = {}
        for layer in layers:
            given = {name: layer[name] for name in self.variables if layer.get(name)}
            replaced = self.secrets if given.keys() & self.secrets else ()
            found = {name: value for name, value in found.items() if name not in replaced} | given
        return found

    @abstractmethod
    def url(self, variables: Mapping[str, str]) -> str:
        """Of the server."""

    @abstractmethod
    def client(self, obstore: Any, bucket: str, variables: Mapping[str, str]) -> Any: ...

    def headers(self, bucket: str, variables: Mapping[str, str]) -> Message:
        """Even a refusal tells the bucket's region and the server's time. Empty if there is no answer."""
        import ssl
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        url, context = f"{self.url(variables)}/{bucket}", None
        if url.startswith("https:") and _RED_HAT_AUTHORITIES.exists():
            (context := ssl.create_default_context()).load_verify_locations(_RED_HAT_AUTHORITIES)
        try:
            answer = urlopen(Request(url, method="HEAD"), timeout=_CONNECT_SECONDS, context=context)
        except HTTPError as refusal:
            answer = refusal
        except (OSError, HTTPException):
            return Message()
        answer.close()
        headers: Message = answer.headers
        return headers

    def _options(self, variables: Mapping[str, str]) -> dict[str, Any]:
        client = {
            "allow_http": self.url(variables).startswith("http:"),
            "connect_timeout": timedelta(seconds=_CONNECT_SECONDS),
            "timeout": timedelta(seconds=_REQUEST_SECONDS),
        }
        return {"client_options": client, "retry_config": _RETRIES}


class _S3(Provider):
    title = "S3"
    connection = "aws_conn_id"
    secrets = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    _passed_on = ("AWS_SKIP_SIGNATURE", "AWS_REQUEST_PAYER", "AWS_SERVER_SIDE_ENCRYPTION", "AWS_SSE_KMS_KEY_ID")
    settings = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION", *_passed_on)
    lookups = ("AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_SERVICE_ENDPOINT")

    def url(self, variables: Mapping[str, str]) -> str:
        return self._endpoint(variables) or f"https://s3.{self._region(variables)}.amazonaws.com"

    def client(self, obstore: Any, bucket: str, variables: Mapping[str, str]) -> Any:
        options, config = self._options(variables), {n.lower(): variables[n] for n in self._passed_on if n in variables}
        key, secret, token = map(variables.get, self.secrets)
        if bool(key) != bool(secret):
            raise InputError("S3 needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, but only one is set.")
        if key:  # not as settings, which obstore would mix with a session token from the process's environment
            login = {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": None}
            options["credential_provider"] = lambda: login
        elif variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            config["metadata_endpoint"] = "disabled://metadata"  # obstore has no switch, and refuses this scheme
        elif metadata := variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            config["metadata_endpoint"] = metadata.rstrip("/")
        if endpoint := self._endpoint(variables):
            config["endpoint"] = endpoint
        region = self.headers(bucket, variables)["x-amz-bucket-region"] or self._region(variables)
        return obstore.store.S3Store(bucket, region=region, **config, **options)

    def _endpoint(self, variables: Mapping[str, str]) -> str | None:
        given = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
        return given and _checked_url(given, "AWS_ENDPOINT_URL (endpoint_url in a connection)")

    def _region(self, variables: Mapping[str, str]) -> str:
        return variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"


class _Gcs(Provider):
    title = "GCS"
    connection = "gcp_conn_id"
    secrets = ("GOOGLE_SERVICE_ACCOUNT_KEY",)
    settings = ("STORAGE_EMULATOR_HOST", "GOOGLE_SKIP_SIGNATURE")

    def url(self, variables: Mapping[str, str]) -> str:
        given = variables.get("STORAGE_EMULATOR_HOST", "https://storage.googleapis.com")
        return _checked_url(given if "://" in given else f"http://{given}", "STORAGE_EMULATOR_HOST")

    def client(self, obstore: Any, bucket: str, variables: Mapping[str, str]) -> Any:
        config = {n.lower(): variables[n] for n in (*self.secrets, "GOOGLE_SKIP_SIGNATURE") if n in variables}
        if "STORAGE_EMULATOR_HOST" in variables:
            config["base_url"] = self.url(variables)
        return obstore.store.GCSStore(bucket, **config, **self._options(variables))


S3, GCS = _S3(), _Gcs()
PROVIDERS = {"s3": S3, "s3a": S3, "s3n": S3, "gs": GCS}
SECRETS = (*S3.secrets, *GCS.secrets)


def providers_of(uris: Iterable[str]) -> list[Provider]:
    """But for the schemes that a plug-in serves."""
    schemes = sorted({uri.partition("://")[0].lower() for uri in uris} & PROVIDERS.keys())
    return list(dict.fromkeys(PROVIDERS[s] for s in schemes if s not in plugins.registered(plugins.FILE_SYSTEMS)))


def library_folder() -> str | None:
    spec = importlib.util.find_spec(LIBRARY)
    return str(Path(spec.origin).parents[1]) if spec and spec.origin else None


def load_library(folder: str | None) -> Any:
    """A script's interpreter that has no obstore borrows the executor's from `folder`. One build fits many Pythons."""
    try:
        if folder and not library_folder() and (spec := PathFinder.find_spec(LIBRARY, [folder])) and spec.loader:
            sys.modules[LIBRARY] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        return importlib.import_module(LIBRARY)
    except ImportError as error:
        sys.modules.pop(LIBRARY, None)
        raise InputError(
            f"S3 and GCS need the package obstore, which {sys.executable} cannot import ({error}). Where jobs are "
            'submitted, run pip install ".[buckets]" in your clone of airflow-tony. In a job, name the bucket under '
            "`inputs` or `file_systems`, or add obstore to its environment."
        ) from None


def _checked_url(url: str, name: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise InputError(f"{name} must be a URL such as https://host:port, not {url!r}.")
    return url.rstrip("/")
