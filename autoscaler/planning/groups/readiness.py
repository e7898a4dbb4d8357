"""Whether a node can be used now, soon, or not at all."""

from enum import Enum, auto

from msgspec.structs import replace

from autoscaler.model.batch import Reservation
from autoscaler.model.devices import is_gpu
from autoscaler.model.groups import NodeGroup
from autoscaler.model.nodes import ZONE, Node, NodeTemplate
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.units import GPU_RESOURCES, gpu_count
from autoscaler.planning.groups.devices import unpublished
from autoscaler.planning.groups.taints import is_startup, lasting
from autoscaler.planning.groups.templates import names_zone
from autoscaler.settings import Settings

CLOCK_SKEW = 5.0
"""Seconds by which our clock may differ from the API server's, whose timestamps are also rounded down."""
SETTLING_TIME = 90.0
"""Seconds for which a new node may lack parts of its template before the difference is taken to be permanent."""
_UNREACHABLE = "node.kubernetes.io/unreachable"
_GPU_VENDORS = tuple(f"{name.partition('/')[0]}/" for name in GPU_RESOURCES)


class Readiness(Enum):
    READY = auto()
    STARTING = auto()
    UNREADY = auto()
    WITHOUT_GPUS = auto()
    """The node is Ready but lacks its group's GPUs. That counts against the group's health, not the cluster's."""
    SUSPENDED = auto()
    """The node was suspended on purpose. It takes no pods, and does not count as unhealthy."""


def is_up(node: Node, settings: Settings) -> bool:
    """Whether the node is Ready, is not suspended, and has no startup taint."""
    return node.ready and not node.suspended and not any(is_startup(one, settings) for one in node.taints)


def lacks_gpus(node: Node, group: NodeGroup) -> bool:
    """Whether the node is labelled as a GPU node, but lists no GPUs."""
    return group.gpu_label in node.labels and not _reports_gpus(node)


def readiness_of(info: NodeInfo, settings: Settings, now: float, group: NodeGroup | None = None) -> Readiness:
    node = info.node
    if is_up(node, settings):
        return Readiness.READY
    if node.suspended:
        return Readiness.SUSPENDED
    # An unreachable node that has pods had finished starting, like a spot instance that was reclaimed.
    died = info.occupied and node.taint(_UNREACHABLE)
    return Readiness.STARTING if is_young(node, group, settings, now) and not died else Readiness.UNREADY


def gpu_readiness(
    node: Node, group: NodeGroup, template: NodeTemplate | None, is_learned: bool, settings: Settings, now: float
) -> Readiness:
    """Whether a Ready node still lacks its GPUs. Under Dynamic Resource Allocation a GPU node may never list any."""
    if not lacks_gpus(node, group):
        return Readiness.READY
    expects_gpus = template is not None and _reports_gpus(template)
    if is_young(node, group, settings, now) and (expects_gpus or not is_learned):
        return Readiness.STARTING
    return Readiness.WITHOUT_GPUS if expects_gpus else Readiness.READY


def is_initializing(info: NodeInfo, template: NodeTemplate, awaited: bool, settings: Settings, now: float) -> bool:
    """Whether a young, Ready node is still waiting for its device plugins to report, or for a taint to be lifted."""
    node = info.node
    if gpu_count(template.allocatable) and not _reports_gpus(node):
        return True
    if not awaited or info.occupied or now - node.created >= SETTLING_TIME:
        return False
    return bool(_missing_devices(node, template)) or not set(lasting(node.taints, settings)) <= set(template.taints)


def awaits_devices(node: Node, template: NodeTemplate) -> bool:
    """Whether a young node's DRA drivers have yet to publish their ResourceSlices."""
    if not template.devices:
        return False
    return bool(unpublished(node.devices, template.devices)) or any(one.pool_incomplete for one in node.devices)


def settled(node: Node, template: NodeTemplate | None, now: float) -> Node:
    """The node as it will be once its agents have added their labels and devices, such as a CSI driver's zone."""
    if template is None or now - node.created >= SETTLING_TIME:
        return node
    devices = _missing_devices(node, template)
    # In a group that spans zones, the node's own zone says what the other zone labels will be.
    expected, zone = template.labels.get(ZONE), node.labels.get(ZONE)
    zonal = {key: zone for key, value in template.labels.items() if zone and value == expected and names_zone(key)}
    return replace(
        node,
        labels={**template.labels, **zonal, **node.labels},
        capacity={**node.capacity, **devices},
        allocatable={**node.allocatable, **devices},
    )


def is_rolled_back(info: NodeInfo, reservation: Reservation | None) -> bool:
    """Whether a node was added for a gang that was withdrawn, and is still empty. Such a node is removed at once."""
    return reservation is not None and not info.occupied and info.node.created >= reservation.since - CLOCK_SKEW


def _missing_devices(node: Node, template: NodeTemplate) -> dict[str, int]:
    return {
        name: count for name, count in template.allocatable.items() if "/" in name and not node.allocatable.get(name)
    }


def _reports_gpus(node: Node | NodeTemplate) -> bool:
    """Partitioned or shared GPUs go by other names, such as nvidia.com/mig-1g.5gb."""
    listed = any(count and name.startswith(_GPU_VENDORS) for name, count in node.allocatable.items())
    return listed or any(map(is_gpu, node.devices))


def is_young(node: Node, group: NodeGroup | None, settings: Settings, now: float) -> bool:
    own = group.options.max_node_startup_time if group else None
    return now - node.created < (settings.max_node_startup_time if own is None else own)
