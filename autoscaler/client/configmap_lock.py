"""Keeps two processes with `--leader-elect=false` from acting at once, as they would during a rolling update.

The process that acts is named in an annotation of the status ConfigMap. Unlike a Lease, this lock is not renewed, so it
costs almost nothing while one process runs. Another process pings the holder by writing to the annotation. The holder
sees that through a watch and clears the ping. A ping that is not cleared in time means that the holder is gone.
"""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import RequestError, has_status, suppress_status
from autoscaler.client.lease import RELEASE_WITHIN, new_identity
from autoscaler.client.limiter import Priority
from autoscaler.client.watch import Kind, Unreadable, Watch
from autoscaler.model.health import Problem

log = logging.getLogger(__name__)

ANNOTATION = "nodetide.io/lock"
ANSWER_WITHIN = 5.0
"""Seconds that a holder has to clear a ping. A restart after a crash takes this much longer."""
LONGEST_ANSWER = 300.0
PING_EVERY = 60.0
CHECK_EVERY = 90.0
"""Seconds between the holder's reads of the lock, in case its watch has fallen silent."""
RETRY = 2.0


class LockRecord(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The annotation's value."""

    holder: str = ""
    """The holder's identity, or empty once the lock has been released."""
    answers_within: float = 0.0
    ping: str = ""


class _WithoutData(TypedDict):
    """What the watch decodes of the ConfigMap, whose data can be large."""

    metadata: Json


def record_in(config_map: Mapping[str, Any]) -> LockRecord | None:
    """The lock record in a ConfigMap, or None if the annotation is missing or damaged."""
    try:
        return msgspec.json.decode(config_map["metadata"]["annotations"][ANNOTATION], type=LockRecord)
    except (KeyError, ValueError, RecursionError):
        return None


class ConfigMapLock:
    """The lock. It closes the limiter's write gate, and opens the gate only while this process leads.

    `changed` is called, on the lock's thread, when the leader, the holder or a problem has changed.
    """

    def __init__(self, client: ApiClient, namespace: str, name: str, changed: Callable[[], None]) -> None:
        self.identity = new_identity()
        self.leading = False
        self.term = 0
        """How often this process has begun to lead."""
        self._client, self._name, self._changed = client, name, changed
        self._path = resource_path("v1", "configmaps", namespace, name)
        qps = client.limiter.qps
        # An answer is a read and a write, and may have to wait for one more token.
        self._ours = LockRecord(self.identity, max(ANSWER_WITHIN, 3 / qps if qps > 0 else 0.0))
        self._gate = client.limiter.gate
        self._gate.close()
        self._config_map: Json = {}
        self._record = LockRecord()
        self._watched: LockRecord | None = None
        self._is_current = False
        self._changed_at = self._heard_at = self._pinged_at = -math.inf
        self._live_holder = ""
        """The last other holder that is known to run, because it answered a ping or took the lock."""
        self._error = ""
        self._unwritable_since = math.inf
        self._lock = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        kind = Kind("configmaps", namespace=namespace, field_selector=f"metadata.name={name}")
        self._watch = Watch(client, kind, _WithoutData, record_in, sink=self)
        self._thread = threading.Thread(target=self._run, name="lock", daemon=True)

    @property
    def holder(self) -> str:
        return self.identity if self.leading else self._record.holder

    @property
    def is_held(self) -> bool:
        """False for a process that leads without the lock, because the ConfigMap cannot be written."""
        return self._record.holder == self.identity

    def obstacle(self) -> Problem | None:
        """Why this process cannot act. Standing by is no obstacle, or a rolling update would wait for ever."""
        if self._error and not self.leading:
            return Problem("status ConfigMap", f"nothing is scaled until it can be used: {self._error}")
        return None

    def problem(self) -> Problem | None:
        if self.leading and not self.is_held:
            message = f"the lock cannot be written, so this process only scales up: {self._error}"
        elif not self.leading and not self._error and self._live_holder and self._live_holder == self._record.holder:
            message = (
                f"{self._live_holder} is running too, so this process stands by; stop one, or turn leader election on"
            )
        else:
            return None
        return Problem("--leader-elect=false", message)

    def start(self) -> None:
        self._watch.start()
        self._thread.start()

    def confirm(self) -> None:
        """Reads the lock again soon. A holder whose watch is silent may have missed a ping, and so lost the lock."""
        if time.monotonic() > self._heard_at + ANSWER_WITHIN:
            self._is_current = False
            self._wake.set()

    def stop(self) -> None:
        """Close the gate and release the lock. Call it after the last write; it returns within three seconds."""
        self._stopped.set()
        self._lead(False)
        self._wake.set()
        self._watch.stop()
        if self._thread.is_alive():
            self._thread.join(RELEASE_WITHIN)

    def replace(self, items: dict[str, LockRecord | Unreadable]) -> None:
        self.upsert(self._name, next(iter(items.values()), None))

    def upsert(self, key: str, item: LockRecord | Unreadable | None) -> None:
        """Takes a watch event, and wakes the lock's thread to read. The event may be older than our own writes."""
        self._watched = item if isinstance(item, LockRecord) else None
        if self._watched != self._record:
            self._wake.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            before = self.leading, self.holder, self.obstacle(), self.problem()
            pause = self._try_step()
            if before != (self.leading, self.holder, self.obstacle(), self.problem()):
                self._changed()
            woken = self._wake.wait(pause)
            self._wake.clear()
            # A standby's routine ping needs no read first: it is conditional on the version that was last seen.
            needs_read = self._watched != self._record if woken else self.leading or self._record.ping
            if needs_read:
                self._is_current = False
        try:
            self._release()
        except RequestError as error:
            log.warning("could not release the lock, so the next process will wait a few seconds: %s", error)

    def _try_step(self) -> float:
        try:
            pause = self._step()
        except (RequestError, msgspec.MsgspecError) as error:
            self._is_current = False
            if self._is_conflict(error):
                return 0.1
            self._error = str(error)
            return PING_EVERY if self.leading and not self.is_held else RETRY
        self._error, self._unwritable_since = "", math.inf
        return pause

    def _step(self) -> float:
        """Takes the lock, answers a ping or sends one. Returns the seconds until the next step is due."""
        if not self._is_current:
            self._read()
        record, now = self._record, time.monotonic()
        answer_due = self._changed_at + min(record.answers_within, LONGEST_ANSWER)
        if record.holder in ("", self.identity) or (record.ping and now >= answer_due):
            if record != self._ours or record_in(self._config_map) is None:
                self._write(self._ours)
            self._lead(True)
            return CHECK_EVERY
        if record.ping:
            self._lead(False)
            return answer_due - now
        if record.holder == self._live_holder:
            self._lead(False)
            if now < self._pinged_at + PING_EVERY:
                return self._pinged_at + PING_EVERY - now
        self._write(replace(record, ping=uuid.uuid4().hex[:8]))
        self._pinged_at = now
        return self._step()

    def _read(self, deadline: float = math.inf) -> None:
        with suppress_status(404):
            self._send("GET", self._path, None, deadline)
            return
        self._update_from({})

    def _write(self, record: LockRecord, deadline: float = math.inf) -> None:
        old = self._config_map or {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._name}}
        annotations = old["metadata"].get("annotations", {}) | {ANNOTATION: msgspec.json.encode(record).decode()}
        new = old | {"metadata": old["metadata"] | {"annotations": annotations}}
        method, path = ("PUT", self._path) if self._config_map else ("POST", self._path.rpartition("/")[0])
        try:
            self._send(method, path, new, deadline)
        except RequestError as error:
            if not self._is_conflict(error):
                self._lead_without_lock()
            raise

    def _is_conflict(self, error: Exception) -> bool:
        """Whether somebody has changed or deleted the ConfigMap since we read it."""
        return has_status(error, 409) or (bool(self._config_map) and has_status(error, 404))

    def _lead_without_lock(self) -> None:
        """Leads although the write failed, unless the holder is known to run.

        What rejects the write, such as a webhook, may itself be waiting for a node, so scale-up must go on.
        """
        now, holder = time.monotonic(), self._record.holder
        self._unwritable_since = min(self._unwritable_since, now)
        if now >= self._unwritable_since + PING_EVERY:
            self._live_holder = ""  # No ping has gone out for so long that the holder may have died.
        if not holder or (holder != self._live_holder and now >= self._unwritable_since + ANSWER_WITHIN):
            self._lead(True)

    def _release(self) -> None:
        deadline = time.monotonic() + RELEASE_WITHIN
        if self.is_held:
            self._read(deadline)
        if self._config_map and self.is_held:
            self._write(LockRecord(), deadline)

    def _send(self, method: str, path: str, body: Json | None, deadline: float) -> None:
        answer = self._client.request(
            method, path, Priority.LEASE, body, retry=False, deadline=deadline, timeout=ANSWER_WITHIN
        )
        self._update_from(msgspec.json.decode(answer, type=Json))

    def _update_from(self, config_map: Json) -> None:
        # Deleting the ConfigMap or the annotation does not stop the holder, so the last record still counts.
        before, record = self._record, record_in(config_map) or self._record
        self._config_map, self._record, self._is_current = config_map, record, True
        self._heard_at = time.monotonic()
        if record == before:
            return
        self._changed_at = self._heard_at
        # The holder has answered a ping, or has taken the lock from another process.
        if before.holder and record.holder not in ("", self.identity) and not record.ping:
            self._live_holder = record.holder

    def _lead(self, leading: bool) -> None:
        with self._lock:
            leading = leading and not self._stopped.is_set()
            self._gate.open_until(math.inf if leading else -math.inf)
            if leading and not self.leading:
                self.term += 1
            self.leading = leading
