"""The simulated scheduler's view of the nodes. It follows each change, so that a decision costs no rebuilding."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from autoscaler.model.nodes import Node, Taint
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.pod_index import PodsPerNode, shift
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode, SimulatedNodes

_VACANT = SimulatedNode("", Role.CLOSED, {}, (), {}, (), {}, {})
"""Fills the index of a deleted node until a new node takes it."""


class _ReplaceableNodes(SimulatedNodes):
    def replace(self, index: int, node: SimulatedNode) -> None:
        self._toggle([self.all[index]], index)
        self.all[index] = node
        self._toggle([node], index)


class SchedulerCache(SimulatedCluster):
    """The planner's simulated cluster, and so the same filters, in which nodes and pods also change and go."""

    def __init__(self, cluster: ClusterSnapshot) -> None:
        super().__init__(cluster, ())
        self.nodes: _ReplaceableNodes = _ReplaceableNodes()
        self.index_of: dict[str, int] = {}
        self.soft_taints: dict[int, list[Taint]] = {}
        """The PreferNoSchedule taints of each node that has any."""
        self.siblings: defaultdict[Owner | None, PodsPerNode] = defaultdict(dict)
        """Where each controller's pods are, apart from terminating ones."""
        self.priorities: Counter[int] = Counter()
        """The number of bound pods of each priority."""
        self._vacant: list[int] = []
        for info in cluster.node_infos.values():
            self.put_node(info.node)
            for pod in info.pods:
                self.add_pod(pod)

    def allowed(self, pod: Pod) -> Mask:
        """The nodes that pass every filter."""
        return Fit(self, group_pods(self, [pod])[0]).allowed & self.nodes.roles[Role.OPEN]

    def put_node(self, node: Node) -> None:
        if node.name not in self.index_of:
            if not self._vacant:
                self._vacant.append(len(self.nodes))
                self.add([_VACANT])
            self.index_of[node.name] = self._vacant.pop()
        index = self.index_of[node.name]
        self._replace_node(index, SimulatedNode.of(NodeInfo.of(node, ()), Role.OPEN, self.cluster.storage))
        if soft := [taint for taint in node.taints if taint.effect == "PreferNoSchedule"]:
            self.soft_taints[index] = soft

    def remove_node(self, name: str) -> None:
        self._vacant.append(index := self.index_of.pop(name))
        self._replace_node(index, _VACANT)

    def add_pod(self, pod: Pod) -> None:
        self.occupy(self.index_of[pod.node], [pod])
        self._count_bound(pod, 1)

    def remove_pod(self, pod: Pod) -> None:
        index = self.index_of[pod.node]
        self.release(index, [one for one in self.pods[index] if one.uid == pod.uid])
        self._count_bound(pod, -1)

    def occupy(self, index: int, pods: Sequence[Pod]) -> None:
        """Count these pods on a node for the filters."""
        self._count_mixed(index, pods, 1)
        self.pods[index] += tuple(pods)

    def release(self, index: int, pods: Sequence[Pod]) -> None:
        self._take_off(index, pods)

    def _count_bound(self, pod: Pod, step: int) -> None:
        self.priorities[pod.shape.priority or 0] += step
        if not pod.ends_at:
            shift(self.siblings[pod.owner], self.index_of[pod.node], step)

    def _replace_node(self, index: int, node: SimulatedNode) -> None:
        old = self.nodes[index]
        for name, first_value in self._first_values.items():
            if (before := first_value(old)) != (after := first_value(node)):
                column = self._columns[name]
                column[index] = column[index] + after - before if old.name == node.name else after
        self.nodes.replace(index, node)
        self._forget_room()
        self.soft_taints.pop(index, None)
        if old.labels != node.labels:
            self._topology_counters.clear()
