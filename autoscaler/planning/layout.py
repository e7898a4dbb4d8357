"""Puts the cluster's present nodes on a board."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.nodes import HARD_TAINT, Node
from autoscaler.model.pods import Pod, repels
from autoscaler.model.selectors import matches
from autoscaler.model.snapshot import Host
from autoscaler.planning.readiness import SETTLING_TIME, settled
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.slots import Role, Slot


def slot_of(scene: Scene, host: Host, nominated: Mapping[str, Sequence[Pod]]) -> Slot:
    """The node with the pods that it is about to get, and without expendable pods that any other may preempt."""
    node = host.node
    thinned = host.lowest_priority < scene.settings.expendable_pods_priority_cutoff and scene.all_preempt
    arriving = (*missing_daemon_pods(scene, host), *nominated.get(node.name, ()))
    if thinned or arriving:
        staying = (pod for pod in host.pods if not (thinned and scene.can_be_preempted(pod)))
        host = Host.of(node, (*staying, *arriving))
    is_open = node.name in scene.usable and node.name not in scene.memory.removals and not node.taint(HARD_TAINT)
    slot = Slot.of(host, Role.OPEN if is_open else Role.CLOSED, scene.cluster.storage)
    # A new node is about to get its drivers, and must not be bought again meanwhile.
    if scene.required_drivers and scene.now - node.created >= SETTLING_TIME:
        return replace(slot, attach_limits={**dict.fromkeys(scene.required_drivers, 0), **slot.attach_limits})
    return slot


def missing_daemon_pods(scene: Scene, host: Host) -> list[Pod]:
    """The DaemonSet pods that a new node is still to get. Most are only created once it has turned ready."""
    node = host.node
    if not scene.cluster.daemons or scene.now - node.created >= scene.settings.max_node_startup_time:
        return []
    present = {pod.owner for pod in host.pods if pod.traits.daemon}
    absent = [pod for pod in scene.cluster.daemons.values() if pod.owner not in present]
    matching = [pod for pod in absent if _is_meant_for(pod, node) and not scene.can_be_preempted(pod)]
    return [replace(pod, node=node.name) for pod in matching]


def _is_meant_for(daemon: Pod, node: Node) -> bool:
    shape = daemon.shape
    return (
        any(matches(term, node.labels) for term in shape.node_terms)
        and not any(repels(taint, shape.tolerations) for taint in node.taints)
        and all(amount <= node.allocatable.get(resource, 0) for resource, amount in shape.requests)
    )


def host_to_plan_on(scene: Scene, name: str) -> Host:
    """For scale-up, which must not buy again what a new node is about to offer."""
    host, state = scene.cluster.hosts[name], scene.group_of.get(name)
    node = settled(host.node, state.template if state else None, scene.now)
    return host if node is host.node else replace(host, node=node)


def passengers(pods: Sequence[Pod]) -> list[Pod]:
    """Those that do not end with their node."""
    return [pod for pod in pods if not pod.stays_with_node]
