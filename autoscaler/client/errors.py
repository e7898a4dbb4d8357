"""What a failed request tells its sender: it never left, it was refused, or nobody knows."""

import msgspec

LONGEST_RETRY_AFTER = 60.0


class BadCredentials(Exception):
    """The kubeconfig or service account cannot be used. The message is one line and names the cause."""


class RequestError(Exception):
    pass


class NotSent(RequestError):
    """The request certainly did not reach the server."""


class GateClosed(NotSent):
    """A write was held back, because this replica does not lead or this is a dry run."""


class TooLate(NotSent):
    """The deadline passed while the request waited for its turn."""


class Rejected(RequestError):
    """The server said no (3xx or 4xx), so nothing was changed."""

    def __init__(
        self, message: str, status: int, reason: str = "", causes: tuple[str, ...] = (), retry_after: float = 0.0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        """That of the Status object. Empty if the body was none, as when flow control turns a request away."""
        self.causes = causes
        """The reason of each cause, such as `DisruptionBudget`."""
        self.retry_after = retry_after


class OutcomeUnknown(RequestError):
    """The request left, and then came a 5xx or no whole answer. A write may have been applied, or may still be."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


def has_status(error: BaseException, *statuses: int) -> bool:
    return isinstance(error, Rejected | OutcomeUnknown) and error.status in statuses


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
