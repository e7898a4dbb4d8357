"""When the loop runs: soon after something relevant has happened, but once for a whole burst."""

import threading
import time
from collections.abc import Callable

QUIET = 0.05
"""A burst is over when nothing relevant has come for this long."""
LONGEST_GATHER = 0.75
ABSORB_EVERY = 0.02
DUTY = 0.5
"""Events alone never keep the loop's thread planning for more than this share of the time."""


class Wakeup:
    def __init__(self) -> None:
        self._signal = threading.Event()
        self._poked = False
        self.stopping = False

    def arrived(self) -> None:
        """There are changes to absorb, which may or may not matter."""
        if not self._signal.is_set():
            self._signal.set()

    def poke(self) -> None:
        """Something that matters has happened."""
        self._poked = True
        self._signal.set()

    def stop(self) -> None:
        self.stopping = True
        self._signal.set()

    def wait(self, until: float, last_took: float, absorb: Callable[[], bool], eager: bool) -> None:
        """Returns at the monotonic time `until` or, if `eager`, after a burst. `absorb` says if a change matters."""
        rested = time.monotonic() + min(last_took * (1 - DUTY) / DUTY, LONGEST_GATHER)
        first = due = None
        while not self.stopping:
            self._signal.clear()
            poked, self._poked = self._poked, False
            now = time.monotonic()
            if (absorb() or poked) and eager:
                first = first or now
                due = max(rested, min(now + QUIET, first + LONGEST_GATHER))
            if (left := min(until, due or until) - time.monotonic()) <= 0:
                return
            if self._signal.wait(left):
                # Letting changes pile up for a moment spares a thread switch for each.
                time.sleep(min(ABSORB_EVERY, left))
