"""Writes quotas and statuses beside the loop. Only the latest plan's writes wait, so nothing piles up."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from autoscaler.actions.patches import call_for
from autoscaler.client.api import ApiClient
from autoscaler.client.errors import Rejected, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.batch import DeleteRequest, SetStatus
from autoscaler.model.health import Problem
from autoscaler.model.quota import SetQuota
from autoscaler.model.units import format_quantity

log = logging.getLogger(__name__)

WRITERS = 4
FIRST_RETRY, LONGEST_RETRY = 1.0, 60.0
SEND_WITHIN = 60.0
LOGGED_CHANGES = 6

Write = SetQuota | SetStatus | DeleteRequest


@dataclass(frozen=True)
class _Setback:
    version: str
    conflict: bool
    """The object had changed, so a write that has seen a later version need not wait."""
    wait: float
    until: float
    error: str


class StatusWriter:
    """One term of leadership. Writes are known by their object's UID. `replan` asks for a loop."""

    def __init__(self, client: ApiClient, replan: Callable[[], None]) -> None:
        self._client, self._replan = client, replan
        self._changed = threading.Condition()
        self._wanted: dict[str, Write] = {}
        self._sending: dict[str, Write] = {}
        self._done: dict[str, Write] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._writers = 0
        self._closed = False
        self._may_discard = True

    def quotas_written(self) -> Mapping[str, SetQuota]:
        """The last write to each queue that went through."""
        with self._changed:
            return {uid: write for uid, write in self._done.items() if isinstance(write, SetQuota)}

    def problems(self) -> list[Problem]:
        """A request or buffer is a workload's, so only its kind is named."""
        with self._changed:
            refused = [(self._wanted[uid], one) for uid, one in self._setbacks.items() if not one.conflict]
        found = (
            Problem(str(write.ref), f"cannot write its quota: {setback.error}")
            if isinstance(write, SetQuota)
            else Problem(write.ref.kind, "a status cannot be written; the log has the cause")
            for write, setback in refused
        )
        return list(dict.fromkeys(found))

    def carry_out(self, writes: Sequence[Write], queues: Sequence[str]) -> None:
        """These replace all that have not left yet. `queues` are the UIDs of those that still exist."""
        with self._changed:
            wanted = self._wanted = {write.ref.uid: write for write in writes}
            self._done = {uid: self._done[uid] for uid in (*wanted, *queues) if uid in self._done}
            self._setbacks = {uid: one for uid, one in self._setbacks.items() if uid in wanted}
            while self._writers < min(WRITERS, len(wanted)):
                self._writers += 1
                threading.Thread(target=self._run, name="scribe", daemon=True).start()
            if wanted:
                self._changed.notify_all()

    def close(self) -> None:
        """Returns at once. Every write is conditional, so one that is still on its way does no harm."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while write := self._take():
            error = self._send(write)
            with self._changed:
                uid = write.ref.uid
                del self._sending[uid]
                last = self._setbacks.pop(uid, None)
                if error is None:
                    self._done[uid] = write
                elif isinstance(write, DeleteRequest) and has_status(error, 403):
                    # Upstream's chart lacks this permission, and nothing depends on it.
                    if self._may_discard:
                        log.warning("ProvisioningRequests that have ended are not deleted: %s", error)
                    self._may_discard = False
                elif uid in self._wanted:
                    self._setbacks[uid] = _setback(write, error, last)
            if error and not last:
                self._replan()

    def _take(self) -> Write | None:
        with self._changed:
            while not self._closed:
                soonest = None
                # There may be thousands to delete. They get one writer, so that no quota or status waits for them.
                may_discard = self._may_discard and not any(
                    isinstance(one, DeleteRequest) for one in self._sending.values()
                )
                for uid, write in self._wanted.items():
                    if uid in self._sending or (uid in self._done and _basis(self._done[uid]) == _basis(write)):
                        continue
                    if isinstance(write, DeleteRequest) and not may_discard:
                        continue
                    last = self._setbacks.get(uid)
                    moved_on = last and last.conflict and last.version != _version(write)
                    wait = last.until - time.monotonic() if last and not moved_on else 0.0
                    if wait <= 0:
                        self._sending[uid] = write
                        return write
                    soonest = min(wait, soonest or wait)
                self._changed.wait(soonest)
        return None

    def _send(self, write: Write) -> RequestError | None:
        call = call_for(write)
        can_wait = write.ref.kind == "CapacityBuffer" or isinstance(write, DeleteRequest)
        priority = Priority.BACKGROUND if can_wait else Priority.ACTION
        deadline = time.monotonic() + SEND_WITHIN
        try:
            self._client.request(
                call.method, call.path, priority, call.body, content_type=call.content_type, deadline=deadline
            )
        except RequestError as error:
            return error
        log.info("%s: %s", write.ref, _describe(write))
        return None


def _setback(write: Write, error: RequestError, last: _Setback | None) -> _Setback:
    """A patch whose test fails gets a bare 422. Were that the cause, the watch would bring a new version."""
    outdated = isinstance(error, Rejected) and (
        error.status in (404, 409) or (error.status == 422 and not error.causes)
    )
    stuck = last is not None and last.version == _version(write) and last.wait > 2 * FIRST_RETRY
    conflict = outdated and not stuck
    if not conflict and not (last and not last.conflict):
        log.warning("cannot write %s: %s; retrying", write.ref, error)
    fresh = last is None or (conflict and last.version != _version(write))
    wait = FIRST_RETRY if fresh or not last else min(2 * last.wait, LONGEST_RETRY)
    return _Setback(_version(write), conflict, wait, time.monotonic() + wait, str(error))


def _version(write: Write) -> str:
    return write.queue.version if isinstance(write, SetQuota) else write.before.version


def _basis(write: Write) -> object:
    """What a write moves on. While a plan still sees the same, the echo is on its way."""
    return write.queue.generation if isinstance(write, SetQuota) else write.before.version


def _describe(write: Write) -> str:
    if isinstance(write, DeleteRequest):
        return "deleted, a week after it ended"
    if isinstance(write, SetStatus):
        parts = [f"{name}={one.holds} ({one.message})" for name, one in write.conditions.items()]
        return "; ".join(parts + ([f"{write.extent.replicas} replicas"] if write.extent else []))
    changes = [
        f"{resource} of {one.flavor} from {format_quantity(resource, one.before.nominal)}"
        f" to {format_quantity(resource, one.quota)}"
        for one in write.changes[:LOGGED_CHANGES]
        for resource in (one.before.resource,)
    ]
    more = len(write.changes) - len(changes)
    return f"set {', '.join(changes)}{f' and {more} more' * bool(more)}"
