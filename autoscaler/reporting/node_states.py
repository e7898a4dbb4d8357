"""Sorts the reasons for which a node stays or goes into the few states that operators see."""

from typing import Literal

from autoscaler.model.reasons import Reason, ReasonCode

NodeState = Literal["leaving", "unneeded", "blocked", "staying"]

_LEAVING = frozenset({ReasonCode.LEAVING, ReasonCode.REHEARSED})
_WAITING = frozenset({ReasonCode.UNNEEDED, ReasonCode.COOLDOWN, ReasonCode.QUEUED})
# The node is needed or unmanaged. Any other reason blocks a node that might otherwise go.
_WANTED = frozenset(
    {
        ReasonCode.UNMANAGED,
        ReasonCode.UTILIZED,
        ReasonCode.GROUP_AT_MIN,
        ReasonCode.CLUSTER_MINIMUM,
        ReasonCode.STARTING,
        ReasonCode.NOT_EXAMINED,
        ReasonCode.NO_ROOM,
        ReasonCode.RECEIVES,
    }
)


def state_of(reason: Reason) -> NodeState:
    if reason.why in _LEAVING:
        return "leaving"
    if reason.why in _WAITING:
        return "unneeded"
    return "staying" if reason.why in _WANTED else "blocked"
