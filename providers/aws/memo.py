"""A cache for what templates are made of, so that the calls of a listing do not grow with the number of groups."""

import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from autoscaler.provider import ProviderError, Refused, Unavailable

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

LIFETIME = 600.0
RENEWALS = 5
"""Expired entries that one listing fetches again. The others wait their turn, and are served meanwhile."""


class Memo(Generic[K, V]):
    """Only the listing's thread uses it. A value outlives failures to renew it, and a refusal is remembered too."""

    def __init__(self, fetch: Callable[[K], V], clock: Callable[[], float] = time.monotonic) -> None:
        self._fetch, self._clock = fetch, clock
        self._entries: dict[K, tuple[float, V | Refused]] = {}
        self._used: set[K] = set()
        self._renewing: set[K] = set()
        self._outage = ""

    def next_listing(self) -> None:
        """Forgets what the last listing did not use, and picks the entries that have been expired for longest."""
        self._entries = {key: entry for key, entry in self._entries.items() if key in self._used}
        self._renewing = set(sorted(filter(self.due, self._entries), key=lambda key: self._entries[key][0])[:RENEWALS])
        self._used, self._outage = set(), ""

    def due(self, key: K) -> bool:
        return key not in self._entries or self._entries[key][0] <= self._clock()

    def put(self, key: K, value: V | Refused) -> None:
        self._entries[key] = self._clock() + LIFETIME, value
        self._renewing.discard(key)

    def get(self, key: K) -> V:
        self._used.add(key)
        # After one call that got no answer, a listing does not wait for the same service again.
        if not self._outage and (key not in self._entries or key in self._renewing):
            self._renew(key)
        if key not in self._entries:
            raise Unavailable(self._outage)
        value = self._entries[key][1]
        if isinstance(value, Refused):
            raise Refused(str(value), value.code)
        return value

    def _renew(self, key: K) -> None:
        try:
            self.put(key, self._fetch(key))
        except Refused as refusal:
            held = self._entries.get(key, (0.0, refusal))[1]
            self.put(key, refusal if isinstance(held, Refused) else held)
        except ProviderError as error:
            self._outage = str(error)
