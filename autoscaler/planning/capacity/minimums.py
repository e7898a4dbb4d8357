"""The nodes that groups need to reach their minimum sizes, whether or not any pod is pending."""

from collections.abc import Mapping

from autoscaler.model.health import Problem
from autoscaler.model.plan import GroupState
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.limits import SizeLimits


def to_reach_minimums(context: PlanningContext, decisions: Decisions) -> Mapping[str, int]:
    """The number of nodes to add, by group. Reports what keeps a group from its scheduled minimum."""
    small = [state for state in context.groups.values() if state.target < _enforced_minimum(context, state)]
    if not small:
        return {}
    limits = SizeLimits(context)
    for state in small:
        limits.add(state.id, min(_enforced_minimum(context, state) - state.target, limits.headroom(state)))
        if state.peak and state.target + limits.added[state.id] < state.peak.nodes:
            message = f"it cannot reach its scheduled minimum of {state.peak.nodes}: {limits.why_full(state)}"
            decisions.problems.append(Problem(state.id, message))
    return +limits.added


def _enforced_minimum(context: PlanningContext, state: GroupState) -> int:
    """An ordinary minimum only stops scale-down, unless a flag enforces it. A scheduled one always adds nodes."""
    if context.settings.enforce_node_group_min_size:
        return state.group.min
    return state.peak.nodes if state.peak else 0
