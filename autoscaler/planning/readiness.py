"""Whether a node can be used now, soon, or not at all."""

from enum import Enum, auto

from autoscaler.model.groups import NodeGroup
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.snapshot import Host
from autoscaler.model.units import gpu_count
from autoscaler.planning.taints import is_startup, lasting
from autoscaler.settings import Settings

SETTLING_TIME = 90.0
"""How long an empty node that we waited for may differ from its template before the difference is believed."""


class Condition(Enum):
    READY = auto()
    STARTING = auto()
    UNREADY = auto()


def condition_of(node: Node, settings: Settings, now: float, group: NodeGroup | None = None) -> Condition:
    lacks_gpu = group is not None and group.gpu_label in node.labels and not gpu_count(node.allocatable)
    if node.ready and not lacks_gpu and not (node.taints and any(is_startup(one, settings) for one in node.taints)):
        return Condition.READY
    return Condition.STARTING if _is_young(node, group, settings, now) else Condition.UNREADY


def is_unfinished(
    host: Host, group: NodeGroup, template: NodeTemplate, awaited: bool, settings: Settings, now: float
) -> bool:
    """A node can be Ready before its device plugins have reported, or before an agent has lifted its taint."""
    node = host.node
    if not _is_young(node, group, settings, now):
        return False
    if gpu_count(template.allocatable) and not gpu_count(node.allocatable):
        return True
    if not awaited or host.occupied or now - node.created >= SETTLING_TIME:
        return False
    lacks_devices = any("/" in name and not node.allocatable.get(name) for name in template.allocatable)
    return lacks_devices or not set(lasting(node.taints, settings)) <= set(template.taints)


def _is_young(node: Node, group: NodeGroup | None, settings: Settings, now: float) -> bool:
    own = group.options.max_node_startup_time if group else None
    return now - node.created < (settings.max_node_startup_time if own is None else own)
