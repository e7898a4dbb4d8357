"""The first step of a plan: each group is set against its Nodes, and against what we remember of it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.model.groups import UNKNOWN_REVISION, Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.model.memory import GroupMemory, LearnedTemplate, Memory
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.plan import Action, GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo, Snapshot
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups import slow_deletions, templates, unmatched_nodes, upcoming_nodes, write_conflicts
from autoscaler.planning.groups.prices import going_rate, size_of
from autoscaler.planning.groups.readiness import Readiness, gpu_condition, is_unfinished, readiness_of, settled
from autoscaler.settings import Settings


def assess(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> tuple[PlanningContext, Decisions]:
    """Returns the context for all later steps, with these decisions applied."""
    memory = replace(memory, durable=replace(memory.durable, groups=_recall_groups(snapshot, memory, settings, now)))
    activity = snapshot.activity
    context = PlanningContext(
        snapshot, snapshot.cluster, settings, now, memory, activity.busy_groups, frozenset(activity.growing)
    )
    return _Assessment(context).make()


def _recall_groups(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> dict[str, GroupMemory]:
    """A group that is missing, as after a mistyped annotation, is remembered for as long as a failure is."""
    listed = {group.id for group in snapshot.groups}
    remembered = dict.fromkeys(listed, GroupMemory())
    for group, known in memory.durable.groups.items():
        since = 0.0 if group in listed else known.missing_since or now
        if not since or now - since <= settings.node_group_backoff_reset_timeout:
            remembered[group] = replace(known, missing_since=since)
    return remembered


class _Assessment:
    def __init__(self, context: PlanningContext) -> None:
        self._context, self._snapshot, self._cluster = context, context.snapshot, context.cluster
        self._settings, self._now = context.settings, context.now
        self._decisions = Decisions(context)
        self._samples: dict[str, tuple[Node, ...]] = {}
        self._slow_deletions: dict[str, slow_deletions.SlowDeletions] = {}
        self._withdrawals: list[Action] = []
        self._keeping_overdue: set[str] = set()
        """The groups with an overdue machine that is kept because it may be a busy Node."""
        self._unready = 0
        """The nodes of groups that count against the cluster's health."""

    def make(self) -> tuple[PlanningContext, Decisions]:
        decisions, node_infos = self._decisions, self._cluster.node_infos
        for event in self._snapshot.activity.events:
            decisions.learn_from(event)
        groups = {state.id: state for state in self._assess_groups()}
        group_of = {name: state for state in groups.values() for name in state.members}
        outside = (name for name in node_infos.keys() - group_of.keys() if not node_infos[name].node.deleting)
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

    def _assess_groups(self) -> Iterator[GroupState]:
        node_infos = self._cluster.node_infos
        by_provider_id = {info.node.provider_id: info for info in node_infos.values() if info.node.provider_id}
        groups = sorted(self._snapshot.groups, key=lambda group: group.id)
        found = [
            [by_provider_id.get(one.provider_id) or node_infos.get(one.node_name) for one in group.instances]
            for group in groups
        ]
        unmatched = node_infos.keys() - {info.node.name for matches in found for info in matches if info}
        busy = [node_infos[name].node for name in sorted(unmatched) if node_infos[name].occupied]
        states = [self._assess(group, matches, busy) for group, matches in zip(groups, found, strict=True)]
        rate = going_rate(
            (one.price, one.template.capacity) for one in states if one.template and not one.price_is_estimate
        )
        for state in states:
            if state.price_is_estimate and state.template:
                state = replace(state, price=rate * size_of(state.template.capacity))
            yield state

    def _assess(self, group: NodeGroup, found: Sequence[NodeInfo | None], busy_strays: Sequence[Node]) -> GroupState:
        """`found` has the Node of each of the group's instances."""
        settings, now, known = self._settings, self._now, self._decisions.recall(group.id)
        learned_template = known.learned_template
        # Neither the start nor the end of a provider's outage is an edit of the group.
        if learned_template and learned_template.revision == UNKNOWN_REVISION != group.template_revision:
            learned_template = replace(learned_template, declared=group.template, revision=group.template_revision)
        elif learned_template and group.template_revision == UNKNOWN_REVISION != learned_template.revision:
            group = replace(group, template=learned_template.declared, template_revision=learned_template.revision)
        learned_template = templates.follow_edits(learned_template, group, now)
        expected = templates.template_of(group, learned_template, settings)
        if busy_strays and not all(found):
            group = self._protect_strays(group, found, expected, busy_strays)
        members: dict[str, Instance] = {}
        nodes: dict[Readiness, list[str]] = {condition: [] for condition in Readiness}
        absent, deleting, draining = [], [], set[str]()
        for instance, info in zip(group.instances, found, strict=True):
            if info is None:
                if instance.state is not InstanceState.DELETING:
                    absent.append(instance)
                continue
            node = info.node
            members[node.name] = instance
            if instance.state is InstanceState.DELETING or node.deleting:
                deleting.append(node.name)
                draining.update([instance.id] if node.ready else [])
                continue
            condition = readiness_of(info, settings, now, group)
            if condition is Readiness.READY:
                condition = gpu_condition(node, group, expected, learned_template is not None, settings, now)
            if (
                condition is Readiness.READY
                and expected
                and not _predates(node, learned_template)
                and is_unfinished(info, group, expected, upcoming_nodes.is_awaited(instance.id, known), settings, now)
            ):
                condition = Readiness.STARTING
            nodes[condition].append(node.name)

        target = max(group.target, self._snapshot.activity.growing.get(group.id, 0))
        faulty = nodes[Readiness.UNREADY] + nodes[Readiness.WITHOUT_GPUS]
        starting, unready = ({members[name].id for name in names} for names in (nodes[Readiness.STARTING], faulty))
        self._watch_raise(group)
        self._pace_writes(group.id)
        slow = self._slow_deletions[group.id] = slow_deletions.find_slow(group, target, draining, known, now)
        self._decisions.wake_at(slow.next_change)
        coming = self._follow_arrivals(group, target, absent, starting, unready)
        self._unready += sum(members[name].id not in coming.memory.never_ready for name in nodes[Readiness.UNREADY])
        self._plan_withdrawal(group, target, coming)
        # With nothing else to go by, even a node that is not ready tells what the next one will be.
        others = [] if expected else faulty + nodes[Readiness.STARTING] + nodes[Readiness.SUSPENDED]
        learned_template = self._relearn(group, learned_template, expected, nodes[Readiness.READY] or others)
        self._decisions.remember(group.id, learned_template=learned_template)
        backoff = self._decisions.recall(group.id).backoff
        state = GroupState(
            group=group,
            target=target,
            template=templates.template_of(group, learned_template, settings),
            price=group.price or 0.0,
            price_is_estimate=group.price is None,
            members=members,
            ready=tuple(nodes[Readiness.READY]),
            starting=tuple(nodes[Readiness.STARTING]),
            unready=(*faulty, *nodes[Readiness.SUSPENDED]),
            deleting=tuple(deleting),
            awaited=coming.awaited,
            given_up=len(coming.lost) + coming.memory.given_up_unfilled,
            backoff=backoff if backoff and now < backoff.until else None,
            healthy=not self._too_many_unready(len(faulty), len(members)),
            cannot_grow=None,
            held_over_target=slow.over_target,
        )
        return replace(state, cannot_grow=self._why_not_grow(state))

    def _protect_strays(
        self, group: NodeGroup, found: Sequence[NodeInfo | None], template: NodeTemplate | None, busy: Sequence[Node]
    ) -> NodeGroup:
        """The group, with a removal hold on each instance without a Node that one of these Nodes may run on."""
        known, instances = self._decisions.recall(group.id), []
        first_asked = known.unfilled[0][0] if known.unfilled else self._now
        for instance, info in zip(group.instances, found, strict=True):
            since = known.awaited.get(instance.id, first_asked)
            if not info and (node := unmatched_nodes.possible_node(instance, since, template, busy)):
                hold = f"it may be node {node.name}, which has pods and whose provider id matches no machine"
                instance = replace(instance, removal_hold=hold, replaceable=False)
                if instance.id in known.given_up:
                    self._keeping_overdue.add(group.id)
                    self._decisions.problems.append(Problem(group.id, f"overdue machine {instance.id} is kept: {hold}"))
            instances.append(instance)
        return replace(group, instances=tuple(instances))

    def _follow_arrivals(
        self, group: NodeGroup, target: int, absent: Sequence[Instance], starting: set[str], unready: set[str]
    ) -> upcoming_nodes.UpcomingNodes:
        known = self._decisions.recall(group.id)
        if self._snapshot.out_of_reach:
            # A stale cache makes nodes look missing, so nothing runs out meanwhile.
            return upcoming_nodes.UpcomingNodes(known, len(absent) + sum(count for _, count in known.unfilled), ())
        patience = self._context.option(group, "max_node_provision_time")
        slow = self._slow_deletions[group.id]
        coming = upcoming_nodes.follow(group, target, absent, starting, unready, slow, known, patience, self._now)
        self._decisions.remember(group.id, coming.memory)
        self._decisions.wake_at(coming.next_timeout)
        for event in coming.events:
            self._decisions.record(event)
        return coming

    def _plan_withdrawal(self, group: NodeGroup, target: int, coming: upcoming_nodes.UpcomingNodes) -> None:
        decisions = self._decisions
        if extra := decisions.recall(group.id).extra:
            decisions.remember(group.id, extra=slow_deletions.still_extra(extra, group, target))
            decisions.wake_at(extra.since + slow_deletions.STUCK_AFTER)
        known = decisions.recall(group.id)
        decisions.wake_at(known.withdraw_after)
        is_braked = self._cluster.pause or (group.pause and not group.withdraws_while_paused)
        if group.id in decisions.busy_groups or is_braked or self._now < known.withdraw_after:
            return
        doubt, slow = self._snapshot.activity.doubts.get(group.id), self._slow_deletions[group.id]
        failed = upcoming_nodes.withdrawal(group, coming, doubt, self._settings)
        if withdrawal := failed or slow_deletions.give_back(group, slow, known.extra, self._now):
            self._withdrawals.append(withdrawal)

    def _watch_raise(self, group: NodeGroup) -> None:
        decisions, known = self._decisions, self._decisions.recall(group.id)
        if known.raised_to and self._now > known.grown_at + write_conflicts.WATCHED_FOR:
            decisions.remember(group.id, raised_to=0)
        elif group.target < known.raised_to:
            decisions.remember(group.id, raised_to=0)
            decisions.record(write_conflicts.set_back(group, known.raised_to, self._now))

    def _pace_writes(self, group: str) -> None:
        """A raise that has just conflicted again waits like one that is under way."""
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
        for direction, run in (("raise", grow), ("lower", shrink)):
            if run and run.persistent:
                decisions.problems.append(Problem(group, f"writes to {direction} it keep conflicting: {run.message}"))

    def _relearn(
        self,
        group: NodeGroup,
        learned_template: LearnedTemplate | None,
        expected: NodeTemplate | None,
        names: Sequence[str],
    ) -> LearnedTemplate | None:
        nodes = (self._cluster.node_infos[name].node for name in names)
        newest = sorted(
            (node for node in nodes if not _predates(node, learned_template)), key=lambda n: (-n.created, n.name)
        )
        sample_nodes = tuple(settled(node, expected, self._now) for node in newest[: templates.MOST_SAMPLE_NODES])
        self._samples[group.id] = sample_nodes
        if not sample_nodes:
            return learned_template and self._age(learned_template)
        limits = self._cluster.storage.attach_limits
        limits_are_known = learned_template and set(limits.get(sample_nodes[0].name, ())) <= set(
            learned_template.template.attach_limits
        )
        if (
            learned_template
            and limits_are_known
            and sample_nodes == self._context.memory.transient.samples.get(group.id)
        ):
            return learned_template
        template = templates.learn(group, sample_nodes, limits, self._settings)
        return LearnedTemplate(
            template, group.template, group.template_revision, learned_template.edited_at if learned_template else 0.0
        )

    def _age(self, learned_template: LearnedTemplate) -> LearnedTemplate | None:
        """For a lesson that no node bears out any longer."""
        since = learned_template.alone_since or self._now
        if self._now - since > self._settings.node_info_cache_expire_time:
            return None
        if self._now - since > self._settings.node_group_backoff_reset_timeout:
            learned_template = templates.relent(learned_template)
        return replace(learned_template, alone_since=since)

    def _why_not_grow(self, state: GroupState) -> Reason | None:
        if state.group.pause is Pause.ALL:
            return Reason(ReasonCode.PAUSED, f"all, on {state.id}")
        if state.backoff:
            self._decisions.wake_at(state.backoff.until)
            return Reason(ReasonCode.BACKED_OFF, state.backoff.failure.code, until=state.backoff.until)
        run = self._decisions.recall(state.id).grow_conflicts
        if run and run.persistent and self._now < run.retry_at:
            return Reason(ReasonCode.CONFLICTING, run.message, until=run.retry_at)
        slow = self._slow_deletions[state.id]
        if (held := slow.within_target + slow.over_target) and state.target + slow.over_target >= state.group.max:
            return Reason(ReasonCode.SLOW_DELETION, need=held, have=state.group.max)
        group, unanswered = state.group, self._decisions.recall(state.id).given_up_unfilled
        is_stuck = unanswered and group.target > group.min and (group.launch_failure or group.removal_hold)
        if is_stuck or state.id in self._keeping_overdue:
            # Requests and machines that could not be withdrawn would pile up, one more after each back-off.
            return Reason(ReasonCode.BACKED_OFF, (group.launch_failure or upcoming_nodes.TIMEOUT).code)
        if not state.healthy:
            return Reason(ReasonCode.GROUP_UNHEALTHY, need=len(state.members), have=len(state.unready))
        return None if state.template else Reason(ReasonCode.NO_TEMPLATE)

    def _why_halted(self, groups: Mapping[str, GroupState], unmanaged: Mapping[str, Readiness]) -> Reason | None:
        if self._snapshot.out_of_reach:
            return Reason(ReasonCode.OUT_OF_REACH, self._snapshot.out_of_reach)
        if self._cluster.pause is Pause.ALL:
            return Reason(ReasonCode.PAUSED, "all, on the status ConfigMap")
        total = len(self._cluster.node_infos)
        unready = self._unready + sum(condition is Readiness.UNREADY for condition in unmanaged.values())
        any_ready = any(state.ready for state in groups.values()) or Readiness.READY in unmanaged.values()
        if self._too_many_unready(unready, total) or not (self._settings.scale_up_from_zero or any_ready):
            return Reason(ReasonCode.CLUSTER_UNHEALTHY, need=total, have=unready)
        return None

    def _too_many_unready(self, unready: int, total: int) -> bool:
        settings = self._settings
        return (
            unready > settings.ok_total_unready_count and 100 * unready > settings.max_total_unready_percentage * total
        )


def _predates(node: Node, learned_template: LearnedTemplate | None) -> bool:
    return learned_template is not None and node.created < learned_template.edited_at
