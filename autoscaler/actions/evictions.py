"""Evicts pods, within the eviction limits."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.actions.final_checks import is_last_ready
from autoscaler.client.api import TIMEOUT, ApiClient, resource_path
from autoscaler.client.errors import OutcomeUnknown, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.plan import Evict
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.planning.scaledown.eviction_limiter import EvictionLimiter
from autoscaler.settings import Settings
from autoscaler.state.store import Store

SEND_WITHIN = 10.0
"""Seconds that an eviction may wait to be sent. After that its snapshot is too old, and it is planned again."""


class Evictor:
    def __init__(self, client: ApiClient, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._client, self._store, self._settings, self._clock = client, store, settings, clock

    def evict(self, eviction: Evict, is_wanted: Callable[[], bool]) -> Event:
        pod, deadline = eviction.pod, time.monotonic() + SEND_WITHIN
        # Until the response arrives, record the latest time at which the eviction can happen.
        record = EvictionRecord(pod.uid, eviction.workload, pod.namespace, self._clock() + SEND_WITHIN + TIMEOUT)

        def ended(kind: EventKind, reason: Reason | None = None, error: object = None) -> Event:
            failure = Failure("apiCallError", str(error)) if error else None
            return Event(kind, self._clock(), nodes=(pod.node,), pods=(pod,), failure=failure, reason=reason)

        try:
            if is_last_ready(self._client, pod.namespace, eviction.peers, deadline):
                return ended(EventKind.EVICTION_FAILED, Reason(ReasonCode.LAST_READY, pod.key))
        except RequestError as error:
            return ended(EventKind.EVICTION_FAILED, error=f"its other replicas could not be read: {error}")
        try:
            reason = self._reserve(eviction, record, deadline)
        except RequestError as error:
            self._replace_record(record, None)
            return ended(EventKind.EVICTION_FAILED, error=f"its charge could not be stored: {error}")
        if reason or not is_wanted():
            self._replace_record(record, None)
            return ended(EventKind.EVICTION_FAILED, reason, None if reason else "its removal was given up")
        try:
            self._send(eviction, deadline)
        except OutcomeUnknown as error:
            return ended(EventKind.EVICTION_FAILED, error=error)
        except RequestError as error:
            self._replace_record(record, None)
            return ended(EventKind.EVICTED) if has_status(error, 404) else ended(EventKind.EVICTION_FAILED, error=error)
        self._replace_record(record, replace(record, at=self._clock()))
        return ended(EventKind.EVICTED)

    def _reserve(self, eviction: Evict, record: EvictionRecord, deadline: float) -> Reason | None:
        """Check the eviction limits and store the record, in one step. Returns the reason if a limit is reached."""
        with self._store.lock:
            limiter = self._limiter(record)
            if (reason := limiter.shortfall([eviction])) or not limiter.applies(eviction):
                return reason
            self._store.eviction_records = (*limiter.eviction_records, record)
        self._store.flush(Priority.ACTION, deadline)
        # Check again: any write since the first check may have brought in another leader's records.
        return self._limiter(record).shortfall([eviction])

    def _limiter(self, without: EvictionRecord) -> EvictionLimiter:
        others = (one for one in self._store.eviction_records if one is not without)
        return EvictionLimiter(others, self._settings, self._clock())

    def _replace_record(self, record: EvictionRecord, final: EvictionRecord | None) -> None:
        with self._store.lock:
            records = (final if one is record else one for one in self._store.eviction_records)
            self._store.eviction_records = tuple(filter(None, records))

    def _send(self, eviction: Evict, deadline: float) -> None:
        pod = eviction.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"gracePeriodSeconds": eviction.grace_seconds, "preconditions": {"uid": pod.uid}},
        }
        path = resource_path("v1", "pods", pod.namespace, pod.name, "eviction")
        # Without a timeout the API server tries for up to a minute, which is longer than the record allows for.
        query = {"timeout": f"{TIMEOUT:.0f}s"}
        self._client.request("POST", path, Priority.ACTION, body, query=query, retry=False, deadline=deadline)
