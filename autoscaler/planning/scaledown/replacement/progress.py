"""Follows each replacement that has started: it waits for room, may be drained, or is abandoned."""

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.memory import Backoff, RemovalStep
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause, Replacement
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaledown.disruption import why_closed
from autoscaler.planning.scaledown.eligibility import Eligibility

LONGEST_BACKOFF = 86400.0
TAINT_PATIENCE = 30.0
"""Seconds for which a drain waits for the soft taints. They are only a hint, and their writes may keep failing."""
NEXT_LOOP = 0.5
_FAILURE_CODE = "replacementIncomplete"


def follow_replacements(eligibility: Eligibility) -> Decisions:
    """Abandons the replacements that cannot be finished. Their new nodes are then left to plain scale-down."""
    context, decisions = eligibility.context, Decisions(eligibility.context)
    for event in context.snapshot.activity.events:
        if event.kind is EventKind.REMOVED and event.cause in tuple(Cause) and event.group in context.groups:
            decisions.remember(event.group, replace_backoff=None)
    going_on, floors = [], cache(lambda: eligibility.floors(with_replacements=False))
    for replacement in context.memory.durable.replacements:
        if replacement.queued or not (found := _why_abandon(eligibility, replacement, floors)):
            going_on.append(replacement)
            continue
        node, reason, is_failure = found
        # The other nodes of a set go on, since its new nodes are paid for. Each is checked in the next loop.
        if others := tuple(name for name in replacement.nodes if name != node):
            going_on.append(replace(replacement, nodes=others))
            decisions.wake_at(context.now + NEXT_LOOP)
        group, uid = context.group_of[node].id, context.cluster.node_infos[node].node.uid
        kind, cause = EventKind.REPLACEMENT_ABANDONED, replacement.cause
        decisions.record(Event(kind, context.now, group, (node,), cause=cause, reason=reason, node_uid=uid))
        if is_failure:
            decisions.remember(group, replace_backoff=_backed_off(context, group, node))
    decisions.durable = replace(decisions.durable, replacements=tuple(going_on))
    return decisions


def why_not_ready(eligibility: Eligibility, replacement: Replacement, node: str) -> Reason | None:
    """What the drain of one of a replacement's nodes is waiting for, besides the rules of every drain."""
    context, state = eligibility.context, eligibility.context.group_of[node]
    stranded = eligibility.relocation.stranded.get(node)
    staying = [name for name in state.ready if name != node and name not in context.memory.progress.removals]
    needed = {*(replacement.groups if stranded else ()), *([state.id] if len(staying) < state.group.min else ())}
    if growing := sorted(filter(context.is_growing, needed)):
        expected = replacement.since + max(map(context.boot_time, growing))
        return Reason(ReasonCode.AWAITS_ROOM, ", ".join(growing), until=expected if expected > context.now else 0.0)
    patience_ends = replacement.since + TAINT_PATIENCE
    has_pods_to_steer = context.cluster.node_infos[node].occupied and not stranded
    if has_pods_to_steer and context.now < patience_ends and eligibility.wrongly_tainted - {node}:
        return Reason(ReasonCode.AWAITS_TAINTS, until=patience_ends)
    return stranded


def _why_abandon(
    eligibility: Eligibility, replacement: Replacement, floors: Callable[[], SizeLimits]
) -> tuple[str, Reason, bool] | None:
    """A node that cannot be replaced after all, the reason, and whether it is a failure that calls for a back-off."""
    context, removals = eligibility.context, eligibility.context.memory.progress.removals
    for name in replacement.nodes:
        if name in removals and removals[name].step is RemovalStep.RELEASING:
            return name, Reason(ReasonCode.WRITE_FAILED, "its drain was given up"), True
    # While pods are moving, room and budgets come and go, so nothing is concluded from them.
    is_settled = not any(one.pods and one.step is not RemovalStep.RELEASING for one in removals.values())
    is_settled = is_settled and not any(map(context.is_growing, replacement.groups))
    waiting = [name for name in replacement.nodes if name not in removals]
    for name in waiting:
        info, state = context.cluster.node_infos[name], context.group_of[name]
        closed = why_closed(context, state) if info.occupied else None
        if reason := eligibility.exclusion(info) or eligibility.blocker(info) or closed:
            return name, reason, False
        if not is_settled:
            continue
        if reason := floors().why_needed(state, info.node):
            return name, _failed_launch(context, replacement) or reason, False
        last_progress = max(replacement.since, context.last_removal)
        booting = max(map(context.boot_time, replacement.groups), default=0.0)
        is_overdue = context.now > last_progress + booting + context.option(state.group, "max_node_provision_time")
        if is_overdue and (reason := eligibility.obstacle(info, state)):
            return name, reason, True
    stranded = [eligibility.relocation.stranded.get(name) for name in waiting] if is_settled else []
    if stranded and all(stranded) and (reason := stranded[0]):
        return waiting[0], _failed_launch(context, replacement) or reason, _bought_in_vain(eligibility, replacement)
    return None


def _failed_launch(context: PlanningContext, replacement: Replacement) -> Reason | None:
    """A group that failed has a back-off of its own, which holds up no other group."""
    states = (context.groups[group] for group in replacement.groups if group in context.groups)
    return next((state.cannot_grow for state in states if state.backoff), None)


def _bought_in_vain(eligibility: Eligibility, replacement: Replacement) -> bool:
    """Whether a new node came and is of no use. If other pods have taken it, another attempt can succeed."""
    context, node_infos = eligibility.context, eligibility.context.cluster.node_infos
    states = (context.groups[group] for group in replacement.groups if group in context.groups)
    new = (name for state in states for name in state.ready if node_infos[name].node.created >= replacement.since // 1)
    empty = [name for name in new if not node_infos[name].occupied]
    if replacement.cause is Cause.CONSOLIDATED:
        return bool(empty)
    return not all(map(eligibility.relocation.guest, empty))


def _backed_off(context: PlanningContext, group: str, node: str) -> Backoff:
    """The back-off doubles until a replacement succeeds, because we may not see what makes them fail."""
    before = context.recall(group).replace_backoff
    previous = before.duration if before and context.now < before.until + LONGEST_BACKOFF else None
    first = max(context.settings.scale_down_delay_after_failure, context.settings.scan_interval)
    duration = next_backoff(previous, first, LONGEST_BACKOFF)
    return Backoff(Failure(_FAILURE_CODE, node), context.now, context.now + duration, duration)
