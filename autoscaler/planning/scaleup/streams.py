"""Nodes for a stream of pods, which is when more are expected than are pending.

The cheapest nodes for the few pods of this moment would be small ones, each with a gap that no later pod fits. So the
nodes are chosen for the expected pods too. None is bought for those alone.
"""

from collections.abc import Iterable

import numpy as np

from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.scaleup.bin_packing import Indexes
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Numbers
from autoscaler.planning.scaleup.mix import Purchase

SHORTEST_PAUSE = 6.0
LARGE_NODE_BIAS = 0.2
"""A node of twice the size may be about 15% dearer for each pod, since small ones leave more gaps."""


def pause_after_stream(context: PlanningContext) -> float:
    """Seconds without a new pod after which no more are expected."""
    return max(SHORTEST_PAUSE, context.typical_boot_time / 6)


def stream_ends_at(context: PlanningContext, pending: Iterable[Pod]) -> float:
    """When these pods will no longer count as a stream, unless another comes."""
    return max((pod.created for pod in pending), default=0.0) + pause_after_stream(context)


def nodes_for_stream(matrix: FitMatrix, pending: Numbers, gaps: Numbers) -> list[Purchase]:
    """`pending` counts each row's pods that exist; the others are expected. `gaps` is the room on booting nodes."""
    volume = matrix.counts @ matrix.need
    asked = volume > 0
    # What one resource leaves unused on booting nodes is there for later pods, so the next node needs less of it.
    gaps = gaps - (gaps[asked] / volume[asked]).min() * volume
    share_held = ((matrix.room + gaps)[:, asked] / volume[asked]).min(axis=1).clip(max=1)
    # A node is no good for the expected pods that may not run on it.
    share_held = np.minimum(share_held, (matrix.counts * matrix.sizes) @ matrix.fits / (matrix.counts @ matrix.sizes))
    merit = share_held / matrix.prices.clip(min=1e-9) ** (1 - LARGE_NODE_BIAS)
    left, purchases = pending.astype(np.intp), []
    for column in np.argsort(-merit, kind="stable").tolist():
        for _ in range(int(matrix.headroom[column])):
            if not (pods := _greedy_load(matrix, column, left)).any():
                break
            purchases.append(Purchase([column], pods, 1))
            left = left - pods
    return purchases


def _greedy_load(matrix: FitMatrix, column: int, counts: Indexes) -> Indexes:
    """As many of these pods as one node holds, largest first."""
    free, pods = matrix.room[column].copy(), np.zeros(len(counts), np.intp)
    for row in np.argsort(-matrix.sizes, kind="stable").tolist():
        if counts[row] and matrix.fits[row, column]:
            need = matrix.need[row]
            pods[row] = min(counts[row], matrix.per_node[row, column], (free[need > 0] // need[need > 0]).min())
            free -= pods[row] * need
    return pods
