"""Simulates moving the pods of one node after another, so that no room is counted twice."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.memory import RemovalStep
from autoscaler.model.nodes import Node, capacity_with_gpus
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import LIFECYCLE_CAUSES, Cause, Replacement
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.units import CPU, MEMORY, gpu_count
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.existing_nodes import movable_pods, simulated_node_of
from autoscaler.planning.placement.packing import first_fit, hardest_first, pod_size
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.placement.unreplaced import unreplaced_pods
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, mask_of
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.preferences import no_worse_than
from autoscaler.scheduling.room import without_room
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

SCHEDULER_PATIENCE = 600.0
"""Seconds for which a pod that no scheduler has looked at keeps room. Its scheduler may not exist."""


class Relocation:
    """A scale-down simulation. The nodes that are most worth keeping are filled first.

    It begins with the pods that already need room: pending ones, and those of nodes that are being drained or replaced.
    A move is `choosy` if it is voluntary. It then makes no pod's preferences worse, and ties up no GPU node.
    """

    def __init__(self, context: PlanningContext, pending: PendingPods) -> None:
        self._context, self._nominated = context, pending.nominated
        node_infos = sorted(context.cluster.node_infos.values(), key=self._worth_removing)
        nodes = [simulated_node_of(context, info, pending.nominated) for info in node_infos]
        self.simulation = SimulatedCluster(context.cluster, nodes, context.bound_pods)
        self.index = {info.node.name: index for index, info in enumerate(node_infos)}
        progress = context.memory.progress
        self.due = self.mask(progress.due)
        """The nodes that are due for replacement. A pod that is put on one would have to move again."""
        self._spared: Mask = 0
        self.spare((*progress.scan.unneeded, *progress.avoided))

        removals = {name: one for name, one in progress.removals.items() if name in self.index}
        draining = [name for name, one in removals.items() if one.step is RemovalStep.DRAINING]
        evicted = (pod for pod, _ in progress.evicted_pods)
        needing_room = [*self.vacate(draining), *unreplaced_pods(context, draining, evicted), *pending.wanted]
        self.waiting = self._place_waiting([*needing_room, *_not_yet_wanted(context, pending)])
        """The pods that have no room on the ready nodes."""
        self.stranded: dict[str, Reason | None] = {}
        """For each node that is about to be drained, or is being replaced: why its pods have no room, if so."""
        for name, one in removals.items():
            if one.step in (RemovalStep.TAINTING, RemovalStep.SETTLING):
                self.stranded[name] = self._move(name, -1, one.cause not in (*LIFECYCLE_CAUSES, Cause.INTERRUPTED))
        interrupted = [name for name in context.interrupted if name not in removals]
        self._note_stranded(interrupted, self.place(self.vacate(interrupted)))
        for replacement in context.memory.durable.replacements:
            if not replacement.queued:
                self._keep_room_for(replacement)

    def mask(self, nodes: Iterable[str]) -> Mask:
        return mask_of(self.index[name] for name in nodes if name in self.index)

    def spare(self, nodes: Iterable[str]) -> None:
        """Give these nodes pods only when no other node has room, since they may be removed themselves."""
        self._spared = self.mask(nodes)

    def prefer(self, node: str) -> None:
        """Stop sparing a node, because it stays after all."""
        self._spared &= ~(1 << self.index[node])

    def guest(self, node: str) -> Pod | None:
        """A pod that is to move to this node, or to start there."""
        return next((pod for pod in reversed(self.simulation.pods[self.index[node]]) if pod.node != node), None)

    def promised(self, node: str) -> Reason | None:
        """Why the node cannot be replaced: the scheduler or a ProvisioningRequest has promised its room to a pod."""
        pods = (pod for pod in self._nominated.get(node, ()) if pod.traits.rank is not Rank.BUFFER)
        return next((Reason(ReasonCode.RECEIVES, pod.key) for pod in pods), None)

    def move(self, node: str) -> Reason | None:
        """Move a node's pods elsewhere, or leave all as it was and say why not."""
        # While nothing can be replaced, due nodes may shrink among themselves. A group at its maximum can then surge.
        is_stalled = node in self._context.memory.progress.due and not self._context.memory.durable.replacements
        return self._move(node, -1 if is_stalled else ~self.due, choosy=True)

    def _move(self, node: str, within: Mask, choosy: bool) -> Reason | None:
        if guest := self.guest(node):
            return Reason(ReasonCode.RECEIVES, guest.key)
        with self.simulation.trial() as trial:
            pods = self.vacate([node])
            is_voluntary = choosy and self._context.cluster.node_infos[node].node.ready
            left = self.place_choosily(pods, within) if is_voluntary else self.place(pods)
            trial.kept = not left
            return self.why_left(left[0], within) if left else None

    def vacate(self, nodes: Iterable[str]) -> list[Pod]:
        """Close the nodes, and return the pods that need room elsewhere. Each pod names the node that it leaves."""
        displaced: list[Pod] = []
        for node in nodes:
            pods = movable_pods(self.simulation.pods[self.index[node]])
            self.simulation.vacate(self.index[node], pods)
            displaced += (pod if pod.node == node else replace(pod, node=node) for pod in pods if not pod.ends_at)
        return displaced

    def place(self, pods: Sequence[Pod], within: Mask = -1) -> list[Pod]:
        """Put the pods on the nodes of `within`, by their hard rules alone. Returns the pods left over."""
        if not pods:
            return []
        simulation, leaving = self.simulation, self.simulation.leaving
        pod_groups = sorted(group_pods(simulation, pods), key=hardest_first)
        simulation.leaving |= simulation.nodes.everything & ~within
        left = first_fit(simulation, pod_groups, ~(self._spared | self.due))
        simulation.leaving = leaving
        return [pod for pod_group in left for pod in pod_group.pods]

    def place_choosily(self, pods: Sequence[Pod], within: Mask = -1) -> list[Pod]:
        """Like `place`, for a voluntary move of pods that `vacate` has returned."""
        with_preferences = [pod for pod in pods if pod.shape.preferences]
        with_preferences.sort(key=lambda pod: -pod_size(group_pods(self.simulation, [pod])[0]))
        unplaced = self._place_by_preferences(with_preferences, within)
        by_mask: dict[Mask, list[Pod]] = {}
        for pod in pods:
            if not pod.shape.preferences:
                by_mask.setdefault(self._open_to(pod) & within, []).append(pod)
        left = [pod for mask, some in by_mask.items() for pod in self.place(some, mask)]
        # A pod that wants to be near one of the others can follow it only now.
        return left + (self._place_by_preferences(unplaced, within) if by_mask else unplaced)

    def why_left(self, pod: Pod, within: Mask = -1) -> Reason:
        """Why `place_choosily` has just found no room for this pod."""
        (pod_group,) = group_pods(self.simulation, [pod])
        roomy = Fit(self.simulation, pod_group).allowed & self.simulation.destinations & within
        if not roomy:
            return Reason(ReasonCode.NO_ROOM, pod.key)
        return Reason(ReasonCode.PREFERENCE if roomy & self._open_to(pod) else ReasonCode.KEEPS_GPU_NODE, pod.key)

    def _place_waiting(self, pods: Sequence[Pod]) -> list[Pod]:
        """Like `place`, but quick for the many pending pods that no node has room for."""
        stuck = without_room(self.simulation, {pod.shape for pod in pods}, self.simulation.destinations)
        left = self.place([pod for pod in pods if pod.shape not in stuck])
        return left + [pod for pod in pods if pod.shape in stuck]

    def _keep_room_for(self, replacement: Replacement) -> None:
        context = self._context
        removals = context.memory.progress.removals
        nodes = [name for name in replacement.nodes if name in self.index and name not in removals]
        left = self.place_choosily(self.vacate(nodes), ~self.due)
        # A successor from the node's own group suits its pods as well as any node can.
        if replacement.cause in LIFECYCLE_CAUSES and not any(map(context.is_growing, replacement.groups)):
            left = self.place(left, ~self.due)
        self._note_stranded(nodes, left)
        self.waiting += left

    def _note_stranded(self, nodes: Iterable[str], left: Sequence[Pod]) -> None:
        self.stranded |= dict.fromkeys(nodes)
        self.stranded |= {pod.node: Reason(ReasonCode.NO_ROOM, pod.key) for pod in left}

    def _place_by_preferences(self, pods: Sequence[Pod], within: Mask) -> list[Pod]:
        """Move one pod at a time, to a node that suits it as well as its own did with the neighbours it had there."""
        simulation, left = self.simulation, list[Pod]()
        for position, pod in enumerate(pods):
            origin, preferences = self.index[pod.node], pod.shape.preferences
            with simulation.trial():
                if preferences and (preferences.pods or preferences.spread):
                    at_home = movable_pods(self._context.cluster.node_infos[pod.node].pods)
                    plain = (other for other in at_home if not other.shape.preferences)
                    for other in (*plain, *left, *pods[position + 1 :]):
                        simulation.bind([(self.index[other.node], (other,))])
                suitable = no_worse_than(simulation, pod, origin)
            left += self.place([pod], suitable & self._open_to(pod) & within)
        return left

    def _open_to(self, pod: Pod) -> Mask:
        """A pod from a node without GPUs must not go to a GPU node, which it would keep once the GPUs fall idle."""
        return -1 if has_gpus(self._context.cluster.node_infos[pod.node].node) else ~self._removable_gpu_nodes

    @cached_property
    def _removable_gpu_nodes(self) -> Mask:
        node_infos = self._context.cluster.node_infos
        shrinkable = (state for state in self._context.groups.values() if state.target > state.group.min)
        return self.mask(name for state in shrinkable for name in state.ready if has_gpus(node_infos[name].node))

    def _worth_removing(self, info: NodeInfo) -> tuple[bool, float, float, str]:
        """A sort key. Last come the empty nodes, and before them those that save most for each pod that must move."""
        state = self._context.group_of.get(info.node.name)
        saving = state.price / max(1, len(info.pods)) if state else 0.0
        return not info.occupied, saving, -_fullness(info), info.node.name


def has_gpus(node: Node) -> bool:
    return gpu_count(capacity_with_gpus(node)) > 0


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


def _fullness(info: NodeInfo) -> float:
    return max(info.requested.get(name, 0) / (info.node.allocatable.get(name) or 1) for name in (CPU, MEMORY))
