"""Cluster API's controllers with the habits of the real ones, and the faults that keep a group from delivering."""

from collections import defaultdict
from enum import Enum, auto

from tests.autoscaler.simulation.controllers import (
    BOOT_SECONDS,
    DELETE_SECONDS,
    PODS_PER_NODE,
    Controllers,
    is_ending,
    is_ready,
    name_of,
    owner_of,
)
from tests.rig import builders, taint

UNINITIALIZED = taint("node.cluster.x-k8s.io/uninitialized")
NOT_READY = taint("node.kubernetes.io/not-ready")
HEALTH_CHECK_SECONDS = 35


class Fault(Enum):
    NEVER_JOINS = auto()
    NEVER_READY = auto()
    HEALTH_CHECK = auto()
    """It deletes a Machine that has no ready Node in time."""
    NO_MACHINES = auto()
    FINALIZER = auto()
    """A deleted Machine stays."""
    FOREIGN_MARK = auto()
    CONFLICTS = auto()
    REVERTS = auto()
    """Someone, such as a GitOps tool, sets its replicas back."""


class RealisticControllers(Controllers):
    """A Node is tainted and unnamed at first. A deleted Machine is drained, one pod of a workload at a time."""

    def __init__(self, server, rng, chose):
        super().__init__(server, rng, chose)
        self.faults = defaultdict(set)
        """By group."""

    def may_create(self, machine_set):
        return Fault.NO_MACHINES not in self.faults[name_of(machine_set)]

    def machines(self):
        for machine in self._server.all("Machine"):
            faults, node = self.faults[owner_of(machine)], self._server.objects["Node"].get(name_of(machine))
            if is_ending(machine):
                self._delete(machine, node, faults)
            else:
                self._start(machine, node, faults)

    def is_usable(self, machine):
        node = self._server.objects["Node"].get(name_of(machine))
        return bool(node) and not any(one in node["spec"].get("taints", ()) for one in (UNINITIALIZED, NOT_READY))

    def _start(self, machine, node, faults):
        server, name, age = self._server, name_of(machine), self.age(machine["metadata"]["creationTimestamp"])
        if Fault.HEALTH_CHECK in faults and age > HEALTH_CHECK_SECONDS and not self.is_usable(machine):
            self.end(machine)
        elif not node:
            if age > BOOT_SECONDS and Fault.NEVER_JOINS not in faults:
                ready = Fault.NEVER_READY not in faults
                taints, provider_id = [UNINITIALIZED] + [NOT_READY] * (not ready), machine["spec"]["providerID"]
                server.put(builders.node(name, cpu=PODS_PER_NODE, taints=taints, ready=ready, providerID=provider_id))
        elif "status" not in machine:
            server.update(machine, status={"nodeRef": {"name": name}})
            server.update(node, spec={"taints": [one for one in node["spec"]["taints"] if one != UNINITIALIZED]})

    def _delete(self, machine, node, faults):
        server, pods = self._server, self.pods_on(name_of(machine))
        if node and not node["spec"].get("unschedulable"):
            server.update(node, spec={"unschedulable": True})
        for pod in pods:
            workload = server.objects["ReplicaSet"][owner_of(pod)]
            if sum(map(is_ready, self.children("Pod", name_of(workload)))) >= workload["spec"]["replicas"]:
                server.delete(pod)
        if not pods and self.age(machine["metadata"]["deletionTimestamp"]) > DELETE_SECONDS:
            if node:
                server.delete(node)
            if Fault.FINALIZER not in faults:
                server.delete(machine)
