"""Keeps the log short: an outage fails every watch at once, and should be logged only once."""

import threading


class Outages:
    """The category of failure that each watch of one server is in. Thread-safe."""

    def __init__(self) -> None:
        self._categories: dict[object, str] = {}
        self._lock = threading.Lock()

    def join(self, watch: object, category: str) -> bool:
        """Record that a watch is failing. Returns whether it is the first in that category."""
        with self._lock:
            is_first = category not in self._categories.values()
            self._categories[watch] = category
            return is_first

    def leave(self, watch: object) -> str:
        """Record that a watch has recovered. Returns its category, if no other watch is still failing in it."""
        with self._lock:
            category = self._categories.pop(watch, "")
            return "" if category in self._categories.values() else category
