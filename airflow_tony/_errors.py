"""The errors that users see as a message, never as a traceback."""


class TonyError(Exception):
    """Something went wrong, and the message says what."""


class InputError(TonyError, ValueError):
    """A job, a name or a setting is wrong. Nothing was started."""


class NotYetError(InputError):
    """What a job needs from elsewhere, such as its data or a package, is missing or wrong now. A retry may work."""


class UnusableInputError(InputError):
    """An input cannot be read as the job asks, and waiting will not change that."""


class RefusedError(TonyError):
    """HDFS or YARN refuses a call because of a quota or a permission. A retry will not help."""


class UnavailableError(TonyError):
    """A service does not answer, or cannot serve just now. Trying again later may work."""


class NotConnectedError(UnavailableError):
    """No connection was made, so nothing of the request has arrived."""


class LoginError(UnavailableError):
    """Kerberos gives no ticket just now, though it has before."""


class BrokenOffError(UnavailableError):
    """A service was reached, and its answer broke off."""
