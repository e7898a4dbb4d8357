"""Tracks which nodes' pods keep changing. A tighter packing of such nodes is soon undone, so it saves little."""

from collections.abc import Mapping
from typing import TypeVar

from autoscaler.model.replacement import Churn, WatchedCount
from autoscaler.planning.context import PlanningContext

STEADY_AFTER = 6
"""A number of pods is steady once it has not changed for this many times `--scale-down-unneeded-time`."""
UNSTEADY_WEIGHT = 5
"""An eviction from a node whose pods keep changing must save this many times as much, as the saving will not last."""
EMPTYING_WEIGHT = 20
"""Applies instead while avoided nodes are losing pods. Demand is then falling, and frees nodes without evictions."""

_Key = TypeVar("_Key")


def observe(context: PlanningContext) -> Churn:
    known, cluster = context.memory.progress.churn, context.cluster
    ready = (name for state in context.groups.values() for name in state.ready)
    pods = {name: len(cluster.node_infos[name].pods) for name in ready}
    controllers = cluster.controllers.items()
    replicas = {owner: one.replicas for owner, one in controllers if owner.kind == "ReplicaSet" and one.replicas}
    # After a start, everything counts as steady. A node or ReplicaSet that comes later has just got its pods.
    first_seen = context.now if known.pods else 0.0
    return Churn(
        _updated(known.pods, pods, context.now, first_seen), _updated(known.replicas, replicas, context.now, first_seen)
    )


def eviction_weights(context: PlanningContext, churn: Churn) -> dict[str, int]:
    """By node: how many times the usual saving an eviction from it must bring. Steady nodes are left out.

    A node with pods of a ReplicaSet that is being scaled is not steady, even if its own pods have stayed. Deletion
    costs have merely sent the changes to other nodes so far.
    """
    wait, node_infos = context.settings.scale_down_unneeded_time, context.cluster.node_infos
    avoided = (churn.pods[name] for name in context.memory.progress.avoided if name in churn.pods)
    is_emptying = any(one.changed_at > context.now - wait for one in avoided)
    lately = context.now - STEADY_AFTER * wait
    scaled = {owner for owner, one in churn.replicas.items() if one.changed_at > lately}
    unsteady = (
        name
        for name, one in churn.pods.items()
        if one.changed_at > lately or (scaled and any(pod.owner in scaled for pod in node_infos[name].pods))
    )
    return dict.fromkeys(unsteady, EMPTYING_WEIGHT if is_emptying else UNSTEADY_WEIGHT)


def _updated(
    known: Mapping[_Key, WatchedCount], counts: Mapping[_Key, int], now: float, first_seen: float
) -> dict[_Key, WatchedCount]:
    found = {}
    for key, count in counts.items():
        before = known.get(key) or WatchedCount(count, first_seen)
        found[key] = before if before.count == count else WatchedCount(count, now)
    return found
