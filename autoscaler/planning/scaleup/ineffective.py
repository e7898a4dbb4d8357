"""Detects ineffective scale-ups, and stops growing a group whose new nodes do not take the pods they were added for.

Each such node is a "miss". Learning the group's template corrects most of them. This catches the rest, such as a group
that spans zones, or a DaemonSet pod that preempts the workload's pod on each new node. Misses are counted by workload,
since in that case each pod is bound for a moment and then replaced by another.
"""

import zlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from autoscaler.model.memory import Wait
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.devices import as_unclaimed
from autoscaler.planning.groups.readiness import SETTLING_TIME
from autoscaler.planning.placement.existing_nodes import expected_node_info, missing_daemon_pods
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.planning.scaleup.storage_guesses import StorageGuesses
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, members
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

TOLERATED_MISSES = 1
"""The misses that a group may have for one workload and still grow. A single node may just be faulty."""
LONGEST_GAP = 2 * SETTLING_TIME
"""Seconds without a pending pod after which a workload counts as served. A shorter gap may be a brief binding."""


def miss_keys(cluster: ClusterSnapshot, pods: Iterable[Pod]) -> set[str]:
    """The keys that the pods' misses are counted under: the workload, and what its pods need from a node.

    A rollout therefore keeps the count, unless it changes those needs.
    """
    distinct = {(pod.owner or pod.key, pod.shape): pod for pod in pods}
    return {f"{cluster.workload_of(pod)} {_digest(pod.shape)}" for pod in distinct.values()}


def _digest(shape: Shape) -> str:
    return f"{zlib.crc32(repr((shape.requests, shape.node_terms, shape.tolerations)).encode()):08x}"


class IneffectiveScaleUps:
    """Counts the misses of each node group. The counts are kept in the `decisions` of the current step."""

    def __init__(self, context: PlanningContext, decisions: Decisions) -> None:
        self._context, self._decisions = context, decisions

    def forget(self, pending: Sequence[Pod]) -> None:
        """Drop a miss once its workload stops waiting or runs on the node, the group is edited, or it expires."""
        context, decisions = self._context, self._decisions
        known = {group: memory for group in context.groups if (memory := decisions.recall(group)).misses}
        if not (known or decisions.transient.waits):
            return
        # Misses are stored and waits are not, so after a restart a workload with misses gets a new wait.
        waits = {key: Wait(context.now, context.now) for memory in known.values() for key in memory.misses}
        waits |= decisions.transient.waits
        for key in miss_keys(context.cluster, pending) & waits.keys():
            waits[key] = replace(waits[key], last_seen=context.now)
        waits = {key: wait for key, wait in waits.items() if context.now - wait.last_seen <= LONGEST_GAP}
        decisions.transient = replace(decisions.transient, waits=waits)

        for group, memory in known.items():
            edited = memory.learned_template is not None and memory.learned_template.edited_at > memory.missed_at
            if edited or context.now - memory.missed_at > context.settings.node_group_backoff_reset_timeout:
                decisions.remember(group, misses={}, missed_at=0.0)
            else:
                open_misses = {
                    key: nodes
                    for key, nodes in memory.misses.items()
                    if key in waits and not _runs_on(context, key, nodes)
                }
                decisions.remember(group, misses=open_misses)

    def note(
        self,
        simulation: SimulatedCluster,
        options: Sequence[ExpansionOption],
        guesses: StorageGuesses,
        left: Sequence[PodGroup],
    ) -> None:
        """Record the new nodes that should have taken the pods in `left`, for which the simulation has no room."""
        context, decisions = self._context, self._decisions
        node_infos, roles = context.cluster.node_infos, simulation.nodes.roles
        waits = dict(decisions.transient.waits)
        keyed = [(miss_keys(context.cluster, pod_group.pods[:1]).pop(), pod_group) for pod_group in left]
        for key, pod_group in keyed:
            waits.setdefault(key, Wait(pod_group.pods[0].created or context.now, context.now))
        decisions.transient = replace(decisions.transient, waits=waits)

        # A starting node counts too: it already reports its size, and otherwise another would be added at once.
        idle = [
            node.name
            for index in members(roles[Role.OPEN] | roles[Role.UPCOMING])
            if (node := simulation.nodes[index]).group and node.name in node_infos
            if not node.cordoned and simulation.pods[index] is node.pods
        ]
        recent = _recent_nodes(context, options, guesses, min(waits[key].since for key, _ in keyed))
        if not (idle or len(recent.nodes)):
            return
        for key, pod_group in keyed:
            unfit = recent.nodes.everything & ~Fit(recent, _without_topology(pod_group)).allowed
            missed: dict[str, list[str]] = {}
            for name in (*idle, *(recent.nodes[index].name for index in members(unfit))):
                if node_infos[name].node.created > waits[key].since:
                    missed.setdefault(context.group_of[name].id, []).append(name)
            if missed:
                for index in members(Fit(simulation, pod_group).allowed & roles[Role.TEMPLATE]):
                    group = options[index].state.id
                    self._record(group, key, missed.get(group, ()))

    def barred_options(self, options: Sequence[ExpansionOption]) -> dict[str, Mask]:
        """For each key of `miss_keys`, the groups that may no longer grow for it."""
        barred: dict[str, Mask] = {}
        for index, option in enumerate(options):
            for key, nodes in self._decisions.recall(option.state.id).misses.items():
                if len(nodes) > TOLERATED_MISSES:
                    barred[key] = barred.get(key, 0) | 1 << index
        return barred

    def _record(self, group: str, key: str, nodes: Iterable[str]) -> None:
        context, decisions = self._context, self._decisions
        memory = decisions.recall(group)
        edited_at = memory.learned_template.edited_at if memory.learned_template else 0.0
        before = memory.misses.get(key, frozenset())
        after = before | {name for name in nodes if context.cluster.node_infos[name].node.created > edited_at}
        if after != before:
            decisions.remember(group, misses={**memory.misses, key: after}, missed_at=context.now)


def _runs_on(context: PlanningContext, key: str, nodes: Iterable[str]) -> bool:
    """Whether the workload has a ready pod on one of the nodes that no missing DaemonSet pod could still preempt."""
    for name in nodes:
        info = context.cluster.node_infos.get(name)
        if info and not missing_daemon_pods(context, info):
            running = (pod for pod in info.pods if pod.ready and not pod.ends_at)
            if key in miss_keys(context.cluster, running):
                return True
    return False


def _recent_nodes(
    context: PlanningContext, options: Sequence[ExpansionOption], guesses: StorageGuesses, since: float
) -> SimulatedCluster:
    """Recent nodes with only their DaemonSet and static pods. Other pods that landed there must not hide a miss."""
    since = max(since, context.now - context.settings.max_node_startup_time)
    nodes = []
    for option in options:
        for info in (expected_node_info(context, name) for name in option.state.ready):
            if info.occupied and info.node.created > since and not info.node.cordoned:
                own_pods = [*(pod for pod in info.pods if pod.stays_with_node), *missing_daemon_pods(context, info)]
                node = SimulatedNode.of(NodeInfo.of(info.node, own_pods), Role.OPEN, context.cluster.storage)
                node = replace(node, devices=as_unclaimed(node.devices))
                nodes.append(guesses.applied_to_node(node, option, as_it_came=True))
    return SimulatedCluster(context.cluster, nodes)


def _without_topology(pod_group: PodGroup) -> PodGroup:
    shape = replace(pod_group.shape, affinity=(), anti_affinity=(), spread=())
    return replace(pod_group, pods=(replace(pod_group.pods[0], shape=shape),))
