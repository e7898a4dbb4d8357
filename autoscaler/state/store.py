"""Keeps the status ConfigMap: our state under its own key, and upstream's status text beside it."""

import logging
import threading
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import GateClosed, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.settings import Settings
from autoscaler.state import format
from autoscaler.state.format import StoredState
from autoscaler.state.unconfirmed_resizes import UnconfirmedResizes

log = logging.getLogger(__name__)

SPACING = 1.0
"""Seconds between writes that nobody waits for."""
LONGEST_RETRY = 30.0
DOUBT_STORED_WITHIN = 10.0
ASIDE = f"{format.KEY}.unreadable"
StatusSource = Callable[[], tuple[str, str] | None]


class Store:
    """One term of leadership. Each write is conditional on what this store last read or wrote, so a write of an
    earlier leader that arrives late is taken in rather than overwritten."""

    def __init__(
        self,
        client: ApiClient,
        settings: Settings,
        clock: Callable[[], float],
        doubts: UnconfirmedResizes | None = None,
    ) -> None:
        self._client, self._settings, self._clock = client, settings, clock
        self._path = resource_path("v1", "configmaps", settings.namespace, settings.status_config_map_name)
        self._object: Json | None = None
        self._current = False
        self._memory = Memory()
        self._status: StatusSource = lambda: None
        self._unwritten_status: tuple[str, str] | None = None
        self._writing = threading.Lock()
        self._wake, self._closed = threading.Event(), threading.Event()
        self.lock = threading.Lock()
        """Held to read and replace `charges` in one step."""
        self.charges: tuple[EvictionRecord, ...] = ()
        self.doubts = doubts or UnconfirmedResizes(clock)
        self.problem: Problem | None = None
        self._known_charges: set[EvictionRecord] = set()

    def load(self) -> Memory:
        """Raises `RequestError`. Nothing may be decided before it has succeeded."""
        stored = self._read(Priority.SCALE_UP)
        self._memory = stored.memory
        self.doubts.adopt(stored.doubts, self._store_doubts)
        return self._memory

    def start(self) -> None:
        threading.Thread(target=self._run, name="store", daemon=True).start()

    def save(self, memory: Memory, status: StatusSource) -> None:
        """Returns at once. Only the latest is written, and it is tried until it has been."""
        self._memory, self._status = memory, status
        self._wake.set()

    def flush(self, priority: Priority, deadline: float) -> None:
        """Returns once all that was saved or charged before the call is stored.

        Afterwards `charges` also has those that another leader stored before. Raises `RequestError`.
        """
        with self._writing:
            for _ in range(3):
                try:
                    return self._write(priority, deadline)
                except RequestError as error:
                    self._current = False
                    if not has_status(error, 404, 409):
                        raise
            return self._write(priority, deadline)

    def close(self, deadline: float) -> None:
        self._closed.set()
        self._wake.set()
        if self._writing.acquire(timeout=max(0.0, deadline - time.monotonic())):
            self._writing.release()
            self._try(Priority.ACTION, deadline)

    def _store_doubts(self) -> None:
        """The resize leaves even if this fails: the webhook that turns the write down may be waiting for a node."""
        deadline = time.monotonic() + DOUBT_STORED_WITHIN

        def write() -> None:
            if not self._try(Priority.SCALE_UP, deadline):
                self._wake.set()

        # On a thread, because a deadline ends neither a request that has left nor the wait for the one before it.
        writer = threading.Thread(target=write, name="store-doubts", daemon=True)
        writer.start()
        writer.join(DOUBT_STORED_WITHIN)

    def _run(self) -> None:
        retry = SPACING
        while self._wake.wait() and not self._closed.is_set():
            self._wake.clear()
            self._unwritten_status = self._status() or self._unwritten_status
            if self._try(None, time.monotonic() + LONGEST_RETRY):
                retry = SPACING
            else:
                retry = min(2 * retry, LONGEST_RETRY)
                self._wake.set()
            self._closed.wait(retry)

    def _try(self, priority: Priority | None, deadline: float) -> bool:
        only_status = self._object is not None and self._encoded() == self._text()
        try:
            self.flush(priority or (Priority.REFRESH if only_status else Priority.ACTION), deadline)
        except GateClosed:
            return False
        except RequestError as error:
            self.problem = self.problem or Problem(self._settings.instance, f"cannot write the ConfigMap: {error}")
            return False
        self.problem = None
        return True

    def _write(self, priority: Priority, deadline: float) -> None:
        if not self._current:
            self._read(priority, deadline)
        text, status = self._encoded(), self._unwritten_status
        if text == self._text() and not status:
            return
        name = self._settings.status_config_map_name
        old = self._object or {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
        new = old | {"data": old.get("data", {}) | {format.KEY: text}}
        if status:
            new["data"]["status"] = status[0]
            annotations = old["metadata"].get("annotations", {}) | {f"{UPSTREAM}last-updated": status[1]}
            new["metadata"] = old["metadata"] | {"annotations": annotations}
        method, path = ("PUT", self._path) if self._object else ("POST", self._path.rpartition("/")[0])
        self._object = msgspec.json.decode(self._client.request(method, path, priority, new, deadline=deadline))
        if self._unwritten_status is status:
            self._unwritten_status = None

    def _encoded(self) -> str:
        with self.lock:
            horizon = self._clock() - self._settings.eviction_window
            self.charges = tuple(charge for charge in self.charges if charge.at > horizon)
            self._known_charges = {one for one in self._known_charges if one.at > horizon} | set(self.charges)
            return format.encode(replace(StoredState.of(self._memory, self.charges), doubts=self.doubts.current()))

    def _text(self) -> str:
        return str((self._object or {}).get("data", {}).get(format.KEY, ""))

    def _read(self, priority: Priority, deadline: float = float("inf")) -> StoredState:
        try:
            self._object = self._client.get(self._path, priority, Json, deadline=deadline)
        except RequestError as error:
            if not has_status(error, 404):
                raise
            self._object = None
        self._current, stored = True, StoredState(version=format.VERSION)
        try:
            stored = format.decode(self._text()) if self._text() else stored
        except format.UnreadableState as error:
            self._set_aside(error)
        with self.lock:
            horizon = self._clock() - self._settings.eviction_window
            news = tuple(one for one in stored.charges if one.at > horizon and one not in self._known_charges)
            self.charges += news
            self._known_charges.update(news)
        return stored

    def _set_aside(self, error: Exception) -> None:
        """Scaling matters more than old back-offs, but what we cannot read we do not destroy."""
        assert self._object
        log.warning("cannot read %s in %s (%s); it is kept as %s", format.KEY, self._settings.instance, error, ASIDE)
        data = self._object["data"]
        data[ASIDE] = data.pop(format.KEY)
