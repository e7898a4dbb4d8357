"""The one way to a Kubernetes API server. Every attempt pays the limiter; nothing is resent or redirected unseen."""

import contextlib
import copy
import http.client
import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import tenacity
import urllib3
from urllib3.connection import HTTPConnection

from autoscaler.client.access import Credentials
from autoscaler.client.connections import Connections, is_dropped
from autoscaler.client.discovery import Discovery
from autoscaler.client.errors import (
    BadCredentials,
    GateClosed,
    NotSent,
    OutcomeUnknown,
    Rejected,
    RequestError,
    TooLate,
    has_status,
)
from autoscaler.client.limiter import Destination, Limiter, Priority
from autoscaler.client.usage import NO_ANSWER

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, str | int]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
TIMEOUT = 30.0
CONNECT_TIMEOUT = 5.0
ATTEMPTS = 4
EDIT_ATTEMPTS = 8
LONGEST_RETRY_AFTER = 60.0
_WIRE_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)
_jitter = tenacity.wait_random_exponential(multiplier=0.2, max=3)


def resource_path(api_version: str, plural: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    """Such as `resource_path("v1", "pods", "default", "web-0", "eviction")`. Each part stays one path segment."""
    group, _, version = api_version.rpartition("/")
    parts = (
        "apis" if group else "api",
        group,
        version,
        namespace and "namespaces",
        namespace,
        plural,
        name,
        subresource,
    )
    return "".join(f"/{quote(part, safe='')}" for part in parts if part)


class Stream:
    """The body of an answer that goes on for long."""

    def __init__(self, host: str, sock: socket.socket, response: urllib3.BaseHTTPResponse) -> None:
        self._host, self._socket, self._response = host, sock, response

    def lines(self) -> Iterator[bytes]:
        """Whole lines as they come. Ends when the server does, or has been silent for the time-out."""
        rest = b""
        try:
            while chunk := self._response.read1(1 << 20):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
        except urllib3.exceptions.ReadTimeoutError:
            return
        except _WIRE_ERRORS as error:
            raise OutcomeUnknown(f"lost the connection to {self._host}") from error

    def interrupt(self) -> None:
        """Make `lines` end or fail, from any thread."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class ApiClient:
    """Thread-safe. Making one sends nothing; it raises `BadCredentials`. Requests raise a `RequestError`."""

    def __init__(self, limiter: Limiter, credentials: Credentials) -> None:
        self.limiter = limiter
        self._credentials = credentials
        self._workload: ApiClient | None = None
        try:
            self._connections = Connections(credentials.last.route)
        except (OSError, ValueError) as error:
            raise BadCredentials(f"a certificate or key for {self.host} cannot be read: {error}") from error
        self.discovery = Discovery(self._discover)

    @classmethod
    def connect(cls, limiter: Limiter, kubeconfig: str = "", url: str = "") -> "ApiClient":
        """A client of the workload cluster: by `--kubeconfig`, else by `--kubernetes`, else in-cluster."""
        return cls(limiter, Credentials.find(kubeconfig, url))

    def for_provider(self, credentials: Credentials | None = None) -> "ApiClient":
        """A client whose requests count as a provider's: of this server, or of the one that `credentials` name."""
        client = ApiClient(self.limiter, credentials) if credentials else copy.copy(self)
        client._workload = self
        return client

    @property
    def host(self) -> str:
        return self._credentials.last.route.host

    def request(
        self,
        method: str,
        path: str,
        priority: Priority,
        body: object = None,
        *,
        query: Query | None = None,
        accept: str = JSON,
        content_type: str = JSON,
        retry: bool = True,
        deadline: float = math.inf,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """The body of a 2xx answer. `body` is anything that msgspec encodes.

        A write is repeated only when it certainly was not applied, so the error is true of all attempts together.
        Nothing is sent after the monotonic `deadline`. `timeout` bounds each silence of the server.
        """
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Accept-Encoding": "gzip"} | ({"Content-Type": content_type} if content else {})

        def attempt() -> bytes:
            with self._send(method, path, priority, query, headers, content, deadline, timeout) as (_, response):
                return response.data

        def may_pass(error: BaseException) -> bool:
            if isinstance(error, OutcomeUnknown):
                return method == "GET"
            return has_status(error, 401, 429) or type(error) is NotSent

        return self._retrying(attempt, method, may_pass, ATTEMPTS, deadline) if retry else attempt()

    def get(self, path: str, priority: Priority, into: type[T], *, deadline: float = math.inf) -> T:
        return msgspec.json.decode(self.request("GET", path, priority, deadline=deadline), type=into)

    def edit(
        self, path: str, priority: Priority, change: Callable[[Json], bool], *, deadline: float = math.inf
    ) -> Json:
        """GET an object, let `change` alter it, PUT it back, and return it as stored. Upstream's role has no patch.

        `change` returns whether there is anything to write. It runs again on a fresh copy after a conflict or a lost
        answer, so it must recognise its own work. It may raise to give up. Fields that we do not know are kept.
        """
        doubt: OutcomeUnknown | None = None

        def attempt() -> Json:
            nonlocal doubt
            current = self.get(path, priority, Json, deadline=deadline)
            if not change(current):
                return current
            try:
                return msgspec.json.decode(self.request("PUT", path, priority, current, deadline=deadline), type=Json)
            except OutcomeUnknown as error:
                doubt = error
                raise

        try:
            return self._retrying(attempt, "PUT", lambda e: e is doubt or has_status(e, 409), EDIT_ATTEMPTS, deadline)
        except RequestError as error:
            raise doubt or error from None

    @contextlib.contextmanager
    def stream(self, path: str, query: Query, silence: float) -> Iterator[Stream]:
        """One attempt to open a watch. It holds no slot once it is open."""
        send = self._send("GET", path, Priority.REFRESH, query, {"Accept": JSON}, None, math.inf, TIMEOUT, stream=True)
        with send as (sock, response):
            sock.settimeout(silence)
            yield Stream(self.host, sock, response)

    def close(self) -> None:
        self._connections.close()

    def _discover(self, path: str, accept: str) -> bytes:
        return self.request("GET", path, Priority.REFRESH, accept=accept, retry=False)

    def _retrying(
        self, attempt: Callable[[], T], method: str, when: Callable[[BaseException], bool], most: int, deadline: float
    ) -> T:
        def error_of(state: tenacity.RetryCallState) -> BaseException | None:
            return state.outcome.exception() if state.outcome else None

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(when),
            wait=lambda state: getattr(error_of(state), "retry_after", 0.0) + _jitter(state),
            stop=tenacity.stop_after_attempt(most) | tenacity.stop_before_delay(deadline - time.monotonic()),
            before_sleep=lambda state: self.limiter.usage.retried(
                self.host, method, getattr(error_of(state), "status", 0) or NO_ANSWER
            ),
            reraise=True,
        )(attempt)

    @contextlib.contextmanager
    def _send(
        self,
        method: str,
        path: str,
        priority: Priority,
        query: Query | None,
        headers: Mapping[str, str],
        content: bytes | None,
        deadline: float,
        timeout: float,
        stream: bool = False,
    ) -> Iterator[tuple[socket.socket, urllib3.BaseHTTPResponse]]:
        route, host, workload = self._credentials.current().route, self.host, self._workload
        destination = Destination(host, provider=workload is not None, workload=not workload or workload.host == host)
        connection: HTTPConnection | None = None
        reusable = False

        def connect() -> None:
            nonlocal connection
            try:
                if self._connections.route != route:
                    self._connections.close()
                    self._connections = Connections(route)
                connection = self._connections.take(min(timeout, CONNECT_TIMEOUT))
            except (*_WIRE_ERRORS, ValueError) as error:
                self._credentials.doubt(refused=False)
                raise NotSent(f"cannot reach {host}: {error.__cause__ or error}") from error

        try:
            with self.limiter.request(
                destination, method, priority, write=method != "GET", deadline=deadline, connect=connect
            ) as ticket:
                assert connection
                if is_dropped(connection):
                    raise NotSent(f"{host} closed the connection")
                target = self._connections.prefix + path + (f"?{urlencode(query)}" if query else "")
                sent = urllib3.HTTPHeaderDict([*self._credentials.last.headers, *headers.items()])
                sent["User-Agent"] = "nodetide"
                sock, connection.timeout = connection.sock, timeout
                try:
                    connection.request(method, target, content, sent, preload_content=False)
                    response = connection.getresponse()
                    ticket.answered(response.status)
                    if not stream or response.status >= 300:
                        response.read(cache_content=True)
                        reusable = True
                except _WIRE_ERRORS as error:
                    # With TLS 1.3, this is also how a refused client certificate shows.
                    self._credentials.doubt(refused=False)
                    raise OutcomeUnknown(f"no answer from {host}: {error}") from error
            if response.status == 401:
                self._credentials.doubt(refused=True)
            if response.status >= 300:
                raise status_error(host, response.status, response.data, response.headers.get("Retry-After", ""))
            with contextlib.closing(response) if stream else contextlib.nullcontext():
                yield sock, response
        except (GateClosed, TooLate):
            reusable = True
            raise
        finally:
            if connection and reusable and self._connections.route == route:
                self._connections.give_back(connection)
            elif connection:
                connection.close()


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
