"""Finds the free PersistentVolumes for an unbound claim, without looking at every volume for every pod."""

from collections import deque
from collections.abc import Mapping, Sequence, Set

from autoscaler.model.selectors import NodeTerms
from autoscaler.scheduling.claims import UnboundClaim
from autoscaler.scheduling.masks import Mask, lowest, union
from autoscaler.scheduling.simulated_nodes import SimulatedNodes

Queue = deque[int]
"""The positions in `claim.volumes` of some volumes with the same node affinity, smallest first."""


class FreeVolumes:
    """The volumes that one claim could get. It is stale once the nodes change or a taken volume is given back."""

    def __init__(
        self,
        nodes: SimulatedNodes,
        claim: UnboundClaim,
        by_affinity: Mapping[NodeTerms, Sequence[int]],
        taken: Set[str],
        takers: Sequence[int],
    ) -> None:
        """The simulation adds to `taken` and `takers` whenever a pod takes a volume: its name, and the pod's node."""
        self._takers, self._takers_seen = takers, len(takers)
        self._names, self._taken = claim.volumes, taken
        self._local: dict[int, list[Queue]] = {}
        """The queues that only one node reaches, by that node."""
        self._shared: list[tuple[Mask, Queue]] = []
        for terms, positions in by_affinity.items():
            reach = nodes.matching(terms)
            if reach.bit_count() == 1:
                self._local.setdefault(lowest(reach), []).append(deque(positions))
            elif reach:
                self._shared.append((reach, deque(positions)))
        self._with_local_volume = union(1 << index for index in self._local if self._has_local_volume(index))

    def nodes_with_one(self) -> Mask:
        for index in self._takers[self._takers_seen :]:
            if not self._has_local_volume(index):
                self._with_local_volume &= ~(1 << index)
        self._takers_seen = len(self._takers)
        return self._with_local_volume | union(reach for reach, queue in self._shared if self._has_free(queue))

    def smallest(self, index: int, besides: Set[str]) -> str | None:
        """The smallest free volume that this node reaches."""
        queues = (*self._local.get(index, ()), *(queue for reach, queue in self._shared if reach >> index & 1))
        firsts = [position for queue in queues if (position := self._first_free(queue, besides)) is not None]
        return self._names[min(firsts)] if firsts else None

    def _has_local_volume(self, index: int) -> bool:
        return any(map(self._has_free, self._local.get(index, ())))

    def _has_free(self, queue: Queue) -> bool:
        while queue and self._names[queue[0]] in self._taken:
            queue.popleft()
        return bool(queue)

    def _first_free(self, queue: Queue, besides: Set[str]) -> int | None:
        for position in queue if self._has_free(queue) else ():
            if self._names[position] not in self._taken and self._names[position] not in besides:
                return position
        return None
