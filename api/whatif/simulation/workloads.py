"""The simulated Deployment and StatefulSet controllers."""

import itertools
import random
from abc import ABC, abstractmethod
from collections import Counter

from msgspec.structs import replace

from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.demand import Workload, scaled
from api.whatif.simulation.replica_sets import ReplicaSet, with_own_claims
from autoscaler.model.pods import Owner, Pod, identity_of
from autoscaler.model.workloads import Controller

ROLLED_OUT = ("Deployment", "Rollout")
"""The kinds that replace their pods through a new ReplicaSet."""


class WorkloadController(ABC):
    """One workload. Until a `Workload` is applied, it keeps the pods that it began with alive."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self.name = cluster, name
        """As kind/namespace/name."""
        self.replicas = 0
        self.template: Pod | None = None
        """The pod that it creates now, with what admission adds."""
        self._spec: Workload | None = None

    @property
    @abstractmethod
    def owners(self) -> list[Owner]:
        """The owners that its pods refer to."""

    @abstractmethod
    def reconcile(self) -> None: ...

    @abstractmethod
    def _roll_out(self) -> None:
        """Begin to replace the pods with pods of `template`."""

    def apply(self, spec: Workload) -> None:
        before, self._spec = self._spec, spec
        if spec.replicas is not None:
            self.replicas = spec.replicas
        elif not self.owners:
            self.replicas = 1
        declared = before.template if before else None
        differs = declared and (declared.shape, declared.traits) != (spec.template.shape, spec.template.traits)
        if self.template is None or spec.rolls_out or differs:
            self.template = _as_admitted(spec.template, declared, self.template)
            self._roll_out()


def _as_admitted(template: Pod, declared: Pod | None, running: Pod | None) -> Pod:
    """`template`, with the requests that admission added to the previous one, such as a sidecar's."""
    if not (declared and running) or declared.shape == running.shape:
        return template
    if template.shape == declared.shape:
        return replace(template, shape=running.shape)
    added = Counter(dict(running.shape.requests)) - Counter(dict(declared.shape.requests))
    requests = tuple(sorted((Counter(dict(template.shape.requests)) + added).items()))
    return replace(template, shape=replace(template.shape, requests=requests))


class Deployment(WorkloadController):
    """It also drives a workload that is its own single ReplicaSet, where a new template is only for new pods."""

    def __init__(self, cluster: Cluster, name: str, rng: random.Random) -> None:
        super().__init__(cluster, name)
        self._rng, self._revisions = rng, itertools.count(1)
        self._sets: list[ReplicaSet] = []
        """The last is the current one."""

    @property
    def owners(self) -> list[Owner]:
        return [one.owner for one in self._sets]

    def adopt(self, controller: Controller, template: Pod | None) -> None:
        """Take over a ReplicaSet that exists at the start. The one with the newest pod is the current one."""
        self._sets.append(ReplicaSet(self._cluster, controller, template, self._rng))
        self._sets.sort(key=lambda one: one.template.created if one.template else -1)
        self.replicas += controller.replicas
        self.template = self._sets[-1].template

    def reconcile(self) -> None:
        *old, new = self._sets
        if not (old and self._spec):
            new.replicas = max(0, self.replicas - sum(one.replicas for one in old))
        elif self._spec.recreates:
            for one in old:
                one.replicas = 0
            new.replicas = 0 if any(self._cluster.pods_of(one.owner) for one in old) else self.replicas
        else:
            self._roll(old, new, self._spec)
        for one in self._sets:
            one.reconcile(self._sets)
        for one in old:
            if not one.replicas and not self._cluster.pods_of(one.owner):
                self._sets.remove(one)
                self._cluster.put(one.owner.kind, one.owner.key, None)

    def _roll(self, old: list[ReplicaSet], new: ReplicaSet, spec: Workload) -> None:
        """One step of a rolling update."""
        surge = scaled(spec.max_surge, self.replicas, round_up=True)
        unavailable = scaled(spec.max_unavailable, self.replicas, round_up=False) or int(not surge)
        least_available = self.replicas - unavailable
        total = sum(one.replicas for one in self._sets)
        grown = min(self.replicas, new.replicas + max(0, self.replicas + surge - total))
        total, new.replicas = total + grown - new.replicas, grown
        # Old pods that are not ready go first, since that costs no availability.
        spare = total - least_available - (new.replicas - new.available)
        for one in old:
            cut = max(0, min(spare, one.replicas - one.available))
            one.replicas, spare = one.replicas - cut, spare - cut
        spare = sum(one.available for one in self._sets) - least_available
        for one in old:
            cut = max(0, min(spare, one.replicas))
            one.replicas, spare = one.replicas - cut, spare - cut

    def _roll_out(self) -> None:
        assert self.template
        kind, namespace, name = self.name.split("/", 2)
        template = self.template
        if kind in ROLLED_OUT:
            revision = f"r{next(self._revisions)}"
            labels = {**template.identity.labels, "pod-template-hash": revision}
            template = replace(template, identity=identity_of(namespace, labels))
            owner = Owner("ReplicaSet", namespace, f"{name}-{revision}")
        elif self._sets:
            self._sets[-1].template = template
            return
        else:
            owner = Owner(kind, namespace, name)
        self._sets.append(ReplicaSet(self._cluster, Controller(owner, self.name, 0), template, self._rng))


class StatefulSet(WorkloadController):
    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(cluster, name)
        self._owner: Owner | None = None
        self._outdated: set[str] = set()
        """The UIDs of the pods that a rolling update has yet to replace."""

    @property
    def owners(self) -> list[Owner]:
        return [self._owner] if self._owner else []

    def adopt(self, controller: Controller, template: Pod | None) -> None:
        self._owner, self.replicas, self.template = controller.owner, controller.replicas, template

    def reconcile(self) -> None:
        cluster, owner, spec = self._cluster, self._owner, self._spec
        if not (owner and spec and self.template):
            return
        cluster.put(owner.kind, owner.key, Controller(owner, self.name, self.replicas))
        pods = {pod.name: pod for pod in cluster.pods_of(owner).values()}
        names = [f"{owner.name}-{spec.first_ordinal + index}" for index in range(self.replicas)]
        all_ready = True
        # A running pod's claims are its own, so they come from the declared template.
        template = replace(spec.template, shape=self.template.shape, traits=self.template.traits)
        for name in names:
            pod = pods.get(name) or cluster.create_pod(
                with_own_claims(template, name, spec.claim_templates), name, owner
            )
            all_ready = all_ready and pod.ready and not pod.ends_at
            if spec.in_order and not all_ready:
                return
        surplus = sorted(pods.keys() - set(names), key=lambda name: (len(name), name))
        for name in surplus[-1:] if spec.in_order else surplus:
            cluster.terminate(pods[name])
        if all_ready and not surplus:
            for name in [name for name in names if pods[name].uid in self._outdated][-1:]:
                cluster.terminate(pods[name])

    def _roll_out(self) -> None:
        kind, namespace, name = self.name.split("/", 2)
        self._owner = self._owner or Owner(kind, namespace, name)
        self._outdated = {pod.uid for pod in self._cluster.pods_of(self._owner).values()}
