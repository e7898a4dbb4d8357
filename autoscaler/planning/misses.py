"""Stops buying from a group whose new nodes stand empty beside the pods that they should have taken.

Most such surprises correct the group's template. This catches the rest, such as a group that spans zones.
"""

from collections.abc import Sequence

from autoscaler.model.pods import Pod
from autoscaler.planning.offers import Offer
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role

TOLERATED = 1
"""One node may just be odd."""


def workload_of(pod: Pod) -> str:
    return str(pod.owner) if pod.owner else f"Pod/{pod.key}"


def forget_misses(scene: Scene, pending: Sequence[Pod]) -> None:
    """A miss lapses when its pods stop pending or get onto the node, when the group is edited, or with time."""
    hosts = scene.cluster.hosts
    known = {group: memory for group in scene.groups if (memory := scene.recall(group)).misses}
    waiting = set(map(workload_of, pending)) if known else set()
    for group, memory in known.items():
        edited = memory.lesson is not None and memory.lesson.edited_at > memory.missed_at
        if edited or scene.now - memory.missed_at > scene.settings.node_group_backoff_reset_timeout:
            scene.remember(group, misses={}, missed_at=0.0)
            continue
        misses = {
            workload: nodes
            for workload, nodes in memory.misses.items()
            if workload in waiting
            and not any(workload_of(pod) == workload for name in nodes if name in hosts for pod in hosts[name].pods)
        }
        scene.remember(group, misses=misses)


def note_misses(scene: Scene, board: Board, offers: Sequence[Offer], left: Sequence[Demand]) -> None:
    """`left` are the pods for which the board has no room."""
    idle: dict[str, list[tuple[str, float]]] = {}
    for index in members(board.slots.roles[Role.OPEN]):
        slot = board.slots[index]
        if slot.group and not slot.cordoned and board.pods[index] is slot.pods:
            idle.setdefault(slot.group, []).append((slot.name, scene.cluster.hosts[slot.name].node.created))
    for demand in left if idle else ():
        oldest = min(demand.pods, key=lambda pod: pod.created)
        for index in members(Fit(board, demand).allowed & board.slots.roles[Role.PROBE]):
            group, workload = offers[index].state.id, workload_of(oldest)
            memory = scene.recall(group)
            born_after = max(oldest.created, memory.lesson.edited_at if memory.lesson else 0.0)
            before = memory.misses.get(workload, frozenset())
            nodes = before | {name for name, created in idle.get(group, ()) if created > born_after}
            if nodes != before and oldest.created:
                scene.remember(group, misses={**memory.misses, workload: nodes}, missed_at=scene.now)


def fruitless(scene: Scene, offers: Sequence[Offer]) -> dict[str, Mask]:
    """For each workload, the offers that are no longer bought for it."""
    barred: dict[str, Mask] = {}
    for index, offer in enumerate(offers):
        for workload, nodes in scene.recall(offer.state.id).misses.items():
            if len(nodes) > TOLERATED:
                barred[workload] = barred.get(workload, 0) | 1 << index
    return barred
