"""What one step of a plan has decided. The step fills it in and returns it."""

from typing import Any

from msgspec.structs import replace

from autoscaler.model.batch import DeleteRequest, SetStatus
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Problem
from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.plan import Action, Grow, Hint, Remove, Verdict, Withdraw
from autoscaler.model.quota import QueueFigures, SetQuota
from autoscaler.model.reasons import Reason
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups import upcoming_nodes, write_conflicts

WITHDRAW_RETRY = 30.0


class Decisions:
    def __init__(self, context: PlanningContext) -> None:
        self._context = context
        self.actions: list[Action] = []
        self.writes: list[SetQuota | SetStatus | DeleteRequest] = []
        self.hints: list[Hint] = []
        self.events: list[Event] = []
        self.problems: list[Problem] = []
        self.verdicts: list[Verdict] = []
        self.node_reasons: dict[str, Reason] = {}
        self.quotas: list[QueueFigures] = []
        self.wake_times: list[float] = []
        # These start with the context's values, and are passed on to the next step.
        self.busy_groups, self.growing_groups = set(context.busy_groups), set(context.growing_groups)
        memory = context.memory
        self.durable, self.progress, self.transient = memory.durable, memory.progress, memory.transient
        self._groups = dict(memory.durable.groups)

    def next_context(self) -> PlanningContext:
        durable = replace(self.durable, groups=dict(self._groups))
        memory = Memory(durable, self.progress, self.transient, self._context.memory.caches)
        return self._context.with_changes(memory, frozenset(self.busy_groups), frozenset(self.growing_groups))

    def act(self, action: Action) -> None:
        self.actions.append(action)
        if isinstance(action, Grow):
            self.growing_groups.add(action.group.id)
            self.remember(action.group.id, grown_before_surge=None)
        if isinstance(action, Grow | Withdraw | Remove):
            self.busy_groups.add(action.group.id)
            self.remember(action.group.id, raised_to=0)
        if isinstance(action, Remove):
            # The answer may never come, as after a crash.
            self.remember(action.group.id, lowered_at=self._context.now)

    def record(self, event: Event) -> None:
        self.events.append(event)
        self.learn_from(event)

    def wake_at(self, moment: float | None) -> None:
        """Ask for another loop at this time, which no watch event will announce."""
        if moment is not None and moment > self._context.now:
            self.wake_times.append(moment)

    def recall(self, group: str) -> GroupMemory:
        return self._groups[group]

    def remember(self, group: str, known: GroupMemory | None = None, /, **changes: Any) -> None:
        """Change some fields of a group's memory. If `known` is given, it replaces the memory first."""
        self._groups[group] = replace(known or self._groups[group], **changes)

    def learn_from(self, event: Event) -> None:
        """Start the cooldown, back-off or pause that an event calls for."""
        group, known = event.group, self._groups.get(event.group)
        if known is None:
            return
        if event.kind is EventKind.GREW:
            run = write_conflicts.after_raise(known.grow_conflicts)
            self.remember(group, grown_at=event.at, raised_to=event.after, grow_conflicts=run)
        elif event.kind is EventKind.WITHDREW:
            self.remember(group, shrink_conflicts=None)
        elif event.kind is EventKind.REMOVED:
            self.remember(group, shrink_conflicts=None, lowered_at=event.at)
        elif event.kind is EventKind.CONFLICT and event.after > event.before:
            self.remember(group, grow_conflicts=write_conflicts.after_conflict(known.grow_conflicts, event))
        elif event.kind is EventKind.CONFLICT:
            run = write_conflicts.after_conflict(known.shrink_conflicts, event)
            self.remember(group, shrink_conflicts=run, withdraw_after=run.retry_at)
        elif event.kind is EventKind.REMOVAL_STARTED:
            self.remember(group, removed_at=event.at)
        elif event.kind is EventKind.WITHDRAW_FAILED:
            self.remember(group, withdraw_after=event.at + WITHDRAW_RETRY)
        elif event.failure and event.kind in (EventKind.GROW_FAILED, EventKind.LAUNCH_FAILED, EventKind.TIMED_OUT):
            backoff = upcoming_nodes.backed_off(known.backoff, event.failure, self._context.settings, event.at)
            self.remember(group, backoff=backoff)
