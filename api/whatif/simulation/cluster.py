"""The simulated cluster's objects. It plays the API server, the kubelets and the garbage collector."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from api.whatif.simulation.clock import Clock
from api.whatif.simulation.demand import Timings
from autoscaler.cluster.state import ClusterState
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner, Pod, SchedulingStage

Watcher = Callable[[Any, Any], None]
"""Called with an object before and after a change. None means that it does not exist."""


class Cluster:
    def __init__(self, clock: Clock, timings: Timings, rng: random.Random) -> None:
        self.clock, self._timings, self._rng = clock, timings, rng
        self.state = ClusterState()
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.pods: dict[str, Pod] = self.tables["Pod"]
        self.nodes: dict[str, Node] = self.tables["Node"]
        self.ready_since: dict[str, float] = {}
        """By pod key."""
        self.watchers: defaultdict[str, list[Watcher]] = defaultdict(list)
        """By kind."""
        self.changed: Callable[[Any, bool], None] = lambda item, is_urgent: None
        """Called after each change, with whether the service would see a need to scale up in it."""
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._by_owner: dict[Owner, dict[str, Pod]] = {}

    def pods_on(self, node: str) -> Mapping[str, Pod]:
        return self._by_node.get(node, {})

    def pods_of(self, owner: Owner) -> Mapping[str, Pod]:
        return self._by_owner.get(owner, {})

    def put(self, kind: str, key: str, item: Any) -> None:
        """Store an object, or with None delete it."""
        table = self.tables[kind]
        old = table.get(key)
        if item == old:
            return
        if item is None:
            del table[key]
        else:
            table[key] = item
        if kind == "Pod":
            self._index_pod(key, old, item)
        self.changed(item, self.state.put(kind, key, item))
        for watcher in self.watchers[kind]:
            watcher(old, item)

    def create_pod(self, pod: Pod, name: str, owner: Owner | None) -> Pod:
        """Create an unscheduled pod like `pod`, in place of any that has the name."""
        fresh = replace(
            pod,
            name=name,
            owner=owner,
            uid=f"{self._rng.getrandbits(64):016x}",
            created=self.clock.now,
            stage=SchedulingStage.GATED if pod.stage is SchedulingStage.GATED else SchedulingStage.UNSEEN,
            node="",
            nominated="",
            ready=False,
            ends_at=0.0,
            resource_claims=tuple(replace(one, claim="") if one.template else one for one in pod.resource_claims),
        )
        self.put("Pod", fresh.key, None)
        self.put("Pod", fresh.key, fresh)
        return fresh

    def bind(self, pod: Pod, node: str) -> None:
        self.put("Pod", pod.key, replace(pod, node=node, nominated="", stage=SchedulingStage.BOUND))
        self.start_soon(pod)

    def start_soon(self, pod: Pod) -> None:
        self.clock.after(self._timings.pod_start, partial(self._become_ready, pod.key, pod.uid))

    def terminate(self, pod: Pod, grace_seconds: float | None = None) -> None:
        """Delete a pod gracefully. One that has no node goes at once."""
        if not pod.node:
            self.put("Pod", pod.key, None)
        elif not pod.ends_at:
            grace = pod.traits.grace_seconds if grace_seconds is None else grace_seconds
            self.put("Pod", pod.key, replace(pod, ends_at=self.clock.now + grace))
            self.delete_at(pod, self.clock.now + min(grace, self._timings.pod_stop))

    def delete_at(self, pod: Pod, moment: float) -> None:
        def delete() -> None:
            if self.current(pod.key, pod.uid):
                self.put("Pod", pod.key, None)

        self.clock.at(moment, delete)

    def delete_node(self, name: str) -> None:
        for key in list(self.pods_on(name)):
            self.put("Pod", key, None)
        self.put("Node", name, None)
        self.put("CSINode", name, None)

    def current(self, key: str, uid: str) -> Pod | None:
        """The pod as it is now. None if it is gone, even if another has taken its name."""
        pod = self.pods.get(key)
        return pod if pod and pod.uid == uid else None

    def _become_ready(self, key: str, uid: str) -> None:
        if (pod := self.current(key, uid)) and not pod.ends_at:
            self.ready_since[key] = self.clock.now
            self.put("Pod", key, replace(pod, ready=True))

    def _index_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        indexes: tuple[tuple[dict[Any, dict[str, Pod]], str], ...] = (self._by_node, "node"), (self._by_owner, "owner")
        for index, field in indexes:
            before, after = getattr(old, field, None), getattr(new, field, None)
            if before and before != after:
                del index[before][key]
                if not index[before]:
                    del index[before]
            if after and new:
                index.setdefault(after, {})[key] = new
        if new is None:
            self.ready_since.pop(key, None)
