"""The base classes of rules. A rule is one of the scheduler's filters, applied to all nodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from autoscaler.model.reasons import Reason
from autoscaler.scheduling.masks import Mask

Obstacles = Iterable[tuple[Reason, Mask]]
"""Reasons, each with the nodes that it applies to."""


class Rule(ABC):
    """One filter for one pod group, over all nodes. It is stale once anything else changes the simulation."""

    allowed: Mask
    is_dynamic: bool = False
    """Whether placing one pod changes `allowed` for the next."""

    @abstractmethod
    def explain(self, refused: Mask) -> Obstacles:
        """Why these nodes are not allowed."""

    def placed(self, index: int) -> None:  # noqa: B027 - most rules have nothing to follow
        """Called when one of the pods is placed on this node. The simulation may not show the pod yet."""


class CapacityRule(Rule):
    """A limit on how many of these pods each node holds, regardless of what is on other nodes."""

    one_at_a_time: bool = False
    """Whether other nodes matter after all, so that the rule must be recounted after each pod."""

    @abstractmethod
    def capacity(self, index: int) -> float:
        """A lower bound on how many more of these pods an allowed node takes."""

    @abstractmethod
    def recount(self) -> None:
        """Recompute `allowed` from the simulation."""


class FixedRule(Rule):
    def __init__(self, allowed: Mask, explain: Callable[[Mask], Obstacles]) -> None:
        self.allowed, self._explain = allowed, explain

    def explain(self, refused: Mask) -> Obstacles:
        return self._explain(refused)


class ExclusionRule(Rule):
    """Keeps pods off some nodes. `also_excludes` gives the nodes that a pod placed on a node rules out for the next."""

    def __init__(self, excluded: Mask, reason: Reason, also_excludes: Callable[[int], Mask] | None = None) -> None:
        self.allowed, self._reason, self._also_excludes = ~excluded, reason, also_excludes
        self.is_dynamic = also_excludes is not None

    def explain(self, refused: Mask) -> Obstacles:
        yield self._reason, refused

    def placed(self, index: int) -> None:
        if self._also_excludes:
            self.allowed &= ~self._also_excludes(index)


def itself(index: int) -> Mask:
    return 1 << index
