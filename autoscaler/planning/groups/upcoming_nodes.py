"""Follows each requested node until it is usable, or is given up as failed or overdue."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import repeat

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, Instance, InstanceState, NodeGroup
from autoscaler.model.memory import Backoff, GroupMemory
from autoscaler.model.plan import GroupState, Withdraw
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.planning.groups.slow_deletions import SlowDeletions
from autoscaler.settings import Settings

TIMEOUT = Failure("timeout", "the provision time ran out")
_UNEXPLAINED = Failure("cloudProviderError")
_CACHE_LAG = 120.0
"""Seconds for which our cache may lack a Node that its provider has seen join. It has to outlast a watch that has
died silently, or pods that still look pending would trigger a second scale-up."""


@dataclass(frozen=True)
class UpcomingNodes:
    memory: GroupMemory
    awaited: int
    """The number of nodes that are still expected."""
    lost: Sequence[Instance]
    """The instances that have failed or are overdue."""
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
    provision_time: float,
    now: float,
) -> UpcomingNodes:
    """Updates a group's upcoming nodes. Each has its own timer, which no later scale-up or replacement restarts.

    `absent` are the instances without a Node, and `starting` the ids of those whose Node is not usable yet. An instance
    that goes from `starting` to `unready` has timed out too, but removing its Node is left to scale-down.
    """
    gap = group.unfilled(target) - slow.within_target - slow.not_yet_slow
    if not (absent or gap or memory.awaited or memory.unfilled or memory.replaced or memory.never_ready):
        return UpcomingNodes(memory, slow.not_yet_slow, ())
    newcomers = sum(name not in memory.awaited for name in (*starting, *(one.id for one in absent)))
    memory = _reopen_replaced(group, memory, gap + newcomers)
    unfilled, filled = _reconcile(memory.unfilled, gap, now)
    asked_at = _asked_at(memory, filled, now)
    since = {one.id: memory.awaited.get(one.id) or (now if one.node_name else next(asked_at, now)) for one in absent}
    due = {
        one.id: since[one.id] + (min(provision_time, _CACHE_LAG) if one.node_name else provision_time) for one in absent
    }
    lost = [one for one in absent if one.state is InstanceState.FAILED or now >= due[one.id]]
    counted = max(0, memory.given_up_unfilled - filled)
    overdue = sum(count for at, count in unfilled if now >= at + provision_time)
    # No replacement can come for these instances, so their requests need not wait for the provision timeout.
    stuck = memory.replaced & slow.never_usable
    lost_unfilled = gap if group.launch_failure else max(counted, overdue, min(gap, counted + len(stuck)))

    newly_lost = [one for one in lost if one.id not in memory.given_up and not one.node_name]
    failures = Counter(
        one.failure or _UNEXPLAINED if one.state is InstanceState.FAILED else TIMEOUT for one in newly_lost
    )
    failures[group.launch_failure or TIMEOUT] += max(0, lost_unfilled - counted)
    failures[TIMEOUT] += sum(name in unready and name not in memory.given_up for name in memory.awaited)
    events = []
    launch_failures = [failure for failure, count in failures.items() if count and failure != TIMEOUT]
    if launch_failures:
        failed = sum(failures[failure] for failure in launch_failures)
        events.append(Event(EventKind.LAUNCH_FAILED, now, group.id, count=failed, failure=launch_failures[0]))
    if failures[TIMEOUT]:
        events.append(Event(EventKind.TIMED_OUT, now, group.id, count=failures[TIMEOUT], failure=TIMEOUT))
    joined = {name: memory.awaited.get(name) or next(asked_at, now) for name in starting if is_awaited(name, memory)}
    usable = group.counted() - since.keys() - starting - unready - memory.given_up
    boot_times = [now - asked for name, asked in memory.awaited.items() if name in usable]
    memory = replace(
        memory,
        boot_time=_averaged(memory.boot_time, boot_times),
        awaited=since | joined,
        unfilled=unfilled,
        given_up=frozenset(one.id for one in lost),
        given_up_unfilled=lost_unfilled,
        never_ready=memory.never_ready.union(memory.awaited).intersection(unready),
        replaced=memory.replaced - stuck if gap > lost_unfilled else frozenset(),
    )
    timeouts = (*due.values(), *(at + provision_time for at, _ in unfilled))
    awaited = len(absent) - len(lost) + gap - lost_unfilled + slow.not_yet_slow
    return UpcomingNodes(memory, awaited, lost, events, min((at for at in timeouts if at > now), default=None))


def is_awaited(instance: str, memory: GroupMemory) -> bool:
    """Whether we may be waiting for this instance. A request can become a Node before we have seen its instance."""
    return instance in memory.awaited or bool(memory.unfilled)


def withdrawal(
    group: NodeGroup, upcoming: UpcomingNodes, resize: UnconfirmedResize | None, settings: Settings
) -> Withdraw | None:
    """Withdraws failed and overdue nodes, but never one that its provider has seen join: our cache may be wrong."""
    spare = max(0, group.target - group.min)
    bought_twice = min(resize.surplus(group.target), group.target - len(group.counted())) if resize else 0
    if unfilled := min(max(upcoming.memory.given_up_unfilled, bought_twice), spare):
        return Withdraw(group, unfilled=unfilled)
    if group.removal_hold:
        return None
    chosen: set[str] = set()
    for instance in upcoming.lost:
        failed = instance.state is InstanceState.FAILED
        forced = settings.force_delete_failed_nodes if failed else settings.force_delete_unregistered_nodes
        held = instance.removal_hold and not instance.replaceable
        if not (instance.node_name or held) and len(chosen) < (group.target if forced else spare):
            chosen.add(instance.id)
    return Withdraw(replace(group, min=0) if len(chosen) > spare else group, frozenset(chosen)) if chosen else None


def withdrawal_of_unfilled(state: GroupState, known: GroupMemory, count: int) -> Withdraw | None:
    """Withdraws up to `count` requests that have no machine yet.

    This only lowers the target. If a machine appears meanwhile, the provider chooses which one to end.
    """
    unfilled = min(count, sum(count for _, count in known.unfilled) - known.given_up_unfilled)
    return Withdraw(state.group, unfilled=unfilled) if unfilled else None


def withdrawal_of_booting(state: GroupState, known: GroupMemory, count: int, earliest: float = 0.0) -> Withdraw | None:
    """Withdraws up to `count` sound machines that have not joined, the newest first. None is older than `earliest`."""
    group = state.group
    joined = {instance.id for instance in state.members.values()} | known.given_up
    booting = [
        one.id
        for one in group.instances
        if not (one.id in joined or one.node_name or one.removal_hold or one.state is InstanceState.DELETING)
        and known.awaited.get(one.id, 0.0) >= earliest
    ]
    booting.sort(key=lambda instance: known.awaited.get(instance, 0.0))
    return Withdraw(group, frozenset(booting[-count:])) if booting and not group.removal_hold else None


def backed_off(before: Backoff | None, failure: Failure, settings: Settings, now: float) -> Backoff:
    """The back-off after a failure. Failures during a back-off do not extend it, and each later one doubles it."""
    if before and now < before.until:
        return before
    duration = settings.initial_node_group_backoff_duration
    if before and now - before.failed_at < settings.node_group_backoff_reset_timeout:
        duration = next_backoff(before.duration, duration, settings.max_node_group_backoff_duration)
    return Backoff(replace(failure, message=failure.message[:500]), now, now + duration, duration)


def _averaged(boot_time: float, measured: Sequence[float]) -> float:
    """A moving average, so that one node that was seen late, as after a restart, does not decide it."""
    if not measured:
        return boot_time
    return round(0.7 * boot_time + 0.3 * min(measured) if boot_time else min(measured), 1)


def _reopen_replaced(group: NodeGroup, memory: GroupMemory, places: int) -> GroupMemory:
    """Reopens the request of a machine that was deleted before its Node was usable, and keeps its start time.

    Otherwise a group whose machines a health check keeps replacing would never time out. `places` counts the replicas
    without a known instance, so nothing is reopened if the target was lowered along with the deletion.
    """
    room = max(0, places - sum(count for _, count in memory.unfilled))
    gone = memory.awaited.keys() - group.counted()
    reopened = sorted(gone, key=lambda name: (memory.awaited[name], name))[:room]
    unfilled = sorted((*memory.unfilled, *Counter(memory.awaited[name] for name in reopened).items()))
    listed = (one.id for one in group.instances if one.holds_replica)
    return replace(memory, unfilled=tuple(unfilled), replaced=memory.replaced.union(reopened).intersection(listed))


def _asked_at(memory: GroupMemory, filled: int, now: float) -> Iterator[float]:
    """The start time of each request that has just got an instance. The instance takes that time over.

    After the back-off, a request that timed out does not pass its start time on: the instance may be for a later one.
    """
    skipped = 0 if memory.backoff and now < memory.backoff.until else memory.given_up_unfilled
    for at, count in memory.unfilled:
        yield from repeat(at, min(count, filled) - skipped)
        filled, skipped = filled - count, max(0, skipped - count)


def _reconcile(
    unfilled: tuple[tuple[float, int], ...], gap: int, now: float
) -> tuple[tuple[tuple[float, int], ...], int]:
    """Brings the open requests to `gap` nodes, filling the oldest first. Returns them, and the number filled."""
    filled = surplus = sum(count for _, count in unfilled) - gap
    if surplus == 0:
        return unfilled, 0
    if surplus < 0:
        return (*unfilled, (now, -surplus)), 0
    still_open = []
    for asked_at, count in unfilled:
        if count > surplus:
            still_open.append((asked_at, count - surplus))
        surplus = max(0, surplus - count)
    return tuple(still_open), filled
