"""A cap on requests in flight that serves its waiters in order.

With a semaphore, a thread that sends request after request takes its slot straight back, and others wait for ever.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class InFlightLimit:
    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._line: list[threading.Event] = []
        """The first `count` of them hold a slot."""

    @contextmanager
    def hold(self, patience: Callable[[], float], check: Callable[[], None]) -> Iterator[None]:
        """While it waits, it calls `check` every `patience()` seconds, which may raise to give up."""
        admitted = threading.Event()
        with self._lock:
            self._line.append(admitted)
            if len(self._line) <= self._count:
                admitted.set()
        try:
            while not admitted.wait(patience()):
                check()
            yield
        finally:
            with self._lock:
                self._line.remove(admitted)
                if len(self._line) >= self._count:
                    self._line[self._count - 1].set()
