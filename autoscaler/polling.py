"""A base class that implements the provider contract for clouds that have to be polled.

A subclass lists its groups and makes three raw writes. The base class adds caching, pacing and the checks that make a
repeated or outdated write harmless.
"""

import itertools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler import clock
from autoscaler.model.backoff import next_backoff
from autoscaler.model.groups import InstanceState, NodeGroup
from autoscaler.model.health import Freshness, Problem
from autoscaler.provider import Conflict, ProviderError, Refused, Unavailable

log = logging.getLogger(__name__)

IDLE, BUSY = 60.0, 5.0
STUCK_AFTER = 15 * 60.0
"""Seconds without a change after which an unfinished resize is polled at the idle interval again."""
OVERDUE_AFTER = 120.0
"""Seconds after which a listing that has not ended counts as an error."""


@dataclass(frozen=True)
class Listing:
    groups: Sequence[NodeGroup]
    problems: Sequence[Problem] = ()


class PollingProvider(ABC):
    """Implements `Provider`. The methods that a subclass supplies may block, and run on several threads at once.

    They raise `Refused` for a definite rejection. Any exception other than a `ProviderError` counts as `Unavailable`.
    """

    def __init__(self, name: str, changed: Callable[[], None], *, idle: float = IDLE, busy: float = BUSY) -> None:
        """`idle` is the seconds between listings, and `busy` the same while machines are coming or going."""
        self._changed = changed
        self._idle, self._busy = idle, min(busy, idle)
        self._guard = threading.Condition()
        self._groups: dict[str, NodeGroup] = {}
        self._problems: tuple[Problem, ...] = ()
        self._freshness = Freshness(name, synced=False)
        # Responses arrive out of order. Each gets a sequence number, its tick, and per group the highest tick wins.
        self._ticks = itertools.count()
        self._known_at: dict[str, int] = {}
        self._due = self._last_change = time.monotonic()
        self._listing_since: float | None = None
        self._closed = False

    @abstractmethod
    def list_groups(self) -> Listing:
        """Every group, as the cloud has it now. Raise an error rather than return a partial list."""

    def read_group(self, group: NodeGroup) -> NodeGroup | None:
        """One group as the cloud has it now, or None if it is gone. Override it if the cloud has a cheaper call."""
        return next((found for found in self.list_groups().groups if found.id == group.id), None)

    @abstractmethod
    def raise_target(self, group: NodeGroup, target: int) -> None:
        """Raise the target size. `group` has just been read, and `target` is above its target and within its bounds."""

    @abstractmethod
    def lower_target(self, group: NodeGroup, target: int) -> None:
        """Lower the target size. `group` has just been read, and `target` still covers all of its instances."""

    @abstractmethod
    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        """Terminate instances, lowering the target for each. `group` was just read, and none is terminating yet."""

    def start(self) -> None:
        threading.Thread(target=self._poll, name=f"poll-{self._freshness.name}", daemon=True).start()

    def close(self) -> None:
        # The thread is not joined: it may be inside a call that hangs.
        with self._guard:
            self._closed = True
            self._guard.notify()

    def groups(self) -> Sequence[NodeGroup]:
        with self._guard:
            if not self._freshness.synced:
                raise Unavailable(self._freshness.error or f"{self._freshness.name} has not been listed yet")
            return tuple(self._groups.values())

    def freshness(self) -> Sequence[Freshness]:
        with self._guard:
            if self._listing_since is not None and time.monotonic() - self._listing_since > OVERDUE_AFTER:
                return (replace(self._freshness, error=f"a listing has taken more than {OVERDUE_AFTER:g}s"),)
            return (self._freshness,)

    def problems(self) -> Sequence[Problem]:
        return self._problems

    def grow(self, group: NodeGroup, target: int) -> None:
        with self._writing(group) as now:
            if now.target >= target:
                return
            expect_target(group, now.target)
            if target > now.max:
                raise Refused(f"{now.id}: {target} is over the maximum, {now.max}")
            self.raise_target(now, target)
            self._keep(replace(now, target=target, launch_failure=None), next(self._ticks))

    def cancel(self, group: NodeGroup, target: int) -> None:
        with self._writing(group) as now:
            if now.target <= target:
                return
            expect_target(group, now.target)
            expect_minimum(now, target, now.min)
            filled = len(now.counted())
            if target < filled:
                raise Conflict(f"{now.id} has {filled} instances, so a target of {target} would end one")
            self.lower_target(now, target)
            failure = now.launch_failure if target > filled else None
            self._keep(replace(now, target=target, launch_failure=failure), next(self._ticks))

    def remove(self, group: NodeGroup, instances: Set[str]) -> None:
        with self._writing(group) as now:
            self._refuse_foreign(now, instances)
            ending = now.counted() & instances
            if not ending:
                return
            # An earlier attempt may have ended some of them, and lowered the target for each.
            ended = len((group.counted() & instances) - ending)
            expect_target(group, now.target, ended)
            target = now.target - len(ending)
            expect_minimum(now, target, minimum_for(instances, group, now))
            try:
                self.end_instances(now, ending)
            except (Conflict, Refused):
                # Some may have ended before the refusal, and their nodes must not be taken back into use.
                if len(ending) > 1:
                    self._read_afresh(now)
                raise
            left = (replace(one, state=InstanceState.DELETING) if one.id in ending else one for one in now.instances)
            self._keep(replace(now, target=target, instances=tuple(left)), next(self._ticks))

    def refresh_within(self, seconds: float) -> None:
        """Bring the next listing forward, for a subclass that knows that something is about to change."""
        with self._guard:
            self._due = min(self._due, time.monotonic() + seconds)
            self._guard.notify()

    @contextmanager
    def _writing(self, seen: NodeGroup) -> Iterator[NodeGroup]:
        """Wrap a write, and yield the group freshly read: few clouds have conditional writes, and the cache is old."""
        try:
            yield self._read_afresh(seen)
        except ProviderError:
            raise
        except Exception as error:
            raise Unavailable(f"{seen.id}: {_describe(error)}") from error
        finally:
            self.refresh_within(self._busy)

    def _read_afresh(self, seen: NodeGroup) -> NodeGroup:
        tick = next(self._ticks)
        now = self.read_group(seen)
        if now is None:
            raise Conflict(f"{seen.id} no longer exists")
        self._keep(now, tick)
        return now

    def _refuse_foreign(self, group: NodeGroup, instances: Set[str]) -> None:
        foreign = instances - {instance.id for instance in group.instances}
        if not foreign:
            return
        for other in self.groups():
            for instance in other.instances:
                if instance.id in foreign and other.id != group.id:
                    raise Refused(f"{instance.id} belongs to {other.id}, not to {group.id}")

    def _keep(self, group: NodeGroup, tick: int) -> None:
        with self._guard:
            if tick < self._known_at.get(group.id, 0):
                return
            self._known_at[group.id] = tick
            if group == self._groups.get(group.id):
                return
            self._groups[group.id] = group
            self._last_change = time.monotonic()
        self._changed()

    def _poll(self) -> None:
        retry = self._busy
        while self._await_turn():
            tick = next(self._ticks)
            try:
                changed = self._accept(self.list_groups(), tick)
                pause, retry = self._pace(), self._busy
            except Exception as error:
                changed = self._note_failure(_describe(error))
                pause, retry = retry, next_backoff(retry, self._busy, self._idle)
            self.refresh_within(pause)
            if changed:
                self._changed()

    def _await_turn(self) -> bool:
        with self._guard:
            self._listing_since = None
            while not self._closed and (left := self._due - time.monotonic()) > 0:
                self._guard.wait(left)
            self._listing_since, self._due = time.monotonic(), float("inf")
            return not self._closed

    def _accept(self, listing: Listing, tick: int) -> bool:
        """Merge a listing that began at `tick` into the cache. Returns whether anything changed."""
        groups = {group.id: group for group in listing.groups}
        problems = tuple(listing.problems)
        with self._guard:
            for name, held in self._groups.items():
                if self._known_at[name] > tick or groups.get(name) == held:
                    groups[name] = held
            moved = groups != self._groups
            if moved:
                self._last_change = time.monotonic()
            recovered = bool(self._freshness.error) or not self._freshness.synced
            changed = moved or recovered or problems != self._problems
            self._known_at = {name: max(tick, self._known_at.get(name, 0)) for name in groups}
            self._groups, self._problems = groups, problems
            self._freshness = Freshness(self._freshness.name, synced=True, heard_at=clock.now())
            return changed

    def _note_failure(self, error: str) -> bool:
        with self._guard:
            before, self._freshness = self._freshness, replace(self._freshness, error=error)
            if self._closed or error == before.error:
                return False
        log.warning("Cannot list the groups of %s: %s", before.name, error)
        return True

    def _pace(self) -> float:
        with self._guard:
            stuck = time.monotonic() - self._last_change > STUCK_AFTER
            return self._busy if not stuck and any(map(in_motion, self._groups.values())) else self._idle


def minimum_for(instances: Set[str], seen: NodeGroup, now: NodeGroup) -> int:
    """The minimum size for a removal. The lower minimum of `seen` applies only if it shows all `instances` failed."""
    failed = {one.id for one in seen.instances if one.state is InstanceState.FAILED}
    return min(seen.min, now.min) if instances <= failed else now.min


def busy_pace(scan_interval: float) -> float:
    """The `busy` polling interval for a `--scan-interval`, kept within what cloud APIs tolerate."""
    return min(BUSY, max(1.0, scan_interval))


def in_motion(group: NodeGroup) -> bool:
    """Whether machines are coming or going."""
    moving = (InstanceState.CREATING, InstanceState.DELETING)
    return group.target != len(group.instances) or any(instance.state in moving for instance in group.instances)


def expect_target(seen: NodeGroup, target: int, ended: int = 0) -> None:
    """Raises unless `target` is the one that was seen, or is lower by up to `ended` instances that we removed."""
    if not seen.target - ended <= target <= seen.target:
        raise Conflict(f"the target of {seen.id} is {target}, and no longer {seen.target}")


def expect_minimum(group: NodeGroup, target: int, least: int) -> None:
    if target < least:
        raise Refused(f"{group.id}: {target} is under the minimum, {least}")


def _describe(error: Exception) -> str:
    text = str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split()) or type(error).__name__
