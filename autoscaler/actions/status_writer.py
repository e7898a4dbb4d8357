"""Writes Kueue quotas and batch statuses on worker threads. Each plan's writes replace those still queued."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from autoscaler.actions.patches import call_for
from autoscaler.client.api import ApiClient
from autoscaler.client.errors import Rejected, RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.model.backoff import next_backoff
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
class _FailedWrite:
    version: str
    conflict: bool
    """The object had changed, so a write that is based on a later version is sent without waiting."""
    wait: float
    until: float
    error: str


class StatusWriter:
    """The writes of one leadership term, keyed by object UID. `replan` asks for another loop."""

    def __init__(self, client: ApiClient, replan: Callable[[], None]) -> None:
        self._client, self._replan = client, replan
        self._changed = threading.Condition()
        self._wanted: dict[str, Write] = {}
        self._sending: dict[str, Write] = {}
        self._done: dict[str, Write] = {}
        self._failures: dict[str, _FailedWrite] = {}
        self._writers = 0
        self._closed = False
        self._may_delete = True

    def quotas_written(self) -> Mapping[str, SetQuota]:
        """The last successful write to each queue, by UID."""
        with self._changed:
            return {uid: write for uid, write in self._done.items() if isinstance(write, SetQuota)}

    def problems(self) -> list[Problem]:
        """The writes that are failing. Requests and buffers belong to users' workloads, so only their kind is named."""
        with self._changed:
            refused = [(self._wanted[uid], one) for uid, one in self._failures.items() if not one.conflict]
        found = (
            Problem(str(write.ref), f"cannot write its quota: {failure.error}")
            if isinstance(write, SetQuota)
            else Problem(write.ref.kind, "a status cannot be written; the log has the cause")
            for write, failure in refused
        )
        return list(dict.fromkeys(found))

    def carry_out(self, writes: Sequence[Write], queues: Sequence[str]) -> None:
        """Replace all unsent writes with these. `queues` are the UIDs of the Kueue queues that still exist."""
        with self._changed:
            wanted = self._wanted = {write.ref.uid: write for write in writes}
            self._done = {uid: self._done[uid] for uid in (*wanted, *queues) if uid in self._done}
            self._failures = {uid: one for uid, one in self._failures.items() if uid in wanted}
            while self._writers < min(WRITERS, len(wanted)):
                self._writers += 1
                threading.Thread(target=self._run, name="status-writer", daemon=True).start()
            if wanted:
                self._changed.notify_all()

    def close(self) -> None:
        """Stop without waiting. Every write is conditional, so one that is still in flight does no harm."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while write := self._take():
            error = self._send(write)
            with self._changed:
                uid = write.ref.uid
                del self._sending[uid]
                last = self._failures.pop(uid, None)
                if error is None:
                    self._done[uid] = write
                elif isinstance(write, DeleteRequest) and has_status(error, 403):
                    # The Cluster Autoscaler's chart lacks this permission, and nothing depends on the deletion.
                    if self._may_delete:
                        log.warning("ProvisioningRequests that have ended are not deleted: %s", error)
                    self._may_delete = False
                elif uid in self._wanted:
                    self._failures[uid] = _failed_write(write, error, last)
            if error and not last:
                self._replan()

    def _take(self) -> Write | None:
        with self._changed:
            while not self._closed:
                soonest = None
                # There may be thousands of deletions. They get one thread, so that no quota or status waits for them.
                may_delete = self._may_delete and not any(
                    isinstance(one, DeleteRequest) for one in self._sending.values()
                )
                for uid, write in self._wanted.items():
                    if uid in self._sending or (uid in self._done and _basis(self._done[uid]) == _basis(write)):
                        continue
                    if isinstance(write, DeleteRequest) and not may_delete:
                        continue
                    last = self._failures.get(uid)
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


def _failed_write(write: Write, error: RequestError, last: _FailedWrite | None) -> _FailedWrite:
    """When to retry a failed write. A failed patch test gives a bare 422, a conflict unless no new version follows."""
    outdated = isinstance(error, Rejected) and (
        error.status in (404, 409) or (error.status == 422 and not error.causes)
    )
    stuck = last is not None and last.version == _version(write) and last.wait > 2 * FIRST_RETRY
    conflict = outdated and not stuck
    already_logged = last is not None and not last.conflict
    if not conflict and not already_logged:
        log.warning("cannot write %s: %s; retrying", write.ref, error)
    fresh = last is None or (conflict and last.version != _version(write))
    wait = next_backoff(last.wait if last and not fresh else None, FIRST_RETRY, LONGEST_RETRY)
    return _FailedWrite(_version(write), conflict, wait, time.monotonic() + wait, str(error))


def _version(write: Write) -> str:
    return write.queue.version if isinstance(write, SetQuota) else write.before.version


def _basis(write: Write) -> object:
    """The version that a write advances. While plans still see the same one, the watch has not shown the write yet."""
    return write.queue.generation if isinstance(write, SetQuota) else write.before.version


def _describe(write: Write) -> str:
    if isinstance(write, DeleteRequest):
        return "deleted, a week after it ended"
    if isinstance(write, SetStatus):
        parts = [f"{name}={one.holds} ({one.message})" for name, one in write.conditions.items()]
        return "; ".join(parts + ([f"{write.buffer_size.replicas} replicas"] if write.buffer_size else []))
    changes = [
        f"{resource} of {one.flavor} from {format_quantity(resource, one.before.nominal)}"
        f" to {format_quantity(resource, one.quota)}"
        for one in write.changes[:LOGGED_CHANGES]
        for resource in (one.before.resource,)
    ]
    more = len(write.changes) - len(changes)
    return f"set {', '.join(changes)}" + (f" and {more} more" if more else "")
