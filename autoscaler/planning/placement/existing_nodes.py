"""Turns the cluster's existing nodes into simulated nodes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.nodes import DELETION_TAINT, Node
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.readiness import SETTLING_TIME, settled
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode


def simulated_node_of(
    context: PlanningContext, info: NodeInfo, nominated: Mapping[str, Sequence[Pod]]
) -> SimulatedNode:
    """The node with the pods that it is about to get, and without expendable pods that any other may preempt."""
    node = info.node
    drops_expendable = info.lowest_priority < context.settings.expendable_pods_priority_cutoff and context.all_preempt
    arriving = (*missing_daemon_pods(context, info), *nominated.get(node.name, ()))
    if drops_expendable or arriving:
        staying = (pod for pod in info.pods if not (drops_expendable and context.can_be_preempted(pod)))
        info = NodeInfo.of(node, (*staying, *arriving))
    is_leaving = node.name in context.memory.progress.removals
    is_open = node.name in context.usable and not is_leaving and not node.taint(DELETION_TAINT)
    simulated_node = SimulatedNode.of(info, Role.OPEN if is_open else Role.CLOSED, context.cluster.storage)
    # Only a settled node counts as lacking a CSI driver. A new one is about to get it, and must not be added twice.
    if context.required_drivers and context.now - node.created >= SETTLING_TIME:
        limits = {**dict.fromkeys(context.required_drivers, 0), **simulated_node.attach_limits}
        return replace(simulated_node, attach_limits=limits)
    return simulated_node


def missing_daemon_pods(context: PlanningContext, info: NodeInfo) -> list[Pod]:
    """The DaemonSet pods that a new node is still to get. Most are only created once it has turned ready."""
    node = info.node
    if not context.cluster.daemons or context.now - node.created >= context.settings.max_node_startup_time:
        return []
    present = {pod.owner for pod in info.pods if pod.traits.daemon}
    absent = [pod for pod in context.cluster.daemons.values() if pod.owner not in present]
    matching = [pod for pod in absent if _can_run_on(pod.shape, node) and not context.can_be_preempted(pod)]
    return [replace(pod, node=node.name) for pod in matching]


def _can_run_on(shape: Shape, node: Node) -> bool:
    return shape.is_meant_for(node) and all(need <= node.allocatable.get(name, 0) for name, need in shape.requests)


def expected_node_info(context: PlanningContext, name: str) -> NodeInfo:
    """The node with what its template promises, so that scale-up does not add what a new node is about to have."""
    info, state = context.cluster.node_infos[name], context.group_of.get(name)
    node = settled(info.node, state.template if state else None, context.now)
    return info if node is info.node else replace(info, node=node)


def movable_pods(pods: Sequence[Pod]) -> list[Pod]:
    """The pods that need another node when theirs is removed."""
    return [pod for pod in pods if not pod.stays_with_node]
