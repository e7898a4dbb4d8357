"""Starts the replacements whose turn has come, and adds the nodes that they need."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import RemovalStep
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import LIFECYCLE_CAUSES, Cause, Replacement, Review
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaledown.disruption import DisruptionLimits, why_closed
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.obstacles import with_other_obstacles
from autoscaler.planning.scaledown.removal_selection import cooldowns, last_scale_up
from autoscaler.planning.scaledown.replacement.progress import NEXT_LOOP
from autoscaler.planning.scaledown.replacement.room import Room
from autoscaler.planning.scaledown.replacement.savings import Savings
from autoscaler.planning.scaledown.steering import timer_start
from autoscaler.planning.scaleup.estimator import Estimate
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.scheduling.masks import Mask

MAX_REFUSALS = 20
"""After this many of a group's nodes have found no room, its other nodes are not simulated in the same loop."""
MAX_EXAMINED = 200
"""Past this many due nodes, a used-up limit or a closed window is reason enough, and their pods are not looked at."""
PROVIDER_LAG = 60.0
"""Seconds that a provider is given to begin deleting a machine that we have removed."""
_BUSY = Reason(ReasonCode.GROUP_HOLD, "a write is under way")


def start_replacements(eligibility: Eligibility, purchasing: Purchasing, pending: PendingPods) -> Decisions:
    """The decisions also say what each of the other due nodes is waiting for."""
    context, progress = eligibility.context, eligibility.context.memory.progress
    decisions, last = Decisions(context), progress.replacements_review
    if not progress.due:
        return decisions
    inputs = frozenset(progress.due), context.memory.durable.replacements, context.busy_groups
    has_lapsed = any(last.at < reason.until <= context.now for reason in last.reasons.values())
    if inputs != last.inputs or has_lapsed or context.now >= last.at + 0.9 * context.settings.scan_interval:
        reasons = _Starter(eligibility, purchasing, pending, decisions).start()
        decisions.progress = replace(decisions.progress, replacements_review=Review(context.now, inputs, reasons))
    settled = {*eligibility.being_replaced, *progress.removals, *progress.scan.unneeded}
    for name, reason in decisions.progress.replacements_review.reasons.items():
        decisions.wake_at(reason.until)
        if name not in settled and name in context.group_of:
            decisions.node_reasons[name] = reason
    return decisions


def why_cannot_start(eligibility: Eligibility, info: NodeInfo) -> Reason | None:
    """Why the node could not be drained even if its pods had room. No node is added for it meanwhile."""
    context, state = eligibility.context, eligibility.context.group_of[info.node.name]
    if eligibility.is_marked_for_removal(info):
        return Reason(ReasonCode.LEAVING, "it has the deletion taint")
    if reason := eligibility.exclusion(info):
        return reason
    backoff = context.recall(state.id).replace_backoff
    if backoff and context.now < backoff.until:
        return Reason(ReasonCode.REPLACEMENT_BACKED_OFF, backoff.failure.message, until=backoff.until)
    held = eligibility.blocker(info) or eligibility.hold(info, state)
    if not info.occupied:
        return held
    pods = eligibility.rules.pods_to_drain(info)
    # A drain that is under way uses up budgets only for a moment, and new nodes can boot meanwhile.
    passing = None if context.memory.progress.removals else eligibility.rules.obstacle(pods)
    reason = held or why_closed(context, state, context.boot_time(state.id)) or passing or eligibility.shortfall(pods)
    return with_other_obstacles(reason, info, eligibility)


class _Starter:
    def __init__(
        self, eligibility: Eligibility, purchasing: Purchasing, pending: PendingPods, decisions: Decisions
    ) -> None:
        self._eligibility, self._context = eligibility, eligibility.context
        self._purchasing, self._pending, self._decisions = purchasing, pending, decisions
        self._limits = DisruptionLimits.for_replacements(self._context)
        self._replacements = [one for one in self._context.memory.durable.replacements if not one.queued]
        self._reasons: dict[str, Reason] = {}
        self._refusals: dict[str, list[Reason]] = {}
        self._added: Counter[str] = Counter()

    def start(self) -> dict[str, Reason]:
        context, decisions = self._context, self._decisions
        stopped = {state.id: _why_roll_stopped(context, state) for state in context.groups.values()}
        for name in self._lifecycle_nodes():
            cause, state = context.memory.progress.due[name].cause, context.group_of[name]
            roll_stopped = None if cause is Cause.REQUESTED else stopped[state.id]
            if reason := roll_stopped or self._start_for_lifecycle(context.cluster.node_infos[name], state, cause):
                self._reasons[name] = reason
        for replacement in context.memory.durable.replacements:
            if replacement.queued:
                self._start_consolidation(replacement)
        if self._added:
            self._purchasing.buy(Estimate(self._added, (), ()), decisions)
            for group in self._added:
                decisions.remember(group, grown_before_surge=last_scale_up(context, group))
        decisions.durable = replace(decisions.durable, replacements=tuple(self._replacements))
        return self._reasons

    def _lifecycle_nodes(self) -> list[str]:
        """Empty nodes, then by cause and age. One whose replacement failed goes last, so that it holds up no other."""
        context, progress = self._context, self._context.memory.progress
        urgency = list(Cause)

        def order(name: str) -> tuple[bool, bool, int, float, str]:
            backoff = context.recall(context.group_of[name].id).replace_backoff
            has_failed = backoff is not None and backoff.failure.message == name
            info = context.cluster.node_infos[name]
            return has_failed, info.occupied, urgency.index(progress.due[name].cause), info.node.created, name

        due = (name for name, one in progress.due.items() if one.cause in LIFECYCLE_CAUSES and one.at <= context.now)
        return sorted(set(due) - self._eligibility.being_replaced - progress.removals.keys(), key=order)

    def _start_for_lifecycle(self, info: NodeInfo, state: GroupState, cause: Cause) -> Reason | None:
        name, refusals = info.node.name, self._refusals.setdefault(state.id, [])
        over_limit = self._limits.why_not([name], is_replacement=True)
        is_far_back = len(self._reasons) >= MAX_EXAMINED and info.occupied
        if is_far_back and (reason := why_closed(self._context, state) or over_limit):
            return reason
        if reason := why_cannot_start(self._eligibility, info) or (over_limit if info.occupied else None):
            return reason
        if len(refusals) >= MAX_REFUSALS:
            return refusals[-1]
        if name in self._eligibility.relocation.stranded:
            # Its last replacement was abandoned in this loop, and the simulation has its pods elsewhere already.
            return Reason(ReasonCode.GROUP_HOLD, "its last replacement has just ended", until=self._context.now + 1)

        def make_room() -> Reason | None:
            before = self._room.added.total()
            reason = self._room.relocation.promised(name) or self._room.add_successors(info)
            # An empty node is exempt from the limit, unless it needs a successor to keep its group's minimum.
            return reason or (over_limit if self._room.added.total() > before else None)

        if reason := self._try([name], cause, make_room):
            refusals.append(reason)
        return reason

    def _start_consolidation(self, queued: Replacement) -> None:
        """Starts it, leaves it in the queue, or drops it if it no longer pays. The next search then plans afresh."""
        context = self._context
        node_infos = [context.cluster.node_infos[name] for name in queued.nodes]
        if any(map(partial(why_cannot_start, self._eligibility), node_infos)):
            return
        reason = self._why_wait(queued) or self._limits.why_not(queued.nodes, is_replacement=True)
        if reason is None:
            reason = self._try(queued.nodes, queued.cause, partial(self._weigh_again, queued))
            if reason is not _BUSY:
                return
        elif self._is_needed_again(queued):
            return
        self._replacements.append(queued)
        self._reasons |= dict.fromkeys(queued.nodes, reason)

    def _why_wait(self, queued: Replacement) -> Reason | None:
        """A consolidation that adds no node is a plain scale-down, so it has the same timers."""
        if queued.groups:
            return None
        context, state = self._context, self._context.group_of[queued.nodes[0]]
        wait = context.option(state.group, "scale_down_unneeded_time")
        until = timer_start(context, queued.nodes[0], queued.since) + wait
        if context.now < until:
            return Reason(ReasonCode.UNNEEDED, need=wait, until=until)
        return self._cooling.get(state.id)

    def _is_needed_again(self, queued: Replacement) -> bool:
        """Whether the room for its pods has been taken while it waits for the unneeded time, which then begins anew.

        It is simulated only once after each steering search, and only if that search did not find it dispensable.
        """
        progress = self._context.memory.progress
        has_new_search = progress.steered_at > progress.replacements_review.at
        if queued.groups or queued.nodes[0] in progress.dispensable_since or not has_new_search:
            return False
        with self._room.simulation.trial():
            return self._weigh_again(queued) is not None

    def _weigh_again(self, queued: Replacement) -> Reason | None:
        verdict = self._savings.weigh(queued.nodes, self._leaving, may_add=bool(queued.groups), keep=True)
        if isinstance(verdict, Reason):
            return verdict
        return None if verdict.nodes == queued.nodes else Reason(ReasonCode.NOTHING_CHEAPER)

    def _is_about_to_shrink(self, group: str) -> bool:
        """Whether an empty node is about to go, or the provider may not have acted on a removal yet.

        A new node could then just bring the old one back, or take the group further over its size than a roll should.
        """
        context, state = self._context, self._context.groups[group]
        removals = context.memory.progress.removals
        leaving = {name for name, one in removals.items() if not one.pods and one.step is not RemovalStep.RELEASING}
        without_successor = (name for one in self._replacements if not one.groups for name in one.nodes)
        leaving.update(name for name in without_successor if not context.cluster.node_infos[name].occupied)
        if context.now < context.recall(group).lowered_at + PROVIDER_LAG:
            leaving.update(name for name in state.deleting if not state.members[name].deleting_since)
        return not leaving.isdisjoint(state.members)

    def _try(self, nodes: Sequence[str], cause: Cause, make_room: Callable[[], Reason | None]) -> Reason | None:
        """Starts the replacement if `make_room` succeeds, and the groups that must grow can take a write."""
        context, room = self._context, self._room
        before, first_placement = room.added.copy(), len(room.simulation.placed)
        with room.simulation.trial() as trial:
            if reason := make_room():
                return reason
            added = room.added - before
            # A scale-up of this same loop is not yet counted against the cluster's limits.
            is_scaling_up = bool(context.growing_groups - context.snapshot.activity.growing.keys())
            is_busy = any(group in context.busy_groups or self._is_about_to_shrink(group) for group in added)
            if added and (is_scaling_up or is_busy):
                return _BUSY
            trial.kept = True
        groups = tuple(sorted(room.groups_used_since(first_placement) | added.keys()))
        self._added += added
        self._replacements.append(Replacement(tuple(nodes), groups, context.now, cause))
        if added or any(context.cluster.node_infos[name].occupied for name in nodes):
            self._limits.take(nodes)
        waits_for = Reason(ReasonCode.AWAITS_ROOM, ", ".join(groups)) if groups else Reason(ReasonCode.AWAITS_TAINTS)
        for name in nodes:
            info, self._reasons[name] = context.cluster.node_infos[name], waits_for
            event = Event(EventKind.REPLACING, context.now, context.group_of[name].id, (name,), cause=cause)
            self._decisions.record(replace(event, node_uid=info.node.uid))
            rules = self._eligibility.rules
            self._eligibility.eviction_limiter.reserve(rules.evictions(rules.pods_to_drain(info)))
        self._decisions.wake_at(context.now + NEXT_LOOP)
        return None

    @cached_property
    def _room(self) -> Room:
        return Room(self._eligibility, self._purchasing.options)

    @cached_property
    def _leaving(self) -> Mask:
        progress = self._context.memory.progress
        return self._room.relocation.mask((*progress.due, *progress.scan.unneeded))

    @cached_property
    def _savings(self) -> Savings:
        return Savings(self._eligibility, self._room, self._pending, self._context.memory.progress.eviction_weights)

    @cached_property
    def _cooling(self) -> dict[str, Reason]:
        return cooldowns(self._context)


def _why_roll_stopped(context: PlanningContext, state: GroupState) -> Reason | None:
    """While a group's new nodes fail, its old ones are the only ones that work, so none is given up."""
    if state.backoff:
        subject = f"a new node failed ({state.backoff.failure.code})"
        return Reason(ReasonCode.ROLL_STOPPED, subject, until=state.backoff.until)
    due, node_infos = context.memory.progress.due, context.cluster.node_infos
    failing = (name for name in state.unready if name not in due and not node_infos[name].node.suspended)
    return next((Reason(ReasonCode.ROLL_STOPPED, f"its up-to-date node {name} is unready") for name in failing), None)
