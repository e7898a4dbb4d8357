"""Turns botocore's errors into provider errors, which say what the caller or the operator should do next."""

import botocore
from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from autoscaler.provider import Conflict, ProviderError, Refused, Unavailable
from providers.aws.transport import WRITES

_THROTTLED = {"RequestLimitExceeded", "TooManyRequestsException"}
_TRANSIENT = {"ScalingActivityInProgress", "ResourceContention", "InvalidNextToken", "RequestTimeout", "RequestExpired"}
_STALE_CREDENTIALS = {"ExpiredToken", "ExpiredTokenException"}
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}


class NoAnswer(Unavailable):
    """The service could not be reached. That is permanent in a private cluster that lacks its VPC endpoint."""


class Denied(Refused):
    """IAM does not allow the call. The message names the permission to add."""


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def is_transient(error: BaseException | None) -> bool:
    """Whether the same request may well succeed a moment later."""
    if not isinstance(error, ClientError):
        return isinstance(error, ConnectionError | HTTPClientError)
    status, code = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), code_of(error)
    return status >= 500 or status in (408, 429) or "Throttl" in code or code in _THROTTLED | _TRANSIENT


def to_provider_error(error: ClientError, service: str, call: str) -> ProviderError:
    code, text = code_of(error), error.response.get("Error", {}).get("Message", "")
    # EC2 appends about a thousand characters that differ every time, and that only STS can decode.
    text = text.partition(" Encoded authorization failure message")[0]
    message = f"{error.operation_name}: {code}: {text}"
    # If the operation is not the one that was called, STS failed to give credentials. That says nothing about the
    # group.
    if is_transient(error) or code in _STALE_CREDENTIALS or botocore.xform_name(error.operation_name) != call:
        return Unavailable(message)
    if code in _DENIED:
        return Denied(f"allow {service}:{error.operation_name} in the IAM role's policy ({code}: {text})", code)
    if error.operation_name in WRITES and code == "ValidationError" and "not found" in text:
        return Conflict(message)
    return Refused(message, code)
