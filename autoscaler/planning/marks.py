"""Brings our taints and annotations on each Node into line with the plan.

It compares what is there with what should be, so whatever a crash or a failed write left behind is put right too.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.memory import SentMark, Step
from autoscaler.model.nodes import HARD_TAINT, MARKED_BY, REMOVING, SOFT_TAINT, UNNEEDED_SINCE, Node
from autoscaler.model.plan import Mark
from autoscaler.planning.scene import Scene

PREDECESSOR_PATIENCE = 300.0
"""For a deletion taint that is not ours."""
ORPHAN_PATIENCE = 900.0
"""For a node that we were removing, that is in no group any more, and that is still ready."""
REPEAT_AFTER = 3.0
"""A write that has failed, or whose echo is on the way, is not sent again sooner."""
_TIMERS_PER_LOOP = 10


def moment_in(text: str) -> float:
    return float(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0.0


def plan_marks(scene: Scene) -> None:
    memory, busy = scene.memory, scene.snapshot.activity.busy_nodes
    removals, sent = dict(memory.removals), {}
    room = (scene.settings.max_bulk_soft_taint_count or _TIMERS_PER_LOOP) - len(busy)
    due: list[tuple[float, Mark, bool]] = []
    for mark, urgent in _wanted(scene):
        last = memory.marks.get(mark.node)
        if last and (last.unneeded_since, last.removing) == (mark.unneeded_since, mark.removing):
            sent[mark.node] = last
        sent_at = sent[mark.node].at if mark.node in sent else 0.0
        if mark.node in busy:
            continue
        if scene.now >= sent_at + REPEAT_AFTER:
            due.append((sent_at, mark, urgent))
        elif urgent:
            scene.wake_at(sent_at + REPEAT_AFTER)
        else:
            room -= 1
    # What has failed before goes last, so that it holds up nothing else. Then lifting comes before setting.
    for _, mark, urgent in sorted(due, key=lambda one: (one[0], one[1].unneeded_since, one[1].node)):
        room -= not urgent
        if urgent or room >= 0:
            scene.act(mark)
            sent[mark.node] = SentMark(mark.unneeded_since, mark.removing, scene.now)
            if mark.node in removals and not mark.removing:
                removals[mark.node] = replace(removals[mark.node], released=True)
    scene.memory = replace(memory, removals=removals, marks=sent)


def _wanted(scene: Scene) -> Iterator[tuple[Mark, bool]]:
    """The writes that would put Nodes right, and whether each concerns the deletion taint."""
    memory, blind = scene.memory, bool(scene.snapshot.out_of_reach)
    for name, removal in memory.removals.items():
        node = scene.cluster.hosts[name].node
        if removal.step is Step.TAINTING and not blind:
            yield Mark(name, node.uid, removing=True), True
        # It is sent even if no taint shows, since our watch may be behind.
        elif removal.step is Step.RELEASING and (REMOVING in node.annotations or not removal.released):
            scene.wake_at(removal.doubted_until)
            in_doubt = scene.now < removal.doubted_until or (blind and removal.doubted_until)
            if not in_doubt and not _may_yet_be_deleted(scene, name):
                yield Mark(name, node.uid), True
    for name, host in () if blind else scene.cluster.hosts.items():
        node, since = host.node, memory.survey.unneeded.get(name, 0.0)
        if not (node.annotations or node.taints or since) or name in memory.removals:
            continue
        if _is_left_over(scene, node):
            yield Mark(name, node.uid), True
        elif memory.survey.at and not node.taint(HARD_TAINT) and _is_ours(scene, node):
            shown = moment_in(node.annotations.get(UNNEEDED_SINCE, "")), bool(node.taint(SOFT_TAINT))
            if shown != (since // 1, bool(since and scene.settings.max_bulk_soft_taint_count)):
                yield Mark(name, node.uid, since), False


def _may_yet_be_deleted(scene: Scene, node: str) -> bool:
    """The cloud may still be working on a deletion that got no answer, ours or an earlier leader's."""
    state = scene.group_of.get(node)
    doubt = scene.snapshot.activity.doubts.get(state.id) if state else None
    return bool(state and doubt and doubt.may_yet_delete(state.members[node].id, scene.now))


def _is_ours(scene: Scene, node: Node) -> bool:
    """Another autoscaler may be managing other groups of the same cluster."""
    return node.name in scene.group_of or node.annotations.get(MARKED_BY) == scene.settings.instance


def _is_left_over(scene: Scene, node: Node) -> bool:
    """It is marked for a removal that nobody is carrying out."""
    taint, state = node.taint(HARD_TAINT), scene.group_of.get(node.name)
    if not (taint or REMOVING in node.annotations) or not _is_ours(scene, node):
        return False
    if (state and node.name in state.deleting) or _may_yet_be_deleted(scene, node.name):
        return False
    if REMOVING not in node.annotations:
        since = moment_in(taint.value) if taint else 0.0
        return bool(state and since) and scene.now - since > PREDECESSOR_PATIENCE
    overdue = node.ready and scene.now - moment_in(node.annotations[REMOVING]) > ORPHAN_PATIENCE
    return bool(state) or overdue
