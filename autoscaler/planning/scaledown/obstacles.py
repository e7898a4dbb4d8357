"""Lists every obstacle to a node's removal, so that an operator need not discover them one at a time."""

from msgspec.structs import replace

from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.scaledown.eligibility import Eligibility


def with_other_obstacles(first: Reason | None, info: NodeInfo, eligibility: Eligibility) -> Reason | None:
    """`first`, the reason that holds a node, with everything else that would still hold it. None stays None."""
    if first is None or not info.occupied:
        return first
    rules, state = eligibility.rules, eligibility.context.group_of[info.node.name]
    found = [eligibility.blocker(info), *rules.blockers(info), eligibility.hold(info, state)]
    found += (rules.obstacle([pod]) for pod in rules.pods_to_drain(info))
    others = dict.fromkeys(reason for reason in found if reason and reason != first)
    return replace(first, others=tuple(others))
