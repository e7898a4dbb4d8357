"""The contract between the service and a provider of node groups.

A provider is found through the entry-point group `nodetide.providers`. The entry point names a callable that takes a
`ProviderContext` and returns a `Provider`, without sending a request.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Freshness, Problem
from autoscaler.settings import Settings


class ProviderError(Exception):
    """Subclasses are told apart by what the caller should do next."""


class BadConfig(ProviderError):
    """A flag or file is wrong. The service does not start; the message is one line and names the cause."""


class Conflict(ProviderError):
    """The group has changed since the caller saw it, and the write stopped there. Plan again; this is not a failure.

    For an obstacle that reading the group again would not clear, raise `Refused`.
    """


class Unavailable(ProviderError):
    """No definite answer, so a write may or may not have been applied. Repeat the same call."""


class Refused(ProviderError):
    """A definite rejection: out of stock, over quota, forbidden or out of bounds. The group is backed off."""

    def __init__(self, message: str, code: str = "cloudProviderError") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class ProviderContext:
    settings: Settings
    limiter: Limiter
    """Every request that the provider sends must go through the limiter, retries and pages included."""
    workload: ApiClient
    """A client of the workload cluster, where the pods run."""
    changed: Callable[[], None]
    """Call it, from any thread, when `groups()` or `freshness()` has something new."""


class Provider(Protocol):
    """Reads come from memory and never block. Writes block, and run side by side, but one at a time for a group.

    A write takes the group as the caller saw it. If its effect is already there, it does nothing and succeeds.
    Otherwise it raises `Conflict` when the target is no longer the one seen. Once it returns, `groups()` shows it.
    """

    def start(self) -> None:
        """Begin to refresh in the background. Standbys and dry runs call it too, so it leads to no write."""

    def groups(self) -> Sequence[NodeGroup]:
        """The last complete listing. Raises `Unavailable` before the first."""

    def freshness(self) -> Sequence[Freshness]:
        """The state of each cache behind `groups()`."""

    def problems(self) -> Sequence[Problem]:
        """Groups and settings that could not be read, and optional permissions that are missing."""

    def grow(self, group: NodeGroup, target: int) -> None:
        """Raise the target to `target`, which is at most the maximum. Never lowers it."""

    def cancel(self, group: NodeGroup, target: int) -> None:
        """Lower the target to `target` by giving up requests that have no instance. Ends no instance."""

    def remove(self, group: NodeGroup, instances: Set[str]) -> None:
        """End exactly these instances, and lower the target once for each, never under the minimum.

        If `group` shows them all as failed, its own `min` holds where that is lower: see `polling.minimum_for`.
        """

    def close(self) -> None:
        """Stop, within two seconds."""


@runtime_checkable
class Refreshing(Protocol):
    """For a provider that polls. A new leader plans only after a listing that includes the old leader's writes."""

    def refresh_within(self, seconds: float) -> None:
        """Bring the next listing forward, and return at once."""


@runtime_checkable
class Recovering(Protocol):
    """For a provider whose writes take several steps, and so can be left half done."""

    def recover(self) -> None:
        """Finish or undo what an interrupted write left behind. With nothing to do, it sends no request.

        Only the leader calls it: after a loop, beside the other writes, and never twice at once.
        """


@runtime_checkable
class Cleanable(Protocol):
    """For a provider that annotates or tags what it manages. `nodetide cleanup` calls these methods after `start`."""

    def leftovers(self) -> Sequence[str]:
        """The name of each object that carries an annotation or tag of ours. Sends no request."""

    def clean(self, leftover: str) -> None:
        """Remove only our annotation or tag from one object. Raises `Conflict` while that would do harm."""
