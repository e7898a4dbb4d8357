"""Writes a plan's hints to pods: nominations and deletion costs. Only the latest plan's hints wait to be sent.

Kubernetes is free to ignore a hint, and nothing depends on one. So hints take at most a quarter of the request limit,
one that fails is left to the next plan, and without the permission there are none.
"""

import logging
import math
import threading
import time
from collections.abc import Sequence

import msgspec

from autoscaler.client.api import JSON_PATCH, MERGE_PATCH, ApiClient, Json, resource_path
from autoscaler.client.bucket import Bucket
from autoscaler.client.errors import RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.health import Problem
from autoscaler.model.plan import DeletionCost, Hint, Nomination
from autoscaler.model.pods import DELETION_COST, Pod

log = logging.getLogger(__name__)

WRITERS = 4
SHARE_OF_LIMIT = 0.25
SEND_WITHIN = 5.0
REPEAT_AFTER = 0.5
"""Seconds for which a write that has been sent is not sent again. Its pod usually shows it well before."""
RETRY_FORBIDDEN_AFTER = 600.0
_MISSING_PERMISSION = {
    kind: Problem("hints to pods", f"none are sent without the permission to {one}", expected=True)
    for kind, one in ((Nomination, "update or patch pods/status"), (DeletionCost, "patch pods"))
}

_Key = tuple[type[Hint], str]


class HintWriter:
    """For one term of leadership."""

    def __init__(self, client: ApiClient, costs_are_optional: bool = False) -> None:
        """With `costs_are_optional`, deletion costs are written where permitted, and a refusal is no problem."""
        self._client = client
        self._optional = {DeletionCost} if costs_are_optional else set()
        qps = client.limiter.qps * SHARE_OF_LIMIT
        burst = max(1, int(client.limiter.burst * SHARE_OF_LIMIT))
        self._pace = Bucket(qps, burst, time.monotonic()) if qps > 0 else None
        self._lock = threading.Lock()
        self._wanted: dict[_Key, Hint] = {}
        self._sent_at: dict[_Key, float] = {}
        """When the last write of each of the plan's hints ended. Infinite while it is under way."""
        self._forbidden_at: dict[type[Hint], float] = {}
        """When each kind was last refused. It is a problem until a hint of that kind is written."""
        self._may_patch_status = True
        self._writers = 0

    def carry_out(self, hints: Sequence[Hint]) -> None:
        """Replace the hints that are waiting by these."""
        now = time.monotonic()
        with self._lock:
            latest = {_key(hint): hint for hint in sorted(hints, key=self._turn)}
            # A hint that has dropped out of the plan has shown on its pod. If it is back, somebody has undone it.
            self._sent_at = {key: at for key, at in self._sent_at.items() if key in latest}
            held_back = {kind for kind, at in self._forbidden_at.items() if now < at + RETRY_FORBIDDEN_AFTER}
            self._wanted = {
                key: hint
                for key, hint in latest.items()
                if now >= self._sent_at.get(key, -math.inf) + REPEAT_AFTER and key[0] not in held_back
            }
            while self._writers < min(len(self._wanted), 1 if self._pace else WRITERS):
                self._writers += 1
                threading.Thread(target=self._run, name="hints", daemon=True).start()

    def problems(self) -> list[Problem]:
        with self._lock:
            return [_MISSING_PERMISSION[kind] for kind in self._forbidden_at if kind not in self._optional]

    def close(self) -> None:
        self.carry_out(())

    def _turn(self, hint: Hint) -> tuple[float, bool]:
        """Repeats go last, so that a failing hint holds up no other. Nominations go first: their nodes open soon."""
        return self._sent_at.get(_key(hint), -math.inf), not isinstance(hint, Nomination)

    def _run(self) -> None:
        while hint := self._take():
            try:
                if isinstance(hint, Nomination):
                    self._nominate(hint)
                else:
                    self._set_deletion_cost(hint)
                self._forget_refusal(type(hint))
            except (RequestError, msgspec.DecodeError) as error:
                log.debug("could not write a hint to pod %s: %s", hint.pod.key, error)
                if has_status(error, 403):
                    self._hold_back(type(hint))
            with self._lock:
                if _key(hint) in self._sent_at:
                    self._sent_at[_key(hint)] = time.monotonic()

    def _hold_back(self, kind: type[Hint]) -> None:
        """Send no hint of a forbidden kind for a while."""
        with self._lock:
            self._forbidden_at[kind] = time.monotonic()
            self._wanted = {key: one for key, one in self._wanted.items() if key[0] is not kind}

    def _forget_refusal(self, kind: type[Hint]) -> None:
        """Call it after a write. One that was under way when another was refused does not end the wait."""
        with self._lock:
            if time.monotonic() >= self._forbidden_at.get(kind, math.inf) + RETRY_FORBIDDEN_AFTER:
                del self._forbidden_at[kind]

    def _take(self) -> Hint | None:
        """The next hint. None ends this writer."""
        with self._lock:
            key = next(iter(self._wanted), None)
            if key is None:
                self._writers -= 1
                return None
            self._sent_at[key] = math.inf
            return self._wanted.pop(key)

    def _nominate(self, hint: Nomination) -> None:
        """Only if the pod is still unbound and has the nomination that we saw, so that another's is never replaced."""
        pod = hint.pod
        path = resource_path("v1", "pods", pod.namespace, pod.name)
        if self._may_patch_status:
            seen = {
                "/metadata/uid": pod.uid,
                "/spec/nodeName": None,
                "/status/nominatedNodeName": pod.nominated or None,
            }
            patch = [{"op": "test", "path": field, "value": value} for field, value in seen.items()]
            patch.append({"op": "add", "path": "/status/nominatedNodeName", "value": hint.node})
            try:
                self._send("PATCH", f"{path}/status", patch, JSON_PATCH)
                return
            except RequestError as error:
                if not has_status(error, 403):
                    raise
                # The Cluster Autoscaler's role may only update a pod's status, which takes a second request.
                self._may_patch_status = False
        current = msgspec.json.decode(self._send("GET", path), type=Json)
        is_as_seen = current["metadata"]["uid"] == pod.uid and not current["spec"].get("nodeName")
        if is_as_seen and current["status"].get("nominatedNodeName", "") == pod.nominated:
            current["status"]["nominatedNodeName"] = hint.node
            self._send("PUT", f"{path}/status", current)

    def _set_deletion_cost(self, hint: DeletionCost) -> None:
        """A cost of ours is only changed if it is still there, so that a user's newer value stays."""
        pod = hint.pod
        path = resource_path("v1", "pods", pod.namespace, pod.name)
        if pod.deletion_cost is None:
            patch = {"metadata": {"uid": pod.uid, "annotations": {DELETION_COST: str(hint.cost)}}}
            self._send("PATCH", path, patch, MERGE_PATCH)
        else:
            self._send("PATCH", path, deletion_cost_patch(pod, hint.cost), JSON_PATCH)

    def _send(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> bytes:
        # With a limit there is one writer, so the bucket needs no lock.
        if self._pace:
            time.sleep(self._pace.wait(time.monotonic()))
            self._pace.reserve(self, time.monotonic())
            self._pace.spend(self, time.monotonic())
        deadline = time.monotonic() + SEND_WITHIN
        return self._client.request(
            method, path, Priority.BACKGROUND, body, content_type=content_type, retry=False, deadline=deadline
        )


def deletion_cost_patch(pod: Pod, cost: int | None) -> list[Json]:
    """A JSON patch that changes the pod's deletion cost, or removes it for None. It fails if the cost has changed."""
    field = "/metadata/annotations/" + DELETION_COST.replace("/", "~1")
    change = {"op": "remove"} if cost is None else {"op": "replace", "value": str(cost)}
    return [{"op": "test", "path": field, "value": str(pod.deletion_cost)}, change | {"path": field}]


def _key(hint: Hint) -> _Key:
    return type(hint), hint.pod.uid
