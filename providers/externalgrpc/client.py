"""The client for every call to the server. Calls go through the limiter, have a deadline and are not retried."""

import threading
from contextlib import suppress
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from autoscaler.client.errors import NotSent
from autoscaler.client.limiter import Destination, Limiter, Priority
from autoscaler.provider import BadConfig, Refused, Unavailable
from autoscaler.state.doubts import NoVerdict
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.externalgrpc.config import GrpcConfig

M = TypeVar("M", bound=Message)

LARGEST_REPLY = 16 * 2**20
_SERVICE = wire.DESCRIPTOR.services_by_name["CloudProvider"]
_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.max_receive_message_length", LARGEST_REPLY),
    # By default gRPC would wait up to two minutes to reconnect after the server is back.
    ("grpc.max_reconnect_backoff_ms", 5000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.primary_user_agent", "nodetide"),
)
_NO_VERDICT = (
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DATA_LOSS,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNAVAILABLE,
)


class Unimplemented(Refused):
    """The server lacks an optional method."""


class GrpcClient:
    """A thread-safe client whose calls raise `Unavailable` or `Refused`. Creating it sends no request."""

    def __init__(self, config: GrpcConfig, limiter: Limiter) -> None:
        self._config, self._limiter = config, limiter
        self._lock = threading.Lock()
        try:
            self._proxy = config.proxy
        except ValueError as error:
            raise BadConfig(str(error)) from error
        self._certificates = config.certificates()
        self._channel = self._open()
        self._closed = False

    def call(self, method: str, request: Message, reply: type[M], priority: Priority, *, write: bool = False) -> M:
        try:
            with self._limiter.request(Destination(self._config.address), "POST", priority, write=write) as ticket:
                with self._lock:
                    if self._closed:
                        raise NotSent("the provider is closed")
                    path = f"/{_SERVICE.full_name}/{_SERVICE.methods_by_name[method].name}"
                    send = self._channel.unary_unary(path, type(request).SerializeToString, reply.FromString)
                    pending = send.future(request, timeout=self._config.timeout)
                ticket.answered(pending.code().name)
                return pending.result()
        except NotSent as error:
            raise Unavailable(str(error)) from error
        except grpc.FutureCancelledError as error:
            raise NoVerdict(f"{method}: cancelled") from error
        except grpc.RpcError as error:
            raise self._to_provider_error(method, error.code(), error.details() or "") from error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._channel.close()

    def _to_provider_error(self, method: str, code: grpc.StatusCode, details: str) -> Refused | Unavailable:
        message = f"{method}: {code.name}: {' '.join(details.split())[:500]}"
        if code == grpc.StatusCode.UNAVAILABLE:
            self._reload_certificates()
        if code in _NO_VERDICT:
            return NoVerdict(message)
        # Before 1.29 the protocol had no status for a missing method, and the example server sent only this text.
        if code == grpc.StatusCode.UNIMPLEMENTED or details == "Not implemented":
            return Unimplemented(message)
        return Refused(message) if code == grpc.StatusCode.UNKNOWN else Refused(message, code.name)

    def _reload_certificates(self) -> None:
        """Reopens the channel if the certificate files have changed. An open connection never needs new ones."""
        with self._lock, suppress(OSError):
            if not self._closed and (certificates := self._config.certificates()) != self._certificates:
                self._certificates = certificates
                self._channel.close()
                self._channel = self._open()

    def _open(self) -> grpc.Channel:
        options = (*_OPTIONS, ("grpc.http_proxy", self._proxy) if self._proxy else ("grpc.enable_http_proxy", 0))
        if not self._certificates:
            return grpc.insecure_channel(self._config.target, options)
        return grpc.secure_channel(self._config.target, grpc.ssl_channel_credentials(*self._certificates), options)
