"""Finds the nodes that are due for replacement: on request, by drift, by age, or for a planned consolidation."""

from msgspec.structs import replace

from autoscaler.model.health import Problem
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.replacement import REPLACE_ANNOTATION, Cause, Due, Replacement
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.scaledown.eligibility import Eligibility

NEARLY_EXPIRED = 0.1
LONGEST_NOTICE = 3600.0
"""During a roll, a node takes no drained pods in this last share of its life, for at most this many seconds."""


def find_due(eligibility: Eligibility) -> Decisions:
    """Also drops from each replacement the nodes that are gone or no longer due, as when the brake is pulled."""
    context, decisions = eligibility.context, Decisions(eligibility.context)
    all_stay = eligibility.why_all_stay
    if all_stay and all_stay.why is ReasonCode.OUT_OF_REACH:
        return decisions
    active = [state for state in context.groups.values() if not (all_stay or context.pause_of(state.group))]
    expires_at = {name: at for state in context.groups.values() for name, at in _expiry_times(context, state).items()}
    due: dict[str, Due] = {}
    for state in active:
        due |= _due_in(context, state, expires_at, decisions)
    if due:
        due = _nearly_expired(context, active, expires_at) | due
    decisions.wake_at(min((at for at in expires_at.values() if at > context.now), default=None))

    may_consolidate = {state.id for state in active if context.settings.consolidate}

    def still_applies(replacement: Replacement, name: str) -> bool:
        if replacement.cause is not Cause.CONSOLIDATED:
            return name in due and due[name].cause is not Cause.INTERRUPTED
        state = context.group_of.get(name)
        is_there = state is not None and state.id in may_consolidate and name not in state.deleting
        return is_there and name not in context.interrupted and not (replacement.queued and name in due)

    replacements = []
    for one in context.memory.durable.replacements:
        if nodes := tuple(name for name in one.nodes if still_applies(one, name)):
            replacements.append(replace(one, nodes=nodes))
            due = dict.fromkeys(nodes, Due(one.cause)) | due
    decisions.durable = replace(decisions.durable, replacements=tuple(replacements))
    no_longer_due = decisions.progress.due.keys() - due.keys()
    avoided = tuple(name for name in decisions.progress.avoided if name not in no_longer_due)
    decisions.progress = replace(decisions.progress, due=due, expires_at=expires_at, avoided=avoided)
    return decisions


def steer_away(eligibility: Eligibility) -> Decisions:
    """Due nodes get the soft taint, and the nodes that are to take their pods lose it, so that no pod moves twice."""
    decisions, progress = Decisions(eligibility.context), eligibility.context.memory.progress
    if progress.due:
        others = [name for name in progress.avoided if name not in progress.due and name in eligibility.context.usable]
        if eligibility.being_replaced:
            others = [name for name in others if not eligibility.relocation.guest(name)]
        decisions.progress = replace(progress, avoided=(*progress.due, *others))
    return decisions


def _due_in(
    context: PlanningContext, state: GroupState, expires_at: dict[str, float], decisions: Decisions
) -> dict[str, Due]:
    node_infos, due = context.cluster.node_infos, {}
    for name in (*state.ready, *state.unready):
        request = node_infos[name].node.annotations.get(REPLACE_ANNOTATION, "false")
        if request != "false" and (request := request.strip().lower()) not in ("true", "false"):
            problem = f'its annotation {REPLACE_ANNOTATION} is neither "true" nor "false", and is ignored'
            decisions.problems.append(Problem(f"node {name}", problem))
        if name in context.interrupted:
            due[name] = Due(Cause.INTERRUPTED, context.interrupted[name])
        elif request == "true":
            due[name] = Due(Cause.REQUESTED)
        elif context.settings.replace_drifted_nodes and (drift := state.members[name].drift):
            due[name] = Due(Cause.DRIFTED, drift)
        elif name in expires_at and expires_at[name] <= context.now:
            due[name] = Due(Cause.EXPIRED, at=expires_at[name])
    return due


def _max_age(context: PlanningContext, state: GroupState) -> float:
    own = state.group.lifecycle.max_node_age
    return context.settings.max_node_age if own is None else own


def _expiry_times(context: PlanningContext, state: GroupState) -> dict[str, float]:
    if (age := _max_age(context, state)) <= 0:
        return {}
    nodes = (context.cluster.node_infos[name].node for name in state.members)
    return {node.name: node.created + age for node in nodes if node.created}


def _nearly_expired(context: PlanningContext, states: list[GroupState], expires_at: dict[str, float]) -> dict[str, Due]:
    """Nodes that were made together expire within moments of each other, and must not take each other's pods."""
    nearly: dict[str, Due] = {}
    for state in states:
        if notice := min(NEARLY_EXPIRED * _max_age(context, state), LONGEST_NOTICE):
            soon = (name for name in state.ready if 0 < expires_at.get(name, 0.0) - context.now <= notice)
            nearly |= {name: Due(Cause.EXPIRED, at=expires_at[name]) for name in soon}
    return nearly
