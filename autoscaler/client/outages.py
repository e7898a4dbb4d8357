"""A server that is away fails every watch at once, and the log should say so once."""

import threading


class Outages:
    """For one server: the sort of trouble that holds up each of its watches. Thread-safe."""

    def __init__(self) -> None:
        self._sorts: dict[object, str] = {}
        self._lock = threading.Lock()

    def join(self, watch: object, sort: str) -> bool:
        """Returns whether that trouble is news."""
        with self._lock:
            is_news = sort not in self._sorts.values()
            self._sorts[watch] = sort
            return is_news

    def leave(self, watch: object) -> str:
        """Returns the sort of trouble that is over with this, if any."""
        with self._lock:
            sort = self._sorts.pop(watch, "")
            return "" if sort in self._sorts.values() else sort
