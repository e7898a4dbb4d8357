"""The Kubernetes API client. Every attempt goes through the limiter; there are no hidden retries or redirects."""

import contextlib
import copy
import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import tenacity
import urllib3

from autoscaler import clock
from autoscaler.client.access import Credentials
from autoscaler.client.discovery import Discovery
from autoscaler.client.errors import BadCredentials, NotSent, OutcomeUnknown, RequestError, has_status, status_error
from autoscaler.client.limiter import Destination, Limiter, Priority, Ticket
from autoscaler.client.outages import Outages
from autoscaler.client.transport import WIRE_ERRORS, Transport
from autoscaler.client.usage import NO_ANSWER

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, str | int]

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
TIMEOUT = 30.0
ATTEMPTS = 4
EDIT_ATTEMPTS = 8


def retry_wait(first: float) -> Callable[[tenacity.RetryCallState], float]:
    """The wait before a call is repeated: a random part of a bound that starts at `first` seconds and doubles."""
    return tenacity.wait_random_exponential(multiplier=first, max=3)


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
    """The body of a long-running response, such as a watch."""

    def __init__(self, host: str, sock: socket.socket, response: urllib3.BaseHTTPResponse) -> None:
        self._host, self._socket, self._response = host, sock, response

    def lines(self) -> Iterator[bytes]:
        """Yield whole lines as they arrive, until the server ends the response or is silent for too long."""
        rest = b""
        try:
            while chunk := self._response.read1(1 << 20):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
        except urllib3.exceptions.ReadTimeoutError:
            return
        except WIRE_ERRORS as error:
            raise OutcomeUnknown(f"lost the connection to {self._host}") from error

    def interrupt(self) -> None:
        """Make `lines` end or fail, from any thread."""
        # Once the body has ended, the socket is back in the pool and may carry another request.
        if self._response.connection:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class ApiClient:
    """Thread-safe. The constructor sends no request and raises `BadCredentials`. Requests raise `RequestError`."""

    def __init__(self, limiter: Limiter, credentials: Credentials) -> None:
        self.limiter = limiter
        self._credentials = credentials
        self._workload: ApiClient | None = None
        self._clock_aligned = False
        self._transport = Transport(credentials.last.route)
        self.discovery = Discovery(self._discover)
        self.outages = Outages()

    @classmethod
    def connect(cls, limiter: Limiter, kubeconfig: str = "", url: str = "", context: str = "") -> "ApiClient":
        """A client of the workload cluster: by `--kubeconfig`, else by `--kubernetes`, else in-cluster.

        A dry run's limiter blocks all writes, so its client may also look for the cluster where kubectl does.
        """
        return cls(limiter, Credentials.find(kubeconfig, url, context=context, like_kubectl=limiter.gate.dry_run))

    def for_provider(self, credentials: Credentials | None = None) -> "ApiClient":
        """A client whose requests count as a provider's. It talks to this server, unless `credentials` are given."""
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
        """Send a request, and return the body of its 2xx response. `body` is anything that msgspec encodes.

        A write is retried only when it certainly was not applied, so the error holds for all attempts together.
        Nothing is sent after the monotonic `deadline`. `timeout` is the longest that the server may be silent.
        """
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Accept-Encoding": "gzip"} | ({"Content-Type": content_type} if content else {})

        def attempt() -> bytes:
            return self._send(method, path, priority, query, headers, content, deadline, timeout)[1].data

        def is_retryable(error: BaseException) -> bool:
            if isinstance(error, OutcomeUnknown):
                return method == "GET"
            return has_status(error, 401, 429) or type(error) is NotSent

        return self._retrying(attempt, method, is_retryable, ATTEMPTS, deadline) if retry else attempt()

    def get(
        self, path: str, priority: Priority, into: type[T], *, query: Query | None = None, deadline: float = math.inf
    ) -> T:
        return msgspec.json.decode(self.request("GET", path, priority, query=query, deadline=deadline), type=into)

    def edit(
        self, path: str, priority: Priority, change: Callable[[Json], bool], *, deadline: float = math.inf
    ) -> Json:
        """GET an object, let `change` alter it, PUT it back, and return it as stored. Our role may lack `patch`.

        `change` returns whether there is anything to write. It runs again on a fresh copy after a conflict or a lost
        response, so it must be idempotent. It may raise to give up. Fields that we do not know are kept.
        """
        unknown_outcome: OutcomeUnknown | None = None

        def attempt() -> Json:
            nonlocal unknown_outcome
            current = self.get(path, priority, Json, deadline=deadline)
            if not change(current):
                return current
            try:
                return msgspec.json.decode(self.request("PUT", path, priority, current, deadline=deadline), type=Json)
            except OutcomeUnknown as error:
                unknown_outcome = error
                raise

        try:
            return self._retrying(
                attempt, "PUT", lambda e: e is unknown_outcome or has_status(e, 409), EDIT_ATTEMPTS, deadline
            )
        except RequestError as error:
            raise unknown_outcome or error from None

    @contextlib.contextmanager
    def stream(self, path: str, query: Query, silence: float) -> Iterator[Stream]:
        """Open a watch, in one attempt. An open watch does not count against the limit on requests in flight."""
        headers = {"Accept": JSON}
        sock, response = self._send("GET", path, Priority.REFRESH, query, headers, None, math.inf, TIMEOUT, stream=True)
        with contextlib.closing(response):
            sock.settimeout(silence)
            yield Stream(self.host, sock, response)

    def close(self) -> None:
        self._transport.close()

    def _discover(self, path: str, accept: str) -> bytes:
        return self.request("GET", path, Priority.REFRESH, accept=accept, retry=False)

    def _align_clock(self, date: str, asked_at: float) -> None:
        with contextlib.suppress(ValueError, OverflowError):
            clock.align(parsedate_to_datetime(date).timestamp(), asked_at)
        self._clock_aligned = True

    def _retrying(
        self, attempt: Callable[[], T], method: str, when: Callable[[BaseException], bool], most: int, deadline: float
    ) -> T:
        def error_of(state: tenacity.RetryCallState) -> BaseException | None:
            return state.outcome.exception() if state.outcome else None

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(when),
            wait=lambda state: getattr(error_of(state), "retry_after", 0.0) + retry_wait(0.2)(state),
            stop=tenacity.stop_after_attempt(most) | tenacity.stop_before_delay(deadline - time.monotonic()),
            before_sleep=lambda state: self.limiter.usage.retried(
                self.host, method, getattr(error_of(state), "status", 0) or NO_ANSWER
            ),
            reraise=True,
        )(attempt)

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
    ) -> tuple[socket.socket, urllib3.BaseHTTPResponse]:
        access, workload = self._credentials.current(), self._workload
        host = access.route.host
        destination = Destination(host, provider=workload is not None, workload=not workload or workload.host == host)
        target = path + (f"?{urlencode(query)}" if query else "")
        sent = urllib3.HTTPHeaderDict([*access.headers, *headers.items(), ("User-Agent", "nodetide")])
        left: list[tuple[socket.socket, Ticket]] = []

        with self.limiter.slot(destination, method, priority, write=method != "GET", deadline=deadline) as take_token:
            try:
                if (transport := self._transport).route != access.route:
                    transport = self._transport = Transport(access.route)
                response = transport.send(
                    method, target, sent, content, timeout, lambda sock: left.append((sock, take_token()))
                )
                ((sock, ticket),) = left
                ticket.answered(response.status)
                if not workload and not self._clock_aligned:
                    self._align_clock(response.headers.get("Date", ""), ticket.since)
                if not stream or response.status >= 300:
                    response.read(cache_content=True)
            except (*WIRE_ERRORS, ValueError, BadCredentials) as error:
                # With TLS 1.3, a rejected client certificate shows only after the request has been sent.
                self._credentials.invalidate(refused=False)
                if left:
                    raise OutcomeUnknown(f"no answer from {host}: {_root_cause(error)}") from error
                raise NotSent(f"cannot reach {host}: {_root_cause(error)}") from error
        if response.status == 401:
            self._credentials.invalidate(refused=True)
        if response.status >= 300:
            raise status_error(host, response.status, response.data, response.headers.get("Retry-After", ""))
        return sock, response


def _root_cause(error: BaseException) -> BaseException:
    """The innermost error. urllib3 wraps the operating system's message in the names of its own objects."""
    inner = error.__cause__ or next((part for part in error.args if isinstance(part, BaseException)), None)
    return _root_cause(inner) if inner else error
