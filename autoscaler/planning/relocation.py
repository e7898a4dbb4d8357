"""Simulates moving the pods of one node after another, so that no room is counted twice."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.memory import Step
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host
from autoscaler.model.units import CPU, MEMORY
from autoscaler.planning.layout import passengers, slot_of
from autoscaler.planning.packing import first_fit, hardest_first
from autoscaler.planning.pending import Pending
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, mask_of
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import classify

SCHEDULER_PATIENCE = 600.0
"""Seconds for which a pod that no scheduler has looked at keeps room. Its scheduler may not exist."""


class Relocation:
    """Pending pods keep their room, and so do the pods of drains under way. Fuller nodes are filled first."""

    def __init__(self, scene: Scene, pending: Pending) -> None:
        hosts = sorted(scene.cluster.hosts.values(), key=lambda host: (-_fullness(host), host.node.name))
        self.board = Board(scene.cluster, [slot_of(scene, host, pending.nominated) for host in hosts])
        self._index = {host.node.name: index for index, host in enumerate(hosts)}
        self._spared: Mask = 0
        self.spare(list(scene.memory.survey.unneeded))
        removals = scene.memory.removals
        draining = [name for name, one in removals.items() if one.step is Step.DRAINING and name in self._index]
        unreplaced = _unreplaced(scene, draining)
        displaced = [pod for name in draining for pod in self._vacate(name)]
        self._place([*displaced, *unreplaced, *pending.wanted, *_not_yet_wanted(scene, pending)])
        settling = [name for name, one in scene.memory.removals.items() if one.step in (Step.TAINTING, Step.SETTLING)]
        self.stranded = {name: self.move(name) for name in settling}
        """For each removal that has yet to evict: why its pods no longer have room, if so."""

    def spare(self, nodes: Sequence[str]) -> None:
        """These may go themselves, so they get pods only when no other node has room."""
        self._spared = mask_of(self._index[name] for name in nodes if name in self._index)

    def prefer(self, node: str) -> None:
        """It stays after all."""
        self._spared &= ~(1 << self._index[node])

    def move(self, node: str) -> Reason | None:
        """Move a node's pods elsewhere, or leave all as it was and say why not."""
        board, index = self.board, self._index[node]
        if guest := next((pod for pod in reversed(board.pods[index]) if pod.node != node), None):
            return Reason(Why.RECEIVES, guest.key)
        with board.trial() as trial:
            left = self._place(self._vacate(node))
            trial.kept = not left
        return Reason(Why.NO_ROOM, left[0].key) if left else None

    def _vacate(self, node: str) -> list[Pod]:
        """Returns the pods that need room elsewhere."""
        index = self._index[node]
        pods = passengers(self.board.pods[index])
        self.board.vacate(index, pods)
        return [pod for pod in pods if not pod.ends_at]

    def _place(self, pods: Sequence[Pod]) -> list[Pod]:
        demands = sorted(classify(self.board, pods), key=hardest_first) if pods else []
        return [pod for demand in first_fit(self.board, demands, ~self._spared) for pod in demand.pods]


def _not_yet_wanted(scene: Scene, pending: Pending) -> list[Pod]:
    """Pods that may not add a node yet, but that a scheduler which is behind will want to place."""
    pods: list[Pod] = []
    for verdict in pending.passed_over:
        if verdict.reason.why is Why.TOO_NEW:
            pods += verdict.pods
        elif verdict.reason.why is Why.NOT_MARKED:
            recent = (pod for pod in verdict.pods if scene.now < pod.created + SCHEDULER_PATIENCE)
            pods += (pod for pod in recent if not pod.stays_with_node and not scene.is_expendable(pod))
    return pods


def _unreplaced(scene: Scene, nodes: Sequence[str]) -> list[Pod]:
    """Terminating pods on these nodes whose replacements do not exist yet. They stand in for those.

    A StatefulSet makes the new pod only once the old one is gone, and any controller can be behind.
    """
    cluster = scene.cluster
    counted: Counter[Owner] = Counter()
    pods = []
    for pod in (pod for name in nodes for pod in passengers(cluster.hosts[name].pods)):
        if pod.ends_at and pod.owner and pod.owner in cluster.controllers and not scene.is_expendable(pod):
            headcount = cluster.headcounts.get(pod.owner)
            counted[pod.owner] += 1
            if (headcount.live if headcount else 0) + counted[pod.owner] <= cluster.controllers[pod.owner].replicas:
                pods.append(replace(pod, ends_at=0.0))
    return pods


def _fullness(host: Host) -> float:
    return max(host.requested.get(name, 0) / (host.node.allocatable.get(name) or 1) for name in (CPU, MEMORY))
