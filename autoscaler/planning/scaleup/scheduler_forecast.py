"""What the scheduler will make of a mix of new nodes.

It does not follow our plan. It takes pods in the order of its queue, and gives each the emptiest of the nodes that are
there by then. Nobody knows in which order or how fast nodes will come, so several futures are played through, for many
mixes at once, as the rows of one matrix.
"""

import numpy as np
from numpy.typing import NDArray

from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Flags, Numbers

Counts = NDArray[np.int64]

PACES = (0, 3, 6, 10, 10, 10, 15, 60)
"""Pods that the scheduler gets through from one node's arrival to the next: from all together to one by one."""
BUNCH = 2.5
"""Nodes that come at the same moment, on average."""
_CALL_STEPS = 4000
"""What it costs to try one pod at all, however few the nodes are."""


def queue_order(matrix: FitMatrix) -> Counts:
    """The class of each pod, in the order in which the scheduler takes them."""
    entries = sorted(
        (-(pod.shape.priority or 0), pod.created, pod.name, index)
        for index, pod_group in enumerate(matrix.pod_groups)
        for pod in pod_group.pods
    )
    return np.array([entry[-1] for entry in entries], np.int64)


class SchedulerForecast:
    def __init__(self, matrix: FitMatrix, queue: Counts) -> None:
        self._matrix, self._queue = matrix, queue.tolist()
        could_run_out = (1.5 * matrix.per_node[:, :, None] * matrix.need[:, None, :] > matrix.room).any(axis=(0, 1))
        self._scarce = sorted({0, 1, *np.flatnonzero(could_run_out).tolist()})
        sizes = [
            [one.template_node.allocatable.get(name) or 1 for name in matrix.resources[:2]] for one in matrix.options
        ]
        self._per_unit = 1 / np.array(sizes, np.float64).T

    def left_over(self, mixes: Counts, futures: int) -> tuple[Flags, int]:
        """Whether a pod finds no room, by future, mix and place in the queue; and the steps that this took."""
        matrix, queue = self._matrix, self._queue
        kinds, arrivals = _arrivals(mixes, futures)
        rows = np.arange(len(kinds))
        free = [np.where(kinds < 0, -1, matrix.room[kinds, index]) for index in self._scarce]
        per_unit = [column[kinds] for column in self._per_unit]
        waiting = np.ones((len(queue), len(rows)), np.bool_)
        last_arrival, steps = arrivals.max(), 0
        # A pod that finds no room in its turn has another, when all the nodes are there.
        for turn, position in enumerate([*range(len(queue)), *range(min(len(queue), int(last_arrival) + 1))]):
            if turn >= len(queue):
                rows = np.flatnonzero(waiting[position])
            among = slice(None) if turn < len(queue) else rows
            pod_group = queue[position]
            need = matrix.need[pod_group, self._scarce]
            rests = [column[among] - amount for column, amount in zip(free, need, strict=True)]
            # The default scores, least allocated and balanced allocation, add up to the smaller free share.
            score = np.minimum(rests[0] * per_unit[0][among], rests[1] * per_unit[1][among])
            barred = [rest < 0 for rest in rests[2:]]
            if not matrix.fits[pod_group].all():
                barred.append(~matrix.fits[pod_group][kinds[among]])
            if turn < min(len(queue), last_arrival):
                barred.append(arrivals > turn)
            for flags in barred:
                np.putmask(score, flags, -1)
            chosen = score.argmax(axis=1)
            placed = score[np.arange(len(rows)), chosen] >= 0
            for column, amount in zip(free, need, strict=True):
                column[rows, chosen] -= amount * placed
            waiting[position, rows] = ~placed
            steps += score.size + _CALL_STEPS
        return waiting.T.reshape(futures, len(mixes), -1), steps


def _arrivals(mixes: Counts, futures: int) -> tuple[Counts, Numbers]:
    """For each future and mix: the offer of each node, or -1, and the place in the queue at which it comes."""
    width = int(mixes.sum(axis=1).max())
    kinds, times = [], []
    for future in range(futures):
        order = np.random.default_rng(future).permutation(mixes.shape[1])
        ends = mixes[:, order].cumsum(axis=1)
        kinds.append(np.append(order, -1)[(np.arange(width)[None, :, None] >= ends[:, None, :]).sum(axis=2)])
        # A generator of its own, so that a wider batch only adds to the same future.
        pauses, lengths = np.random.default_rng([future, 1]).random((width, 2)).T
        gaps = (pauses < 1 / BUNCH) * -np.log1p(-lengths) * BUNCH * PACES[future % len(PACES)]
        times.append(np.tile(gaps.cumsum() - gaps[0], (len(mixes), 1)))
    return np.vstack(kinds), np.vstack(times)
