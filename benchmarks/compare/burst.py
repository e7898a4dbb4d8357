"""The cases about speed: a full cluster stands idle, and then several of its groups need more nodes at once."""

import time
from dataclasses import dataclass, replace

from benchmarks.compare import Figures
from benchmarks.compare.autoscaler import PATIENCE, Autoscaler
from benchmarks.compare.demand import Workload
from benchmarks.compare.pods import create_all, new_pod
from benchmarks.compare.watches import PodWatch
from tests.rig import Cluster, Group, wait_for

_MACHINE = {"cpu": 8, "memory": "32Gi", "boot_seconds": 1}
_NEWCOMER = Workload("burst", millicores=3900, mebibytes=4096)
_NEWCOMERS_PER_NODE = 2


@dataclass(frozen=True)
class Burst:
    groups: int
    nodes: int
    resident: Workload
    residents_per_node: int
    """They fill the node, so that it is neither removed nor has room for a pod of the burst."""
    growing_groups: int
    new_nodes_per_group: int
    stuck_pods: int = 0
    """Pods that are pending throughout. Each has requests of its own, and needs more memory than any node has."""
    settle_seconds: float = 5
    """The pause after the start and after the burst, so that late work is counted where it belongs."""
    idle_seconds: float = 60

    def run(self, cluster: Cluster, autoscaler: Autoscaler) -> Figures:
        pods = PodWatch(cluster)
        groups = [self._add_full_group(cluster, index) for index in range(self.groups)]
        wait_for(lambda: pods.running.value == self.nodes * self.residents_per_node, PATIENCE)
        self._add_stuck_pods(cluster, pods)
        figures = {"start_seconds": autoscaler.start()}
        autoscaler.let_run(self.settle_seconds)
        figures |= self._idle(autoscaler)
        figures |= self._burst(cluster, autoscaler, pods, groups[: self.growing_groups])
        autoscaler.let_run(self.settle_seconds)
        added = sum(group.replicas - group.size for group in groups)
        return figures | {"nodes_added": added, "peak_mib": autoscaler.peak_mib()}

    def _add_full_group(self, cluster: Cluster, index: int) -> Group:
        size = len(range(index, self.nodes, self.groups))  # The nodes are dealt out in turn.
        group = cluster.add_group(f"group-{index}", size, max=size + 100, **_MACHINE)
        nodes = [machine["metadata"]["name"] for machine in cluster.capi.machines(group)] * self.residents_per_node
        owner = cluster.add_owner(self.resident.name, len(nodes))
        create_all(cluster, (new_pod(self.resident, owner, node=node) for node in nodes))
        return group

    def _add_stuck_pods(self, cluster: Cluster, pods: PodWatch) -> None:
        owner = cluster.add_owner("stuck", self.stuck_pods)
        workloads = (Workload("stuck", millicores=100 + n, mebibytes=2**20 + n) for n in range(self.stuck_pods))
        create_all(cluster, (new_pod(workload, owner) for workload in workloads))
        wait_for(lambda: len(pods.marked_at) == self.stuck_pods, PATIENCE)

    def _idle(self, autoscaler: Autoscaler) -> Figures:
        began, cpu_before = time.time(), autoscaler.cpu_seconds()
        autoscaler.let_run(self.idle_seconds)
        cpu = autoscaler.cpu_seconds() - cpu_before
        requests = [each for each in autoscaler.requests(began) if each.verb != "watch" and each.resource != "leases"]
        return {
            "idle_requests_per_minute": len(requests) * 60 / self.idle_seconds,
            "idle_cpu_percent": cpu * 100 / self.idle_seconds,
        }

    def _burst(self, cluster: Cluster, autoscaler: Autoscaler, pods: PodWatch, groups: list[Group]) -> Figures:
        count = self.new_nodes_per_group * _NEWCOMERS_PER_NODE
        owners = {group.name: cluster.add_owner(_NEWCOMER.name, count) for group in groups}
        newcomers = [new_pod(_NEWCOMER, owner, pool=pool) for pool, owner in owners.items() for _ in range(count)]
        running_in_the_end = pods.running.value + len(newcomers)
        began, cpu_before = time.monotonic(), autoscaler.cpu_seconds()
        create_all(cluster, newcomers)
        autoscaler.wait_until(
            "every group is raised",
            lambda: all(group.replicas >= group.size + self.new_nodes_per_group for group in groups),
        )
        raised = time.monotonic()
        autoscaler.wait_until("every pod runs", lambda: pods.running.value == running_in_the_end)
        return {
            "last_pod_marked_seconds": max(pods.marked_at.values(), default=began) - began,
            "last_group_raised_seconds": raised - began,
            "burst_cpu_seconds": autoscaler.cpu_seconds() - cpu_before,
        }


FANOUT = Burst(
    groups=50,
    nodes=150,
    resident=Workload("resident", millicores=7000, mebibytes=4096),
    residents_per_node=1,
    growing_groups=10,
    new_nodes_per_group=2,
)
STUCK = replace(FANOUT, stuck_pods=5000)
LARGE = Burst(
    groups=100,
    nodes=1000,
    resident=Workload("resident", millicores=250, mebibytes=512),
    residents_per_node=30,
    growing_groups=20,
    new_nodes_per_group=25,
)
