"""Stops buying from a group whose new nodes do not take the pods that they should have taken.

Most such surprises correct the group's template. This catches the rest, such as a group that spans zones, or a
DaemonSet pod that preempts the workload's pod on each new node. It counts by workload, since in that case each pod is
bound for a moment and then replaced by another.
"""

import zlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from autoscaler.model.memory import Wait
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import Cluster, Host
from autoscaler.planning.guesses import StorageGuesses
from autoscaler.planning.layout import host_to_plan_on, missing_daemon_pods
from autoscaler.planning.offers import Offer
from autoscaler.planning.readiness import SETTLING_TIME
from autoscaler.planning.scene import Scene
from autoscaler.planning.workloads import workload_of
from autoscaler.scheduling.bits import Mask, members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot

TOLERATED = 1
"""One node may just be odd."""
LONGEST_BREAK = 2 * SETTLING_TIME
"""A workload that has no pending pod for longer than this has been served. A shorter break may be a brief binding."""


def miss_keys(cluster: Cluster, pods: Iterable[Pod]) -> set[str]:
    """What the pods' misses are counted under: the workload, and what its pods ask of a node.

    So a rollout keeps the count, unless it changes those needs.
    """
    distinct = {(pod.owner or pod.key, pod.shape): pod for pod in pods}
    return {f"{workload_of(cluster, pod)} {_digest(pod.shape)}" for pod in distinct.values()}


def _digest(shape: Shape) -> str:
    return f"{zlib.crc32(repr((shape.requests, shape.node_terms, shape.tolerations)).encode()):08x}"


def forget_misses(scene: Scene, pending: Sequence[Pod]) -> None:
    """A miss lapses when its workload stops waiting or runs on the node, when the group is edited, or with time."""
    known = {group: memory for group in scene.groups if (memory := scene.recall(group)).misses}
    if not (known or scene.memory.waits):
        return
    # Misses are stored and waits are not, so after a restart a workload with misses gets a new wait.
    waits = {key: Wait(scene.now, scene.now) for memory in known.values() for key in memory.misses}
    waits |= scene.memory.waits
    for key in miss_keys(scene.cluster, pending) & waits.keys():
        waits[key] = replace(waits[key], last_seen=scene.now)
    waits = {key: wait for key, wait in waits.items() if scene.now - wait.last_seen <= LONGEST_BREAK}
    scene.memory = replace(scene.memory, waits=waits)

    for group, memory in known.items():
        edited = memory.lesson is not None and memory.lesson.edited_at > memory.missed_at
        if edited or scene.now - memory.missed_at > scene.settings.node_group_backoff_reset_timeout:
            scene.remember(group, misses={}, missed_at=0.0)
        else:
            open_misses = {
                key: nodes for key, nodes in memory.misses.items() if key in waits and not _runs_on(scene, key, nodes)
            }
            scene.remember(group, misses=open_misses)


def _runs_on(scene: Scene, key: str, nodes: Iterable[str]) -> bool:
    """Whether the workload has a ready pod on one of the nodes, which no DaemonSet pod is still to push out."""
    for name in nodes:
        host = scene.cluster.hosts.get(name)
        if host and not missing_daemon_pods(scene, host):
            running = (pod for pod in host.pods if pod.ready and not pod.ends_at)
            if key in miss_keys(scene.cluster, running):
                return True
    return False


def note_misses(
    scene: Scene, board: Board, offers: Sequence[Offer], guesses: StorageGuesses, left: Sequence[Demand]
) -> None:
    """`left` are the pods for which the board has no room."""
    hosts, roles = scene.cluster.hosts, board.slots.roles
    waits = dict(scene.memory.waits)
    keyed = [(miss_keys(scene.cluster, demand.pods[:1]).pop(), demand) for demand in left]
    for key, demand in keyed:
        waits.setdefault(key, Wait(demand.pods[0].created or scene.now, scene.now))
    scene.memory = replace(scene.memory, waits=waits)

    # A node that is still starting counts too: it shows its size already, and another would be bought at once.
    idle = [
        slot.name
        for index in members(roles[Role.OPEN] | roles[Role.AWAITED])
        if (slot := board.slots[index]).group and slot.name in hosts
        if not slot.cordoned and board.pods[index] is slot.pods
    ]
    recent = _recent_nodes(scene, offers, guesses, min(waits[key].since for key, _ in keyed))
    if not (idle or len(recent.slots)):
        return
    for key, demand in keyed:
        unfit = recent.slots.everything & ~Fit(recent, _without_topology(demand)).allowed
        missed: dict[str, list[str]] = {}
        for name in (*idle, *(recent.slots[index].name for index in members(unfit))):
            if hosts[name].node.created > waits[key].since:
                missed.setdefault(scene.group_of[name].id, []).append(name)
        if missed:
            for index in members(Fit(board, demand).allowed & roles[Role.PROBE]):
                group = offers[index].state.id
                _record(scene, group, key, missed.get(group, ()))


def _record(scene: Scene, group: str, key: str, nodes: Iterable[str]) -> None:
    memory = scene.recall(group)
    edited_at = memory.lesson.edited_at if memory.lesson else 0.0
    before = memory.misses.get(key, frozenset())
    after = before | {name for name in nodes if scene.cluster.hosts[name].node.created > edited_at}
    if after != before:
        scene.remember(group, misses={**memory.misses, key: after}, missed_at=scene.now)


def _recent_nodes(scene: Scene, offers: Sequence[Offer], guesses: StorageGuesses, since: float) -> Board:
    """New nodes as they came. In a busy cluster other pods soon land on them, which must not hide a miss."""
    since = max(since, scene.now - scene.settings.max_node_startup_time)
    slots = []
    for offer in offers:
        for host in (host_to_plan_on(scene, name) for name in offer.state.ready):
            if host.occupied and host.node.created > since and not host.node.cordoned:
                fixtures = [*(pod for pod in host.pods if pod.stays_with_node), *missing_daemon_pods(scene, host)]
                slot = Slot.of(Host.of(host.node, fixtures), Role.OPEN, scene.cluster.storage)
                slots.append(guesses.applied_to_node(slot, offer, as_it_came=True))
    return Board(scene.cluster, slots)


def _without_topology(demand: Demand) -> Demand:
    shape = replace(demand.shape, affinity=(), anti_affinity=(), spread=())
    return Demand((replace(demand.pods[0], shape=shape),), demand.volumes)


def fruitless(scene: Scene, offers: Sequence[Offer]) -> dict[str, Mask]:
    """For each key of `miss_keys`, the offers that are no longer bought for it."""
    barred: dict[str, Mask] = {}
    for index, offer in enumerate(offers):
        for key, nodes in scene.recall(offer.state.id).misses.items():
            if len(nodes) > TOLERATED:
                barred[key] = barred.get(key, 0) | 1 << index
    return barred
