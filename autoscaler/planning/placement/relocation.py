"""Simulates moving the pods of one node after another, so that no room is counted twice."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.memory import RemovalStep
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.units import CPU, MEMORY
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.existing_nodes import movable_pods, simulated_node_of
from autoscaler.planning.placement.packing import first_fit, hardest_first
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.scheduling.masks import Mask, mask_of
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

SCHEDULER_PATIENCE = 600.0
"""Seconds for which a pod that no scheduler has looked at keeps room. Its scheduler may not exist."""


class Relocation:
    """A scale-down simulation. Pending and draining pods are placed first, and fuller nodes are filled first."""

    def __init__(self, context: PlanningContext, pending: PendingPods) -> None:
        node_infos = sorted(context.cluster.node_infos.values(), key=lambda info: (-_fullness(info), info.node.name))
        self.simulation = SimulatedCluster(
            context.cluster, [simulated_node_of(context, info, pending.nominated) for info in node_infos]
        )
        self._index = {info.node.name: index for index, info in enumerate(node_infos)}
        self._spared: Mask = 0
        self.spare(list(context.memory.progress.scan.unneeded))
        removals = context.memory.progress.removals
        draining = [name for name, one in removals.items() if one.step is RemovalStep.DRAINING and name in self._index]
        unreplaced = _unreplaced(context, draining)
        displaced = [pod for name in draining for pod in self._vacate(name)]
        self._place([*displaced, *unreplaced, *pending.wanted, *_not_yet_wanted(context, pending)])
        settling = [name for name, one in removals.items() if one.step in (RemovalStep.TAINTING, RemovalStep.SETTLING)]
        self.stranded = {name: self.move(name) for name in settling}
        """For each removal that has yet to evict: why its pods no longer have room, if so."""

    def spare(self, nodes: Sequence[str]) -> None:
        """Give these nodes pods only when no other node has room, since they may be removed themselves."""
        self._spared = mask_of(self._index[name] for name in nodes if name in self._index)

    def prefer(self, node: str) -> None:
        """Stop sparing a node, because it stays after all."""
        self._spared &= ~(1 << self._index[node])

    def move(self, node: str) -> Reason | None:
        """Move a node's pods elsewhere, or leave all as it was and say why not."""
        simulation, index = self.simulation, self._index[node]
        if guest := next((pod for pod in reversed(simulation.pods[index]) if pod.node != node), None):
            return Reason(ReasonCode.RECEIVES, guest.key)
        with simulation.trial() as trial:
            left = self._place(self._vacate(node))
            trial.kept = not left
        return Reason(ReasonCode.NO_ROOM, left[0].key) if left else None

    def _vacate(self, node: str) -> list[Pod]:
        """Close the node, and return its pods that need room elsewhere."""
        index = self._index[node]
        pods = movable_pods(self.simulation.pods[index])
        self.simulation.vacate(index, pods)
        return [pod for pod in pods if not pod.ends_at]

    def _place(self, pods: Sequence[Pod]) -> list[Pod]:
        pod_groups = sorted(group_pods(self.simulation, pods), key=hardest_first) if pods else []
        return [pod for pod_group in first_fit(self.simulation, pod_groups, ~self._spared) for pod in pod_group.pods]


def _not_yet_wanted(context: PlanningContext, pending: PendingPods) -> list[Pod]:
    """Pods that may not trigger a scale-up yet, but that a slow scheduler will soon want to place."""
    pods: list[Pod] = []
    for verdict in pending.passed_over:
        if verdict.reason.why is ReasonCode.TOO_NEW:
            pods += verdict.pods
        elif verdict.reason.why is ReasonCode.NOT_MARKED:
            recent = (pod for pod in verdict.pods if context.now < pod.created + SCHEDULER_PATIENCE)
            pods += (pod for pod in recent if not pod.stays_with_node and not context.is_expendable(pod))
    return pods


def _unreplaced(context: PlanningContext, nodes: Sequence[str]) -> list[Pod]:
    """Terminating pods on these nodes whose replacements do not exist yet, and for which room must be kept.

    A StatefulSet makes the new pod only once the old one is gone, and any controller can be behind.
    """
    cluster = context.cluster
    counted: Counter[Owner] = Counter()
    pods = []
    for pod in (pod for name in nodes for pod in movable_pods(cluster.node_infos[name].pods)):
        if pod.ends_at and pod.owner and pod.owner in cluster.controllers and not context.is_expendable(pod):
            pod_count = cluster.pod_counts.get(pod.owner)
            counted[pod.owner] += 1
            if (pod_count.live if pod_count else 0) + counted[pod.owner] <= cluster.controllers[pod.owner].replicas:
                pods.append(replace(pod, ends_at=0.0))
    return pods


def _fullness(info: NodeInfo) -> float:
    return max(info.requested.get(name, 0) / (info.node.allocatable.get(name) or 1) for name in (CPU, MEMORY))
