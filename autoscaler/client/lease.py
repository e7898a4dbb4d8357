"""Leader election. It uses the Cluster Autoscaler's Lease, so that the two never act at the same time.

Clocks of different machines are never compared: a Lease has expired when we have seen it unchanged for its duration.
"""

import logging
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from autoscaler import clock
from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import RequestError, has_status, suppress_status
from autoscaler.client.lease_times import LeaseTimes
from autoscaler.client.limiter import Priority
from autoscaler.model.health import Problem

log = logging.getLogger(__name__)

API_VERSION = "coordination.k8s.io/v1"
RELEASE_WITHIN = 2.5


def new_identity() -> str:
    """This process's name as a Lease holder. The suffix tells apart two processes with one hostname."""
    return f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"


class LeaderElection:
    """Competes for the Lease. The constructor closes the limiter's gate, which then opens only while we lead.

    `changed` is called, on the election's thread, when `leading`, `holder` or `error` has changed. A leader that cannot
    renew in time stops leading and becomes a candidate again.
    """

    def __init__(
        self,
        client: ApiClient,
        namespace: str,
        name: str,
        times: LeaseTimes,
        changed: Callable[[], None] = lambda: None,
        identity: str = "",
    ) -> None:
        self.identity = identity or new_identity()
        self.holder = ""
        """Who held the Lease when it was last seen."""
        self.error = ""
        """Why the Lease cannot be read or written just now."""
        self.term = 0
        """How often this replica has begun to lead. State from an earlier term may be out of date."""
        self._client, self._namespace, self._name = client, namespace, name
        self._times, self._changed = times, changed
        self._standby_period = times.standby_period(client.limiter.qps)
        self._path = resource_path(API_VERSION, "leases", namespace, name)
        self._gate = client.limiter.gate
        self._gate.close()
        self._lease: Json = {}
        self._current = False
        self._seen_at = self._leads_until = -math.inf
        self._announced = (False, "", "", 0)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._leads_until

    def obstacle(self) -> Problem | None:
        return Problem("Lease", self.error) if self.error else None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Close the gate and release the Lease. Call it after the last write; it returns within three seconds."""
        self._stopped.set()
        self._lead_until(-math.inf)
        if self._thread.is_alive():
            self._thread.join(RELEASE_WITHIN)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            began = time.monotonic()
            try:
                self._step(self._leads_until if self.leading else began + self._times.renew_deadline)
                self.error = ""
            except Exception as error:
                # A failed renewal may mean that another replica leads, so read the Lease again at once.
                if self._current and self.leading:
                    began = -math.inf
                self._current = False
                if not has_status(error, 409):
                    if not self.error and not isinstance(error, RequestError):
                        log.exception("leader election failed; it goes on")
                    self.error = f"cannot use the Lease {self._namespace}/{self._name}: {error}"
            self._announce()
            standing_by = not self.error and self.holder != self.identity
            wake = began + (self._standby_period if standing_by else self._times.retry_period)
            pause = max(0.0, (min(wake, self._leads_until) if self.leading else wake) - time.monotonic())
        try:
            self._release(time.monotonic() + RELEASE_WITHIN)
        except RequestError as error:
            log.warning("could not hand the Lease over, so it will run out: %s", error)

    def _step(self, deadline: float) -> None:
        if not (self._current and self.holder == self.identity):
            self._read(deadline)
        spec = self._lease.get("spec", {})
        ours = self.holder == self.identity
        if not ours:
            self._lead_until(-math.inf)
            if self.holder and time.monotonic() < self._seen_at + spec.get("leaseDurationSeconds", 0):
                return
        if self._stopped.is_set():
            return
        # Other replicas count the duration from when they see the write, which is later than `began`.
        began, now = time.monotonic(), _timestamp()
        claim = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._times.duration),
            "renewTime": now,
        }
        if not ours:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        self._write(spec | claim, deadline)
        if not self.leading:
            self.term += 1
        self._lead_until(began + self._times.renew_deadline)

    def _release(self, deadline: float) -> None:
        if self.holder == self.identity and not self._current:
            self._read(deadline)
        if self.holder == self.identity:
            vacant = {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": _timestamp()}
            self._write(self._lease["spec"] | vacant, deadline)

    def _read(self, deadline: float) -> None:
        with suppress_status(404):
            self._send("GET", self._path, None, deadline)
            return
        # The holder of a deleted Lease may not know yet, so its duration still has to expire.
        self._lease.pop("metadata", None)

    def _write(self, spec: Json, deadline: float) -> None:
        if "metadata" in self._lease:
            self._send("PUT", self._path, self._lease | {"spec": spec}, deadline)
        else:
            lease = {"apiVersion": API_VERSION, "kind": "Lease", "metadata": {"name": self._name}, "spec": spec}
            self._send("POST", resource_path(API_VERSION, "leases", self._namespace), lease, deadline)

    def _send(self, method: str, path: str, body: Json | None, deadline: float) -> None:
        # Short enough that one request on a dead connection leaves time for another.
        timeout = max(0.1, min(self._times.renew_deadline / 2, deadline - time.monotonic()))
        answer = self._client.request(
            method, path, Priority.LEASE, body, retry=False, deadline=deadline, timeout=timeout
        )
        lease = msgspec.json.decode(answer, type=Json)
        if lease.get("spec") != self._lease.get("spec"):
            self._seen_at = time.monotonic()
        self._lease, self._current = lease, True
        self.holder = lease.get("spec", {}).get("holderIdentity", "")

    def _lead_until(self, moment: float) -> None:
        with self._lock:
            self._leads_until = -math.inf if self._stopped.is_set() else moment
            self._gate.open_until(self._leads_until)

    def _announce(self) -> None:
        before, self._announced = self._announced, (self.leading, self.holder, self.error, self.term)
        if self._announced == before or self._stopped.is_set():
            return
        if self._announced[0] and not before[0]:
            log.info("leading, as %s", self.identity)
        elif before[0] and not self._announced[0]:
            log.warning("no longer leading: %s", self.error or f"the Lease is held by {self.holder}")
        elif self.holder not in (before[1], self.identity, ""):
            log.info("standing by: %s leads", self.holder)
        self._changed()


def _timestamp() -> str:
    return datetime.fromtimestamp(clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
