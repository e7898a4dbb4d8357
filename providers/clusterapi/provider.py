"""The Cluster API provider. It reads from the cache, and writes through the writer and the removal protocol."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from weakref import WeakValueDictionary

from autoscaler.client.access import Credentials
from autoscaler.client.api import ApiClient
from autoscaler.client.errors import BadCredentials
from autoscaler.client.limiter import Priority
from autoscaler.client.watch import Pace
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Freshness, Problem
from autoscaler.polling import expect_minimum, expect_target
from autoscaler.provider import BadConfig, Conflict, ProviderContext, ProviderError, Refused, Unavailable
from providers.clusterapi.cache import CapiCache
from providers.clusterapi.latecomers import Latecomers
from providers.clusterapi.object_tree import ObjectTree
from providers.clusterapi.objects import POOL, Key
from providers.clusterapi.removal import Remover, current_group
from providers.clusterapi.scope import Scope
from providers.clusterapi.writer import Writer

log = logging.getLogger(__name__)

CLOSE_WITHIN = 1.8


def connect(context: ProviderContext, pace: Pace | None = None) -> "ClusterApi":
    settings = context.settings
    try:
        scope = Scope.parse(settings.node_group_auto_discovery, os.environ)
        separate = settings.cloud_config or (settings.clusterapi_cloud_config_authoritative and settings.kubeconfig)
        management = context.workload.for_provider(Credentials.find(settings.cloud_config) if separate else None)
    except ValueError as error:
        raise BadConfig(str(error)) from error
    except BadCredentials as error:
        raise BadConfig(f"the management cluster (--cloud-config): {error}") from error
    cache = CapiCache(management, context.workload, scope, context.changed, pace)
    return ClusterApi(management, context.workload, scope, cache)


class ClusterApi:
    """Implements `Provider`, `Recovering` and `Cleanable`."""

    def __init__(
        self,
        management: ApiClient,
        workload: ApiClient,
        scope: Scope,
        cache: CapiCache,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cache, self._gate = cache, management.limiter.gate
        self._writer = Writer(management, scope, cache)
        self._remover = Remover(cache, self._writer, workload, clock)
        self._latecomers = Latecomers(self._writer)
        self._locks: WeakValueDictionary[Key, threading.Lock] = WeakValueDictionary()
        self._making_lock = threading.Lock()
        self._has_acted = False

    def start(self) -> None:
        self._cache.start()

    def groups(self) -> Sequence[NodeGroup]:
        if (groups := self._cache.groups) is None:
            raise Unavailable(self._trouble() or "Cluster API objects have not been listed yet")
        return groups

    def freshness(self) -> Sequence[Freshness]:
        return self._cache.freshness()

    def problems(self) -> Sequence[Problem]:
        return self._cache.problems

    def grow(self, group: NodeGroup, target: int) -> None:
        def needed(tree: ObjectTree) -> bool:
            _expect_decided(tree)
            if tree.target >= target:
                return False
            expect_target(group, tree.target)
            if target > (most := current_group(tree).max):
                raise Refused(f"{group.id}: {target} is over the maximum, {most}")
            # A pool's provider does not report which generation it has seen. If a scale-up undid a decrement, we could
            # never tell when it is safe to remove the delete marks.
            if tree.owner.key.kind == POOL and tree.marked and len(tree.live) > tree.owner.replicas:
                raise Unavailable(f"{group.id}: its provider has yet to end the Machines of the last scale-down")
            return True

        with self._writing(group) as key:
            self._writer.scale(key, target, Priority.SCALE_UP, needed)

    def cancel(self, group: NodeGroup, target: int) -> None:
        def needed(tree: ObjectTree) -> bool:
            _expect_decided(tree)
            if tree.target <= target:
                return False
            expect_target(group, tree.target)
            expect_minimum(group, target, current_group(tree).min)
            if target < (filled := tree.most_instances):
                raise Conflict(f"{group.id} has {filled} instances, so a target of {target} would end one")
            # Refused, not Conflict: this may last for days, and planning again would only repeat the call.
            if tree.cancel_hold:
                raise Refused(f"{group.id}: {tree.cancel_hold}")
            self._latecomers.expect(tree, target)
            return True

        with self._writing(group) as key:
            self._expect_healthy_watches()
            self._writer.scale(key, target, Priority.ACTION, needed)

    def remove(self, group: NodeGroup, instances: Set[str]) -> None:
        with self._writing(group) as key:
            self._expect_healthy_watches()
            self._has_acted = True
            self._remover.remove(key, group, instances)

    def recover(self) -> None:
        self._has_acted = True
        self._settle_all(lock_timeout=0)

    def leftovers(self) -> Sequence[str]:
        self.groups()
        return sorted(str(machine.key) for tree in self._cache.trees() for machine in tree.marked)

    def clean(self, leftover: str) -> None:
        self._remover.outwait_earlier_process()
        self._expect_healthy_watches()
        for tree in self._cache.trees():
            for machine in tree.marked:
                if str(machine.key) == leftover:
                    if tree.marks_are_final or self._writer.reread_for_marks(tree.owner.key).shrinking:
                        raise Conflict(f"{leftover} is about to be deleted; without its mark, another Machine might be")
                    self._writer.unmark(machine.key)

    def close(self) -> None:
        self._remover.closing = True
        self._writer.deadline = time.monotonic() + CLOSE_WITHIN
        self._cache.wake()
        if self._has_acted and self._gate.is_open:
            # On a thread, because a request in flight may hang past the shutdown deadline.
            settling = threading.Thread(target=self._settle_all, args=(CLOSE_WITHIN,), daemon=True)
            settling.start()
            settling.join(CLOSE_WITHIN)
            for tree in self._cache.trees():
                if tree.undecided:
                    log.warning("%s keeps deletion marks; `nodetide cleanup` removes them", tree.owner.key)
        self._cache.stop()

    def _settle_all(self, lock_timeout: float) -> None:
        """Finishes or undoes interrupted removals. Waits up to `lock_timeout` seconds for each group's lock."""
        if self._trouble():
            return
        for tree in self._cache.trees():
            key = tree.owner.key
            lock = self._lock_of(key)
            if (tree.marked or key in self._latecomers or lock.locked()) and lock.acquire(timeout=lock_timeout):
                try:
                    self._latecomers.mark(key)
                    self._remover.settle(key)
                except ProviderError as error:
                    log.warning("cannot settle deletion marks yet: %s", error)
                finally:
                    lock.release()

    @contextmanager
    def _writing(self, group: NodeGroup) -> Iterator[Key]:
        self.groups()
        if group.id.count("/") != 2:
            raise Conflict(f"{group.id} is no group of Cluster API")
        key = Key(*group.id.split("/"))
        with self._lock_of(key):
            yield key

    def _lock_of(self, key: Key) -> threading.Lock:
        """A group's write lock. It is held by weak reference, so a deleted group leaves no lock behind."""
        with self._making_lock:
            return self._locks.setdefault(key, threading.Lock())

    def _trouble(self) -> str:
        return next((cache.error for cache in self.freshness() if cache.error), "")

    def _expect_healthy_watches(self) -> None:
        """Raises if a watch is failing. The cache decides which Machine goes, and no write precondition checks it."""
        if trouble := self._trouble():
            raise Unavailable(trouble)


def _expect_decided(tree: ObjectTree) -> None:
    if tree.undecided:
        raise Conflict(f"{tree.owner.key}: the outcome of a removal is still unknown")
