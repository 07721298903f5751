"""One Kerberos principal, from a keytab or a ticket cache. It changes nothing that the process shares."""

import base64
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from airflow_tony._backends.hadoop.http import Identity
from airflow_tony._errors import InputError, LoginError, TonyError

_SPNEGO = "1.3.6.1.5.5.2"
_LEAST_SECONDS_FOR_A_SUBMIT = 60


class Kerberos:
    def __init__(self, principal: str | None, keytab: str | None, ticket_cache: str | None) -> None:
        try:
            import gssapi
        except ImportError:
            raise InputError(
                "The cluster uses Kerberos, but the gssapi package is missing. Install airflow-tony[kerberos]."
            ) from None
        self._gssapi: Any = gssapi
        self._principal = principal
        self.keytab = keytab and str(Path(keytab).expanduser().absolute())
        self._ticket_cache = ticket_cache
        self._has_worked = False
        self._lock = threading.RLock()
        self._memory = f"MEMORY:tony-{uuid.uuid4().hex}"

    @cached_property
    def principal(self) -> str:
        if self._principal:
            return self._principal
        with self._translated():
            return str(self._credentials().name)

    def identity(self, proxy_user: str | None, trusted: str | None) -> Identity:
        name = re.split("[/@]", self.principal)[0]
        return Identity(proxy_user or name, name if proxy_user else None, self.negotiate, trusted=trusted)

    def negotiate(self, host: str) -> str:
        """The value of an Authorization header for one request."""
        gssapi = self._gssapi
        with self._translated(f" for HTTP/{host}"):
            service = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
            mechanism = gssapi.OID.from_int_seq(_SPNEGO)
            context = gssapi.SecurityContext(name=service, creds=self._credentials(), mech=mechanism, usage="initiate")
            return "Negotiate " + base64.b64encode(context.step()).decode()

    @contextmanager
    def context_for(self, principal: str) -> Iterator[Any]:
        """A GSSAPI context toward another service than HTTP, for a handshake within this block."""
        gssapi = self._gssapi
        with self._translated(f" for {principal}"):
            service = gssapi.Name(principal, gssapi.NameType.kerberos_principal)
            yield gssapi.SecurityContext(name=service, creds=self._credentials(), usage="initiate")

    def export_ticket(self, file: Path) -> None:
        """For Java, which reads no cache but a file, and so never needs the keytab."""
        with self._translated():
            credentials = self._credentials()
            if self.keytab and credentials.lifetime < _LEAST_SECONDS_FOR_A_SUBMIT:
                self._memory = f"MEMORY:tony-{uuid.uuid4().hex}"
                credentials = self._credentials()
            credentials.store({"ccache": f"FILE:{file}"}, usage="initiate", overwrite=True)

    def _credentials(self) -> Any:
        """Not cached, so the library logs in again from a keytab, or finds the ticket that kinit has renewed."""
        gssapi, store = self._gssapi, {"ccache": self._ticket_cache} if self._ticket_cache else None
        if self.keytab:
            try:
                Path(self.keytab).open("rb").close()
            except OSError as error:
                raise InputError(f"keytab: cannot read {self.keytab}: {error.strerror}.") from None
            store = {"client_keytab": f"FILE:{self.keytab}", "ccache": self._memory}
        name = self._principal and gssapi.Name(self._principal, gssapi.NameType.kerberos_principal)
        credentials = gssapi.Credentials(name=name or None, usage="initiate", store=store)
        if not credentials.lifetime:  # asking is what makes the library look for a ticket
            raise TonyError("the ticket has expired")
        return credentials

    @contextmanager
    def _translated(self, purpose: str = "") -> Iterator[None]:
        try:
            with self._lock:
                yield
                self._has_worked = True
        except InputError:
            raise
        except (self._gssapi.exceptions.GSSError, TonyError) as error:
            cause = str(error).rpartition("): ")[2].rstrip(".")
            source = f"the keytab {self.keytab}" if self.keytab else self._ticket_cache or "the default ticket cache"
            settings = "TONY_PRINCIPAL and TONY_KEYTAB (principal and keytab in a connection)"
            remedy = f"Check {settings}" if self.keytab else f"Run kinit, or set {settings}"
            # What has worked may work again, once the KDC is back or someone has renewed the ticket.
            kind = LoginError if self._has_worked else TonyError
            raise kind(f"Cannot get a Kerberos ticket{purpose} from {source}: {cause}. {remedy}.") from None


@cache
def kerberos_for(principal: str | None, keytab: str | None, ticket_cache: str | None) -> Kerberos:
    """Shared within the process, so that 200 triggers log in once."""
    return Kerberos(principal, keytab, ticket_cache)
