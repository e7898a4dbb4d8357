"""Machines that are being deleted and still fill a replica, and how a group gets new nodes beside them.

A MachineSet makes no Machine in place of one that it is deleting. If that deletion waits for a pending pod, as under a
disruption budget, neither ever ends. So the target is raised past such a machine, and the extra replica is given back.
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
"""The same for any other machine, such as one that a health check is replacing."""
STUCK_AFTER = 60.0
"""Seconds after a raise from which a machine that is still there is unlikely to go in the next moment."""


@dataclass(frozen=True)
class SlowDeletions:
    within_target: int = 0
    """Places in the target for which no node is coming."""
    over_target: int = 0
    """Further places that a raise has to pass before it makes a machine."""
    not_yet_slow: int = 0
    """Places in the target whose node is expected, but whose clock starts only once the old machine has gone."""
    never_usable: frozenset[str] = frozenset()
    """Those that were deleted on their way to a usable Node. They are in no count until they are given up."""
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
    """None once they are given back, someone else has raised the target, or machines have been made for them."""
    return replace(extra, target=target) if extra.needed < target <= extra.target and group.unfilled(target) else None


def give_back(group: NodeGroup, slow: SlowDeletions, extra: ExtraReplicas | None, now: float) -> Withdraw | None:
    """Lowering the target names no machine, so it is done only beside deletions that are stuck.

    The machine that is made after a quicker one is left to scale-down. Were it withdrawn while it boots, it could join
    and take pods before a slow controller ends it.
    """
    if not extra or now < extra.since + STUCK_AFTER or group.unfilled(group.target) != slow.within_target:
        return None
    count = min(slow.within_target, group.target - max(extra.needed, group.min))
    return Withdraw(group, unfilled=count) if count > 0 else None
