"""Finds, for thousands of shapes at once, those that no node has room for. It is far cheaper than a `Fit` for each."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from autoscaler.model.pods import Shape
from autoscaler.scheduling.masks import Mask, to_flags
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

_SHAPES_AT_ONCE = 256
"""Bounds the size of the table of shapes against nodes."""


def without_room(simulation: SimulatedCluster, shapes: Iterable[Shape], among: Mask) -> set[Shape]:
    """The shapes that node affinity, taints and free resources alone keep off all these nodes."""
    nodes = simulation.nodes
    alike: defaultdict[tuple[object, ...], list[Shape]] = defaultdict(list)
    for shape in shapes:
        alike[shape.node_terms, shape.tolerations, *[name for name, _ in shape.requests]].append(shape)
    found: set[Shape] = set()
    for some in alike.values():
        first = some[0]
        allowed = among & nodes.matching(first.node_terms) & nodes.tolerated(first.tolerations)
        if not (allowed := allowed & ~nodes.cordoned_against(first.tolerations)):
            found.update(some)
            continue
        indexes = np.flatnonzero(to_flags(allowed, len(nodes)))
        free = [simulation.free(name)[indexes] for name, _ in first.requests]
        for start in range(0, len(some), _SHAPES_AT_ONCE):
            batch = some[start : start + _SHAPES_AT_ONCE]
            fits = np.ones((len(batch), len(indexes)), np.bool_)
            for position, amounts in enumerate(free):
                fits &= np.array([shape.requests[position][1] for shape in batch], np.float64)[:, None] <= amounts
            found.update(batch[row] for row in np.flatnonzero(~fits.any(axis=1)).tolist())
    return found
