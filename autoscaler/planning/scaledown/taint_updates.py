"""Brings our taints and annotations on each Node into line with the plan.

Actual state is compared with desired state, so whatever a crash or a failed write left behind is corrected too.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.memory import RemovalStep, SentTaintUpdate
from autoscaler.model.nodes import (
    AVOID_TAINT,
    CANDIDATE_TAINT,
    CORDON_TAINT,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
    Node,
)
from autoscaler.model.plan import TaintUpdate
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions

FOREIGN_TAINT_TIMEOUT = 300.0
"""Seconds after which we lift a deletion taint that another autoscaler left on a node of our groups."""
ORPHAN_TAINT_TIMEOUT = 900.0
"""Seconds after which we lift our deletion taint from a node that has left its group but is still ready."""
REPEAT_AFTER = 3.0
"""Seconds before a write is repeated, whether it failed or the watch does not show it yet."""
_TIMERS_PER_LOOP = 10
_NEW_FOR = 120.0


def parse_timestamp(text: str) -> float:
    """The Unix seconds in an annotation or a taint's value. Zero if the text is anything else."""
    return float(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0.0


def plan_taint_updates(context: PlanningContext) -> Decisions:
    decisions = Decisions(context)
    memory, busy = context.memory, context.snapshot.activity.busy_nodes
    removals, sent = dict(memory.progress.removals), {}
    room = (context.settings.max_bulk_soft_taint_count or _TIMERS_PER_LOOP) - len(busy)
    due: list[tuple[float, TaintUpdate, bool]] = []
    for update, urgent in _needed_updates(context, decisions):
        last = memory.progress.taint_updates.get(update.node)
        if last and last == _as_sent(update, last.at):
            sent[update.node] = last
        sent_at = sent[update.node].at if update.node in sent else 0.0
        if update.node in busy:
            continue
        if context.now >= sent_at + REPEAT_AFTER:
            due.append((sent_at, update, urgent))
        elif urgent:
            decisions.wake_at(sent_at + REPEAT_AFTER)
        else:
            room -= 1
    # Repeated writes go last, so that a failing one holds up no other. Lifting a taint comes before setting one.
    for _, update, urgent in sorted(due, key=lambda one: (one[0], one[1].unneeded_since, one[1].node)):
        if not urgent:
            room -= 1
        if urgent or room >= 0:
            decisions.act(update)
            sent[update.node] = _as_sent(update, context.now)
            if update.node in removals and not update.removing:
                removals[update.node] = replace(removals[update.node], released=True)
    decisions.progress = replace(decisions.progress, removals=removals, taint_updates=sent)
    decisions.node_reasons = {name: Reason(ReasonCode.LEAVING, removal.step) for name, removal in removals.items()}
    return decisions


def _as_sent(update: TaintUpdate, at: float) -> SentTaintUpdate:
    return SentTaintUpdate(update.unneeded_since, update.removing, at, update.avoid)


def _needed_updates(context: PlanningContext, decisions: Decisions) -> Iterator[tuple[TaintUpdate, bool]]:
    """The taint updates that are needed, each with whether it is urgent: those of the deletion taint are."""
    memory, is_stale = context.memory, bool(context.snapshot.out_of_reach)
    for name, removal in memory.progress.removals.items():
        node = context.cluster.node_infos[name].node
        if removal.step is RemovalStep.TAINTING and not is_stale:
            yield TaintUpdate(name, node.uid, removing=True), True
        # The update is sent even if the Node shows no taint, because our watch may be behind.
        elif removal.step is RemovalStep.RELEASING and (REMOVING in node.annotations or not removal.released):
            decisions.wake_at(removal.unconfirmed_until)
            unconfirmed = context.now < removal.unconfirmed_until or (is_stale and removal.unconfirmed_until)
            if not unconfirmed and not _may_yet_be_deleted(context, name):
                yield TaintUpdate(name, node.uid), True
    if is_stale:
        return
    withdrawn = {node.name: node for node in _joined_after_withdrawal(context)}
    for node in withdrawn.values():
        yield TaintUpdate(node.name, node.uid, removing=True), True
    soft_taints = context.settings.max_bulk_soft_taint_count > 0
    avoided = set(memory.progress.avoided) if soft_taints else set()
    node_infos, unneeded = context.cluster.node_infos, memory.progress.scan.unneeded
    for name in sorted(context.node_index.marked.union(unneeded, avoided)):
        if name not in node_infos or name in memory.progress.removals or name in withdrawn:
            continue
        node, since = node_infos[name].node, unneeded.get(name, 0.0)
        if _is_left_over(context, node):
            yield TaintUpdate(name, node.uid), True
        elif memory.progress.scan.at and not node.taint(DELETION_TAINT) and _is_ours(context, node):
            shown = parse_timestamp(node.annotations.get(UNNEEDED_SINCE, "")), bool(node.taint(CANDIDATE_TAINT))
            # An unneeded node has the candidate taint, which has the same effect.
            avoid = name in avoided and not since
            if shown != (since // 1, bool(since and soft_taints)) or avoid != bool(node.taint(AVOID_TAINT)):
                yield TaintUpdate(name, node.uid, since, avoid=avoid), False


def _joined_after_withdrawal(context: PlanningContext) -> Iterator[Node]:
    """New nodes whose machine is about to be ended. A slow provider can let one join, and it must get no pods."""
    for state in context.groups.values():
        for name in state.deleting:
            node = context.cluster.node_infos[name].node
            is_new = context.now < node.created + _NEW_FOR
            is_closed = node.deleting or node.taint(DELETION_TAINT) or node.taint(CORDON_TAINT)
            if is_new and not is_closed and name not in context.memory.progress.removals:
                yield node


def _may_yet_be_deleted(context: PlanningContext, node: str) -> bool:
    """The cloud may still be working on a deletion that got no answer, ours or an earlier leader's."""
    state = context.group_of.get(node)
    resize = context.snapshot.activity.doubts.get(state.id) if state else None
    return bool(state and resize and resize.may_yet_delete(state.members[node].id, context.now))


def _is_ours(context: PlanningContext, node: Node) -> bool:
    """Another autoscaler may be managing other groups of the same cluster."""
    return node.name in context.group_of or node.annotations.get(MARKED_BY) == context.settings.instance


def _is_left_over(context: PlanningContext, node: Node) -> bool:
    """Whether the node is tainted or annotated for a removal that nobody is carrying out."""
    taint, state = node.taint(DELETION_TAINT), context.group_of.get(node.name)
    if not (taint or REMOVING in node.annotations) or not _is_ours(context, node):
        return False
    if (state and node.name in state.deleting) or _may_yet_be_deleted(context, node.name):
        return False
    if REMOVING not in node.annotations:
        since = parse_timestamp(taint.value) if taint else 0.0
        return bool(state and since) and context.now - since > FOREIGN_TAINT_TIMEOUT
    overdue = node.ready and context.now - parse_timestamp(node.annotations[REMOVING]) > ORPHAN_TAINT_TIMEOUT
    return bool(state) or overdue
