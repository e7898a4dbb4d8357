"""Turns changes in demand into pods, and replaces the pods that are evicted or preempted."""

import random
from collections.abc import Callable, Set

from msgspec.structs import replace

from api.whatif.simulation.clock import Debounced
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.demand import Workload
from api.whatif.simulation.workloads import Deployment, StatefulSet, WorkloadController
from autoscaler.model.pods import Owner, Pod, SchedulingStage
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.model.workloads import Controller

LATENCY = 0.05
"""Seconds from a change until a controller has acted on it."""
_LISTED_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")
"""The planner drains a pod of these only if its controller exists."""


class Controllers:
    """A pod belongs either to a workload, or stands alone: its life is then given by the demand.

    `demanded(pod, count)` is called when that many more pods like this one are wanted, or fewer if it is negative.
    """

    def __init__(self, cluster: Cluster, rng: random.Random, demanded: Callable[[Pod, int], None]) -> None:
        self._cluster, self._rng, self._demanded = cluster, rng, demanded
        self._workloads: dict[str, Deployment | StatefulSet] = {}
        self._by_owner: dict[Owner | None, WorkloadController] = {}
        self._standalone: dict[str, Pod] = {}
        self._dirty: dict[WorkloadController, None] = {}
        self._deleted: set[WorkloadController] = set()
        self._gone: list[str] = []
        self._assumed: set[Owner] = set()
        """The owners of standalone pods for which a controller object was made up."""
        self._run = Debounced(cluster.clock, LATENCY, self._reconcile)
        cluster.watchers["Pod"].append(self._see_pod)

    def adopt(self, start: ClusterSnapshot, described: Set[str]) -> None:
        """Take over what runs at the start. `described` names the workloads that the demand says more about."""
        for owner, controller in start.controllers.items():
            name = str(owner) if str(owner) in described else controller.workload
            pods = [pod for pod in self._cluster.pods_of(owner).values() if not pod.ends_at]
            is_replicated = owner.kind in ("ReplicaSet", "ReplicationController")
            if name in described or (is_replicated and pods):
                workload = self._workload(name)
                self._count_demand(workload, -1)
                newest = max(pods, key=lambda pod: pod.created, default=None)
                workload.adopt(controller, newest and replace(newest, deletion_cost=None))
                self._count_demand(workload, 1)
                self._by_owner[owner] = workload
        for key, pod in self._cluster.pods.items():
            if pod.owner not in self._by_owner and not pod.stays_with_node and not pod.ends_at:
                self._standalone[key] = pod
                self._demanded(pod, 1)

    def put_workload(self, name: str, spec: Workload | None) -> None:
        workload = self._workload(name)
        self._count_demand(workload, -1)
        if spec:
            self._deleted.discard(workload)
            workload.apply(spec)
        else:
            self._deleted.add(workload)
            workload.replicas = 0
        self._count_demand(workload, 1)
        self._by_owner |= dict.fromkeys(workload.owners, workload)
        self._reconcile_soon(workload)

    def put_pod(self, key: str, pod: Pod | None) -> None:
        """A standalone pod begins, changes or ends."""
        cluster = self._cluster
        if before := self._standalone.pop(key, None):
            self._demanded(before, -1)
        current = cluster.pods.get(key)
        if not pod:
            cluster.put("Pod", key, None)
            return
        self._standalone[key] = pod
        self._demanded(pod, 1)
        if not current or current.stage is SchedulingStage.GATED or current.shape != pod.shape:
            cluster.create_pod(pod, pod.name, pod.owner)
        else:
            cluster.put("Pod", key, replace(current, traits=pod.traits))

    def _workload(self, name: str) -> Deployment | StatefulSet:
        if name not in self._workloads:
            is_stateful = name.startswith("StatefulSet/")
            cluster = self._cluster
            self._workloads[name] = StatefulSet(cluster, name) if is_stateful else Deployment(cluster, name, self._rng)
        return self._workloads[name]

    def _count_demand(self, workload: WorkloadController, sign: int) -> None:
        if workload.template:
            self._demanded(workload.template, sign * workload.replicas)

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        if workload := self._by_owner.get(pod.owner):
            if old and (not new or (old.ready, old.ends_at) != (new.ready, new.ends_at)):
                self._reconcile_soon(workload)
        elif not (old and new) and not pod.stays_with_node:
            if pod.key in self._standalone and not new:
                self._gone.append(pod.key)
                self._run.request()
            if pod.owner and pod.owner.builtin and pod.owner.kind in _LISTED_KINDS:
                self._assume_controller(pod.owner, is_new=bool(new))

    def _assume_controller(self, owner: Owner, is_new: bool) -> None:
        """A standalone pod's controller is taken to exist for as long as it has pods."""
        count = len(self._cluster.pods_of(owner))
        if is_new and self._standalone and owner.key not in self._cluster.tables[owner.kind]:
            self._assumed.add(owner)
        if owner in self._assumed:
            self._cluster.put(owner.kind, owner.key, Controller(owner, str(owner), count) if count else None)
            if not count:
                self._assumed.remove(owner)

    def _reconcile_soon(self, workload: WorkloadController) -> None:
        self._dirty[workload] = None
        self._run.request()

    def _reconcile(self) -> None:
        dirty, gone, self._dirty, self._gone = self._dirty, self._gone, {}, []
        for workload in dirty:
            if workload.owners:
                workload.reconcile()
            if workload in self._deleted and not any(map(self._cluster.pods_of, workload.owners)):
                self._forget(workload)
        for key in gone:
            if (pod := self._standalone.get(key)) and key not in self._cluster.pods:
                # Nothing brings back a pod without a controller.
                self.put_pod(key, pod if pod.owner else None)

    def _forget(self, workload: WorkloadController) -> None:
        self._deleted.remove(workload)
        del self._workloads[workload.name]
        for owner in workload.owners:
            del self._by_owner[owner]
            self._cluster.put(owner.kind, owner.key, None)
