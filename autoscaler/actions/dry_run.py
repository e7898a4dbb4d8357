"""Stands in for the executor in a dry run: it sends nothing, and reports each decision once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.plan import Action, Grow, Withdraw
from autoscaler.model.replacement import Cause
from autoscaler.model.snapshot import Activity

RETELL_AFTER = 3600.0
"""Seconds for which a decision that no pod triggered must be absent before it is reported again."""


class _ScaleUp(NamedTuple):
    target: int
    pods: frozenset[str]
    at: float


class DryRunExecutor:
    """No scale-up takes effect, so every loop plans the same one again. This class filters out the repeats."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._actions: list[Action] = []
        self._scale_ups: dict[str, _ScaleUp] = {}
        self._removing: set[str] = set()
        self._reported_at: dict[Hashable, float] = {}

    def activity(self) -> Activity:
        return Activity()

    def carry_out(self, actions: Sequence[Action]) -> None:
        self._actions += actions

    def follow(self, memory: Memory, events: Sequence[Event]) -> Sequence[Event]:
        """Call it after each plan. Returns events for the decisions, and the plan's own events, without repeats."""
        now, actions, self._actions = self._clock(), self._actions, []
        new_events = list(self._new_scale_ups([one for one in actions if isinstance(one, Grow)], now))
        withdrawals = []
        for action in actions:
            if isinstance(action, Withdraw):
                group, count = action.group, len(action.instances) or action.unfilled
                withdrawals.append(Event(EventKind.WITHDREW, now, group.id, count=count, before=group.target))
        self._reported_at = {key: at for key, at in self._reported_at.items() if now - at < RETELL_AFTER}
        self._removing &= {*memory.progress.removals, *memory.progress.scan.unneeded}
        for event in (*withdrawals, *events):
            if event.kind is EventKind.REMOVAL_STARTED:
                is_new = event.nodes[0] not in self._removing
                self._removing.add(event.nodes[0])
            elif event.kind in (EventKind.WITHDREW, EventKind.REPLACING):
                is_new = (key := replace(event, at=0.0)) not in self._reported_at
                self._reported_at[key] = now
            else:
                is_new = True
            if is_new:
                new_events.append(event)
        return new_events

    def take_back(self, before: Memory, after: Memory, new_events: Sequence[Event]) -> Memory:
        """The memory to keep after a plan whose removals never began. Their nodes' unneeded timers keep running."""
        scan = after.progress.scan
        since = {**before.progress.scan.unneeded, **scan.unneeded}
        timers = {name: since.get(name, scan.at) for name in (*after.progress.removals, *scan.unneeded)}
        groups = {name: replace(known, removed_at=0.0) for name, known in after.durable.groups.items()}
        for event in new_events:
            if event.kind is EventKind.GREW:
                groups[event.group] = replace(groups.get(event.group, GroupMemory()), grown_at=event.at)
        scan = replace(scan, unneeded=timers)
        # No node was added, so each replacement goes back to where it was just before its start.
        planned = (one for one in after.durable.replacements if one.cause is Cause.CONSOLIDATED)
        queued = tuple(one if one.queued else replace(one, queued=True, since=0.0) for one in planned)
        durable = replace(after.durable, groups=groups, replacements=queued)
        return replace(after, durable=durable, progress=replace(after.progress, removals={}, scan=scan))

    def close(self, memory: Memory, deadline: float) -> None:
        """A dry run has no writes to wait for."""

    def _new_scale_ups(self, grows: Sequence[Grow], now: float) -> Iterator[Event]:
        """Events for growth beyond the scale-up already reported, which counts while any of its pods is pending."""
        waiting = {pod.uid for grow in grows for pod in grow.pods}
        self._scale_ups = {
            group: reported
            for group, reported in self._scale_ups.items()
            if (not reported.pods.isdisjoint(waiting) if reported.pods else now - reported.at < RETELL_AFTER)
        }
        for grow in grows:
            group, reported = grow.group, self._scale_ups.get(grow.group.id)
            # The autoscaler that really manages the group may have done part of the scale-up meanwhile, or given up.
            before = max(group.target, reported.target) if reported else group.target
            pods = frozenset(pod.uid for pod in grow.pods)
            self._scale_ups[group.id] = _ScaleUp(max(before, grow.target), pods, now)
            if grow.target > before:
                yield Event(EventKind.GREW, now, group.id, (), grow.pods, before, grow.target, grow.target - before)
