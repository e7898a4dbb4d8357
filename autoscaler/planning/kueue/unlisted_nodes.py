"""Nodes that no provider lists just now, but that are probably a group's.

A group counts towards a quota at its maximum, and a node outside any group counts on top of that. Taking a group's
node for an outside one would raise the quota for a moment, and Kueue does not take back what it admits meanwhile.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.readiness import CLOCK_SKEW

LISTING_LAG = 300.0
"""The longest that a Node is taken to exist before its provider lists it, or after it has stopped listing it."""


@dataclass(frozen=True)
class Unlisted:
    """Each field maps the name of a node to its presumed group."""

    joining: Mapping[str, str]
    """Nodes that registered while a group was waiting for a node."""
    former: Mapping[str, str]
    """Nodes whose machine is already gone, or whose group cannot be read."""


def unlisted_members(context: PlanningContext, decisions: Decisions) -> Unlisted:
    return Unlisted(_joining(context), _former(context, decisions))


def _joining(context: PlanningContext) -> dict[str, str]:
    waits = [
        (since, state.id)
        for state in context.groups.values()
        if state.awaited or state.given_up
        for since in (*context.recall(state.id).awaited.values(), *(at for at, _ in context.recall(state.id).unfilled))
    ]
    if not waits:
        return {}
    since, group = min(waits)
    earliest = max(since - CLOCK_SKEW, context.now - LISTING_LAG)
    return {name: group for name in context.unmanaged if context.cluster.node_infos[name].node.created >= earliest}


def _former(context: PlanningContext, decisions: Decisions) -> dict[str, str]:
    listed_before, missing_before = context.memory.transient.members, context.memory.transient.former_members
    missing: dict[str, tuple[str, float]] = {}
    for name in context.unmanaged:
        if name in listed_before:
            group, since = listed_before[name], context.now
        elif name in missing_before:
            group, since = missing_before[name]
        else:
            continue
        if group in context.snapshot.faulty or (group in context.groups and context.now < since + LISTING_LAG):
            missing[name] = group, since
    members = {name: state.id for name, state in context.group_of.items()}
    decisions.transient = replace(decisions.transient, members=members, former_members=missing)
    return {name: group for name, (group, _) in missing.items()}
