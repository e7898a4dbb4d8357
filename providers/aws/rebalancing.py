"""Keeps AWS's AZRebalance process from ending nodes without a drain.

When one zone of a group has two instances more than another, that process launches an instance in the smaller zone
and ends one of its own choice in the larger. So the leader suspends the process. Until that has worked, which it never
does under upstream's IAM policy, instances are removed only from the zones that have the most.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Set
from typing import TYPE_CHECKING

from autoscaler.client.limiter import Priority
from autoscaler.provider import ProviderError, Refused
from providers.aws.session import Aws
from providers.aws.templates import EKS_GROUP_TAG

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

log = logging.getLogger(__name__)

PROCESS = "AZRebalance"
WOULD_UNBALANCE = "another zone has more instances, so AWS would rebalance and end one undrained; suspend AZRebalance"

_DRAINED_BY_OTHERS = (EKS_GROUP_TAG, "aws-node-termination-handler/managed")
"""Tags of groups whose nodes EKS or the Node Termination Handler drains before AWS ends them."""
_RETRY_AFTER = 60.0
_RETRY_REFUSED_AFTER = 3600.0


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


class Suspender:
    """Suspends the process, and spaces out its attempts. Only one thread at a time may call `suspend`."""

    def __init__(self, aws: Aws, clock: Callable[[], float] = time.monotonic) -> None:
        self._aws, self._clock = aws, clock
        self._next_attempt: dict[str, float] = {}

    def suspend(self, groups: Set[str]) -> bool:
        """Returns whether any group was changed."""
        self._next_attempt = {group: at for group, at in self._next_attempt.items() if at > self._clock()}
        changed = False
        for group in sorted(groups - self._next_attempt.keys()):
            pause = _RETRY_AFTER
            try:
                self._aws.write(
                    "suspend_processes", Priority.ACTION, AutoScalingGroupName=group, ScalingProcesses=[PROCESS]
                )
                log.info("Suspended %s in %s, so that AWS ends no node there without a drain", PROCESS, group)
                changed = True
            except ProviderError as error:
                log.warning("Cannot suspend %s in %s: %s", PROCESS, group, error)
                if isinstance(error, Refused):
                    pause = _RETRY_REFUSED_AFTER
            self._next_attempt[group] = self._clock() + pause
        return changed
