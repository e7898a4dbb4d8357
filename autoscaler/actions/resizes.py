"""Changes the size of a group through its provider, and finds out how that ended."""

import threading
from collections.abc import Callable

import msgspec
import tenacity
from msgspec.structs import replace

from autoscaler.client.api import ApiClient
from autoscaler.client.errors import RequestError
from autoscaler.client.limiter import Priority
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.model.facts import Did, Fact
from autoscaler.model.groups import Failure
from autoscaler.model.plan import Grow, Remove, Withdraw
from autoscaler.provider import Conflict, Provider, Refused, Unavailable

GROW_PATIENCE = 60.0
"""How long a resize with no definite answer is repeated, and counts as made, before another group gets its turn."""
REMOVE_PATIENCE = 900.0
"""Longer, because a node whose removal may have gone through must not take pods again."""


class _PodList(msgspec.Struct):
    items: tuple[wire.Pod, ...] = ()


class Resizer:
    def __init__(
        self, provider: Provider, client: ApiClient, clock: Callable[[], float], stopping: threading.Event
    ) -> None:
        self._provider, self._client, self._clock, self._stopping = provider, client, clock, stopping

    def grow(self, action: Grow) -> list[Fact]:
        group = action.group
        done = Fact(Did.GREW, 0, group.id, (), action.pods, group.target, action.target, action.target - group.target)
        return self._write(lambda: self._provider.grow(group, action.target), GROW_PATIENCE, [done], Did.GROW_FAILED)

    def withdraw(self, action: Withdraw) -> list[Fact]:
        group, count = action.group, len(action.instances) or action.unfilled

        def write() -> None:
            if action.instances:
                self._provider.remove(group, action.instances)
            else:
                self._provider.cancel(group, group.target - count)

        done = Fact(Did.WITHDREW, 0, group.id, before=group.target, after=group.target - count, count=count)
        return self._write(write, GROW_PATIENCE, [done], Did.WITHDRAW_FAILED)

    def remove(self, action: Remove) -> list[Fact]:
        facts, empty = [], {}
        for removal in action.removals:
            done = Fact(Did.REMOVED, self._clock(), removal.group, (removal.node,), count=1, cause=removal.cause)
            if failure := self._why_not_empty(removal.node, action.may_remain):
                facts.append(replace(done, did=Did.REMOVE_FAILED, failure=failure))
            else:
                empty[removal.instance] = done
        if empty:
            facts += self._write(
                lambda: self._provider.remove(action.group, empty.keys()),
                REMOVE_PATIENCE,
                list(empty.values()),
                Did.REMOVE_FAILED,
            )
        return facts

    def _why_not_empty(self, node: str, may_remain: frozenset[str]) -> Failure | None:
        """A watch can fall silent without our knowing, so the last look at a node is a read from the server."""
        query = {"fieldSelector": f"spec.nodeName={node}"}
        try:
            body = self._client.request("GET", "/api/v1/pods", Priority.ACTION, query=query)
            pods = [read_pod(pod) for pod in msgspec.json.decode(body, type=_PodList).items]
        except (RequestError, ValueError) as error:
            return Failure("apiCallError", f"its pods could not be read: {error}")
        if any(pod and not pod.stays_with_node and pod.uid not in may_remain for pod in pods):
            return Failure("apiCallError", "the API server still lists a pod on it")
        return None

    def _write(self, write: Callable[[], None], patience: float, done: list[Fact], failed: Did) -> list[Fact]:
        """Each write is absolute and names what it saw, so repeating it is harmless."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=3),
            stop=tenacity.stop_after_delay(patience) | tenacity.stop_when_event_set(self._stopping),
            sleep=tenacity.sleep_using_event(self._stopping),
            reraise=True,
        )
        changes: dict[str, object] = {}
        try:
            retrying(write)
        except Conflict as error:
            changes = {"did": Did.CONFLICT, "pods": (), "failure": Failure("conflict", str(error))}
        except Exception as error:
            code = error.code if isinstance(error, Refused) else "cloudProviderError"
            changes = {"did": failed, "failure": Failure(code, str(error) or repr(error))}
        return [replace(fact, at=self._clock(), **changes) for fact in done]
