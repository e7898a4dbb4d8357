"""How many of a workload's pods may be evicted in one window: the value of a flag, and of a pod annotation."""

import re
from dataclasses import dataclass

_COUNT_OR_PERCENTAGE = re.compile(r"([0-9]{1,9})(%?)")


@dataclass(frozen=True, slots=True)
class EvictionLimit:
    amount: int
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "EvictionLimit":
        """Raises ValueError unless the text is a count or a percentage."""
        found = _COUNT_OR_PERCENTAGE.fullmatch(text)
        if not found or (found[2] and int(found[1]) > 100):
            raise ValueError(f"{text[:100]!r} is not a count such as 3, or a whole percentage from 0% to 100%")
        return cls(int(found[1]), percent=bool(found[2]))

    def of(self, replicas: int) -> int:
        if self.percent and self.amount:
            # Rounding down to zero would keep the nodes of every small workload forever.
            return max(1, replicas * self.amount // 100)
        return self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)
