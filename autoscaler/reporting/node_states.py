"""Sorts the reasons for which a node stays or goes into the few states that operators see."""

from typing import Literal

from autoscaler.model.reasons import Reason, ReasonCode

NodeState = Literal["leaving", "unneeded", "blocked", "staying"]

_LEAVING = frozenset(
    {
        ReasonCode.LEAVING,
        ReasonCode.REHEARSED,
        ReasonCode.INTERRUPTED,
        ReasonCode.INTERRUPTED_ROOM_COMING,
        ReasonCode.INTERRUPTED_NO_ROOM,
        ReasonCode.AWAITS_ROOM,
        ReasonCode.AWAITS_TAINTS,
    }
)
_WAITING = frozenset({ReasonCode.UNNEEDED, ReasonCode.COOLDOWN, ReasonCode.QUEUED})
# The node is needed or unmanaged. Any other reason blocks a node that might otherwise go.
_WANTED = frozenset(
    {
        ReasonCode.UNMANAGED,
        ReasonCode.UTILIZED,
        ReasonCode.GROUP_AT_MIN,
        ReasonCode.SCHEDULED_MIN,
        ReasonCode.CLUSTER_MINIMUM,
        ReasonCode.STARTING,
        ReasonCode.NOT_EXAMINED,
        ReasonCode.NO_ROOM,
        ReasonCode.RECEIVES,
        ReasonCode.PREFERENCE,
        ReasonCode.KEEPS_GPU_NODE,
        ReasonCode.SMALL_SAVING,
        ReasonCode.NOTHING_CHEAPER,
        ReasonCode.CHEAPER_UNAVAILABLE,
        ReasonCode.PRICES_DIFFER,
        ReasonCode.MOVED_RECENTLY,
        ReasonCode.NOT_SETTLED,
        ReasonCode.REPLACEMENT,
    }
)


def state_of(reason: Reason) -> NodeState:
    if reason.why in _LEAVING:
        return "leaving"
    if reason.why in _WAITING:
        return "unneeded"
    return "staying" if reason.why in _WANTED else "blocked"
