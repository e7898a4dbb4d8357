"""Counts matching pods in each domain of a topology key, which is all that affinity and spread rules need."""

from collections.abc import Iterable

from autoscaler.scheduling.masks import Mask, members
from autoscaler.scheduling.pod_index import PodsPerNode
from autoscaler.scheduling.simulated_nodes import SimulatedNodes


class TopologyCounts:
    """`counts` has the pods in each domain. `masks` has, for each count, the nodes of the domains with that count."""

    def __init__(self, nodes: SimulatedNodes, key: str, counts: dict[str, int], masks: dict[int, Mask]) -> None:
        self.counts, self.masks = counts, masks
        self._domains = nodes.domains(key)

    def add(self, value: str, pods: int) -> None:
        count, domain, masks = self.counts.get(value, 0), self._domains[value], self.masks
        self.counts[value] = count + pods
        masks[count + pods] = masks.get(count + pods, 0) | domain
        masks[count] ^= domain
        if not masks[count]:
            del masks[count]


class TopologyCounter:
    """Keeps topology counts up to date, at a cost that depends on what has changed and not on the number of pods."""

    def __init__(self, nodes: SimulatedNodes, key: str, where: PodsPerNode, with_terminating: bool) -> None:
        self._nodes, self._key, self._where, self._with_terminating = nodes, key, where, with_terminating
        self._touched: list[int] | None = None
        self._read = self._size = 0
        self._eligible: Mask = 0
        self._start_over()

    def read(self, eligible: Mask, touched: list[int]) -> TopologyCounts:
        """A copy of the counts of pods on `eligible` nodes. `touched` is the simulation's list of changed nodes."""
        nodes, flipped = self._nodes, eligible ^ self._eligible
        if touched is self._touched and len(touched) - self._read + flipped.bit_count() < len(self._where):
            self._take_in_new_nodes()
            self._recount((*touched[self._read :], *members(flipped)), eligible)
        else:
            self._start_over()
            self._recount((max(spot, ~spot) for spot in self._where), eligible)
        self._touched, self._read, self._size, self._eligible = touched, len(touched), len(nodes), eligible
        return TopologyCounts(nodes, self._key, dict(self._counts.counts), dict(self._counts.masks))

    def _start_over(self) -> None:
        self._counted: dict[int, int] = {}
        self._counts = TopologyCounts(self._nodes, self._key, {}, {0: self._nodes.having(self._key)})

    def _take_in_new_nodes(self) -> None:
        counts, masks = self._counts.counts, self._counts.masks
        for index in range(self._size, len(self._nodes)):
            if (value := self._nodes.all[index].labels.get(self._key)) is not None:
                count = counts.get(value, 0)
                masks[count] = masks.get(count, 0) | 1 << index

    def _recount(self, indexes: Iterable[int], eligible: Mask) -> None:
        where, counted, nodes = self._where, self._counted, self._nodes.all
        changes: dict[str, int] = {}
        for index in indexes:
            pods = where.get(index, 0) + (where.get(~index, 0) if self._with_terminating else 0)
            if pods and not eligible >> index & 1:
                pods = 0
            if change := pods - counted.get(index, 0):
                counted[index], value = pods, nodes[index].labels[self._key]
                changes[value] = changes.get(value, 0) + change
        for value, change in changes.items():
            if change:
                self._counts.add(value, change)
