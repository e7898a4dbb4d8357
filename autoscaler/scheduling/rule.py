"""The form that each of the scheduler's filters takes here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from autoscaler.model.reasons import Reason
from autoscaler.scheduling.masks import Mask

Obstacles = Iterable[tuple[Reason, Mask]]
"""Reasons, each with the slots that it holds for."""


class Rule(ABC):
    """One filter, for one sort of pod, over all slots. It is out of date once anything else changes the board."""

    allowed: Mask
    moves: bool = False
    """Placing such a pod changes `allowed` for the next."""

    @abstractmethod
    def explain(self, refused: Mask) -> Obstacles:
        """Why these slots are not allowed."""

    def placed(self, index: int) -> None:  # noqa: B027 - most rules have nothing to follow
        """One such pod goes on this slot. The board may not show it yet."""


class CapacityRule(Rule):
    """A slot holds only so many of these pods, whatever goes on the others."""

    @abstractmethod
    def seats(self, index: int) -> float:
        """At least how many more an allowed slot takes."""

    @abstractmethod
    def recount(self) -> None:
        """Read `allowed` off the board again."""


class FixedRule(Rule):
    def __init__(self, allowed: Mask, explain: Callable[[Mask], Obstacles]) -> None:
        self.allowed, self._explain = allowed, explain

    def explain(self, refused: Mask) -> Obstacles:
        return self._explain(refused)


class ExclusionRule(Rule):
    """Keeps pods off some slots. With `spoils`, each placed pod keeps the next off some more."""

    def __init__(self, excluded: Mask, reason: Reason, spoils: Callable[[int], Mask] | None = None) -> None:
        self.allowed, self._reason, self._spoils = ~excluded, reason, spoils
        self.moves = spoils is not None

    def explain(self, refused: Mask) -> Obstacles:
        yield self._reason, refused

    def placed(self, index: int) -> None:
        if self._spoils:
            self.allowed &= ~self._spoils(index)


def itself(index: int) -> Mask:
    return 1 << index
