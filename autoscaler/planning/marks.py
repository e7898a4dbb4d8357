"""Brings our taints and annotations on each Node into line with the plan.

It compares what is there with what should be, so whatever a crash or a failed write left behind is put right too.
"""

from autoscaler.model.memory import Step
from autoscaler.model.nodes import HARD_TAINT, MARKED_BY, REMOVING, SOFT_TAINT, UNNEEDED_SINCE, Node
from autoscaler.model.plan import Mark
from autoscaler.planning.scene import Scene

PREDECESSOR_PATIENCE = 300.0
"""For a deletion taint that is not ours."""
ORPHAN_PATIENCE = 900.0
"""For a node that we were removing, that is in no group any more, and that is still ready."""
_TIMERS_PER_LOOP = 10


def moment_in(text: str) -> float:
    return float(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0.0


def plan_marks(scene: Scene) -> None:
    memory, settings = scene.memory, scene.settings
    busy = scene.snapshot.activity.busy_nodes
    soft: list[Mark] = []
    for name, host in scene.cluster.hosts.items():
        node = host.node
        if not (node.annotations or node.taints or name in memory.survey.unneeded or name in memory.removals):
            continue
        removal = memory.removals.get(name)
        if name in busy:
            continue
        if removal and removal.step is not Step.RELEASING:
            if removal.step is Step.TAINTING:
                scene.act(Mark(name, node.uid, removing=True))
        elif _is_left_over(scene, node):
            scene.act(Mark(name, node.uid))
        elif memory.survey.at and not node.taint(HARD_TAINT) and _is_ours(scene, node):
            since = memory.survey.unneeded.get(name, 0.0)
            tainted = bool(since and settings.max_bulk_soft_taint_count)
            if (moment_in(node.annotations.get(UNNEEDED_SINCE, "")), bool(node.taint(SOFT_TAINT))) != (
                since // 1,
                tainted,
            ):
                soft.append(Mark(name, node.uid, since))
    soft.sort(key=lambda mark: (mark.unneeded_since, mark.node))
    for mark in soft[: max(0, (settings.max_bulk_soft_taint_count or _TIMERS_PER_LOOP) - len(busy))]:
        scene.act(mark)


def _is_ours(scene: Scene, node: Node) -> bool:
    """Another autoscaler may be managing other groups of the same cluster."""
    return node.name in scene.group_of or node.annotations.get(MARKED_BY) == scene.settings.instance


def _is_left_over(scene: Scene, node: Node) -> bool:
    """It is marked for a removal that nobody is carrying out."""
    taint, state = node.taint(HARD_TAINT), scene.group_of.get(node.name)
    if not (taint or REMOVING in node.annotations) or not _is_ours(scene, node):
        return False
    if state and node.name in state.deleting:
        return False
    if REMOVING not in node.annotations:
        since = moment_in(taint.value) if taint else 0.0
        return bool(state and since) and scene.now - since > PREDECESSOR_PATIENCE
    overdue = node.ready and scene.now - moment_in(node.annotations[REMOVING]) > ORPHAN_PATIENCE
    return bool(state) or node.name in scene.memory.removals or overdue
