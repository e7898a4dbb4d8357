"""Runs one watch for each kind. The watch threads decode and enqueue; only the loop's thread changes the model."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from autoscaler.client.api import ApiClient
from autoscaler.client.watch import Kind, Pace, Unreadable, Watch
from autoscaler.cluster.kinds import Source, sources
from autoscaler.cluster.state import ClusterState
from autoscaler.cluster.unreadable import node_of, stand_in
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.settings import Settings

log = logging.getLogger(__name__)

Change = tuple[str, str | None, Any]
"""A kind, a key, and the object or None if it is gone. Without a key: all of the kind's objects, by key."""
_NEEDED_FOR_CLAIMS = ("DeviceClass", "ResourceSlice", "ResourceClaim")
_QUIET_PACE = Pace(look_again=300.0)
"""Many clusters lack these kinds for good, and should spend next to no requests on looking for them."""


class Feed:
    """One kind's sink. It passes changes to the loop's thread, with safe stand-ins for unreadable objects."""

    def __init__(self, kind: str, send: Callable[[Change], None]) -> None:
        self.kind, self._send = kind, send
        self.unreadable: set[str] = set()

    def replace(self, items: dict[str, Any]) -> None:
        self.unreadable = {key for key in self.unreadable if key in items}
        for key, item in items.items():
            items[key] = self._readable(key, item)
        self._send((self.kind, None, items))

    def upsert(self, key: str, item: Any) -> None:
        self._send((self.kind, key, self._readable(key, item)))

    def _readable(self, key: str, item: Any) -> Any:
        if not isinstance(item, Unreadable):
            self.unreadable.discard(key)
            return item
        if key not in self.unreadable:
            self.unreadable.add(key)
            log.warning("cannot read %s %s: %s", self.kind, key, item.error)
        return stand_in(self.kind, item.namespace, item.name, node_of(self.kind, item.raw))


class Observer:
    """`arrived` is called when there is something to `absorb`, and `changed` when a cache's health has changed."""

    def __init__(
        self, client: ApiClient, settings: Settings, arrived: Callable[[], None], changed: Callable[[], None]
    ) -> None:
        self._state = ClusterState()
        self._bypassed = settings.bypassed_scheduler_names
        self._queue: deque[Change] = deque()
        self._arrived = arrived
        self.unschedulable_seen = 0
        """Counts the updates of pods that the scheduler found unschedulable."""
        self._watches: dict[Feed, Watch[Any, Any]] = {}
        self._quiet = {source.kind for source in sources(settings) if source.quiet}
        for source in sources(settings):
            feed = Feed(source.kind, self._enqueue)
            kind, pace = kind_of(source, settings), _QUIET_PACE if source.quiet else None
            self._watches[feed] = Watch(client, kind, source.wire, source.read, feed, changed, pace)

    def start(self) -> None:
        for watch in self._watches.values():
            watch.start()

    def stop(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def freshness(self) -> list[Freshness]:
        """The state of each cache. Call it before `absorb`, so that a cache that shows as synced is also absorbed.

        An optional kind that fails is left out, so that nothing waits for it. It is listed in `problems` instead.
        """
        caches = ((watch.kind.optional, watch.freshness()) for watch in self._watches.values())
        return [cache for optional, cache in caches if not (optional and cache.error)]

    def lagging(self) -> tuple[frozenset[str], frozenset[str]]:
        """The optional kinds that cannot be read just now, and those of them that have never been listed."""
        behind = {
            feed.kind: watch.freshness().synced
            for feed, watch in self._watches.items()
            if watch.kind.optional and (watch.freshness().error or watch.problem())
        }
        return frozenset(behind), frozenset(kind for kind, synced in behind.items() if not synced)

    def problems(self) -> list[Problem]:
        kinds = (feed.kind for feed in self._watches if feed.unreadable)
        unreadable = [Problem(kind, f"a {kind} could not be read; the log names it") for kind in kinds]
        optional = (watch.freshness() for watch in self._watches.values() if watch.kind.optional)
        failing = (Problem(cache.name, cache.error, logged=True) for cache in optional if cache.error)
        refused = (watch.problem() for feed, watch in self._watches.items() if feed.kind not in self._quiet)
        return [*filter(None, refused), *failing, *unreadable]

    @property
    def has_news(self) -> bool:
        return bool(self._queue)

    def absorb(self) -> bool:
        """Apply the changes that have arrived. Returns whether one may call for a scale-up."""
        urgent = [self._apply(*self._queue.popleft()) for _ in range(len(self._queue))]
        return any(urgent)

    def snapshot(self) -> ClusterSnapshot:
        needed = (watch for feed, watch in self._watches.items() if feed.kind in _NEEDED_FOR_CLAIMS)
        unreadable = (watch.kind.name for watch in needed if watch.absent or not watch.freshness().synced)
        self._state.set_unreadable_devices(next(unreadable, ""))
        return self._state.snapshot()

    def _enqueue(self, change: Change) -> None:
        self._queue.append(change)
        self._arrived()

    def _apply(self, kind: str, key: str | None, item: Any) -> bool:
        if key is None:
            return self._state.replace(kind, item)
        urgent = self._state.put(kind, key, item)
        if isinstance(item, Pod) and not item.node:
            bypassed = item.stage is SchedulingStage.UNSEEN and item.traits.scheduler in self._bypassed
            if bypassed or (urgent and item.stage is SchedulingStage.UNSCHEDULABLE):
                self.unschedulable_seen += 1
        return urgent


def kind_of(source: Source, settings: Settings) -> Kind:
    namespace = settings.namespace if source.own_namespace else ""
    return Kind(source.plural, source.group, source.version, namespace, source.field_selector, source.optional)
