"""A figure that changes in steps, and its mean over time."""

from collections.abc import Hashable


class Gauge:
    """A sum of parts, such as the price of each machine. One thread may change it while others read."""

    def __init__(self) -> None:
        self.value: float = 0
        self._parts: dict[Hashable, float] = {}
        self._changes: list[tuple[float, float]] = []

    def set(self, part: Hashable, amount: float, at: float) -> None:
        if change := amount - self._parts.get(part, 0):
            self._parts[part] = amount
            self._changes.append((at, change))
            self.value += change

    def mean(self, start: float, end: float) -> float:
        """Each change counts for the share of the span that comes after it."""
        return sum(change * (end - max(start, at)) for at, change in self._changes if at < end) / (end - start)
