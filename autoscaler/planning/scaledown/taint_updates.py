"""Brings our taints and annotations on each Node into line with the plan.

It compares what is there with what should be, so whatever a crash or a failed write left behind is put right too.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.memory import RemovalStep, SentTaintUpdate
from autoscaler.model.nodes import HARD_TAINT, MARKED_BY, REMOVING, SOFT_TAINT, UNNEEDED_SINCE, Node
from autoscaler.model.plan import TaintUpdate
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions

PREDECESSOR_PATIENCE = 300.0
"""For a deletion taint that is not ours."""
ORPHAN_PATIENCE = 900.0
"""For a node that we were removing, that is in no group any more, and that is still ready."""
REPEAT_AFTER = 3.0
"""A write that has failed, or whose echo is on the way, is not sent again sooner."""
_TIMERS_PER_LOOP = 10


def moment_in(text: str) -> float:
    return float(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0.0


def plan_taint_updates(context: PlanningContext) -> Decisions:
    decisions = Decisions(context)
    memory, busy = context.memory, context.snapshot.activity.busy_nodes
    removals, sent = dict(memory.progress.removals), {}
    room = (context.settings.max_bulk_soft_taint_count or _TIMERS_PER_LOOP) - len(busy)
    due: list[tuple[float, TaintUpdate, bool]] = []
    for mark, urgent in _wanted(context, decisions):
        last = memory.progress.taint_updates.get(mark.node)
        if last and (last.unneeded_since, last.removing) == (mark.unneeded_since, mark.removing):
            sent[mark.node] = last
        sent_at = sent[mark.node].at if mark.node in sent else 0.0
        if mark.node in busy:
            continue
        if context.now >= sent_at + REPEAT_AFTER:
            due.append((sent_at, mark, urgent))
        elif urgent:
            decisions.wake_at(sent_at + REPEAT_AFTER)
        else:
            room -= 1
    # What has failed before goes last, so that it holds up nothing else. Then lifting comes before setting.
    for _, mark, urgent in sorted(due, key=lambda one: (one[0], one[1].unneeded_since, one[1].node)):
        room -= not urgent
        if urgent or room >= 0:
            decisions.act(mark)
            sent[mark.node] = SentTaintUpdate(mark.unneeded_since, mark.removing, context.now)
            if mark.node in removals and not mark.removing:
                removals[mark.node] = replace(removals[mark.node], released=True)
    decisions.progress = replace(decisions.progress, removals=removals, taint_updates=sent)
    decisions.node_reasons = {name: Reason(ReasonCode.LEAVING, removal.step) for name, removal in removals.items()}
    return decisions


def _wanted(context: PlanningContext, decisions: Decisions) -> Iterator[tuple[TaintUpdate, bool]]:
    """The writes that would put Nodes right, and whether each concerns the deletion taint."""
    memory, blind = context.memory, bool(context.snapshot.out_of_reach)
    for name, removal in memory.progress.removals.items():
        node = context.cluster.node_infos[name].node
        if removal.step is RemovalStep.TAINTING and not blind:
            yield TaintUpdate(name, node.uid, removing=True), True
        # It is sent even if no taint shows, since our watch may be behind.
        elif removal.step is RemovalStep.RELEASING and (REMOVING in node.annotations or not removal.released):
            decisions.wake_at(removal.doubted_until)
            in_doubt = context.now < removal.doubted_until or (blind and removal.doubted_until)
            if not in_doubt and not _may_yet_be_deleted(context, name):
                yield TaintUpdate(name, node.uid), True
    for name, info in () if blind else context.cluster.node_infos.items():
        node, since = info.node, memory.progress.scan.unneeded.get(name, 0.0)
        if not (node.annotations or node.taints or since) or name in memory.progress.removals:
            continue
        if _is_left_over(context, node):
            yield TaintUpdate(name, node.uid), True
        elif memory.progress.scan.at and not node.taint(HARD_TAINT) and _is_ours(context, node):
            shown = moment_in(node.annotations.get(UNNEEDED_SINCE, "")), bool(node.taint(SOFT_TAINT))
            if shown != (since // 1, bool(since and context.settings.max_bulk_soft_taint_count)):
                yield TaintUpdate(name, node.uid, since), False


def _may_yet_be_deleted(context: PlanningContext, node: str) -> bool:
    """The cloud may still be working on a deletion that got no answer, ours or an earlier leader's."""
    state = context.group_of.get(node)
    doubt = context.snapshot.activity.doubts.get(state.id) if state else None
    return bool(state and doubt and doubt.may_yet_delete(state.members[node].id, context.now))


def _is_ours(context: PlanningContext, node: Node) -> bool:
    """Another autoscaler may be managing other groups of the same cluster."""
    return node.name in context.group_of or node.annotations.get(MARKED_BY) == context.settings.instance


def _is_left_over(context: PlanningContext, node: Node) -> bool:
    """It is marked for a removal that nobody is carrying out."""
    taint, state = node.taint(HARD_TAINT), context.group_of.get(node.name)
    if not (taint or REMOVING in node.annotations) or not _is_ours(context, node):
        return False
    if (state and node.name in state.deleting) or _may_yet_be_deleted(context, node.name):
        return False
    if REMOVING not in node.annotations:
        since = moment_in(taint.value) if taint else 0.0
        return bool(state and since) and context.now - since > PREDECESSOR_PATIENCE
    overdue = node.ready and context.now - moment_in(node.annotations[REMOVING]) > ORPHAN_PATIENCE
    return bool(state) or overdue
