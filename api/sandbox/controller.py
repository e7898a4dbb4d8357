"""The two parts of a simulated controller, each a thread: an informer for one kind, and a work queue."""

import contextlib
import json
import logging
import sched
import threading
import time
from collections.abc import Callable, Hashable

import urllib3

from api.sandbox.admin import Admin, AdminError, Object

_RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Informer:
    """Calls `react(event_type, object)` for each object of a kind and each later change.

    The constructor opens the watch. After an outage it starts over, and reports every object again.
    """

    def __init__(self, admin: Admin, kind: str, react: Callable[[str, Object], None]) -> None:
        self._admin = admin
        self._path = admin.resource(kind).path()
        self._react = react
        self._stopped = threading.Event()
        self._reply = self._open()
        self._thread = threading.Thread(target=self._run, name=f"sandbox watch {kind}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        while self._thread.is_alive():
            # The stream may be opening or may have just ended, so repeat until the thread is gone.
            with contextlib.suppress(ValueError, RuntimeError, OSError):
                self._reply.shutdown()
            self._thread.join(0.05)

    def _open(self) -> urllib3.BaseHTTPResponse:
        # Version 0 starts with all objects. Giving no version does too, but on etcd 3.4 times out for a quiet kind.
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


class WorkQueue:
    """Runs tasks one at a time, each when it is due. A task that fails with a transient error is retried."""

    def __init__(self) -> None:
        self._scheduler = sched.scheduler()
        self._due: dict[Hashable, float] = {}
        self._lock, self._changed = threading.Lock(), threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="work queue", daemon=True)
        self._thread.start()

    def add(self, key: Hashable, task: Callable[[], None], delay: float = 0) -> None:
        """Queues a task. If a task with the same key is waiting, only the one that is due first is kept."""
        due = time.monotonic() + delay
        with self._lock:
            if key not in self._due or due < self._due[key]:
                self._due[key] = due
                self._scheduler.enterabs(due, 0, self._perform, (key, task, due))
                self._changed.set()

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped:
            until_next = self._scheduler.run(blocking=False)
            self._changed.wait(until_next and min(until_next, threading.TIMEOUT_MAX))
            self._changed.clear()

    def _perform(self, key: Hashable, task: Callable[[], None], due: float) -> None:
        with self._lock:
            if self._stopped or self._due.get(key) != due:  # One that was due sooner may have taken its place.
                return
            del self._due[key]
        try:
            task()
        except AdminError as error:
            if error.status in (0, 429) or error.status >= 500:
                self.add(key, task, _RETRY_SECONDS)
            elif error.status not in (404, 409):  # Those two mean that the object has moved on.
                log.error("a simulated controller gave up a task: %s", error)
