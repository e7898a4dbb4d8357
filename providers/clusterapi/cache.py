"""The watch cache of Cluster API objects. The results of our own writes show before the watches deliver them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from autoscaler.client.api import ApiClient, resource_path
from autoscaler.client.watch import Kind, Pace, Unreadable, Watch
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Freshness, Problem
from providers.clusterapi.cluster_finder import ClusterFinder
from providers.clusterapi.inventory import Inventory
from providers.clusterapi.object_tree import ObjectTree
from providers.clusterapi.objects import DEPLOYMENT, MACHINE, PLURALS, POOL, SET, CapiObject, Key, reader
from providers.clusterapi.scope import Scope

REQUIRED = (MACHINE, SET, DEPLOYMENT)
_IF_ABSENT = {MACHINE: " (give the management cluster's kubeconfig as --cloud-config, or another --cloud-provider)"}
GIVE_UP_AFTER = 10.0
"""Seconds that an optional kind may fail (as with a broken conversion webhook) before the cache goes on without it."""
TRUST_OWN_VERSION_FOR = 120.0
"""Seconds for which an object from our own request wins over an older version from a lagging watch. The limit lets the
cache follow an etcd that was restored from a backup, where versions go backwards."""


@dataclass(frozen=True)
class _WatchSink:
    """Passes the events of one watch to the cache."""

    cache: "CapiCache"
    kind: str
    namespace: str

    def replace(self, items: dict[str, CapiObject | Unreadable]) -> None:
        self.cache.receive({self._key(key): item for key, item in items.items()}, (self.kind, self.namespace))

    def upsert(self, key: str, item: CapiObject | Unreadable | None) -> None:
        self.cache.receive({self._key(key): item})

    def _key(self, key: str) -> Key:
        namespace, _, name = key.rpartition("/")
        return Key(self.kind, namespace, name)


class CapiCache:
    """`groups` and `problems` are replaced whole, so reading them needs no lock. `groups` is None until synced."""

    def __init__(
        self,
        client: ApiClient,
        workload: ApiClient,
        scope: Scope,
        changed: Callable[[], None],
        pace: Pace | None = None,
    ) -> None:
        self.groups: tuple[NodeGroup, ...] | None = None
        self.problems: tuple[Problem, ...] = ()
        self._client, self._scope, self._changed, self._pace = client, scope, changed, pace
        self._lock = threading.Condition()
        self._inventory = Inventory(scope)
        self._ahead: dict[Key, float] = {}
        self._listed: set[tuple[str, str]] = set()
        self._failing_since: dict[Kind, float] = {}
        self._running = False
        self._cluster_finder = ClusterFinder(workload, scope, self._watch_changed, pace)
        self._watches = {
            (kind, namespace): self._watch(kind, namespace) for kind in PLURALS for namespace in scope.namespaces
        }

    def start(self) -> None:
        with self._lock:
            self._running = True
            self._cluster_finder.start()
            for watch in self._watches.values():
                watch.start()

    def stop(self) -> None:
        with self._lock:
            self._running = False
            self._cluster_finder.stop()
            for watch in self._watches.values():
                watch.stop()

    def freshness(self) -> list[Freshness]:
        """The state of each watch. An optional kind can delay only the start; later failures go to `problems`."""
        started = self.groups is not None
        return self._cluster_finder.awaited() + [
            replace(watch.freshness(), synced=True, error="") if watch.kind.optional and started else watch.freshness()
            for watch in self._watches.values()
        ]

    def path(self, kind: str, namespace: str, name: str = "", subresource: str = "") -> str:
        api_version = self._watches[kind, self._watched(namespace)].api_version
        return resource_path(api_version, PLURALS[kind], namespace, name, subresource)

    def tree(self, key: Key) -> ObjectTree | None:
        with self._lock:
            return self._inventory.trees.get(key)

    def trees(self) -> list[ObjectTree]:
        with self._lock:
            return list(self._inventory.trees.values()) if self.groups is not None else []

    def get(self, key: Key) -> CapiObject | None:
        with self._lock:
            return self._inventory.get(key)

    def echoed(self, key: Key) -> bool:
        """Whether the watch has delivered the version of this object that our last request returned."""
        return key not in self._ahead

    def wait_for(self, condition: Callable[[], bool], seconds: float) -> bool:
        with self._lock:
            return self._lock.wait_for(condition, seconds)

    def wake(self) -> None:
        with self._lock:
            self._lock.notify_all()

    def learn(self, item: CapiObject) -> None:
        """Stores an object that our own request returned. An unknown object is ignored: it may have been deleted."""
        with self._changing():
            held = self._inventory.get(item.key)
            if held and held.uid == item.uid and int(held.version) < int(item.version):
                self._inventory.put(item)
                self._ahead[item.key] = time.monotonic() + TRUST_OWN_VERSION_FOR

    def receive(self, items: dict[Key, CapiObject | Unreadable | None], all_of: tuple[str, str] | None = None) -> None:
        """Stores watch events; None is a deletion. A full list sets `all_of` (kind, namespace) and drops the rest."""
        with self._changing():
            if all_of:
                items = dict.fromkeys(self._inventory.held(*all_of)) | items
            for key, item in items.items():
                if isinstance(item, CapiObject) and self._is_behind(item):
                    continue
                self._ahead.pop(key, None)
                if item is None:
                    self._inventory.drop(key)
                elif isinstance(item, Unreadable):
                    self._inventory.put_unreadable(key, item.error)
                else:
                    self._inventory.put(item)

    def _is_behind(self, item: CapiObject) -> bool:
        held = self._inventory.get(item.key) if time.monotonic() < self._ahead.get(item.key, 0) else None
        return held is not None and int(item.version) < int(held.version)

    def _watched(self, namespace: str) -> str:
        return namespace if namespace in self._scope.namespaces else ""

    def _watch(self, kind: str, namespace: str) -> Watch[Any, CapiObject]:
        if kind in PLURALS:
            name, group, version = PLURALS[kind], self._scope.group, self._scope.version
        else:
            (name, _, group), version = kind.partition("."), ""
        wire, reduce = reader(kind)
        what = Kind(name, group, version, namespace, optional=kind not in REQUIRED, if_absent=_IF_ABSENT.get(kind, ""))
        sink = _WatchSink(self, kind, namespace)
        return Watch(self._client, what, wire, partial(reduce, self._scope), sink, self._watch_changed, self._pace)

    def _watch_changed(self) -> None:
        with self._changing(always_notify=True):
            for watch in self._watches.values():
                if watch.kind.optional and watch.freshness().error and watch.kind not in self._failing_since:
                    self._failing_since[watch.kind] = time.monotonic()
                    timer = threading.Timer(GIVE_UP_AFTER, self._watch_changed)
                    timer.daemon = True
                    timer.start()
                elif not watch.freshness().error:
                    self._failing_since.pop(watch.kind, None)

    def _given_up(self, watch: Watch[Any, CapiObject]) -> bool:
        now = time.monotonic()
        return now - self._failing_since.get(watch.kind, now) >= GIVE_UP_AFTER

    def _settled(self, watch: Watch[Any, CapiObject]) -> bool:
        return watch.freshness().synced or self._given_up(watch)

    @contextmanager
    def _changing(self, always_notify: bool = False) -> Iterator[None]:
        with self._lock:
            groups, problems = self.groups, self.problems
            yield
            self._publish()
            self._lock.notify_all()
            notify = self._running and (always_notify or self.groups is not groups or self.problems != problems)
        if notify:
            self._changed()

    def _publish(self) -> None:
        inventory = self._inventory
        # Ask before reading `clusters`. Otherwise the first Node could arrive between the two reads and be missed.
        knows_nodes = not self._cluster_finder.awaited()
        inventory.belong_to(self._cluster_finder.clusters)
        inventory.rebuild(self._listed)
        for kind, namespace in inventory.infrastructure_kinds - self._listed:
            place = kind, self._watched(namespace)
            if place not in self._watches and self._running:
                self._watches = {**self._watches, place: self._watch(*place)}
                self._watches[place].start()
            if place in self._watches and self._settled(self._watches[place]):
                self._listed.add((kind, namespace))
                inventory.touch_awaiting()
        inventory.rebuild(self._listed)
        if self.groups is not None or (knows_nodes and all(map(self._settled, self._watches.values()))):
            self.groups = inventory.groups
            self.problems = (*inventory.problems, *filter(None, map(self._problem, self._watches.values())))

    def _problem(self, watch: Watch[Any, CapiObject]) -> Problem | None:
        if self._given_up(watch):
            return Problem(str(watch.kind), watch.freshness().error, logged=True)
        if watch.absent and not watch.problem() and watch.kind.group != self._scope.group:
            return Problem(str(watch.kind), f"groups refer to this kind, but {self._client.host} does not serve it")
        refusal = watch.problem()
        return refusal and replace(refusal, expected=watch.kind.name != PLURALS[POOL])
