"""Chooses the unneeded and replaced nodes whose removal starts now, and records what the others are waiting for."""

from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import Removal, RemovalStep
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause, Replacement
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.groups.readiness import is_rolled_back
from autoscaler.planning.scaledown.disruption import DisruptionLimits, why_closed
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.replacement.progress import why_not_ready
from autoscaler.planning.scaledown.steering import timer_start


def cooldowns(context: PlanningContext, after_add: bool = True) -> dict[str, Reason]:
    """The scale-down delay that is in force, by group."""
    holding: dict[str, Reason] = {}
    for group in context.groups:
        known = context.recall(group)
        starts = {"add": last_scale_up(context, group)} if after_add else {}
        for cause, since in (starts | {"delete": known.removed_at, "failure": known.removal_failed_at}).items():
            delay = getattr(context.settings, f"scale_down_delay_after_{cause}")
            until = since + delay
            if until > max(context.now, holding[group].until if group in holding else 0.0):
                holding[group] = Reason(ReasonCode.COOLDOWN, f"scale-down-delay-after-{cause}", delay, until=until)
    if context.settings.scale_down_delay_type_local or not holding:
        return holding
    return dict.fromkeys(context.groups, max(holding.values(), key=lambda reason: reason.until))


def last_scale_up(context: PlanningContext, group: str) -> float:
    """When the group last grew, from the moment that this was planned.

    A replacement's new nodes do not count. They are no sign of demand, and a long roll would stop all scale-down.
    """
    known = context.recall(group)
    if known.grown_before_surge is not None:
        return known.grown_before_surge
    return context.now if group in context.growing_groups else known.grown_at


def start_removals(eligibility: Eligibility, cooling: dict[str, Reason]) -> Decisions:
    """`cooling` is the result of `cooldowns`. The decisions also give a reason for each node that stays."""
    return _RemovalSelection(eligibility, cooling).start()


class _RemovalSelection:
    def __init__(self, eligibility: Eligibility, cooling: dict[str, Reason]) -> None:
        self._eligibility, self._context, self._rules = eligibility, eligibility.context, eligibility.rules
        self._cooling, self._decisions = cooling, Decisions(eligibility.context)
        self._removals = dict(eligibility.context.memory.progress.removals)
        self._being_replaced = eligibility.being_replaced

    def start(self) -> Decisions:
        context, last = self._context, self._context.memory.progress.scan
        waiting: dict[str, Reason] = {}
        needed: dict[str, Reason] = {}
        replaced = {name: self._drain_interrupted(name) for name in self._interrupted()}
        being_replaced = self._being_replaced | replaced.keys()
        for name, since in last.unneeded.items():
            info, state = context.cluster.node_infos.get(name), context.group_of.get(name)
            if not info or not state or name in self._removals or name in being_replaced:
                continue
            if reason := self._why_wait(info, state, timer_start(context, name, since)):
                waiting[name] = reason
                self._decisions.wake_at(reason.until)
            elif reason := self._why_needed(info, state):
                needed[name] = reason
            else:
                self._begin(info, state, self._cause_of_unneeded(info, state))
        for replacement in context.memory.durable.replacements:
            for name in () if replacement.queued else replacement.nodes:
                if name not in self._removals:
                    replaced[name] = self._drain_replaced(replacement, name)
        unneeded = {name: since for name, since in last.unneeded.items() if name in waiting}
        for name, reason in replaced.items():
            if reason:
                waiting[name] = reason
                self._decisions.wake_at(reason.until)
        if len(unneeded) < len(last.unneeded):
            last = replace(last, unneeded=unneeded, kept={**last.kept, **needed})
        self._decisions.progress = replace(self._decisions.progress, removals=self._removals, scan=last)
        reasons, unexamined = {**last.kept, **waiting}, Reason(ReasonCode.NOT_EXAMINED)
        self._decisions.node_reasons = {name: reasons.get(name, unexamined) for name in context.cluster.node_infos}
        return self._decisions

    @cached_property
    def _floors(self) -> SizeLimits:
        return self._eligibility.floors()

    @cached_property
    def _floors_for_replaced(self) -> SizeLimits:
        """Without the nodes that are being replaced taken off in advance, since it is they that are checked here."""
        return self._eligibility.floors(with_replacements=False)

    @cached_property
    def _disruption(self) -> DisruptionLimits:
        return DisruptionLimits.for_drains(self._context)

    @cached_property
    def _cooling_for_replaced(self) -> dict[str, Reason]:
        """The delay after a scale-up does not apply, because the room for a replacement has been set aside."""
        return cooldowns(self._context, after_add=False)

    @cached_property
    def _budgets_in_use(self) -> set[str]:
        node_infos = self._context.cluster.node_infos
        return {key for name in self._removals for key in self._budgets(node_infos[name])}

    def _budgets(self, info: NodeInfo) -> set[str]:
        return {budget.key for pod in self._rules.pods_to_drain(info) for budget in self._rules.workloads.budgets(pod)}

    def _why_wait(self, info: NodeInfo, state: GroupState, since: float) -> Reason | None:
        context = self._context
        unready = info.node.name in state.unready
        wait = context.option(state.group, "scale_down_unready_time" if unready else "scale_down_unneeded_time")
        rolled_back = is_rolled_back(info, context.memory.durable.rollbacks.get(state.id))
        if context.now < since + wait and not rolled_back:
            return Reason(ReasonCode.UNNEEDED, need=wait, until=since + wait)
        if not rolled_back and (reason := self._cooling.get(state.id)):
            return reason
        limited = None if unready else self._why_not_disrupt(info, state, is_replacement=False)
        return limited or self._why_not_its_turn(info, state)

    def _why_not_disrupt(self, info: NodeInfo, state: GroupState, is_replacement: bool) -> Reason | None:
        if not self._rules.pods_to_drain(info):
            return None
        return why_closed(self._context, state) or self._disruption.why_not([info.node.name], is_replacement)

    def _why_not_its_turn(self, info: NodeInfo, state: GroupState) -> Reason | None:
        """The rules that every removal waits for, whatever its cause."""
        context, settings = self._context, self._context.settings
        if len(self._removals) >= settings.max_scale_down_parallelism:
            return Reason(ReasonCode.QUEUED, "max-scale-down-parallelism")
        pods = self._rules.pods_to_drain(info)
        if pods and sum(bool(removal.pods) for removal in self._removals.values()) >= settings.max_drain_parallelism:
            return Reason(ReasonCode.QUEUED, "max-drain-parallelism")
        if state.id in context.busy_groups or info.node.name in context.snapshot.activity.busy_nodes:
            return Reason(ReasonCode.GROUP_HOLD, "a write is under way")
        if shared := self._budgets(info) & self._budgets_in_use:
            return Reason(ReasonCode.BUDGET_BUSY, min(shared))
        return self._eligibility.obstacle(info, state) or self._eligibility.shortfall(pods)

    def _why_needed(self, info: NodeInfo, state: GroupState) -> Reason | None:
        """Checks the node once more, because the scan for unneeded nodes may be some seconds old."""
        eligibility = self._eligibility
        if eligibility.is_marked_for_removal(info):
            return Reason(ReasonCode.LEAVING, "it has the deletion taint")
        return (
            eligibility.exclusion(info)
            or eligibility.in_use(info, state)
            or eligibility.blocker(info)
            or self._floors.why_needed(state, info.node)
            or eligibility.relocation.move(info.node.name)
        )

    def _interrupted(self) -> list[str]:
        due = self._context.memory.progress.due
        return [name for name, one in due.items() if one.cause is Cause.INTERRUPTED and name not in self._removals]

    def _drain_interrupted(self, name: str) -> Reason | None:
        """Scale-up adds the room. Removing the node lowers the target, so that the cloud launches no second node."""
        eligibility = self._eligibility
        info, state = self._context.cluster.node_infos[name], self._context.group_of[name]
        held = eligibility.exclusion(info) or eligibility.blocker(info) or eligibility.relocation.stranded.get(name)
        return held or self._begin_replaced(info, state, Cause.INTERRUPTED)

    def _drain_replaced(self, replacement: Replacement, name: str) -> Reason | None:
        info, state = self._context.cluster.node_infos[name], self._context.group_of[name]
        return (
            why_not_ready(self._eligibility, replacement, name)
            or self._eligibility.relocation.promised(name)
            or self._cooling_for_replaced.get(state.id)
            or self._why_not_disrupt(info, state, is_replacement=True)
            or self._begin_replaced(info, state, replacement.cause)
        )

    def _begin_replaced(self, info: NodeInfo, state: GroupState, cause: Cause) -> Reason | None:
        """Begins the removal of a node whose pods have room, or says what it waits for."""
        if self._eligibility.is_marked_for_removal(info):
            return Reason(ReasonCode.LEAVING, "it has the deletion taint")
        if reason := self._floors_for_replaced.why_needed(state, info.node) or self._why_not_its_turn(info, state):
            return reason
        self._begin(info, state, cause)
        return None

    def _cause_of_unneeded(self, info: NodeInfo, state: GroupState) -> str:
        if info.node.name in state.unready:
            return "suspended" if info.node.suspended else "unready"
        return "underutilized" if self._rules.pods_to_drain(info) else "empty"

    def _begin(self, info: NodeInfo, state: GroupState, cause: str) -> None:
        context, node = self._context, info.node
        pods = self._rules.pods_to_drain(info)
        self._floors_for_replaced.take(state, node)
        if node.name not in self._being_replaced:
            self._floors.take(state, node)
        if pods and cause != Cause.INTERRUPTED:
            self._disruption.take([node.name])
        self._budgets_in_use.update(self._budgets(info))
        self._eligibility.eviction_limiter.reserve(self._rules.evictions(pods))
        uids = frozenset(pod.uid for pod in pods)
        instance = state.members[node.name].id
        removal = Removal(node.name, node.uid, state.id, instance, cause, uids, RemovalStep.TAINTING, context.now)
        self._removals[node.name] = removal
        self._decisions.record(Event.about(removal, EventKind.REMOVAL_STARTED, context.now, pods=tuple(pods)))
