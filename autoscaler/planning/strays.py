"""Busy Nodes that match no instance, but may run on one that seems never to have joined.

A Node is matched by its provider id. If that is missing or wrong, ending the instance would end its pods undrained.
"""

from collections.abc import Sequence

from autoscaler.model.groups import Instance, InstanceState
from autoscaler.model.nodes import INSTANCE_TYPE, Node, NodeTemplate

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_CLOCK_SKEW = 60.0


def possible_node(
    instance: Instance, awaited_since: float, template: NodeTemplate | None, strays: Sequence[Node]
) -> Node | None:
    """The first of the busy Nodes in no group that cannot be told apart from this instance's."""
    if instance.state in (InstanceState.FAILED, InstanceState.DELETING) or instance.node_name:
        return None
    for node in strays:
        is_new = node.created >= awaited_since - _CLOCK_SKEW
        if _is_of_kind(node, template) and (is_new or not _is_other_machine(node, instance)):
            return node
    return None


def _is_of_kind(node: Node, template: NodeTemplate | None) -> bool:
    expected = template.labels if template else {}
    if _CONTROL_PLANE in node.labels and _CONTROL_PLANE not in expected:
        return False
    actual_type, expected_type = node.labels.get(INSTANCE_TYPE), expected.get(INSTANCE_TYPE)
    return not (actual_type and expected_type) or actual_type == expected_type


def _is_other_machine(node: Node, instance: Instance) -> bool:
    """Whether the Node has a provider id and the instance has none yet, or one of the same form with another name."""
    if not (node.provider_id and instance.provider_id):
        return bool(node.provider_id)
    ours, theirs = instance.provider_id.lower().split("/"), node.provider_id.lower().split("/")
    return (ours[0], len(ours)) == (theirs[0], len(theirs)) and ours[-1] != theirs[-1]
