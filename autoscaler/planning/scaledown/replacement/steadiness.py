"""Tracks which nodes' pods keep changing. A tighter packing of such nodes is soon undone, so it saves little."""

from collections.abc import Mapping

from autoscaler.model.replacement import Occupancy
from autoscaler.planning.context import PlanningContext

STEADY_AFTER = 6
"""A node is steady once its number of pods has not changed for this many times `--scale-down-unneeded-time`."""


def observe(context: PlanningContext) -> dict[str, Occupancy]:
    """A node that is seen for the first time counts as steady."""
    known, found = context.memory.progress.occupancy, {}
    for state in context.groups.values():
        for name in state.ready:
            pods = len(context.cluster.node_infos[name].pods)
            before = known.get(name) or Occupancy(pods)
            found[name] = before if before.pods == pods else Occupancy(pods, context.now)
    return found


def unsteady_nodes(context: PlanningContext, occupancy: Mapping[str, Occupancy]) -> set[str]:
    since = context.now - STEADY_AFTER * context.settings.scale_down_unneeded_time
    return {name for name, one in occupancy.items() if one.changed_at > since}
