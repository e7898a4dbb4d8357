"""Reads and writes the status ConfigMap: our state under its own key, and the Cluster Autoscaler's status text."""

import logging
import threading
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import GateClosed, RequestError, has_status, suppress_status
from autoscaler.client.limiter import Priority
from autoscaler.model.backoff import next_backoff
from autoscaler.model.health import Problem
from autoscaler.model.memory import Memory
from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.settings import Settings
from autoscaler.state import format
from autoscaler.state.doubts import Doubts
from autoscaler.state.format import StoredState

log = logging.getLogger(__name__)

SPACING = 1.0
"""The least seconds between two background writes."""
LONGEST_RETRY = 30.0
RESIZE_STORED_WITHIN = 10.0
ASIDE = f"{format.KEY}.unreadable"
StatusSource = Callable[[], tuple[str, str] | None]


class Store:
    """The stored state during one leadership term. Each write is conditional on the version last seen, so a late write
    of an earlier leader is merged rather than overwritten."""

    def __init__(
        self,
        client: ApiClient,
        settings: Settings,
        clock: Callable[[], float],
        unconfirmed_resizes: Doubts | None = None,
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
        """Hold it to read and replace `eviction_records` in one step."""
        self.eviction_records: tuple[EvictionRecord, ...] = ()
        self.unconfirmed_resizes = unconfirmed_resizes or Doubts(clock)
        self.problem: Problem | None = None
        self._known_records: set[EvictionRecord] = set()

    def load(self) -> Memory:
        """Read the stored state. Nothing may be planned until this has succeeded. Raises `RequestError`."""
        stored = self._read(Priority.SCALE_UP)
        self._memory = stored.memory
        self.unconfirmed_resizes.adopt(stored.unconfirmed_resizes, self._store_resizes)
        return self._memory

    def start(self) -> None:
        threading.Thread(target=self._run, name="store", daemon=True).start()

    def save(self, memory: Memory, status: StatusSource) -> None:
        """Schedule a background write. Only the latest state is written, and it is retried until it is stored."""
        self._memory, self._status = memory, status
        self._wake.set()

    def flush(self, priority: Priority, deadline: float) -> None:
        """Block until the memory and eviction records from before the call are stored. Raises `RequestError`.

        Afterwards `eviction_records` also holds the records that another leader has stored.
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

    def _store_resizes(self) -> None:
        """Try to store a resize before it is sent. A failure must not stop it: a failing webhook may need the node."""
        deadline = time.monotonic() + RESIZE_STORED_WITHIN

        def write() -> None:
            if not self._try(Priority.SCALE_UP, deadline):
                self._wake.set()

        # Use a thread, because the deadline interrupts neither a request in flight nor the wait for the write lock.
        writer = threading.Thread(target=write, name="store-resizes", daemon=True)
        writer.start()
        writer.join(RESIZE_STORED_WITHIN)

    def _run(self) -> None:
        retry = SPACING
        while self._wake.wait() and not self._closed.is_set():
            self._wake.clear()
            self._unwritten_status = self._status() or self._unwritten_status
            if self._try(None, time.monotonic() + LONGEST_RETRY):
                retry = SPACING
            else:
                retry = next_backoff(retry, SPACING, LONGEST_RETRY)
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
            self.eviction_records = tuple(record for record in self.eviction_records if record.at > horizon)
            self._known_records = {one for one in self._known_records if one.at > horizon} | set(self.eviction_records)
            stored = StoredState.of(self._memory, self.eviction_records)
            return format.encode(replace(stored, unconfirmed_resizes=self.unconfirmed_resizes.current()))

    def _text(self) -> str:
        return str((self._object or {}).get("data", {}).get(format.KEY, ""))

    def _read(self, priority: Priority, deadline: float = float("inf")) -> StoredState:
        found = None
        with suppress_status(404):
            found = self._client.get(self._path, priority, Json, deadline=deadline)
        self._object, self._current = found, True
        stored = StoredState(version=format.VERSION)
        try:
            stored = format.decode(self._text()) if self._text() else stored
        except format.UnreadableState as error:
            self._set_aside(error)
        with self.lock:
            horizon = self._clock() - self._settings.eviction_window
            new_records = tuple(
                one for one in stored.eviction_records if one.at > horizon and one not in self._known_records
            )
            self.eviction_records += new_records
            self._known_records.update(new_records)
        return stored

    def _set_aside(self, error: Exception) -> None:
        """Move unreadable state to another key, so that scaling can go on and nothing is destroyed."""
        assert self._object
        log.warning("cannot read %s in %s (%s); it is kept as %s", format.KEY, self._settings.instance, error, ASIDE)
        data = self._object["data"]
        data[ASIDE] = data.pop(format.KEY)
