"""The form that each of the scheduler's filters takes here."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from autoscaler.model.reasons import Reason
from autoscaler.scheduling.bits import Mask


class Rule(ABC):
    """One filter, for one sort of pod, over all slots. It is out of date once anything else changes the board."""

    allowed: Mask
    moves: bool = False
    """Placing such a pod changes `allowed` for the next."""

    @abstractmethod
    def reason(self, index: int) -> Reason:
        """Why a slot is not allowed."""

    def placed(self, index: int) -> None:  # noqa: B027 - most rules have nothing to follow
        """One such pod goes on this slot. The board may not show it yet."""


class Capacity(Rule):
    """A slot holds only so many of these pods, whatever goes on the others."""

    @abstractmethod
    def seats(self, index: int) -> float:
        """At least how many more an allowed slot takes."""

    @abstractmethod
    def recount(self) -> None:
        """Read `allowed` off the board again."""


class Fixed(Rule):
    def __init__(self, allowed: Mask, reason: Callable[[int], Reason]) -> None:
        self.allowed, self._reason = allowed, reason

    def reason(self, index: int) -> Reason:
        return self._reason(index)


class Exclusion(Rule):
    """Keeps pods off some slots. With `spoils`, each placed pod keeps the next off some more."""

    def __init__(self, excluded: Mask, reason: Reason, spoils: Callable[[int], Mask] | None = None) -> None:
        self.allowed, self._reason, self._spoils = ~excluded, reason, spoils
        self.moves = spoils is not None

    def reason(self, index: int) -> Reason:
        return self._reason

    def placed(self, index: int) -> None:
        if self._spoils:
            self.allowed &= ~self._spoils(index)


def itself(index: int) -> Mask:
    return 1 << index
