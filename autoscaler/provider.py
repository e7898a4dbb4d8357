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
    """The group is not as the caller saw it, and nothing more was changed. Plan again; this is no failure.

    For an obstacle that a fresh look at the group would not clear, raise `Refused`.
    """


class Unavailable(ProviderError):
    """No definite answer, so a write may or may not have been applied. Repeat the same call."""


class Refused(ProviderError):
    """A definite no: out of stock, over quota, forbidden, out of bounds. Leave the group alone for a while."""

    def __init__(self, message: str, code: str = "cloudProviderError") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class ProviderContext:
    settings: Settings
    limiter: Limiter
    """Every request that the provider sends pays it, retries and pages included."""
    workload: ApiClient
    """The cluster whose pods are served."""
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
    """For a provider that polls. A new leader plans only once the listing has caught up with the old one's writes."""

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
    """For a provider that leaves marks of its own on what it manages. `nodetide cleanup` calls it after `start`."""

    def leftovers(self) -> Sequence[str]:
        """The name of each object that carries a mark of ours. Sends no request."""

    def clean(self, leftover: str) -> None:
        """Take our mark, and no other, off one of them. Raises `Conflict` while that would do harm."""
