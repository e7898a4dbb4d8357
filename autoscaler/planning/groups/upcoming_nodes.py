"""Follows each node that a group was asked for, until it is usable or is given up."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import repeat

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, Instance, InstanceState, NodeGroup
from autoscaler.model.memory import Backoff, GroupMemory
from autoscaler.model.plan import Withdraw
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.planning.groups.slow_deletions import SlowDeletions
from autoscaler.settings import Settings

TIMEOUT = Failure("timeout", "the provision time ran out")
_UNEXPLAINED = Failure("cloudProviderError")
_CACHE_LAG = 120.0
"""How long a Node may be missing from our cache when its provider says that it has joined. It has to outlast a
watch that has died in silence, or the pods that still look pending would buy the node again."""


@dataclass(frozen=True)
class UpcomingNodes:
    memory: GroupMemory
    awaited: int
    lost: Sequence[Instance]
    events: Sequence[Event] = ()
    next_timeout: float | None = None


def follow(
    group: NodeGroup,
    target: int,
    absent: Sequence[Instance],
    starting: Set[str],
    unready: Set[str],
    slow: SlowDeletions,
    memory: GroupMemory,
    patience: float,
    now: float,
) -> UpcomingNodes:
    """`absent` are the instances without a Node, and `starting` the ids of those whose Node is not usable yet.
    One that goes from there to `unready` has timed out too, though it is for scale-down to remove it.

    Every node has a clock of its own, so neither a later increase nor a replacement buys time for an earlier one.
    """
    gap = group.unfilled(target) - slow.within_target - slow.not_yet_slow
    if not (absent or gap or memory.awaited or memory.unfilled or memory.replaced or memory.never_ready):
        return UpcomingNodes(memory, slow.not_yet_slow, ())
    newcomers = sum(name not in memory.awaited for name in (*starting, *(one.id for one in absent)))
    memory = _reopen_replaced(group, memory, gap + newcomers)
    unfilled, filled = _reconcile(memory.unfilled, gap, now)
    asked_at = _asked_at(memory, filled, now)
    since = {one.id: memory.awaited.get(one.id) or (now if one.node_name else next(asked_at, now)) for one in absent}
    due = {one.id: since[one.id] + (min(patience, _CACHE_LAG) if one.node_name else patience) for one in absent}
    lost = [one for one in absent if one.state is InstanceState.FAILED or now >= due[one.id]]
    counted = max(0, memory.given_up_unfilled - filled)
    overdue = sum(count for at, count in unfilled if now >= at + patience)
    # No replacement can come for these, so their requests need not wait out the provision time.
    stuck = memory.replaced & slow.never_usable
    lost_unfilled = gap if group.launch_failure else max(counted, overdue, min(gap, counted + len(stuck)))

    news = [one for one in lost if one.id not in memory.given_up and not one.node_name]
    failures = Counter(one.failure or _UNEXPLAINED if one.state is InstanceState.FAILED else TIMEOUT for one in news)
    failures[group.launch_failure or TIMEOUT] += max(0, lost_unfilled - counted)
    failures[TIMEOUT] += sum(name in unready and name not in memory.given_up for name in memory.awaited)
    events = [
        Event(kind, now, group.id, count=sum(failures[failure] for failure in alike), failure=alike[0])
        for kind in (EventKind.LAUNCH_FAILED, EventKind.TIMED_OUT)
        if (alike := [failure for failure in +failures if (failure == TIMEOUT) == (kind is EventKind.TIMED_OUT)])
    ]
    joined = {name: memory.awaited.get(name) or next(asked_at, now) for name in starting if is_awaited(name, memory)}
    memory = replace(
        memory,
        awaited=since | joined,
        unfilled=unfilled,
        given_up=frozenset(one.id for one in lost),
        given_up_unfilled=lost_unfilled,
        never_ready=memory.never_ready.union(memory.awaited).intersection(unready),
        replaced=memory.replaced - stuck if gap > lost_unfilled else frozenset(),
    )
    timeouts = (*due.values(), *(at + patience for at, _ in unfilled))
    awaited = len(absent) - len(lost) + gap - lost_unfilled + slow.not_yet_slow
    return UpcomingNodes(memory, awaited, lost, events, min((at for at in timeouts if at > now), default=None))


def is_awaited(instance: str, memory: GroupMemory) -> bool:
    """An open request may turn into a Node between two loops, without our having seen its instance."""
    return instance in memory.awaited or bool(memory.unfilled)


def withdrawal(
    group: NodeGroup, arrivals: UpcomingNodes, doubt: UnconfirmedResize | None, settings: Settings
) -> Withdraw | None:
    """A machine that its provider has seen join is never among them: then it may be our view that is wrong."""
    spare = max(0, group.target - group.min)
    bought_twice = min(doubt.surplus(group.target), group.target - len(group.counted())) if doubt else 0
    if unfilled := min(max(arrivals.memory.given_up_unfilled, bought_twice), spare):
        return Withdraw(group, unfilled=unfilled)
    chosen: set[str] = set()
    for instance in () if group.removal_hold else arrivals.lost:
        failed = instance.state is InstanceState.FAILED
        forced = settings.force_delete_failed_nodes if failed else settings.force_delete_unregistered_nodes
        held = instance.removal_hold and not instance.replaceable
        if not (instance.node_name or held) and len(chosen) < (group.target if forced else spare):
            chosen.add(instance.id)
    return Withdraw(replace(group, min=0) if len(chosen) > spare else group, frozenset(chosen)) if chosen else None


def backed_off(before: Backoff | None, failure: Failure, settings: Settings, now: float) -> Backoff:
    """Failures during one back-off are one failure. Each one after it doubles the wait."""
    if before and now < before.until:
        return before
    duration = settings.initial_node_group_backoff_duration
    if before and now - before.failed_at < settings.node_group_backoff_reset_timeout:
        duration = next_backoff(before.duration, duration, settings.max_node_group_backoff_duration)
    return Backoff(replace(failure, message=failure.message[:500]), now, now + duration, duration)


def _reopen_replaced(group: NodeGroup, memory: GroupMemory, places: int) -> GroupMemory:
    """A machine that is deleted before its Node is usable, as by a health check, hands its clock on to the next.

    Otherwise a group whose machines never join would never time out. `places` in the target have no clock of their own
    but for the open requests, so one that went along with its place hands on nothing.
    """
    room = max(0, places - sum(count for _, count in memory.unfilled))
    gone = memory.awaited.keys() - group.counted()
    reopened = sorted(gone, key=lambda name: (memory.awaited[name], name))[:room]
    unfilled = sorted((*memory.unfilled, *Counter(memory.awaited[name] for name in reopened).items()))
    listed = (one.id for one in group.instances if one.holds_replica)
    return replace(memory, unfilled=tuple(unfilled), replaced=memory.replaced.union(reopened).intersection(listed))


def _asked_at(memory: GroupMemory, filled: int, now: float) -> Iterator[float]:
    """When each request was made that has just got an instance, which keeps its clock.

    One that was given up passes none on once the back-off is over, since the instance may then be for a later request.
    """
    skipped = 0 if memory.backoff and now < memory.backoff.until else memory.given_up_unfilled
    for at, count in memory.unfilled:
        yield from repeat(at, min(count, filled) - skipped)
        filled, skipped = filled - count, max(0, skipped - count)


def _reconcile(
    unfilled: tuple[tuple[float, int], ...], gap: int, now: float
) -> tuple[tuple[tuple[float, int], ...], int]:
    """Requests are filled oldest first. Returns those that are open, and how many were filled."""
    filled = surplus = sum(count for _, count in unfilled) - gap
    if surplus <= 0:
        return unfilled + ((now, -surplus),) * (surplus < 0), 0
    still_open = []
    for asked_at, count in unfilled:
        if count > surplus:
            still_open.append((asked_at, count - surplus))
        surplus = max(0, surplus - count)
    return tuple(still_open), filled
