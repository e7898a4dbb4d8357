"""Stands in for the executor in a dry run: it sends nothing, and tells each decision once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.plan import Action, Grow, Withdraw
from autoscaler.model.snapshot import Activity

RETELL_AFTER = 3600.0
"""Seconds for which a decision that no pod asked for must have been absent, to count as a new one."""


class _Purchase(NamedTuple):
    target: int
    pods: frozenset[str]
    at: float


class DryRunExecutor:
    """No purchase shows in a later snapshot, so none can time out, and the same one is planned in every loop."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._actions: list[Action] = []
        self._purchases: dict[str, _Purchase] = {}
        self._going: set[str] = set()
        self._told: dict[Hashable, float] = {}

    def activity(self) -> Activity:
        return Activity()

    def carry_out(self, actions: Sequence[Action]) -> None:
        self._actions += actions

    def follow(self, memory: Memory, events: Sequence[Event]) -> Sequence[Event]:
        """Returns the decisions, and the plan's facts, that are news."""
        now, actions, self._actions = self._clock(), self._actions, []
        news = list(self._new_purchases([one for one in actions if isinstance(one, Grow)], now))
        withdrawals = (
            Event(
                EventKind.WITHDREW, now, one.group.id, count=len(one.instances) or one.unfilled, before=one.group.target
            )
            for one in actions
            if isinstance(one, Withdraw)
        )
        self._told = {key: at for key, at in self._told.items() if now - at < RETELL_AFTER}
        self._going &= {*memory.progress.removals, *memory.progress.scan.unneeded}
        for event in (*withdrawals, *events):
            if event.kind is EventKind.REMOVAL_STARTED:
                is_news = event.nodes[0] not in self._going
                self._going.add(event.nodes[0])
            elif event.kind in (EventKind.WITHDREW, EventKind.REPLACING):
                is_news = (key := replace(event, at=0.0)) not in self._told
                self._told[key] = now
            else:
                is_news = True
            news += [event] * is_news
        return news

    def take_back(self, before: Memory, after: Memory, news: Sequence[Event]) -> Memory:
        """What to remember of a plan, given that none of its removals has begun. Their nodes' timers run on."""
        timers = {**before.progress.scan.unneeded, **after.progress.scan.unneeded}
        timers = {
            name: timers.get(name, after.progress.scan.at)
            for name in (*after.progress.removals, *after.progress.scan.unneeded)
        }
        groups = {name: replace(known, removed_at=0.0) for name, known in after.durable.groups.items()}
        for event in news:
            if event.kind is EventKind.GREW:
                groups[event.group] = replace(groups.get(event.group, GroupMemory()), grown_at=event.at)
        scan = replace(after.progress.scan, unneeded=timers)
        durable = replace(after.durable, groups=groups, replacement=None)
        return replace(after, durable=durable, progress=replace(after.progress, removals={}, scan=scan))

    def close(self, memory: Memory, deadline: float) -> None:
        """Nothing is under way."""

    def _new_purchases(self, grows: Sequence[Grow], now: float) -> Iterator[Event]:
        """Only what goes beyond a purchase that was told, for as long as one of that purchase's pods still waits."""
        waiting = {pod.uid for grow in grows for pod in grow.pods}
        self._purchases = {
            group: told
            for group, told in self._purchases.items()
            if (not told.pods.isdisjoint(waiting) if told.pods else now - told.at < RETELL_AFTER)
        }
        for grow in grows:
            group, told = grow.group, self._purchases.get(grow.group.id)
            # Whoever really scales the group may have done part of it meanwhile, or have given up.
            before = max(group.target, told.target) if told else group.target
            pods = frozenset(pod.uid for pod in grow.pods)
            self._purchases[group.id] = _Purchase(max(before, grow.target), pods, now)
            if grow.target > before:
                yield Event(EventKind.GREW, now, group.id, (), grow.pods, before, grow.target, grow.target - before)
