"""Adds the nodes of the cheapest mix to the simulation, each with the pods that the mix planned for it."""

from collections.abc import Sequence

import numpy as np

from autoscaler.model.pods import Pod
from autoscaler.planning.placement.packing import needs_gpus
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Flags
from autoscaler.planning.scaleup.mix import Purchase
from autoscaler.planning.scaleup.planned_nodes import PlannedNodes
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import mask_of
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.preferences import looks_at_domains, preference_scores


class MixBuyer:
    def __init__(
        self, planned_nodes: PlannedNodes, matrix: FitMatrix, groups: Sequence[int], pending: Sequence[PodGroup]
    ) -> None:
        """`groups` has the group of each column of the matrix, and `pending` the pods of its first rows."""
        self._planned_nodes, self._simulation = planned_nodes, planned_nodes.simulation
        self._matrix, self._groups = matrix, groups
        self._has_gpus: Flags = np.array([option.has_gpus for option in matrix.options])
        self._plans: list[list[tuple[int, int]]] = [[] for _ in pending]
        """For each row: the nodes that have been added for its pods and do not hold them yet, with how many."""
        self.left = list(pending)
        """For each row, the pods that have no node."""

    def buy(self, purchases: Sequence[Purchase]) -> bool:
        """Returns False if the cluster's limits did not allow all the nodes."""
        complete = True
        for purchase in purchases:
            rows = np.flatnonzero(purchase.pods).tolist()
            holders = self._holders(purchase, rows)
            if not holders[purchase.columns[0]]:
                continue
            samples = [self._matrix.pod_groups[row].pods[0] for row in rows]
            if not any(map(looks_at_domains, samples)):
                complete &= self._add(purchase, purchase.columns, purchase.nodes, holders)
                continue
            # Each node changes which zone these pods prefer next.
            for _ in range(purchase.nodes):
                self._place()
                if preferred := self._most_preferred(purchase, dict(zip(rows, samples, strict=True)), holders):
                    complete &= self._add(purchase, preferred[:1], 1, np.isin(np.arange(len(holders)), preferred))
        self._place()
        return complete

    def _holders(self, purchase: Purchase, rows: list[int]) -> Flags:
        """The options whose node holds this load. One with GPUs is not bought for pods that need none."""
        matrix = self._matrix
        has_room = (matrix.room >= purchase.pods @ matrix.need).all(axis=1)
        holders: Flags = np.logical_and(matrix.fits[rows].all(axis=0), has_room)
        uses_gpus = any(needs_gpus(matrix.pod_groups[row]) for row in rows)
        if not uses_gpus and (matrix.fits[rows] & ~self._has_gpus).any():
            return holders & ~self._has_gpus
        return holders

    def _most_preferred(self, purchase: Purchase, samples: dict[int, Pod], holders: Flags) -> list[int]:
        """The options that suit the load's preferences best and, among those, cost least."""
        columns = [one for one in np.flatnonzero(holders).tolist() if self._planned_nodes.headroom(self._groups[one])]
        scores = np.sum(
            [purchase.pods[row] * preference_scores(self._simulation, pod) for row, pod in samples.items()], 0
        )
        merit = {column: (scores[self._groups[column]], -self._matrix.prices[column]) for column in columns}
        best = max(merit.values(), default=None)
        return [column for column in columns if merit[column] == best]

    def _add(self, purchase: Purchase, columns: Sequence[int], count: int, peers: Flags) -> bool:
        """With balancing, a node may come from any of the `peers` that is like its group."""
        first = len(self._simulation.nodes)
        peer_groups = mask_of(self._groups[column] for column in np.flatnonzero(peers).tolist())
        for column in columns:
            count -= self._planned_nodes.grow(self._groups[column], count, peer_groups)
        for row in np.flatnonzero(purchase.pods).tolist():
            self._plans[row] += (
                (index, int(purchase.pods[row])) for index in range(first, len(self._simulation.nodes))
            )
        return count == 0

    def _place(self) -> None:
        for row, plan in enumerate(self._plans):
            if plan and (pod_group := self.left[row]).pods:
                placements, first = [], 0
                for index, count in plan:
                    placements.append((index, pod_group.pods[first : first + count]))
                    first += count
                self.left[row] = Fit(self._simulation, pod_group).place_as_planned(placements)
            plan.clear()
