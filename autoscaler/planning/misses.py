"""Stops buying from a group whose new nodes do not take the pods that they should have taken.

Most such surprises correct the group's template. This catches the rest, such as a group that spans zones.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import Host
from autoscaler.planning.layout import host_to_plan_on
from autoscaler.planning.offers import Offer
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot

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
    hosts = scene.cluster.hosts
    idle = [
        slot.name
        for index in members(board.slots.roles[Role.OPEN])
        if (slot := board.slots[index]).group and not slot.cordoned and board.pods[index] is slot.pods
    ]
    recent = _recent_nodes(scene, offers, min(demand.pods[0].created for demand in left))
    suspects = [*idle, *(slot.name for slot in recent.slots)]
    for demand in left if suspects else ():
        oldest = demand.pods[0]
        workload, unfit = workload_of(oldest), ~Fit(recent, _without_topology(demand)).allowed
        missed: dict[str, list[str]] = {}
        for name in (*idle, *(recent.slots[index].name for index in members(unfit & recent.slots.everything))):
            if hosts[name].node.created > oldest.created > 0:
                missed.setdefault(scene.group_of[name].id, []).append(name)
        for index in members(Fit(board, demand).allowed & board.slots.roles[Role.PROBE]) if missed else ():
            group = offers[index].state.id
            memory = scene.recall(group)
            edited_at = memory.lesson.edited_at if memory.lesson else 0.0
            before = memory.misses.get(workload, frozenset())
            nodes = before | {name for name in missed.get(group, ()) if hosts[name].node.created > edited_at}
            if nodes != before:
                scene.remember(group, misses={**memory.misses, workload: nodes}, missed_at=scene.now)


def _recent_nodes(scene: Scene, offers: Sequence[Offer], since: float) -> Board:
    """New nodes as they came. In a busy cluster other pods soon land on them, which must not hide a miss."""
    since = max(since, scene.now - scene.settings.max_node_startup_time)
    hosts = (host_to_plan_on(scene, name) for offer in offers for name in offer.state.ready)
    emptied = (
        Host.of(host.node, (pod for pod in host.pods if pod.stays_with_node))
        for host in hosts
        if host.occupied and host.node.created > since and not host.node.cordoned
    )
    return Board(scene.cluster, (Slot.of(host, Role.OPEN, scene.cluster.storage) for host in emptied))


def _without_topology(demand: Demand) -> Demand:
    shape = replace(demand.shape, affinity=(), anti_affinity=(), spread=())
    return Demand((replace(demand.pods[0], shape=shape),), demand.volumes)


def fruitless(scene: Scene, offers: Sequence[Offer]) -> dict[str, Mask]:
    """For each workload, the offers that are no longer bought for it."""
    barred: dict[str, Mask] = {}
    for index, offer in enumerate(offers):
        for workload, nodes in scene.recall(offer.state.id).misses.items():
            if len(nodes) > TOLERATED:
                barred[workload] = barred.get(workload, 0) | 1 << index
    return barred
