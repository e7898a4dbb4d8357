"""The first step of a plan: matches each group with its Nodes and its memory, to work out the group's state."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile

from msgspec.structs import replace

from autoscaler.model.groups import UNKNOWN_REVISION, Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.model.memory import GroupMemory, LearnedTemplate, Memory
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.plan import Action, GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups import slow_deletions, templates, unmatched_nodes, upcoming_nodes, write_conflicts
from autoscaler.planning.groups.avoidance import record_notices, with_avoidance
from autoscaler.planning.groups.members import Members
from autoscaler.planning.groups.peaks import follow_peaks
from autoscaler.planning.groups.prices import core_price_of, estimated_price
from autoscaler.planning.groups.readiness import (
    Readiness,
    awaits_devices,
    gpu_readiness,
    is_initializing,
    is_young,
    readiness_of,
    settled,
)
from autoscaler.settings import Settings

KEPT_LOSSES = 10
"""Missing groups are remembered from the last this many times that any went. Short-lived ones must not pile up."""

_Matches = tuple[list[Members], list[str]]


def assess(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> tuple[PlanningContext, Decisions]:
    """Returns the context for all later steps, and the decisions that have already been applied to it."""
    memory = replace(memory, durable=replace(memory.durable, groups=_recall_groups(snapshot, memory, settings, now)))
    activity = snapshot.activity
    context = PlanningContext(
        snapshot, snapshot.cluster, settings, now, memory, activity.busy_groups, frozenset(activity.growing)
    )
    return _Assessment(context).make()


def _recall_groups(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> dict[str, GroupMemory]:
    """The memory of each group. A group that goes missing, as after a mistyped annotation, keeps it for a while."""
    listed = {group.id for group in snapshot.groups}
    remembered = dict.fromkeys(listed, GroupMemory())
    losses = {known.missing_since or now for group, known in memory.durable.groups.items() if group not in listed}
    recent = {at for at in sorted(losses)[-KEPT_LOSSES:] if now - at <= settings.node_group_backoff_reset_timeout}
    for group, known in memory.durable.groups.items():
        since = 0.0 if group in listed else known.missing_since or now
        if group in listed or since in recent:
            remembered[group] = known if since == known.missing_since else replace(known, missing_since=since)
    return remembered


def _match_nodes(context: PlanningContext, groups: Sequence[NodeGroup]) -> _Matches:
    """The members of each group, and the names of the nodes that are in none."""

    def match() -> _Matches:
        members = [Members(group, context.node_index, context.settings) for group in groups]
        matched = {name for own in members for name in own.by_name}
        return members, sorted(context.cluster.node_infos.keys() - matched)

    # The index stands for the Nodes and the settings: a new one is made whenever either changes.
    matches: _Matches = context.memory.caches.members.get((context.node_index, groups), match)
    return matches


class _Assessment:
    def __init__(self, context: PlanningContext) -> None:
        self._context, self._snapshot, self._cluster = context, context.snapshot, context.cluster
        self._settings, self._now = context.settings, context.now
        self._decisions = Decisions(context)
        self._samples: dict[str, tuple[Node, ...]] = {}
        self._slow_deletions: dict[str, slow_deletions.SlowDeletions] = {}
        self._withdrawals: list[Action] = []
        self._keeping_overdue: set[str] = set()
        """The groups with an overdue machine that is kept because it may be a Node that runs pods."""
        self._unready = 0
        """The number of managed nodes that count against the cluster's health."""

    def make(self) -> tuple[PlanningContext, Decisions]:
        decisions, node_infos = self._decisions, self._cluster.node_infos
        for event in self._snapshot.activity.events:
            decisions.learn_from(event)
        listed = sorted(self._snapshot.groups, key=lambda group: group.id)
        members, unmatched = _match_nodes(self._context, listed)
        busy = [node_infos[name].node for name in unmatched if node_infos[name].occupied]
        states = [self._assess(group, own, busy) for group, own in zip(listed, members, strict=True)]
        groups = {state.id: state for state in _with_estimated_prices(states)}
        record_notices(self._context, groups, decisions)
        groups = {name: with_avoidance(state, self._now, decisions) for name, state in groups.items()}
        group_of = {name: state for state in groups.values() for name in state.members}
        outside = (name for name in unmatched if not node_infos[name].node.deleting)
        unmanaged = {name: readiness_of(node_infos[name], self._settings, self._now) for name in outside}
        halted = self._why_halted(groups, unmanaged)
        if not halted:
            for withdrawal in self._withdrawals:
                decisions.act(withdrawal)
        decisions.transient = replace(decisions.transient, samples=self._samples)
        context = dataclasses.replace(
            decisions.next_context(),
            groups=groups,
            group_of=group_of,
            unmanaged=unmanaged,
            slow_deletions=self._slow_deletions,
            halted=halted,
        )
        return context, decisions

    def _assess(self, group: NodeGroup, members: Members, busy_unmatched: Sequence[Node]) -> GroupState:
        peak, next_peak = follow_peaks(self._context, group, self._decisions)
        if peak and peak.nodes > group.min:
            group = replace(group, min=peak.nodes)
        settings, now, known = self._settings, self._now, self._decisions.recall(group.id)
        learned = known.learned_template
        # Neither the start nor the end of a provider's outage is an edit of the group.
        if learned and learned.revision == UNKNOWN_REVISION and group.template_revision != UNKNOWN_REVISION:
            learned = replace(learned, declared=group.template, revision=group.template_revision)
        elif learned and learned.revision != UNKNOWN_REVISION and group.template_revision == UNKNOWN_REVISION:
            group = replace(group, template=learned.declared, template_revision=learned.revision)
        learned = templates.follow_edits(learned, group, now)
        expected = templates.template_of(group, learned, settings)
        if busy_unmatched and members.without_node:
            group = self._protect_unmatched_nodes(group, members.without_node, expected, busy_unmatched)
        without_node = (group.instances[position] for position in members.without_node)
        absent = [instance for instance in without_node if instance.state is not InstanceState.DELETING]
        unusable = self._unusable_nodes(group, members, learned, expected)
        nodes: dict[Readiness, list[str]] = {readiness: [] for readiness in Readiness}
        ready = members.staying
        if unusable:
            for name in members.staying:
                nodes[unusable.get(name, Readiness.READY)].append(name)
            ready = tuple(nodes[Readiness.READY])

        target, instances = max(group.target, self._snapshot.activity.growing.get(group.id, 0)), members.by_name
        faulty = nodes[Readiness.UNREADY] + nodes[Readiness.WITHOUT_GPUS]
        starting, unready = ({instances[name].id for name in names} for names in (nodes[Readiness.STARTING], faulty))
        self._detect_set_back(group)
        self._pace_writes(group.id)
        slow = self._slow_deletions[group.id] = slow_deletions.find_slow(group, target, members.draining, known, now)
        self._decisions.wake_at(slow.next_change)
        upcoming = self._follow_upcoming(group, target, absent, starting, unready)
        self._unready += sum(instances[name].id not in upcoming.memory.never_ready for name in nodes[Readiness.UNREADY])
        self._plan_withdrawal(group, target, upcoming)
        # Without any template, even an unready node shows what the next node will look like.
        left_out = unusable if ready or expected else {}
        learned = self._relearn(group, learned, expected, (n for n in members.newest_first if n.name not in left_out))
        self._decisions.remember(group.id, learned_template=learned)
        backoff = self._decisions.recall(group.id).backoff
        state = GroupState(
            group=group,
            target=target,
            template=templates.template_of(group, learned, settings),
            price=group.price or 0.0,
            price_is_estimate=group.price is None,
            members=instances,
            ready=ready,
            starting=tuple(nodes[Readiness.STARTING]),
            unready=(*faulty, *nodes[Readiness.SUSPENDED]),
            deleting=tuple(members.deleting),
            awaited=upcoming.awaited,
            given_up=len(upcoming.lost) + upcoming.memory.given_up_unfilled,
            backoff=backoff if backoff and now < backoff.until else None,
            healthy=not self._too_many_unready(len(faulty), len(instances)),
            cannot_grow=None,
            held_over_target=slow.over_target,
            peak=peak,
            next_peak=next_peak,
        )
        return replace(state, cannot_grow=self._why_not_grow(state))

    def _unusable_nodes(
        self, group: NodeGroup, members: Members, learned: LearnedTemplate | None, expected: NodeTemplate | None
    ) -> dict[str, Readiness]:
        """The readiness of each node that is not ready. Only young and doubtful nodes need a look."""
        settings, now, known = self._settings, self._now, self._decisions.recall(group.id)
        sees_devices = not self._cluster.dynamic_resources.unreadable
        unusable: dict[str, Readiness] = {}
        for node in members.doubtful:
            readiness = readiness_of(self._cluster.node_infos[node.name], settings, now, group)
            if readiness is Readiness.READY:
                readiness = gpu_readiness(node, group, expected, learned is not None, settings, now)
            if readiness is not Readiness.READY:
                unusable[node.name] = readiness
        for node in takewhile(lambda node: is_young(node, group, settings, now), members.newest_first):
            if expected and node.name not in unusable and not _predates(node, learned):
                info = self._cluster.node_infos[node.name]
                awaited = upcoming_nodes.is_awaited(members.by_name[node.name].id, known)
                lacks_devices = sees_devices and awaits_devices(node, expected)
                if lacks_devices or is_initializing(info, expected, awaited, settings, now):
                    unusable[node.name] = Readiness.STARTING
        return unusable

    def _protect_unmatched_nodes(
        self, group: NodeGroup, without_node: Sequence[int], template: NodeTemplate | None, busy: Sequence[Node]
    ) -> NodeGroup:
        """Puts a removal hold on each instance without a Node that may be the machine of one of the `busy` Nodes."""
        known, instances = self._decisions.recall(group.id), list(group.instances)
        first_asked = known.unfilled[0][0] if known.unfilled else self._now
        for position in without_node:
            instance = instances[position]
            since = known.awaited.get(instance.id, first_asked)
            if node := unmatched_nodes.possible_node(instance, since, template, busy):
                hold = f"it may be node {node.name}, which has pods and whose provider id matches no machine"
                instances[position] = replace(instance, removal_hold=hold, replaceable=False)
                if instance.id in known.given_up:
                    self._keeping_overdue.add(group.id)
                    self._decisions.problems.append(Problem(group.id, f"overdue machine {instance.id} is kept: {hold}"))
        return replace(group, instances=tuple(instances))

    def _follow_upcoming(
        self, group: NodeGroup, target: int, absent: Sequence[Instance], starting: set[str], unready: set[str]
    ) -> upcoming_nodes.UpcomingNodes:
        known = self._decisions.recall(group.id)
        if self._snapshot.out_of_reach:
            # A stale cache makes nodes look missing, so no request times out meanwhile.
            return upcoming_nodes.UpcomingNodes(known, len(absent) + sum(count for _, count in known.unfilled), ())
        provision_time = self._context.option(group, "max_node_provision_time")
        slow = self._slow_deletions[group.id]
        upcoming = upcoming_nodes.follow(
            group, target, absent, starting, unready, slow, known, provision_time, self._now
        )
        self._decisions.remember(group.id, upcoming.memory)
        self._decisions.wake_at(upcoming.next_timeout)
        for event in upcoming.events:
            self._decisions.record(event)
        return upcoming

    def _plan_withdrawal(self, group: NodeGroup, target: int, upcoming: upcoming_nodes.UpcomingNodes) -> None:
        decisions = self._decisions
        if extra := decisions.recall(group.id).extra:
            decisions.remember(group.id, extra=slow_deletions.still_extra(extra, group, target))
            decisions.wake_at(extra.since + slow_deletions.STUCK_AFTER)
        known = decisions.recall(group.id)
        decisions.wake_at(known.withdraw_after)
        is_paused = self._cluster.pause or (group.pause and not group.withdraws_while_paused)
        if group.id in decisions.busy_groups or is_paused or self._now < known.withdraw_after:
            return
        resize, slow = self._snapshot.activity.doubts.get(group.id), self._slow_deletions[group.id]
        failed = upcoming_nodes.withdrawal(group, upcoming, resize, self._settings)
        if withdrawal := failed or slow_deletions.give_back(group, slow, known.extra, self._now):
            self._withdrawals.append(withdrawal)

    def _detect_set_back(self, group: NodeGroup) -> None:
        """Records a conflict if someone else has lowered the target soon after our scale-up."""
        decisions, known = self._decisions, self._decisions.recall(group.id)
        if known.raised_to and self._now > known.grown_at + write_conflicts.WATCHED_FOR:
            decisions.remember(group.id, raised_to=0)
        elif group.target < known.raised_to:
            decisions.remember(group.id, raised_to=0)
            decisions.record(write_conflicts.set_back(group, known.raised_to, self._now))

    def _pace_writes(self, group: str) -> None:
        """Delays writes that keep conflicting. During a short delay the group counts as busy, so pods wait for it."""
        decisions, known = self._decisions, self._decisions.recall(group)
        if not (known.grow_conflicts or known.shrink_conflicts):
            return
        grow = write_conflicts.unless_forgotten(known.grow_conflicts, self._now)
        shrink = write_conflicts.unless_forgotten(known.shrink_conflicts, self._now)
        decisions.remember(group, grow_conflicts=grow, shrink_conflicts=shrink)
        if grow and self._now < grow.retry_at:
            decisions.wake_at(grow.retry_at)
            if not grow.persistent:
                decisions.busy_groups.add(group)
        for direction, conflicts in (("raise", grow), ("lower", shrink)):
            if conflicts and conflicts.persistent:
                decisions.problems.append(
                    Problem(group, f"writes to {direction} it keep conflicting: {conflicts.message}")
                )

    def _relearn(
        self, group: NodeGroup, learned: LearnedTemplate | None, expected: NodeTemplate | None, nodes: Iterable[Node]
    ) -> LearnedTemplate | None:
        """`nodes` are those that may serve as samples, the newest first."""
        newest = islice((node for node in nodes if not _predates(node, learned)), templates.MAX_SAMPLE_NODES)
        sample_nodes = tuple(settled(node, expected, self._now) for node in newest)
        self._samples[group.id] = sample_nodes
        if not sample_nodes:
            return learned and self._age(learned)
        limits = self._cluster.storage.attach_limits
        if learned and sample_nodes == self._context.samples.get(group.id):
            drivers = set(limits.get(sample_nodes[0].name, ()))
            if drivers <= set(learned.template.attach_limits):
                return learned
        template = templates.learn(group, sample_nodes, limits, self._settings)
        return LearnedTemplate(template, group.template, group.template_revision, learned.edited_at if learned else 0.0)

    def _age(self, learned: LearnedTemplate) -> LearnedTemplate | None:
        """Ages a learned template that no node confirms any more: it yields to the declared one, and later expires."""
        since = learned.alone_since or self._now
        if self._now - since > self._settings.node_info_cache_expire_time:
            return None
        if self._now - since > self._settings.node_group_backoff_reset_timeout:
            learned = templates.trust_declared(learned)
        return replace(learned, alone_since=since)

    def _why_not_grow(self, state: GroupState) -> Reason | None:
        if state.group.pause is Pause.ALL:
            return Reason(ReasonCode.PAUSED, f"all, on {state.id}")
        if state.backoff:
            self._decisions.wake_at(state.backoff.until)
            failure = state.backoff.failure
            return Reason(ReasonCode.BACKED_OFF, failure.code, until=state.backoff.until, detail=failure.message)
        conflicts = self._decisions.recall(state.id).grow_conflicts
        if conflicts and conflicts.persistent and self._now < conflicts.retry_at:
            return Reason(ReasonCode.CONFLICTING, conflicts.message, until=conflicts.retry_at)
        slow = self._slow_deletions[state.id]
        if (held := slow.within_target + slow.over_target) and state.target + slow.over_target >= state.group.max:
            return Reason(ReasonCode.SLOW_DELETION, need=held, have=state.group.max)
        group, unanswered = state.group, self._decisions.recall(state.id).given_up_unfilled
        is_stuck = unanswered and group.target > group.min and (group.launch_failure or group.removal_hold)
        if is_stuck or state.id in self._keeping_overdue:
            # Requests and machines that could not be withdrawn would pile up, one more after each back-off.
            failure = group.launch_failure or upcoming_nodes.TIMEOUT
            return Reason(ReasonCode.BACKED_OFF, failure.code, detail=failure.message)
        if not state.healthy:
            faulty = sum(not self._cluster.node_infos[name].node.suspended for name in state.unready)
            return Reason(ReasonCode.GROUP_UNHEALTHY, need=len(state.members), have=faulty)
        return None if state.template else Reason(ReasonCode.NO_TEMPLATE)

    def _why_halted(self, groups: Mapping[str, GroupState], unmanaged: Mapping[str, Readiness]) -> Reason | None:
        if self._snapshot.out_of_reach:
            return Reason(ReasonCode.OUT_OF_REACH, self._snapshot.out_of_reach)
        if self._cluster.pause is Pause.ALL:
            return Reason(ReasonCode.PAUSED, "all, on the status ConfigMap")
        total = len(self._cluster.node_infos)
        unready = self._unready + sum(readiness is Readiness.UNREADY for readiness in unmanaged.values())
        any_ready = any(state.ready for state in groups.values()) or Readiness.READY in unmanaged.values()
        if self._too_many_unready(unready, total) or not (self._settings.scale_up_from_zero or any_ready):
            return Reason(ReasonCode.CLUSTER_UNHEALTHY, need=total, have=unready)
        return None

    def _too_many_unready(self, unready: int, total: int) -> bool:
        settings = self._settings
        return (
            unready > settings.ok_total_unready_count and 100 * unready > settings.max_total_unready_percentage * total
        )


def _with_estimated_prices(states: Sequence[GroupState]) -> Iterator[GroupState]:
    core_price = core_price_of(
        (one.price, one.template) for one in states if one.template and not one.price_is_estimate
    )
    for state in states:
        if state.price_is_estimate and state.template:
            state = replace(state, price=estimated_price(state.template, core_price))
        yield state


def _predates(node: Node, learned: LearnedTemplate | None) -> bool:
    return learned is not None and node.created < learned.edited_at
