"""Reports each new interruption notice once, and has other groups preferred to the node's own for a while."""

from collections.abc import Mapping

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.nodes import DELETION_TAINT
from autoscaler.model.plan import GroupState
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.notices import ASG_TERMINATION

AVOIDED_FOR = 600.0
"""Seconds. A cloud that takes one spot machine back is short of that kind, and likely to take a new one too."""


def record_notices(context: PlanningContext, states: Mapping[str, GroupState], decisions: Decisions) -> None:
    noticed = set()
    for name, notice in sorted(context.interrupted.items()):
        node = context.cluster.node_infos[name].node
        noticed.add(node.uid)
        is_our_removal = notice == ASG_TERMINATION and node.taint(DELETION_TAINT)
        if node.uid in decisions.durable.notices or is_our_removal:
            continue
        group = next((state.id for state in states.values() if name in state.members), "")
        decisions.record(Event(EventKind.INTERRUPTED, context.now, group, (name,), cause=notice, node_uid=node.uid))
        if group and notice != ASG_TERMINATION:
            decisions.remember(group, interrupted_at=context.now)
    decisions.durable = replace(decisions.durable, notices=frozenset(noticed))


def with_avoidance(state: GroupState, now: float, decisions: Decisions) -> GroupState:
    """The state with the time until which the group is avoided. An interruption from before that is forgotten."""
    interrupted_at = decisions.recall(state.id).interrupted_at
    if not interrupted_at:
        return state
    if now < interrupted_at + AVOIDED_FOR:
        return replace(state, avoided_until=interrupted_at + AVOIDED_FOR)
    decisions.remember(state.id, interrupted_at=0.0)
    return state
