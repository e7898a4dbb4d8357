"""Evicts pods, within the eviction limits."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.client.api import TIMEOUT, ApiClient, resource_path
from autoscaler.client.errors import OutcomeUnknown, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.facts import Did, Fact
from autoscaler.model.groups import Failure
from autoscaler.model.plan import Evict
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Charge
from autoscaler.planning.allowances import Allowances
from autoscaler.settings import Settings
from autoscaler.state.store import Overtaken, Store

SEND_WITHIN = 10.0
"""The decision to evict rests on a snapshot, so an eviction that waits longer for its turn is planned again."""


class Evictor:
    def __init__(self, client: ApiClient, store: Store, settings: Settings, clock: Callable[[], float]) -> None:
        self._client, self._store, self._settings, self._clock = client, store, settings, clock

    def evict(self, eviction: Evict, is_wanted: Callable[[], bool]) -> Fact:
        pod, deadline = eviction.pod, time.monotonic() + SEND_WITHIN
        # Until the answer says when it happened, it is charged for the last moment at which it can.
        charge = Charge(pod.uid, eviction.workload, pod.namespace, self._clock() + SEND_WITHIN + TIMEOUT)
        failed = Fact(Did.EVICTION_FAILED, self._clock(), nodes=(pod.node,), pods=(pod,))
        if reason := self._charge(eviction, charge):
            return replace(failed, reason=reason)
        sent = False
        try:
            if charge in self._store.charges:
                self._store.flush(Priority.ACTION, deadline)
            if not is_wanted():
                raise Overtaken("its removal was given up")
            sent = True
            self._send(eviction, deadline)
        except (RequestError, Overtaken) as error:
            if not (sent and isinstance(error, OutcomeUnknown)):
                self._settle(charge, None)
            # The pod is gone, or its name now belongs to another.
            if not (sent and has_status(error, 404)):
                return replace(failed, at=self._clock(), failure=Failure("apiCallError", str(error)))
        else:
            self._settle(charge, replace(charge, at=self._clock()))
        return replace(failed, did=Did.EVICTED, at=self._clock())

    def _charge(self, eviction: Evict, charge: Charge) -> Reason | None:
        """Checks and charges in one step."""
        with self._store.lock:
            allowances = Allowances(self._store.charges, self._settings, self._clock())
            reason = allowances.shortfall([eviction])
            if not reason and allowances.applies(eviction):
                self._store.charges = (*allowances.charges, charge)
        return reason

    def _settle(self, charge: Charge, final: Charge | None) -> None:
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
        self._client.request("POST", path, Priority.ACTION, body, retry=False, deadline=deadline)
