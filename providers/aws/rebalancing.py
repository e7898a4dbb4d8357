"""Keeps AWS's AZRebalance process from ending nodes without a drain.

When one zone of a group has two instances more than another, that process launches an instance in the smaller zone
and ends one of its own choice in the larger. Unless the operator has suspended the process,
instances are therefore removed only from the zones that have the most.
"""

from collections import Counter
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING

from providers.aws.node_templates import EKS_GROUP_TAG

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

PROCESS = "AZRebalance"
WOULD_UNBALANCE = "its zone is not the largest, so AWS would rebalance and end a node undrained; suspend AZRebalance"

_DRAINED_BY_OTHERS = (EKS_GROUP_TAG, "aws-node-termination-handler/managed")
"""Tags of groups whose nodes EKS or the Node Termination Handler drains before AWS ends them."""


def rebalances_undrained(found: "AutoScalingGroupTypeDef", tags: Mapping[str, str], suspended: Set[str]) -> bool:
    drained = any(tag in tags for tag in _DRAINED_BY_OTHERS)
    return len(found["AvailabilityZones"]) > 1 and PROCESS not in suspended and not drained


def removable(zones: Mapping[str, str]) -> set[str]:
    """Given each instance's zone, the instances of which any one can go without making the zones more uneven."""
    counts = Counter(zones.values())
    most = max(counts.values(), default=0)
    return {instance for instance, zone in zones.items() if counts[zone] == most}


def removal_order(zones: Mapping[str, str], wanted: Set[str]) -> list[str]:
    """As many of the wanted instances as can go, one after another. Those without a zone can always go."""
    order, left = sorted(wanted - zones.keys()), dict(zones)
    while candidates := removable(left) & wanted:
        order.append(min(candidates))
        del left[order[-1]]
    return order
