"""The ways in which a request fails: it was never sent, it was rejected, or its outcome is unknown."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

LONGEST_RETRY_AFTER = 60.0


class BadCredentials(Exception):
    """The kubeconfig or service account cannot be used. The message is one line and names the cause."""


class RequestError(Exception):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was no response."""
        self.retry_after = retry_after


class NotSent(RequestError):
    """The request certainly did not reach the server."""


class GateClosed(NotSent):
    """A write was not sent, because this replica does not lead or this is a dry run."""


class TooLate(NotSent):
    """The deadline passed while the request waited for its turn."""


class Rejected(RequestError):
    """The server rejected the request (3xx or 4xx), so nothing was changed."""

    def __init__(
        self, message: str, status: int, reason: str = "", causes: tuple[str, ...] = (), retry_after: float = 0.0
    ) -> None:
        super().__init__(message, status, retry_after)
        self.reason = reason
        """The Status object's reason. Empty if the body was not a Status, as when flow control rejects a request."""
        self.causes = causes
        """The reason of each cause, such as `DisruptionBudget`."""


class OutcomeUnknown(RequestError):
    """The request was sent, and got a 5xx or no complete response. A write may have been applied, or may yet be."""


def has_status(error: BaseException, *statuses: int) -> bool:
    return isinstance(error, RequestError) and error.status in statuses


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for a request that fails with one of these HTTP statuses."""
    try:
        yield
    except RequestError as error:
        if error.status not in statuses:
            raise


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    message: str = ""
    reason: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def status_error(host: str, code: int, body: bytes, retry_after: str = "") -> RequestError:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.MsgspecError, UnicodeError):
        status = _Status(body[:200].decode(errors="replace"))
    message = f"{host} answered {code}: {' '.join(status.message.split())}"
    pause = min(float(retry_after), LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0.0
    if code >= 500 or code == 408:
        return OutcomeUnknown(message, code, pause)
    return Rejected(message, code, status.reason, tuple(cause.reason for cause in status.details.causes), pause)
