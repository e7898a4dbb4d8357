"""A quick estimate of the room for a refused request. It tells when a full attempt is worth making early."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.planning.limits import Limits
from autoscaler.planning.memos import keep, last_result, node_ages
from autoscaler.planning.offers import offers_of
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, to_flags
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import classify
from autoscaler.scheduling.fit import Fit

ESTIMATE_EVERY = 3.0
"""The least time between two estimates of the room for refused requests, however busy the cluster is."""


def take_turn_to_estimate(scene: Scene) -> bool:
    """False if nothing has changed since the last estimate, or if that was only just made."""
    inputs = (scene.cluster.revision, scene.groups, scene.memory.removals, node_ages(scene))
    last: tuple[float, object] = last_result(scene, "room estimate", (0.0, None))
    made_at, made_from = last
    if inputs == made_from:
        return False
    if scene.now < made_at + ESTIMATE_EVERY:
        scene.wake_at(made_at + ESTIMATE_EVERY)
        return False
    keep(scene, "room estimate", (scene.now, inputs))
    return True


class RoomEstimate:
    """Counts the copies of a pod that could fit, without placing any. It errs on the high side."""

    def __init__(self, scene: Scene, ready_nodes: Board) -> None:
        self._scene, self._ready_nodes = scene, ready_nodes

    def on_ready_nodes(self, pod: Pod) -> int:
        return sum(_copies_by_node(self._ready_nodes, pod, self._ready_nodes.destinations))

    def on_new_nodes(self, pod: Pod) -> int:
        """On all the nodes that the groups could still add."""
        templates, headroom = self._groups
        copies = _copies_by_node(templates, pod, templates.slots.everything)
        return sum(each * nodes for each, nodes in zip(copies, headroom, strict=True))

    @cached_property
    def _groups(self) -> tuple[Board, Sequence[int]]:
        """A board with one new node of each group, and how many nodes each group may add."""
        offers, limits = offers_of(self._scene), Limits(self._scene)
        board = Board(self._scene.cluster, [offer.probe for offer in offers])
        return board, [limits.headroom(offer.state) for offer in offers]


def _copies_by_node(board: Board, pod: Pod, candidates: Mask) -> list[int]:
    # Affinity and spread rule out nodes that become usable once other pods of the request are placed.
    (demand,) = classify(board, [replace(pod, shape=replace(pod.shape, affinity=(), spread=()))])
    size = len(board.slots)
    allowed = to_flags(Fit(board, demand).allowed & candidates, size)
    copies = np.min([board.free(resource)[:size] // need for resource, need in pod.shape.requests], axis=0)
    return [int(count) for count in np.where(allowed, copies, 0)]
