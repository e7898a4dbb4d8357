"""The time of day, for everything that the service stores, compares or waits for.

It runs on the monotonic clock, so setting the machine's clock runs no timer out. It is the cluster's time rather than
the machine's, because it is compared with what the API server stamps on objects and with what other replicas store.
"""

import logging
import threading
import time

log = logging.getLogger(__name__)

LEEWAY = 1.0
"""Seconds of skew that are not corrected, because a Date header is only accurate to a second."""


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self._first = threading.Lock()

    def now(self) -> float:
        """In Unix seconds."""
        return time.monotonic() + self._offset

    def align(self, date: float, asked_at: float) -> None:
        """Adopt the API server's time. `date` answered a request that was sent at the monotonic time `asked_at`.

        Only the first call counts. It comes before any plan, whereas a later jump would make timers expire early.
        """
        if not self._first.acquire(blocking=False):
            return
        now = self.now()
        if not date - LEEWAY <= now <= date + 1 + time.monotonic() - asked_at + LEEWAY:
            log.warning("this machine's clock is %+.0f s from the API server's, whose time is used", now - date)
            self._offset += date + 0.5 - now


_clock = Clock()
now, align = _clock.now, _clock.align


def rfc3339(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
