"""Asks an Iceberg REST catalog for a table's metadata."""

import warnings
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests
from pyiceberg import exceptions
from pyiceberg.catalog.rest import RestCatalog
from tenacity import RetryError

from airflow_tony._backends.settings import described
from airflow_tony._core.inputs.catalogs.iceberg import ReadOnlyFiles
from airflow_tony._core.job.problems import unknown
from airflow_tony._errors import InputError, UnavailableError, UnusableInputError

_SECONDS = (15, 120)  # to connect, and for an answer
_PROPERTIES = ("warehouse", "prefix", "scope", "audience", "oauth2-server-uri")
_REFUSALS = (
    exceptions.OAuthError,
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.AuthorizationExpiredError,
    RetryError,
)
_OUTAGES = (requests.ConnectionError, requests.Timeout, exceptions.ServerError, exceptions.ServiceUnavailableError)


class _Catalog(RestCatalog):  # type: ignore[misc]
    def _config_headers(self, session: requests.Session) -> None:
        """The first that sees each new session. pyiceberg's own calls have no deadline."""
        super()._config_headers(session)
        session.headers.pop("X-Iceberg-Access-Delegation", None)  # tasks use the job's credentials, not the catalog's
        session.request = partial(session.request, timeout=_SECONDS)  # type: ignore[method-assign]

    def _load_file_io(self, *_: object, **__: object) -> ReadOnlyFiles:
        """Not the class that the table's properties name."""
        return ReadOnlyFiles()


def without_secrets(answer: str, properties: dict[str, str]) -> str:
    """A catalog's error can quote the credential."""
    cause, credential = " ".join(answer.split()), properties.get("credential", "")
    for secret in filter(None, (properties.get("token"), credential, credential.partition(":")[2])):
        cause = cause.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return cause[:300].rstrip(".")


def load_table(url: str, name: str, credential: str | None) -> Any:
    """The URL's query has the catalog's properties. A credential is a token, or OAuth2's id:secret."""
    uri, _, query = url.partition("?")
    properties = dict(parse_qsl(query))
    if "@" in urlsplit(uri).netloc or properties.keys() & {"token", "credential"}:
        raise UnusableInputError(f"a catalog's URL must hold no secret. Use {described('catalog_credential')}.")
    for key in properties.keys() - set(_PROPERTIES):
        raise UnusableInputError(f"the catalog's URL has {key}, an {unknown(key, _PROPERTIES, 'property')}")
    if credential:
        properties["credential" if ":" in credential else "token"] = credential
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of the catalog's own endpoint for tokens
            return _Catalog("tony", uri=uri, **properties).load_table(name)
    except Exception as error:
        cause = without_secrets(str(error), properties)
        if isinstance(error, exceptions.NoSuchTableError | exceptions.NoSuchNamespaceError):
            raise InputError(f"the catalog {uri} has no table {name}: {cause}.") from None
        if isinstance(error, _REFUSALS):
            remedy = f"{'Check' if credential else 'Set'} {described('catalog_credential')}"
            raise UnusableInputError(f"the catalog {uri} refused access to {name}: {cause}. {remedy}.") from None
        if isinstance(error, _OUTAGES):
            raise UnavailableError(f"The Iceberg catalog {uri} does not answer: {cause}.") from None
        raise InputError(f"cannot load {name} from the Iceberg catalog {uri}: {cause}.") from None
