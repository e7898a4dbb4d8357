"""A cache of AWS lookups, so that a listing neither repeats calls nor waits for a service that does not answer."""

import copy
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from autoscaler.model.backoff import next_backoff
from autoscaler.provider import ProviderError, Refused
from providers.aws.errors import NoAnswer

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

TTL = 600.0
_FIRST_RETRY_DELAY = 5.0
RENEWALS_PER_LISTING = 5
"""How many expired entries one listing fetches again. The others are served stale until their turn."""


class LookupCache(Generic[K, V]):
    """Caches each key's value or refusal. A value is kept if renewing it fails. Only the listing's thread uses it.

    A failed call begins an outage, during which no listing waits for the service. One key at a time is retried in the
    background, and `recovered` is called when a retry works.

    `first_timeout` is for a service that may not be reachable at all. Until the service first answers, a call that
    takes more seconds than this also begins an outage, and goes on in the background.
    """

    def __init__(
        self,
        fetch: Callable[[K], V],
        recovered: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
        first_timeout: float | None = None,
    ) -> None:
        self._fetch, self._recovered, self._clock = fetch, recovered, clock
        self._first_timeout = first_timeout
        self._entries: dict[K, tuple[float, V | Refused]] = {}
        self._used: set[K] = set()
        self._renewing: set[K] = set()
        self._call: tuple[K, Future[V | Refused]] | None = None
        self._tried_at: dict[K, float] = {}
        self._retry_delay = 0.0
        self._retry_at = 0.0
        self.outage: ProviderError | None = None

    def next_listing(self) -> None:
        """Drops the entries that the last listing did not use, and picks the oldest expired ones to renew."""
        self._collect()
        self._entries = {key: entry for key, entry in self._entries.items() if key in self._used}
        self._tried_at = {key: at for key, at in self._tried_at.items() if key in self._used}
        self._renewing = set(
            sorted(filter(self.due, self._entries), key=lambda key: self._entries[key][0])[:RENEWALS_PER_LISTING]
        )
        if self.outage and not self._call:
            self._retry_in_background()
        self._used = set()

    def due(self, key: K) -> bool:
        return key not in self._entries or self._entries[key][0] <= self._clock()

    def put(self, key: K, value: V | Refused) -> None:
        self._entries[key] = self._clock() + TTL, value
        self._renewing.discard(key)

    def get(self, key: K) -> V:
        """The key's value. Raises its cached refusal, or the cause of the outage if it has never been fetched."""
        self._used.add(key)
        if not self.outage and (key not in self._entries or key in self._renewing):
            self._renew(key)
        value = self.outage if self.outage and key not in self._entries else self._entries[key][1]
        if isinstance(value, ProviderError):
            # Raising the stored error itself would lengthen its traceback every time.
            raise copy.copy(value)
        return value

    def _renew(self, key: K) -> None:
        call = self._start(key)
        wait([call], self._first_timeout)
        self._collect()
        if self._call:
            self._note_outage(NoAnswer(f"no answer within {self._first_timeout:g}s"))
            call.add_done_callback(self._announce)

    def _retry_in_background(self) -> None:
        wanted = list(filter(self.due, self._used))
        if not wanted:
            self.outage = None
        elif self._clock() >= self._retry_at:
            # Keys take turns, so that one which always fails does not keep the outage going for the others.
            key = min(wanted, key=lambda key: self._tried_at.get(key, -1.0))
            self._start(key).add_done_callback(self._announce)

    def _start(self, key: K) -> Future[V | Refused]:
        call: Future[V | Refused] = Future()

        def run() -> None:
            try:
                call.set_result(self._fetch(key))
            except Refused as refusal:
                call.set_result(refusal)
            except Exception as error:
                call.set_exception(error)

        self._call, self._tried_at[key] = (key, call), self._clock()
        # An executor's threads are joined at exit, so a call that hangs would hold up the shutdown.
        threading.Thread(target=run, name="aws-lookup", daemon=True).start()
        return call

    def _announce(self, call: Future[V | Refused]) -> None:
        if not call.exception():
            self._recovered()

    def _collect(self) -> None:
        """Stores the result of the background call, if that call has ended."""
        if not self._call or not self._call[1].done():
            return
        (key, call), self._call = self._call, None
        try:
            value = call.result()
        except ProviderError as error:
            self._note_outage(error)
            return
        if isinstance(value, Refused) and key in self._entries and not isinstance(self._entries[key][1], Refused):
            value = self._entries[key][1]
        self.put(key, value)
        self.outage = self._first_timeout = None

    def _note_outage(self, error: ProviderError) -> None:
        # The first retry is made at the next listing, without a delay.
        self._retry_delay = next_backoff(self._retry_delay, _FIRST_RETRY_DELAY, TTL) if self.outage else 0.0
        self._retry_at = self._clock() + self._retry_delay
        self.outage = error
