"""A token bucket whose limit holds as the server sees it, and not just as the sender does.

A request reaches the server at some time between being sent and answered. If its token were spent on sending, a delayed
request and a prompt one could arrive together. So a token is reserved on sending, and spent when the response comes.
"""

import math

LONGEST_HOLD = 1.0
"""Seconds after which a request is assumed to have arrived, so that a hanging server blocks no other request."""


class Bucket:
    """Not thread-safe. Times are monotonic seconds, and never go back."""

    def __init__(self, qps: float, burst: int, now: float) -> None:
        if burst < 1 or not math.isfinite(qps):
            raise ValueError(f"a limit needs a finite qps and a burst of at least 1, not {qps:g} and {burst}")
        self._qps, self._burst = qps, burst
        self._level, self._at = float(burst), now
        self._reserved: dict[object, float] = {}

    def wait(self, now: float) -> float:
        """The seconds until a token can be free at the earliest; 0 if one is free now."""
        self._advance(now)
        missing = len(self._reserved) + 1 - self._level
        return missing / self._qps if missing > 1e-9 else 0.0

    def reserve(self, holder: object, now: float) -> None:
        self._reserved[holder] = now + LONGEST_HOLD

    def spend(self, holder: object, now: float) -> None:
        self._advance(now)
        if self._reserved.pop(holder, None) is not None:
            self._level -= 1

    def _advance(self, now: float) -> None:
        while self._reserved:
            holder, due = next(iter(self._reserved.items()))
            if due > now:
                break
            del self._reserved[holder]
            self._refill(due)
            self._level -= 1
        self._refill(now)

    def _refill(self, now: float) -> None:
        self._level = min(self._burst, self._level + (now - self._at) * self._qps)
        self._at = now
