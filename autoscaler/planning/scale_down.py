"""The scale-down half of a plan."""

from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.model.memory import Survey
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning import survey
from autoscaler.planning.consolidation import consolidate, follow_replacement
from autoscaler.planning.departures import Departures, cooldowns
from autoscaler.planning.drains import Drains
from autoscaler.planning.examiner import Examiner
from autoscaler.planning.marks import plan_marks
from autoscaler.planning.scale_up import ScaleUp
from autoscaler.planning.scene import Scene


def plan_scale_down(scene: Scene, scale_up: ScaleUp, give_way: Callable[[], bool]) -> None:
    examiner = Examiner(scene, scale_up.pending)
    Drains(examiner).advance()
    if held := examiner.switched_off or scene.halted or scale_up.blind_spot:
        # A lapse in our own knowledge says nothing about the nodes, so it resets no timer.
        if held.why is not Why.OUT_OF_REACH:
            scene.memory = replace(scene.memory, survey=Survey(scene.now - scene.settings.scan_interval))
        scene.node_reasons = dict.fromkeys(scene.cluster.hosts, held)
    else:
        _shrink(examiner, scale_up, give_way)
    for name, removal in scene.memory.removals.items():
        scene.node_reasons[name] = Reason(Why.LEAVING, removal.step)
    plan_marks(scene)


def _shrink(examiner: Examiner, scale_up: ScaleUp, give_way: Callable[[], bool]) -> None:
    scene = examiner.scene
    if survey.is_due(scene):
        scene.memory = replace(scene.memory, survey=survey.survey(examiner, give_way))
    cooling = cooldowns(scene)
    scene.in_cooldown = bool(cooling)
    waiting = Departures(examiner, cooling).start()
    follow_replacement(examiner)
    if scene.settings.consolidate and scene.memory.survey.complete:
        consolidate(examiner, scale_up, give_way)
    unexamined = dict.fromkeys(scene.cluster.hosts, Reason(Why.NOT_EXAMINED))
    known = {**scene.memory.survey.kept, **waiting}
    scene.node_reasons = {name: known.get(name, reason) for name, reason in unexamined.items()}
