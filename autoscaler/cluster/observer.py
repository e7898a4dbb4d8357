"""One watch for each kind. Their threads decode and enqueue; only the loop's thread changes the model."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from autoscaler.client.api import ApiClient
from autoscaler.client.watch import Kind, Unreadable, Watch
from autoscaler.cluster.kinds import Source, sources
from autoscaler.cluster.state import ClusterState
from autoscaler.cluster.unreadable import node_of, stand_in
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.pods import Pod, Stage
from autoscaler.model.snapshot import Cluster
from autoscaler.settings import Settings

log = logging.getLogger(__name__)


class Observer:
    """`arrived` is called when there is something to `absorb`, and `changed` when a cache's health has changed."""

    def __init__(
        self, client: ApiClient, settings: Settings, arrived: Callable[[], None], changed: Callable[[], None]
    ) -> None:
        self._state = ClusterState()
        self._bypassed = settings.bypassed_scheduler_names
        self._queue: deque[Callable[[], bool]] = deque()
        self._unreadable: set[tuple[str, str]] = set()
        self._arrived = arrived
        self.unschedulable_seen = 0
        """Goes up whenever a pod is absorbed that the scheduler found no room for."""
        self._sources = sources(settings)
        self._watches = [
            Watch(client, kind_of(source, settings), source.wire, source.read, _Feed(self, source.kind), changed)
            for source in self._sources
        ]

    def start(self) -> None:
        for watch in self._watches:
            watch.start()

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def freshness(self) -> list[Freshness]:
        """Ask before `absorb`: a list is in the queue by the time that its cache counts as synced.

        Nothing waits for an optional kind that fails. It is among the `problems` instead.
        """
        caches = ((watch.kind.optional, watch.freshness()) for watch in self._watches)
        return [cache for optional, cache in caches if not (optional and cache.error)]

    def lagging(self) -> tuple[frozenset[str], frozenset[str]]:
        """The optional kinds that cannot be read just now, and those of them that have never been listed."""
        behind = {
            source.kind: watch.freshness().synced
            for source, watch in zip(self._sources, self._watches, strict=True)
            if source.optional and (watch.freshness().error or watch.problem())
        }
        return frozenset(behind), frozenset(kind for kind, synced in behind.items() if not synced)

    def problems(self) -> list[Problem]:
        kinds = sorted({kind for kind, _ in self._unreadable})
        unreadable = [Problem(kind, f"a {kind} could not be read; the log names it") for kind in kinds]
        optional = (watch.freshness() for watch in self._watches if watch.kind.optional)
        failing = (Problem(cache.name, cache.error, logged=True) for cache in optional if cache.error)
        return [*filter(None, (watch.problem() for watch in self._watches)), *failing, *unreadable]

    @property
    def has_news(self) -> bool:
        return bool(self._queue)

    def absorb(self) -> bool:
        """Apply the changes that have arrived. Returns whether one may call for a scale-up."""
        return sum(self._queue.popleft()() for _ in range(len(self._queue))) > 0

    def snapshot(self) -> Cluster:
        return self._state.snapshot()

    def enqueue(self, change: Callable[[], bool]) -> None:
        self._queue.append(change)
        self._arrived()

    def put(self, kind: str, key: str, item: Any) -> bool:
        item = self._readable(kind, key, item)
        urgent = self._state.put(kind, key, item)
        if isinstance(item, Pod) and not item.node:
            bypassed = item.stage is Stage.UNSEEN and item.traits.scheduler in self._bypassed
            self.unschedulable_seen += bypassed or (urgent and item.stage is Stage.UNSCHEDULABLE)
        return urgent

    def replace(self, kind: str, items: dict[str, Any]) -> bool:
        self._unreadable -= {(of, key) for of, key in self._unreadable if of == kind and key not in items}
        return self._state.replace(kind, {key: self._readable(kind, key, item) for key, item in items.items()})

    def _readable(self, kind: str, key: str, item: Any) -> Any:
        if not isinstance(item, Unreadable):
            self._unreadable.discard((kind, key))
            return item
        if (kind, key) not in self._unreadable:
            self._unreadable.add((kind, key))
            log.warning("cannot read %s %s: %s", kind, key, item.error)
        return stand_in(kind, item.namespace, item.name, node_of(kind, item.raw))


class _Feed:
    def __init__(self, observer: Observer, kind: str) -> None:
        self._observer, self._kind = observer, kind

    def replace(self, items: dict[str, Any]) -> None:
        self._observer.enqueue(partial(self._observer.replace, self._kind, items))

    def upsert(self, key: str, item: Any) -> None:
        self._observer.enqueue(partial(self._observer.put, self._kind, key, item))

    def delete(self, key: str) -> None:
        self.upsert(key, None)


def kind_of(source: Source, settings: Settings) -> Kind:
    namespace = settings.namespace if source.own_namespace else ""
    return Kind(source.plural, source.group, source.version, namespace, source.field_selector, source.optional)
