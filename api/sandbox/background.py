"""The two threads that a simulated controller is made of: one follows a kind, and one does the work that falls due."""

import contextlib
import heapq
import itertools
import json
import logging
import threading
import time
from collections.abc import Callable, Hashable

import urllib3

from api.sandbox.admin import Admin, AdminError, Object

_RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Watch:
    """Calls `react(event_type, object)` for each object of a kind and each later change.

    It is open once made. After an outage it starts over, with each object as it then is.
    """

    def __init__(self, admin: Admin, kind: str, react: Callable[[str, Object], None]) -> None:
        self._admin = admin
        self._path = admin.resource(kind).path()
        self._react = react
        self._stopped = threading.Event()
        self._reply = self._open()
        self._thread = threading.Thread(target=self._run, name=f"watch {kind}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        while self._thread.is_alive():
            # The stream may be opening or may have just ended; either way, the next round settles it.
            with contextlib.suppress(ValueError, RuntimeError, OSError):
                self._reply.shutdown()
            self._thread.join(0.05)

    def _open(self) -> urllib3.BaseHTTPResponse:
        # Version 0 opens with all objects. So would no version, but on etcd 3.4 that times out for a quiet kind.
        return self._admin.send("GET", f"{self._path}?watch=true&resourceVersion=0", stream=True)

    def _run(self) -> None:
        self._follow()
        while not self._stopped.wait(_RETRY_SECONDS):
            with contextlib.suppress(AdminError):
                self._reply = self._open()
                self._follow()

    def _follow(self) -> None:
        with contextlib.suppress(urllib3.exceptions.HTTPError), contextlib.closing(self._reply):
            for line in self._reply:
                event = json.loads(line)
                if event["type"] != "ERROR":
                    self._react(event["type"], event["object"])


class Agenda:
    """Runs tasks one at a time, each when it is due. One that fails for a passing reason is tried again."""

    def __init__(self) -> None:
        self._queue: list[tuple[float, int, Hashable, Callable[[], None]]] = []
        self._due: dict[Hashable, float] = {}
        self._serial = itertools.count()
        self._changed = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="agenda", daemon=True)
        self._thread.start()

    def add(self, key: Hashable, task: Callable[[], None], delay: float = 0) -> None:
        """Of two waiting tasks with one key, the one due first is kept."""
        due = time.monotonic() + delay
        with self._changed:
            if key not in self._due or due < self._due[key]:
                self._due[key] = due
                heapq.heappush(self._queue, (due, next(self._serial), key, task))
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while (taken := self._take()) is not None:
            key, task = taken
            try:
                task()
            except AdminError as error:
                if error.status in (0, 429) or error.status >= 500:
                    self.add(key, task, _RETRY_SECONDS)
                elif error.status not in (404, 409):  # Those two mean that the object has moved on.
                    log.error("a simulated controller gave up a task: %s", error)

    def _take(self) -> tuple[Hashable, Callable[[], None]] | None:
        with self._changed:
            while not self._stopped:
                if not self._queue:
                    self._changed.wait()
                elif (remaining := self._queue[0][0] - time.monotonic()) > 0:
                    self._changed.wait(min(remaining, threading.TIMEOUT_MAX))
                else:
                    due, _, key, task = heapq.heappop(self._queue)
                    if self._due.get(key) == due:  # Otherwise one that was due sooner took its place.
                        del self._due[key]
                        return key, task
            return None
