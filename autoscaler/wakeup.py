"""Decides when the loop runs: soon after a relevant change, but only once for a burst of changes."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

ABSORB_EVERY = 0.02
LONGEST_REST = 0.75
"""After an iteration the loop rests for as long as that took, up to these seconds, so that changes cannot spin it."""
PROMPT, PATIENT = (0.05, 0.75), (0.3, 2.0)
"""The two debounce timers: the seconds of quiet that end a burst, and the longest that it may last."""
WORK_ALLOWANCE, WORK_SHARE = 0.25, 0.03
"""Loops are prompt until they have worked for these seconds. The allowance refills at this share of the time."""


@dataclass
class _Burst:
    """A debounce timer. A burst ends `quiet` seconds after its last call, or `longest` seconds after its first."""

    quiet: float
    longest: float
    first: float = math.inf
    last: float = math.inf

    def call(self, now: float) -> None:
        self.last = now
        self.first = min(self.first, self.last)

    @property
    def over_at(self) -> float:
        return min(self.last + self.quiet, self.first + self.longest)


class Bursts:
    """When the calls for a loop have ended. It reads no clock, so that a replay can use it too."""

    def __init__(self) -> None:
        self._prompt, self._patient = _Burst(*PROMPT), _Burst(*PATIENT)
        self.poke, self.nudge = self._prompt.call, self._patient.call
        self._worked = self._worked_at = 0.0

    def pace(self, took: float, now: float, is_pressing: bool) -> None:
        """Note a loop's work, and gather pokes for longer while the allowance is used up, unless they are pressing.

        The scheduler can take half a minute to mark a large job's pods, with many short gaps. Planning all of them
        again in each gap would cost far more CPU than the moment that it gains is worth.
        """
        refilled = WORK_SHARE * (now - self._worked_at)
        self._worked, self._worked_at = min(max(0.0, self._worked - refilled) + took, 2 * WORK_ALLOWANCE), now
        is_patient = self._worked > WORK_ALLOWANCE and not is_pressing
        self._prompt.quiet, self._prompt.longest = PATIENT if is_patient else PROMPT

    @property
    def over_at(self) -> float:
        return min(self._prompt.over_at, self._patient.over_at)

    def clear(self) -> None:
        for burst in (self._prompt, self._patient):
            burst.first = burst.last = math.inf


class Wakeup:
    def __init__(self) -> None:
        self._signal = threading.Event()
        self._bursts = Bursts()
        self.stopping = False

    def arrived(self) -> None:
        """Signal that watch events are queued. They may or may not call for a loop."""
        if not self._signal.is_set():
            self._signal.set()

    def poke(self) -> None:
        """Ask for a loop promptly: a pod has become unschedulable, or a write has ended."""
        self._bursts.poke(time.monotonic())
        self.arrived()

    def nudge(self) -> None:
        """Ask for a loop once things settle. While nodes arrive and fill, leftover pods are best served together."""
        self._bursts.nudge(time.monotonic())
        self.arrived()

    def stop(self) -> None:
        self.stopping = True
        self._signal.set()

    def wait(
        self, until: float, last_took: float, absorb: Callable[[], object], eager: bool, is_pressing: bool
    ) -> None:
        """Returns at the monotonic time `until` or, if `eager`, when a burst is over."""
        self._bursts.pace(last_took, time.monotonic(), is_pressing)
        rested = time.monotonic() + min(last_took, LONGEST_REST)
        while not self.stopping:
            self._signal.clear()
            absorb()
            called = max(rested, self._bursts.over_at) if eager else math.inf
            if (left := min(until, called) - time.monotonic()) <= 0:
                break
            if self._signal.wait(left):
                # Batching changes for a moment saves a thread switch for each.
                time.sleep(min(ABSORB_EVERY, left))
        self._bursts.clear()
