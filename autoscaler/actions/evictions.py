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
"""The decision to evict rests on a snapshot, so an eviction that waits longer for its turn is planned again."""


class Evictor:
    def __init__(self, client: ApiClient, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._client, self._store, self._settings, self._clock = client, store, settings, clock

    def evict(self, eviction: Evict, is_wanted: Callable[[], bool]) -> Event:
        pod, deadline = eviction.pod, time.monotonic() + SEND_WITHIN
        # Until the answer says when it happened, it is charged for the last moment at which it can.
        charge = EvictionRecord(pod.uid, eviction.workload, pod.namespace, self._clock() + SEND_WITHIN + TIMEOUT)

        def ended(kind: EventKind, reason: Reason | None = None, error: object = None) -> Event:
            failure = Failure("apiCallError", str(error)) if error else None
            return Event(kind, self._clock(), nodes=(pod.node,), pods=(pod,), failure=failure, reason=reason)

        try:
            if is_last_ready(self._client, pod.namespace, eviction.peers, deadline):
                return ended(EventKind.EVICTION_FAILED, Reason(ReasonCode.LAST_READY, pod.key))
        except RequestError as error:
            return ended(EventKind.EVICTION_FAILED, error=f"its other replicas could not be read: {error}")
        try:
            reason = self._charge(eviction, charge, deadline)
        except RequestError as error:
            self._settle(charge, None)
            return ended(EventKind.EVICTION_FAILED, error=f"its charge could not be stored: {error}")
        if reason or not is_wanted():
            self._settle(charge, None)
            return ended(EventKind.EVICTION_FAILED, reason, None if reason else "its removal was given up")
        try:
            self._send(eviction, deadline)
        except OutcomeUnknown as error:
            return ended(EventKind.EVICTION_FAILED, error=error)
        except RequestError as error:
            self._settle(charge, None)
            return ended(EventKind.EVICTED) if has_status(error, 404) else ended(EventKind.EVICTION_FAILED, error=error)
        self._settle(charge, replace(charge, at=self._clock()))
        return ended(EventKind.EVICTED)

    def _charge(self, eviction: Evict, charge: EvictionRecord, deadline: float) -> Reason | None:
        """Checks and charges in one step, and stores the charge."""
        with self._store.lock:
            allowances = self._allowances(charge)
            if (reason := allowances.shortfall([eviction])) or not allowances.applies(eviction):
                return reason
            self._store.charges = (*allowances.charges, charge)
        self._store.flush(Priority.ACTION, deadline)
        # That write, or any other since the check, may have met charges of another leader.
        return self._allowances(charge).shortfall([eviction])

    def _allowances(self, without: EvictionRecord) -> EvictionLimiter:
        return EvictionLimiter(
            (one for one in self._store.charges if one is not without), self._settings, self._clock()
        )

    def _settle(self, charge: EvictionRecord, final: EvictionRecord | None) -> None:
        with self._store.lock:
            charges = (final if one is charge else one for one in self._store.charges)
            self._store.charges = tuple(filter(None, charges))

    def _send(self, eviction: Evict, deadline: float) -> None:
        pod = eviction.pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"gracePeriodSeconds": eviction.grace_seconds, "preconditions": {"uid": pod.uid}},
        }
        path = resource_path("v1", "pods", pod.namespace, pod.name, "eviction")
        # Left to itself, the server goes on for up to a minute, which is longer than the charge allows for.
        query = {"timeout": f"{TIMEOUT:.0f}s"}
        self._client.request("POST", path, Priority.ACTION, body, query=query, retry=False, deadline=deadline)
