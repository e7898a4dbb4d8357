"""The request limiter. Everything that the service sends goes through it, whatever the provider or transport.

with limiter.request(Destination("cloud.example:443"), "POST", Priority.SCALE_UP, write=True) as ticket:
    reply = send_exactly_one_request()
    ticket.answered(reply.status)
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import IntEnum

from prometheus_client import CollectorRegistry

from autoscaler.client.bucket import Bucket
from autoscaler.client.errors import GateClosed, TooLate
from autoscaler.client.usage import NO_ANSWER, Usage


class Priority(IntEnum):
    """Which waiting request gets the next token: the lowest value goes first."""

    LEASE = 0
    SCALE_UP = 1
    ACTION = 2
    REFRESH = 3
    """Lists, watch openings, discovery and a provider's polling."""
    BACKGROUND = 4
    """Events and status."""


# Requests in flight to one host. Each priority has slots of its own, since a slot is held while waiting for a token.
SLOTS = {Priority.SCALE_UP: 16, Priority.ACTION: 16, Priority.REFRESH: 8, Priority.BACKGROUND: 4}
# Against starvation: a request that has waited this many seconds may go first, once in every OVERDUE_EVERY tokens.
OVERDUE_AFTER = 10.0
OVERDUE_EVERY = 5
_CHECK_GATE_EVERY = 0.25


@dataclass(frozen=True)
class Destination:
    host: str
    provider: bool = True
    """Whether a provider sends the request."""
    workload: bool = False
    """Whether the host is the workload cluster's API server."""


class Gate:
    """Whether writes may be sent. It opens only until a given time, so it closes even if the election thread hangs."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._until = math.inf

    @property
    def is_open(self) -> bool:
        return not self.dry_run and time.monotonic() < self._until

    def open_until(self, moment: float) -> None:
        self._until = moment

    def close(self) -> None:
        self._until = -math.inf

    def check(self) -> None:
        if not self.is_open:
            raise GateClosed("not sent: this is a dry run" if self.dry_run else "not sent: this replica does not lead")


class Ticket:
    """One request's place in the queue and, once granted, its permission to be sent."""

    def __init__(self, priority: Priority, buckets: tuple[Bucket, ...], spend: Callable[["Ticket"], None]) -> None:
        self.priority, self.buckets = priority, buckets
        self.since = time.monotonic()
        self.granted = False
        self.code: int | str = NO_ANSWER
        self._spend = spend

    def answered(self, code: int | str) -> None:
        """Record the response's status and spend the token. Call it as soon as the status is known."""
        self.code = code
        self._spend(self)


class InFlightLimit:
    """Caps the requests in flight, first come first served. With a semaphore, one busy thread starves the others."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._line: list[threading.Event] = []
        """Holders and waiters in order of arrival. The first `count` are the holders."""

    @contextmanager
    def hold(self, patience: Callable[[], float], check: Callable[[], None]) -> Iterator[None]:
        """Wait for a slot and hold it. `check` is called every `patience()` seconds, and may raise to give up."""
        admitted = threading.Event()
        with self._lock:
            self._line.append(admitted)
            if len(self._line) <= self._count:
                admitted.set()
        try:
            while not admitted.wait(patience()):
                check()
            yield
        finally:
            with self._lock:
                self._line.remove(admitted)
                if len(self._line) >= self._count:
                    self._line[self._count - 1].set()


class Limiter:
    """`qps <= 0` is unlimited. With `provider_qps`, providers have a bucket of their own. Raises ValueError."""

    def __init__(
        self,
        qps: float = -1,
        burst: int = 10,
        provider_qps: float | None = None,
        provider_burst: int | None = None,
        *,
        dry_run: bool = False,
    ) -> None:
        self.qps, self.burst = qps, burst
        self.provider_qps = provider_qps
        self.provider_burst = burst if provider_burst is None else provider_burst
        self.registry = CollectorRegistry()
        self.usage = Usage(self.registry)
        self.gate = Gate(dry_run)
        self._main = _buckets(qps, burst)
        self._provider = None if provider_qps is None else _buckets(provider_qps, self.provider_burst)
        self._slots: dict[tuple[str, Priority], InFlightLimit] = {}
        self._turn = threading.Condition()
        self._queue: list[Ticket] = []
        self._served_in_order = 0

    @contextmanager
    def request(
        self, destination: Destination, method: str, priority: Priority, *, write: bool, deadline: float = math.inf
    ) -> Iterator[Ticket]:
        """Wait for a slot and a token. The body must send one request, at once.

        Raises `TooLate` after the monotonic `deadline`, and `GateClosed` for a write while the gate is closed. The body
        does not run in either case.
        """
        with self.slot(destination, method, priority, write=write, deadline=deadline) as take_token:
            yield take_token()

    @contextmanager
    def slot(
        self, destination: Destination, method: str, priority: Priority, *, write: bool, deadline: float = math.inf
    ) -> Iterator[Callable[[], Ticket]]:
        """Like `request`, for a sender that connects first. Call the yielded function once, for the token."""
        host = destination.host
        # A failure to connect counts in the metrics as an unanswered request. One that we held back (None) does not.
        since: float | None = None

        def check() -> None:
            if write and priority is not Priority.LEASE:
                self.gate.check()
            if time.monotonic() >= deadline:
                raise TooLate(f"not sent: a request to {host} did not get its turn in time")

        def take_token() -> Ticket:
            nonlocal since
            since = None
            waited = self._await_token(ticket, deadline, check) if ticket.buckets else 0.0
            check()
            self.usage.sent(host, method, waited)
            since = time.monotonic()
            return ticket

        check()
        slots = self._slots.setdefault((host, priority), InFlightLimit(SLOTS[priority])) if priority in SLOTS else None
        with slots.hold(lambda: _wait_time(math.inf, deadline), check) if slots else nullcontext():
            ticket = Ticket(priority, self._buckets_for(destination), self._spend)
            since = ticket.since
            try:
                yield take_token
            finally:
                if since is not None:
                    self.usage.ended(host, method, ticket.code, time.monotonic() - since)
                self._spend(ticket)

    def _buckets_for(self, destination: Destination) -> tuple[Bucket, ...]:
        if not destination.provider or self._provider is None:
            return self._main
        return self._provider + self._main if destination.workload else self._provider

    def _await_token(self, ticket: Ticket, deadline: float, check: Callable[[], None]) -> float:
        began = time.monotonic()
        with self._turn:
            self._queue.append(ticket)
            try:
                while True:
                    now = time.monotonic()
                    self._grant(now)
                    if ticket.granted:
                        return now - began
                    self._turn.wait(_wait_time(max(bucket.wait(now) for bucket in ticket.buckets), deadline))
                    check()
            finally:
                if not ticket.granted:
                    self._queue.remove(ticket)

    def _grant(self, now: float) -> None:
        while ready := [ticket for ticket in self._queue if not any(bucket.wait(now) for bucket in ticket.buckets)]:
            chosen, oldest = min(ready, key=lambda ticket: ticket.priority), ready[0]
            if chosen.priority is not Priority.LEASE:
                self._served_in_order += 1
                if self._served_in_order >= OVERDUE_EVERY and now - oldest.since >= OVERDUE_AFTER:
                    chosen, self._served_in_order = oldest, 0
            self._queue.remove(chosen)
            for bucket in chosen.buckets:
                bucket.reserve(chosen, now)
            chosen.granted = True
            self._turn.notify_all()

    def _spend(self, ticket: Ticket) -> None:
        if ticket.granted:
            with self._turn:
                for bucket in ticket.buckets:
                    bucket.spend(ticket, time.monotonic())
                self._turn.notify_all()


def _buckets(qps: float, burst: int) -> tuple[Bucket, ...]:
    return () if qps <= 0 else (Bucket(qps, burst, time.monotonic()),)


def _wait_time(wanted: float, deadline: float) -> float:
    return max(0.0, min(wanted, deadline - time.monotonic(), _CHECK_GATE_EVERY))
