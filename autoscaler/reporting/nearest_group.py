"""Orders the reasons that rule groups out for a pod, so that the group that comes nearest to taking it is first."""

from autoscaler.model.plan import Verdict
from autoscaler.model.reasons import Reason, ReasonCode

# The reasons for which a group does not grow, although the pod would fit its nodes.
_HELD_BACK = frozenset(
    {
        ReasonCode.GROUP_AT_MAX,
        ReasonCode.SLOW_DELETION,
        ReasonCode.CONFLICTING,
        ReasonCode.CLUSTER_LIMIT,
        ReasonCode.BACKED_OFF,
        ReasonCode.GROUP_UNHEALTHY,
        ReasonCode.PAUSED,
        ReasonCode.FRUITLESS,
    }
)


def nearest_first(verdict: Verdict) -> list[tuple[Reason, tuple[str, ...]]]:
    return sorted(verdict.ruled_out, key=lambda entry: (*_distance(entry[0]), -len(entry[1])))


def _distance(reason: Reason) -> tuple[bool, bool, float, int]:
    """Groups that the pod fits are nearest, then those that it selects, then those that lack the least room."""
    obstacles = reason.obstacles
    is_unselected = any(one.why is ReasonCode.NODE_AFFINITY for one in obstacles)
    lacking = (1 - one.have / one.need for one in obstacles if one.why is ReasonCode.INSUFFICIENT)
    return reason.why not in _HELD_BACK, is_unselected, max(lacking, default=0.0), len(obstacles)
