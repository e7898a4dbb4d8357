"""Finds Nodes that have pods and match no instance, but may run on an instance that seems never to have joined.

Nodes are matched by provider id. If that id is missing or wrong, deleting the instance would kill pods undrained.
"""

from collections.abc import Sequence

from autoscaler.model.groups import Instance, InstanceState
from autoscaler.model.nodes import INSTANCE_TYPE, Node, NodeTemplate

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_WITHOUT_MACHINE = {"type": "virtual-kubelet", "eks.amazonaws.com/compute-type": "fargate"}
_CLOCK_SKEW = 60.0


def possible_node(
    instance: Instance, awaited_since: float, template: NodeTemplate | None, unmatched: Sequence[Node]
) -> Node | None:
    """The first of the unmatched Nodes that could be running on this instance."""
    if instance.state in (InstanceState.FAILED, InstanceState.DELETING) or instance.node_name:
        return None
    for node in unmatched:
        if _is_of_kind(node, template) and not _is_other_machine(node, instance, awaited_since):
            return node
    return None


def _is_of_kind(node: Node, template: NodeTemplate | None) -> bool:
    if _WITHOUT_MACHINE.items() & node.labels.items():
        return False
    expected = template.labels if template else {}
    if _CONTROL_PLANE in node.labels and _CONTROL_PLANE not in expected:
        return False
    actual_type, expected_type = node.labels.get(INSTANCE_TYPE), expected.get(INSTANCE_TYPE)
    return not (actual_type and expected_type) or actual_type == expected_type


def _is_other_machine(node: Node, instance: Instance, awaited_since: float) -> bool:
    """Whether the Node's provider id names another machine, or the Node is too old for an instance without an id."""
    if not node.provider_id:
        return False
    if not instance.provider_id:
        return node.created < awaited_since - _CLOCK_SKEW
    ours, theirs = instance.provider_id.lower().split("/"), node.provider_id.lower().split("/")
    # A number, as in an Azure scale set, names a machine only together with what comes before it.
    name = slice(-3 if ours[-1].isdigit() else -1, None)
    return ours[0] == theirs[0] and ours[name] != theirs[name]
