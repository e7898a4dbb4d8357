"""Adds sets of pods to one sizing, each only if it takes no place from those that came before."""

from collections.abc import Callable, Sequence
from functools import cached_property

from autoscaler.model.pods import Pod
from autoscaler.planning.scaleup.estimator import Estimate


class Admission:
    """A value: `plus` makes the next one. Nothing is sized until its sizing is asked for."""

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
        # Of real pods that are alike, it does not matter which stays behind.
        virtual = {id(pod) for pod in earlier.pods if pod.traits.rank}
        return len(lost) > len(earlier.unserved) or bool(lost & virtual - earlier.unserved)

    @cached_property
    def unserved(self) -> set[int]:
        """The `id` of each pod."""
        return {id(pod) for verdict in self.estimate.unserved for pod in verdict.pods}
