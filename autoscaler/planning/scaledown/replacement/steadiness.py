"""Tracks which nodes' pods keep changing. A tighter packing of such nodes is soon undone, so it saves little."""

from collections.abc import Mapping

from autoscaler.model.replacement import Occupancy
from autoscaler.planning.context import PlanningContext

STEADY_AFTER = 6
"""A node is steady once its number of pods has not changed for this many times `--scale-down-unneeded-time`."""
UNSTEADY_WEIGHT = 5
"""An eviction from a node whose pods keep changing must save this many times as much, as the saving will not last."""
EMPTYING_WEIGHT = 20
"""Applies instead while avoided nodes are losing pods. Demand is then falling, and frees nodes without evictions."""


def observe(context: PlanningContext) -> dict[str, Occupancy]:
    """After a start, all nodes count as steady. A node that comes later has just got its pods."""
    known, found = context.memory.progress.occupancy, {}
    for state in context.groups.values():
        for name in state.ready:
            pods = len(context.cluster.node_infos[name].pods)
            before = known.get(name) or Occupancy(pods, context.now if known else 0.0)
            found[name] = before if before.pods == pods else Occupancy(pods, context.now)
    return found


def eviction_weights(context: PlanningContext, occupancy: Mapping[str, Occupancy]) -> dict[str, int]:
    """By node: how many times the usual saving an eviction from it must bring. Steady nodes are left out."""
    wait = context.settings.scale_down_unneeded_time
    avoided = (occupancy[name] for name in context.memory.progress.avoided if name in occupancy)
    is_emptying = any(one.changed_at > context.now - wait for one in avoided)
    weight = EMPTYING_WEIGHT if is_emptying else UNSTEADY_WEIGHT
    return {name: weight for name, one in occupancy.items() if one.changed_at > context.now - STEADY_AFTER * wait}
