"""Adds sets of pods to a scale-up estimate, and tells whether a set displaces the pods that came before it."""

from collections.abc import Callable, Sequence
from functools import cached_property

from autoscaler.model.pods import Pod
from autoscaler.planning.scaleup.estimator import Estimate


class Admission:
    """An immutable list of pods, with an estimate that is computed on first use. `plus` returns a longer one."""

    def __init__(self, size: Callable[[Sequence[Pod]], Estimate], pods: Sequence[Pod]) -> None:
        self._size, self.pods = size, pods

    @cached_property
    def estimate(self) -> Estimate:
        return self._size(self.pods)

    def plus(self, pods: Sequence[Pod]) -> "Admission":
        return Admission(self._size, [*self.pods, *pods])

    def displaces(self, earlier: "Admission") -> bool:
        """Whether a pod that has a place in `earlier` has none here."""
        lost = self.unserved & set(map(id, earlier.pods)) if self.unserved else set()
        if not lost:
            return False
        # Identical real pods are interchangeable, so only their number matters. Each virtual pod must keep its place.
        virtual = {id(pod) for pod in earlier.pods if pod.traits.rank}
        return len(lost) > len(earlier.unserved) or bool(lost & virtual - earlier.unserved)

    @cached_property
    def unserved(self) -> set[int]:
        """The `id()` of each pod that has no place."""
        return {id(pod) for verdict in self.estimate.unserved for pod in verdict.pods}
