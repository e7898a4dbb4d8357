"""The `cheapest` expander's mix: which nodes of which groups hold the pods for least, and which pods go on each.

It states the pods and groups as a bin-packing problem, after cutting them down to a size that is quick to solve.
"""

from dataclasses import dataclass, replace

import numpy as np

from autoscaler.planning.scaleup.bin_packing import Indexes, PackingProblem, Pattern, StepBudget, pack_cheaply
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Numbers

MAX_KINDS = 32
"""The solver weighs at most this many different node groups."""
MAX_CLASSES = 120
"""With more pod groups than this, those of nearly the same size are solved as one, at the largest size among them."""
MERGED_SHARE = 0.9
"""Merged classes overstate their pods. Only this share of the nodes is bought, and the rest is solved again."""
NODE_SURCHARGE = 0.01
"""Each node counts as dearer by this share of the cheapest one's price, so that of equal bills the fewest nodes win."""


@dataclass(frozen=True)
class Purchase:
    """Some nodes that each get the same load."""

    columns: list[int]
    """The options to buy from, first to last. Their nodes are the same and cost the same."""
    pods: Indexes
    """For one node, by row of the matrix."""
    nodes: int


def cheapest_mix(matrix: FitMatrix, budget: StepBudget) -> list[Purchase]:
    kinds = _shortlist(matrix)
    columns = [twins[0] for twins in kinds]
    classes = _classes(matrix)
    sizes = np.array([matrix.sizes[rows].max() for rows in classes])
    problem = PackingProblem(
        need=np.array([matrix.need[rows].max(axis=0) for rows in classes]),
        counts=np.array([matrix.counts[rows].sum() for rows in classes]),
        room=matrix.room[columns],
        prices=matrix.prices[columns] + NODE_SURCHARGE * matrix.prices[columns].min(),
        available=np.array([matrix.headroom[twins].sum() for twins in kinds]),
        most_per_node=np.array([(matrix.per_node * matrix.fits)[rows].min(axis=0)[columns] for rows in classes]),
        # Leaving a pod out costs more than any node, and more for a large pod.
        penalties=4 * max(matrix.prices.max(), 1e-6) * (1 + sizes / sizes.max()),
    )
    if len(classes) == len(matrix.counts):
        patterns = pack_cheaply(problem, budget)
    else:
        # A saving that is far smaller than the error in the sizes is not worth the search.
        overstated = (problem.counts @ sizes) / (matrix.counts @ matrix.sizes) - 1
        rough = replace(problem, least_gain=max(problem.least_gain, overstated / 4), spare=1 - MERGED_SHARE)
        patterns = _unmerged(pack_cheaply(rough, budget), classes, matrix.counts)
    # The fullest nodes come first, so that the one with room left stays open to new pods for longest.
    patterns.sort(key=lambda one: -(one.pods @ matrix.sizes) / max(problem.prices[one.kind], 1e-9))
    return [Purchase(kinds[one.kind], one.pods, one.nodes) for one in patterns]


def _shortlist(matrix: FitMatrix) -> list[list[int]]:
    """The kinds of node that are the best buy for the most pods, or for all of them. Each lists its options."""
    alike: dict[bytes, list[int]] = {}
    for column, traits in enumerate(np.column_stack((matrix.room, matrix.prices, matrix.fits.T))):
        alike.setdefault(traits.tobytes(), []).append(column)
    kinds = list(alike.values())
    if len(kinds) <= MAX_KINDS:
        return kinds
    columns, worth = [twins[0] for twins in kinds], matrix.counts * matrix.sizes
    pod_prices = np.where(matrix.fits, matrix.prices / matrix.per_node, np.inf)[:, columns]
    favoured = np.bincount(pod_prices.argmin(axis=1), worth, len(columns))
    for_some = np.argsort(-favoured, kind="stable")[: min(MAX_KINDS // 2, np.count_nonzero(favoured))]
    bills = matrix.rough_node_counts * matrix.prices / np.maximum(worth @ matrix.fits, 1e-9)
    for_all = np.argsort(bills[columns], kind="stable")
    return [kinds[position] for position in sorted(list(dict.fromkeys((*for_some, *for_all)))[:MAX_KINDS])]


def _classes(matrix: FitMatrix) -> list[list[int]]:
    """Sets of rows that are solved as one class. Rows that are in none are left to a later round."""
    classes = [[row] for row in range(len(matrix.counts))]
    for step in (1.02, 1.05, 1.1, 1.2, 1.4):
        if len(classes) <= MAX_CLASSES:
            break
        bands = np.ceil(np.log(matrix.need.clip(min=0.5)) / np.log(step))
        alike: dict[bytes, list[int]] = {}
        for row, traits in enumerate(np.hstack((bands, matrix.fits))):
            alike.setdefault(traits.tobytes(), []).append(row)
        classes = list(alike.values())
    return classes[:MAX_CLASSES]


def _unmerged(patterns: list[Pattern], classes: list[list[int]], counts: Numbers) -> list[Pattern]:
    """The same nodes, one by one, with their loads by row."""
    queues = [np.repeat(rows, counts[rows].astype(np.intp)) for rows in classes]
    single: list[Pattern] = []
    for pattern in patterns:
        for _ in range(pattern.nodes):
            taken = []
            for position in np.flatnonzero(pattern.pods).tolist():
                rows, queues[position] = np.split(queues[position], [pattern.pods[position]])
                taken.append(rows)
            single.append(Pattern(pattern.kind, np.bincount(np.concatenate(taken), minlength=len(counts)), 1))
    return single[: max(1, int(len(single) * MERGED_SHARE))]
