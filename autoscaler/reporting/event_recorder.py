"""Sends Kubernetes events one at a time on a thread of its own, slowly enough never to delay scaling."""

import logging
import threading
import time
from collections import deque

import msgspec

from autoscaler import clock
from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.bucket import Bucket
from autoscaler.client.errors import GateClosed, Rejected, RequestError
from autoscaler.client.limiter import Priority
from autoscaler.clock import rfc3339
from autoscaler.model.events import Event
from autoscaler.model.references import Ref
from autoscaler.reporting.event_queue import QUIET_FOR, ROOM, EventQueue
from autoscaler.reporting.kubernetes_events import KubernetesEvent
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

log = logging.getLogger(__name__)

GATHER = 1.0
"""Seconds between a loop and its events. Resizes go out first, and the events of later loops are merged in."""
RATE, RATE_WHILE_NODES_ARRIVE, BURST = 5.0, 1.0, 25
SHARE_OF_LIMIT = 0.25
"""The share of the request limit that events may use, so that tokens are left for the next scale-up."""
PAUSE_AFTER_FAILURE = 5.0
LONGEST_MESSAGE = 1024
COMPONENT = "cluster-autoscaler"


class EventRecorder:
    def __init__(self, client: ApiClient, settings: Settings) -> None:
        self._client = client
        self._queue = EventQueue(settings)
        self._report: Report | None = None
        self._number = -1
        self._events: deque[tuple[Event, ...]] = deque()
        self._overflow = self._failed = 0
        self._uids: dict[Ref, tuple[str, float]] = {}
        self._warned = False
        self._arriving = False
        qps, burst = client.limiter.qps, client.limiter.burst
        self._pace, self._slow_pace = (
            Bucket(min(rate, qps * SHARE_OF_LIMIT), max(1, min(BURST, int(burst * SHARE_OF_LIMIT))), time.monotonic())
            if qps > 0
            else Bucket(rate, BURST, time.monotonic())
            for rate in (RATE, RATE_WHILE_NODES_ARRIVE)
        )
        self._has_work, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="events", daemon=True)

    @property
    def dropped(self) -> int:
        """How many events were dropped from a full queue or rejected by the API server."""
        return self._overflow + self._failed + self._queue.dropped

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Stop without waiting. Unsent events are dropped."""
        self._closed.set()
        self._has_work.set()

    def observe(self, report: Report) -> None:
        if not report.loops or report.loops[-1].number == self._number:
            return
        self._number, events = report.loops[-1].number, report.loops[-1].events
        self._report = report
        if len(self._events) >= ROOM:
            self._overflow += len(events)
        elif events:
            self._events.append(events)
        self._has_work.set()

    def _run(self) -> None:
        while self._has_work.wait() and not self._closed.wait(GATHER):
            self._digest()
            digested = time.monotonic()
            while entry := self._queue.take(clock.now()):
                self._post(*entry)
                if self._closed.wait(self._rest()):
                    return
                if self._has_work.is_set() and time.monotonic() - digested >= GATHER:
                    self._digest()
                    digested = time.monotonic()

    def _digest(self) -> None:
        self._has_work.clear()
        events = [event for _ in range(len(self._events)) for event in self._events.popleft()]
        if report := self._report:
            self._arriving = any(state.awaited or state.starting for state in report.plan.groups)
            self._queue.digest(events, report, clock.now())

    def _rest(self) -> float:
        pace, now = self._slow_pace if self._arriving else self._pace, time.monotonic()
        pace.reserve(self, now)
        pace.spend(self, now)
        return pace.wait(now)

    def _post(self, kube_event: KubernetesEvent, at: float) -> None:
        subject = kube_event.subject
        namespace = subject.namespace or "default"
        try:
            body = _event(kube_event, subject.uid or self._uid_of(subject), namespace, at)
            self._client.request("POST", resource_path("v1", "events", namespace), Priority.BACKGROUND, body)
        except GateClosed:
            self._failed += 1
        except Rejected as error:
            # A 409 means that our earlier attempt succeeded, and its response was lost.
            if error.status != 409:
                self._failed += 1
                if not self._warned and "NamespaceTerminating" not in error.causes and error.status != 404:
                    self._warned = True
                    log.warning("an event was refused, and further refusals are only counted: %s", error)
        except RequestError:
            self._queue.put_back(kube_event, at, clock.now())
            self._closed.wait(PAUSE_AFTER_FAILURE)

    def _uid_of(self, subject: Ref) -> str:
        """The UID of one of our two ConfigMaps, which no cache holds. Empty for other kinds."""
        if subject.kind != "ConfigMap":
            return ""
        uid, until = self._uids.get(subject, ("", 0.0))
        if time.monotonic() >= until:
            path = resource_path("v1", "configmaps", subject.namespace, subject.name)
            try:
                uid = self._client.get(path, Priority.BACKGROUND, Json)["metadata"]["uid"]
            except (Rejected, msgspec.DecodeError):
                uid = ""
            self._uids[subject] = uid, time.monotonic() + (QUIET_FOR if uid else PAUSE_AFTER_FAILURE)
        return uid


def _event(kube_event: KubernetesEvent, uid: str, namespace: str, at: float) -> Json:
    subject = kube_event.subject
    # The name is the same on a second attempt, so that a lost answer does not make two events.
    name = f"{subject.name[:200].rstrip('.-')}.{hash((kube_event.key, at)) % 2**64:016x}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": uid,
        },
        "type": "Warning" if kube_event.warning else "Normal",
        "reason": kube_event.reason,
        "message": kube_event.message[:LONGEST_MESSAGE],
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "firstTimestamp": rfc3339(at),
        "lastTimestamp": rfc3339(at),
        "count": 1,
    }
