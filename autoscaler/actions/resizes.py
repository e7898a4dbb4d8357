"""Resizes node groups through the provider, and turns each outcome into events."""

import logging
import threading
from collections.abc import Callable, Set

import tenacity
from msgspec.structs import replace

from autoscaler.actions.final_checks import why_not_drained
from autoscaler.client.api import ApiClient, retry_wait
from autoscaler.client.errors import RequestError
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, InstanceState, NodeGroup
from autoscaler.model.memory import NO_ANSWER
from autoscaler.model.plan import Grow, Remove, Withdraw
from autoscaler.provider import Conflict, Provider, ProviderError, Refused, Unavailable

log = logging.getLogger(__name__)

PATIENCE = 60.0
"""Seconds for which a resize with an unknown outcome is retried and counts as applied."""


class Resizer:
    def __init__(
        self, provider: Provider, client: ApiClient, clock: Callable[[], float], stopping: threading.Event
    ) -> None:
        self._provider, self._client, self._clock, self._stopping = provider, client, clock, stopping

    def grow(self, action: Grow) -> list[Event]:
        group = action.group
        count = action.target - group.target
        done = Event(EventKind.GREW, 0, group.id, (), action.pods, group.target, action.target, count)
        write = self._repeated(lambda: self._provider.grow(group, action.target))
        return self._write(write, [done], EventKind.GROW_FAILED)

    def withdraw(self, action: Withdraw) -> list[Event]:
        group, count = action.group, len(action.instances) or action.unfilled

        def write() -> None:
            if action.instances:
                self._provider.remove(_with_failed(group, action.instances), action.instances)
            else:
                self._provider.cancel(group, group.target - count)

        done = Event(EventKind.WITHDREW, 0, group.id, before=group.target, after=group.target - count, count=count)
        done = done if action.instances else replace(done, cause="unfilled")
        return self._write(self._repeated(write), [done], EventKind.WITHDRAW_FAILED)

    def remove(self, action: Remove) -> list[Event]:
        """Remove drained nodes, in one attempt. Planning retries, checking pods, pauses and the minimum each time."""
        events, empty = [], {}
        for removal in action.removals:
            done = Event.about(removal, EventKind.REMOVED, self._clock(), count=1)
            try:
                objection = why_not_drained(self._client, removal.node, action.may_remain)
            except RequestError as error:
                objection = f"it could not be read: {error}"
            if objection:
                events.append(replace(done, kind=EventKind.REMOVE_FAILED, failure=Failure("apiCallError", objection)))
            else:
                empty[removal.instance] = done
        if empty:
            unready = {one.instance for one in action.removals if one.cause in ("unready", "suspended")}
            events += self._write(
                lambda: self._provider.remove(_with_failed(action.group, unready), empty.keys()),
                list(empty.values()),
                EventKind.REMOVE_FAILED,
                unanswered=NO_ANSWER,
            )
        return events

    def _repeated(self, write: Callable[[], None]) -> Callable[[], None]:
        """Wrap a write in retries. That is safe: a write has an absolute target and names the target it saw."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            wait=retry_wait(0.25),
            stop=tenacity.stop_after_delay(PATIENCE) | tenacity.stop_when_event_set(self._stopping),
            sleep=tenacity.sleep_using_event(self._stopping),
            reraise=True,
        ).wraps(write)

    def _write(
        self, write: Callable[[], None], done: list[Event], failed: EventKind, unanswered: str = "cloudProviderError"
    ) -> list[Event]:
        changes: dict[str, object] = {}
        try:
            write()
        except Conflict as error:
            changes = {"kind": EventKind.CONFLICT, "pods": (), "failure": Failure("conflict", str(error))}
        except Exception as error:
            if not isinstance(error, ProviderError):
                log.exception("the provider crashed")
            code = error.code if isinstance(error, Refused) else unanswered
            changes = {"kind": failed, "failure": Failure(code, str(error) or repr(error))}
        return [replace(event, at=self._clock(), **changes) for event in done]


def _with_failed(group: NodeGroup, failed: Set[str]) -> NodeGroup:
    """The group, with these instances shown as failed even where the cloud has them running.

    Only for failed instances does a provider use the caller's minimum, or replace an instance that it cannot remove.
    """
    instances = (replace(one, state=InstanceState.FAILED) if one.id in failed else one for one in group.instances)
    return replace(group, instances=tuple(instances))
