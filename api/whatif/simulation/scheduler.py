"""The simulated kube-scheduler: its queue, nominations, and the choice of a node."""

import random
from collections.abc import Hashable, Iterable
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from api.whatif.simulation import scores
from api.whatif.simulation.clock import Debounced
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.preemption import find_victims, priority_of
from api.whatif.simulation.scheduler_cache import SchedulerCache
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.scheduling.masks import Mask, to_flags

LATENCY = 0.02
"""Seconds from a change until the scheduler has acted on it."""
ATTEMPT_TIME = 0.01
"""Seconds that the scheduler is busy for each pod that it tries. The next round waits for that."""
LEAST_NODES_SCORED = 100
REBUILD_AFTER = 50_000
"""The cache's indexes remember pods that are gone, so it is rebuilt after this many changes."""
_CACHED_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "CSINode", "CSIStorageCapacity", "Namespace")
_DEVICE_KINDS = ("ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "DeviceClass")


class Scheduler:
    """A pod that fits nowhere is tried again when a node changes or a bound pod goes.

    A nominated node is tried first, and a nominated pod holds its room against pods of no higher priority. A failed
    attempt clears the nomination, unless the pod is waiting for its victims to go.
    """

    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self._cluster, self._rng = cluster, rng
        self.pinned: dict[str, str] = {}
        """By pod key: the only node that a pending pod may take, as for a DaemonSet's pod."""
        self._pending: dict[str, Pod] = {}
        self._untried: set[str] = set()
        self._nominated: set[str] = set()
        self._retry_all = self._has_bound = False
        self._cached: SchedulerCache | None = None
        self._changes = self._next_start = 0
        self._held: dict[int, list[Pod]] = {}
        """By node index: the nominated pods that count on it during the current round."""
        self._run = Debounced(cluster.clock, LATENCY, self._schedule_queue)
        cluster.watchers["Pod"].append(self._see_pod)
        cluster.watchers["Node"].append(self._see_node)
        for kind in (*_CACHED_KINDS, *_DEVICE_KINDS):
            cluster.watchers[kind].append(self._drop_cache)

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        was_bound, is_bound = bool(old and old.node), bool(new and new.node)
        # The cache reads nothing that changes when a pod turns ready.
        if old and new and was_bound and old.ends_at == new.ends_at:
            return
        if cache := self._cached:
            self._changes += 1
            if old and was_bound:
                cache.remove_pod(old)
            if new and is_bound:
                cache.add_pod(new)
        if new and not is_bound:
            self._pending[new.key] = new
            (self._nominated.add if new.nominated else self._nominated.discard)(new.key)
            if new.stage is SchedulingStage.UNSEEN:
                self._untried.add(new.key)
                self._run.request()
        elif old and not was_bound:
            del self._pending[old.key]
            self._nominated.discard(old.key)
            self.pinned.pop(old.key, None)
        frees_room = was_bound or bool(old and old.nominated and old.nominated != (new and (new.node or new.nominated)))
        if frees_room and not (new and new.ends_at):
            self._retry()
        elif is_bound and not was_bound:
            self._has_bound = True

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        # Only a snapshot joins a node with its devices.
        if self._cluster.tables["ResourceSlice"]:
            self._cached = None
        elif self._cached and new:
            self._cached.put_node(new)
        elif self._cached and old:
            self._cached.remove_node(old.name)
        if not (old and new) or set(old.taints) - set(new.taints) or old.cordoned > new.cordoned:
            self._retry()

    def _drop_cache(self, old: object, new: object) -> None:
        self._cached = None

    def _retry(self) -> None:
        if self._pending:
            self._retry_all = True
            self._run.request()

    def _schedule_queue(self) -> None:
        keys = self._pending.keys() if self._retry_all else self._untried & self._pending.keys()
        queue = [self._pending[key] for key in keys if self._pending[key].stage is not SchedulingStage.GATED]
        self._untried, self._retry_all, self._has_bound = set(), False, False
        if not queue:
            return
        if self._cached is None or self._changes > REBUILD_AFTER:
            self._cached, self._changes = SchedulerCache(self._cluster.state.snapshot()), 0
        cache = self._cached
        self._run.not_before = self._cluster.clock.now + ATTEMPT_TIME * len(queue)
        queue.sort(key=lambda pod: (-priority_of(pod), pod.created, pod.key))
        nominees = sorted((self._pending[key] for key in self._nominated), key=lambda pod: (priority_of(pod), pod.key))
        for priority, pods in groupby(queue, priority_of):
            while nominees and priority_of(nominees[-1]) >= priority:
                self._hold_room(cache, nominees.pop())
            self._schedule_in_turn(cache, pods)
        for index, held in self._held.items():
            cache.release(index, held)
        self._held = {}
        # Another pod's arrival can satisfy a pod's affinity or spread.
        if self._has_bound:
            self._untried |= {key for key, pod in self._pending.items() if pod.shape.affinity or pod.shape.spread}
            if self._untried:
                self._run.request()

    def _schedule_in_turn(self, cache: SchedulerCache, pods: Iterable[Pod]) -> None:
        failed: set[Hashable] = set()
        for pod in pods:
            kind = pod.shape, pod.identity, pod.claims, pod.resource_claims, self.pinned.get(pod.key)
            if pod.nominated:
                self._release_room(cache, pod)
                self._schedule(cache, pod)
            elif kind in failed:
                self._mark_unschedulable(pod, "")
            elif not self._schedule(cache, pod):
                failed.add(kind)

    def _schedule(self, cache: SchedulerCache, pod: Pod) -> bool:
        """Returns whether the pod has got a node, or is about to by preemption."""
        among = cache.nodes.everything
        if pinned := self.pinned.get(pod.key):
            among = 1 << cache.index_of[pinned] if pinned in cache.index_of else 0
        nominated = cache.index_of.get(pod.nominated)
        if allowed := among and among & cache.allowed(pod):
            is_first_choice = nominated is not None and allowed >> nominated & 1
            node = pod.nominated if is_first_choice else cache.nodes[self._best(cache, pod, allowed)].name
            self._cluster.bind(pod, node)
            return True
        if nominated is not None and any(
            one.ends_at and priority_of(one) < priority_of(pod) for one in cache.pods[nominated]
        ):
            self._hold_room(cache, pod)
            return True
        if found := find_victims(cache, pod, among):
            for victim in found[1]:
                self._cluster.terminate(self._cluster.pods[victim.key])
            self._hold_room(cache, self._mark_unschedulable(pod, cache.nodes[found[0]].name))
            return True
        self._mark_unschedulable(pod, "")
        return False

    def _best(self, cache: SchedulerCache, pod: Pod, allowed: Mask) -> int:
        if allowed.bit_count() == 1:
            return allowed.bit_length() - 1
        nodes = np.flatnonzero(to_flags(allowed, len(cache.nodes)))
        # In a large cluster the search stops at percentageOfNodesToScore, and the next one begins where it stopped.
        total = len(cache.index_of)
        enough = max(LEAST_NODES_SCORED, total * max(5, 50 - total // 125) // 100)
        if len(nodes) > enough:
            nodes = np.roll(nodes, -np.searchsorted(nodes, self._next_start))[:enough]
            self._next_start = int(nodes[-1]) + 1
        totals = scores.score(cache, pod, nodes, self._held)
        best = nodes[totals == totals.max()]
        return int(best[self._rng.randrange(len(best))])

    def _mark_unschedulable(self, pod: Pod, nominated: str) -> Pod:
        if pod.stage is not SchedulingStage.UNSCHEDULABLE or pod.nominated != nominated:
            pod = replace(pod, stage=SchedulingStage.UNSCHEDULABLE, nominated=nominated)
            self._cluster.put("Pod", pod.key, pod)
        return pod

    def _hold_room(self, cache: SchedulerCache, pod: Pod) -> None:
        if (index := cache.index_of.get(pod.nominated)) is not None:
            cache.occupy(index, [pod])
            self._held.setdefault(index, []).append(pod)

    def _release_room(self, cache: SchedulerCache, pod: Pod) -> None:
        if (index := cache.index_of.get(pod.nominated)) is not None:
            cache.release(index, [pod])
            self._held[index].remove(pod)
