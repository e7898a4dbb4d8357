"""Machines that are being deleted and still fill a replica, and how a group gets new nodes beside them.

A MachineSet makes no Machine in place of one that it is deleting. If that deletion waits for a pending pod, as under a
disruption budget, both wait forever. So the target is raised past the machine, and the extra replica is given back.
"""

from collections.abc import Set
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.model.groups import NodeGroup
from autoscaler.model.memory import ExtraReplicas, GroupMemory
from autoscaler.model.plan import Withdraw

SLOW_DRAIN = 10.0
"""Seconds after which the deletion of a machine with a ready Node counts as slow. Its drain may need a new node."""
SLOW_DELETION = 30.0
"""The same for a machine without a ready Node, such as one that a health check is replacing."""
STUCK_AFTER = 60.0
"""Seconds after a scale-up at which a deletion that has still not finished counts as stuck."""


@dataclass(frozen=True)
class SlowDeletions:
    within_target: int = 0
    """Replicas in the target that a slow deletion fills, so that no node is coming for them."""
    over_target: int = 0
    """Slow deletions beyond the target. The target must rise past them before a machine is made."""
    not_yet_slow: int = 0
    """Replicas whose node is expected, but whose provision time starts only once the old machine has gone."""
    never_usable: frozenset[str] = frozenset()
    """Instances deleted before their Node became usable. They are left out of the counts above until given up."""
    next_change: float | None = None


def find_slow(group: NodeGroup, target: int, draining: Set[str], memory: GroupMemory, now: float) -> SlowDeletions:
    """`draining` are the ids of the deleted instances whose Node is still ready."""
    slow_at = {
        one.id: one.deleting_since + (SLOW_DRAIN if one.id in draining else SLOW_DELETION)
        for one in group.instances
        if one.holds_replica
    }
    if not slow_at:
        return SlowDeletions()
    slow = {name for name, at in slow_at.items() if now >= at}
    unusable = frozenset(name for name in slow_at if name in memory.replaced or memory.expects(name))
    held, unfilled = len(slow - unusable), group.unfilled(target)
    within = min(held, unfilled)
    not_yet_slow = min(len(slow_at.keys() - slow - unusable), unfilled - within)
    next_change = min((at for at in slow_at.values() if at > now), default=None)
    return SlowDeletions(within, held - within, not_yet_slow, unusable & slow, next_change)


def after_raise(
    extra: ExtraReplicas | None, slow: SlowDeletions, before: int, after: int, now: float
) -> ExtraReplicas | None:
    """The part of a raised target that only makes up for slow deletions."""
    needed = max(extra.needed if extra else before, after - slow.within_target - slow.over_target)
    return ExtraReplicas(needed, after, now) if needed < after else None


def still_extra(extra: ExtraReplicas, group: NodeGroup, target: int) -> ExtraReplicas | None:
    """Updates the extra replicas. None once they are given back or have machines, or someone else raised the target."""
    return replace(extra, target=target) if extra.needed < target <= extra.target and group.unfilled(target) else None


def give_back(group: NodeGroup, slow: SlowDeletions, extra: ExtraReplicas | None, now: float) -> Withdraw | None:
    """Withdraws the extra replicas, but only while the deletions that they make up for are stuck.

    Lowering the target names no machine. After a quicker deletion the extra machine may be booting, and could join and
    take pods before a slow controller deletes it, so that machine is left to scale-down.
    """
    if not extra or now < extra.since + STUCK_AFTER or group.unfilled(group.target) != slow.within_target:
        return None
    count = min(slow.within_target, group.target - max(extra.needed, group.min))
    return Withdraw(group, unfilled=count) if count > 0 else None
