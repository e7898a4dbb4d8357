"""Puts the cluster's present nodes on a board."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.nodes import HARD_TAINT
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Host
from autoscaler.planning.readiness import SETTLING_TIME, settled
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.slots import Role, Slot


def slot_of(scene: Scene, host: Host, nominated: Mapping[str, Sequence[Pod]]) -> Slot:
    """Expendable pods are left out, as long as every other pod may preempt them."""
    node = host.node
    thinned = host.lowest_priority < scene.settings.expendable_pods_priority_cutoff and scene.all_preempt
    if thinned or node.name in nominated:
        staying = (pod for pod in host.pods if not (thinned and scene.is_expendable(pod)))
        host = Host.of(node, (*staying, *nominated.get(node.name, ())))
    is_open = node.name in scene.usable and node.name not in scene.memory.removals and not node.taint(HARD_TAINT)
    slot = Slot.of(host, Role.OPEN if is_open else Role.CLOSED, scene.cluster.storage)
    # A new node is about to get its drivers, and must not be bought again meanwhile.
    if scene.required_drivers and scene.now - node.created >= SETTLING_TIME:
        return replace(slot, attach_limits={**dict.fromkeys(scene.required_drivers, 0), **slot.attach_limits})
    return slot


def host_to_plan_on(scene: Scene, name: str) -> Host:
    """For scale-up, which must not buy again what a new node is about to offer."""
    host, state = scene.cluster.hosts[name], scene.group_of.get(name)
    node = settled(host.node, state.template if state else None, scene.now)
    return host if node is host.node else replace(host, node=node)


def passengers(pods: Sequence[Pod]) -> list[Pod]:
    """Those that do not end with their node."""
    return [pod for pod in pods if not pod.stays_with_node]
