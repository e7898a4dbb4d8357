"""The simulated clock, which jumps from one timer to the next."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    def __init__(self, now: float) -> None:
        self.now = now
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = itertools.count()

    def at(self, moment: float, call: Callable[[], object]) -> None:
        """Calls for the same moment are made in the order in which they were set."""
        heapq.heappush(self._timers, (max(moment, self.now), next(self._serial), call))

    def after(self, seconds: float, call: Callable[[], object]) -> None:
        self.at(self.now + seconds, call)

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def advance(self, moment: float) -> None:
        """Move to `moment`, making every call that is due by then."""
        while self.next_timer <= moment:
            self.now, _, call = heapq.heappop(self._timers)
            call()
        self.now = moment


class Debounced:
    """A call that is made once, `delay` seconds after the first of any number of requests."""

    def __init__(self, clock: Clock, delay: float, call: Callable[[], None]) -> None:
        self._clock, self._delay, self._call = clock, delay, call
        self._is_set = False
        self.not_before = 0.0

    def request(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._clock.at(max(self._clock.now + self._delay, self.not_before), self._fire)

    def _fire(self) -> None:
        self._is_set = False
        self._call()
