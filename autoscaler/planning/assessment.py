"""The first step of a plan: each group is set against its Nodes, and against what we remember of it."""

from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.groups import UNKNOWN_REVISION, Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.model.memory import Lesson, Memory
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.plan import Action, GroupState
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host, Snapshot
from autoscaler.planning import arrivals, conflicts, deletions, strays, templates
from autoscaler.planning.prices import going_rate, size_of
from autoscaler.planning.readiness import Condition, condition_of, gpu_condition, is_unfinished, settled
from autoscaler.planning.scene import Scene
from autoscaler.settings import Settings


def assess(snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> Scene:
    scene = Scene(snapshot, memory, settings, now)
    _Assessment(scene).make()
    return scene


class _Assessment:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._snapshot, self._cluster = scene, scene.snapshot, scene.cluster
        self._settings, self._now = scene.settings, scene.now
        self._withdrawals: list[Action] = []
        self._keeping_overdue: set[str] = set()
        """The groups with an overdue machine that is kept because it may be a busy Node."""
        self._unready = 0
        """The nodes of groups that count against the cluster's health."""

    def make(self) -> None:
        scene, hosts = self._scene, self._cluster.hosts
        self._assess_groups()
        unmanaged = (name for name in hosts.keys() - scene.group_of.keys() if not hosts[name].node.deleting)
        scene.unmanaged = {name: condition_of(hosts[name], self._settings, self._now) for name in unmanaged}
        scene.halted = self._why_halted()
        for withdrawal in () if scene.halted else self._withdrawals:
            scene.act(withdrawal)

    def _assess_groups(self) -> None:
        hosts = self._cluster.hosts
        by_provider_id = {host.node.provider_id: host for host in hosts.values() if host.node.provider_id}
        groups = sorted(self._snapshot.groups, key=lambda group: group.id)
        found = [
            [by_provider_id.get(one.provider_id) or hosts.get(one.node_name) for one in group.instances]
            for group in groups
        ]
        unmatched = hosts.keys() - {host.node.name for matches in found for host in matches if host}
        busy = [hosts[name].node for name in sorted(unmatched) if hosts[name].occupied]
        states = [self._assess(group, matches, busy) for group, matches in zip(groups, found, strict=True)]
        rate = going_rate(
            (one.price, one.template.capacity) for one in states if one.template and not one.price_is_estimate
        )
        for state in states:
            if state.price_is_estimate and state.template:
                state = replace(state, price=rate * size_of(state.template.capacity))
            self._scene.groups[state.id] = state
            self._scene.group_of.update(dict.fromkeys(state.members, state))

    def _assess(self, group: NodeGroup, found: Sequence[Host | None], busy_strays: Sequence[Node]) -> GroupState:
        """`found` has the Node of each of the group's instances."""
        settings, now, known = self._settings, self._now, self._scene.recall(group.id)
        lesson = known.lesson
        # Neither the start nor the end of a provider's outage is an edit of the group.
        if lesson and lesson.revision == UNKNOWN_REVISION != group.template_revision:
            lesson = replace(lesson, declared=group.template, revision=group.template_revision)
        elif lesson and group.template_revision == UNKNOWN_REVISION != lesson.revision:
            group = replace(group, template=lesson.declared, template_revision=lesson.revision)
        lesson = templates.follow_edits(lesson, group, now)
        expected = templates.template_of(group, lesson, settings)
        if busy_strays and not all(found):
            group = self._protect_strays(group, found, expected, busy_strays)
        members: dict[str, Instance] = {}
        nodes: dict[Condition, list[str]] = {condition: [] for condition in Condition}
        absent, deleting, draining = [], [], set[str]()
        for instance, host in zip(group.instances, found, strict=True):
            if host is None:
                if instance.state is not InstanceState.DELETING:
                    absent.append(instance)
                continue
            node = host.node
            members[node.name] = instance
            if instance.state is InstanceState.DELETING or node.deleting:
                deleting.append(node.name)
                draining.update([instance.id] if node.ready else [])
                continue
            condition = condition_of(host, settings, now, group)
            if condition is Condition.READY:
                condition = gpu_condition(node, group, expected, lesson is not None, settings, now)
            if (
                condition is Condition.READY
                and expected
                and not _predates(node, lesson)
                and is_unfinished(host, group, expected, arrivals.is_awaited(instance.id, known), settings, now)
            ):
                condition = Condition.STARTING
            nodes[condition].append(node.name)

        target = max(group.target, self._snapshot.activity.growing.get(group.id, 0))
        faulty = nodes[Condition.UNREADY] + nodes[Condition.WITHOUT_GPUS]
        starting, unready = ({members[name].id for name in names} for names in (nodes[Condition.STARTING], faulty))
        self._watch_raise(group)
        self._pace_writes(group.id)
        slow = self._scene.slow_deletions[group.id] = deletions.find_slow(group, target, draining, known, now)
        self._scene.wake_at(slow.next_change)
        coming = self._follow_arrivals(group, target, absent, starting, unready)
        self._unready += sum(members[name].id not in coming.memory.never_ready for name in nodes[Condition.UNREADY])
        self._plan_withdrawal(group, target, coming)
        # With nothing else to go by, even a node that is not ready tells what the next one will be.
        others = [] if expected else faulty + nodes[Condition.STARTING] + nodes[Condition.SUSPENDED]
        lesson = self._relearn(group, lesson, expected, nodes[Condition.READY] or others)
        self._scene.remember(group.id, lesson=lesson)
        backoff = self._scene.recall(group.id).backoff
        state = GroupState(
            group=group,
            target=target,
            template=templates.template_of(group, lesson, settings),
            price=group.price or 0.0,
            price_is_estimate=group.price is None,
            members=members,
            ready=tuple(nodes[Condition.READY]),
            starting=tuple(nodes[Condition.STARTING]),
            unready=(*faulty, *nodes[Condition.SUSPENDED]),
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
        self, group: NodeGroup, found: Sequence[Host | None], template: NodeTemplate | None, busy: Sequence[Node]
    ) -> NodeGroup:
        """The group, with a removal hold on each instance without a Node that one of these Nodes may run on."""
        known, instances = self._scene.recall(group.id), []
        first_asked = known.unfilled[0][0] if known.unfilled else self._now
        for instance, host in zip(group.instances, found, strict=True):
            since = known.awaited.get(instance.id, first_asked)
            if not host and (node := strays.possible_node(instance, since, template, busy)):
                hold = f"it may be node {node.name}, which has pods and whose provider id matches no machine"
                instance = replace(instance, removal_hold=hold, replaceable=False)
                if instance.id in known.given_up:
                    self._keeping_overdue.add(group.id)
                    self._scene.problems.append(Problem(group.id, f"overdue machine {instance.id} is kept: {hold}"))
            instances.append(instance)
        return replace(group, instances=tuple(instances))

    def _follow_arrivals(
        self, group: NodeGroup, target: int, absent: Sequence[Instance], starting: set[str], unready: set[str]
    ) -> arrivals.Arrivals:
        known = self._scene.recall(group.id)
        if self._snapshot.out_of_reach:
            # A stale cache makes nodes look missing, so nothing runs out meanwhile.
            return arrivals.Arrivals(known, len(absent) + sum(count for _, count in known.unfilled), ())
        patience = self._scene.option(group, "max_node_provision_time")
        slow = self._scene.slow_deletions[group.id]
        coming = arrivals.follow(group, target, absent, starting, unready, slow, known, patience, self._now)
        self._scene.remembered[group.id] = coming.memory
        self._scene.wake_at(coming.next_timeout)
        for fact in coming.facts:
            self._scene.note(fact)
        return coming

    def _plan_withdrawal(self, group: NodeGroup, target: int, coming: arrivals.Arrivals) -> None:
        scene = self._scene
        if extra := scene.recall(group.id).extra:
            scene.remember(group.id, extra=deletions.still_extra(extra, group, target))
            scene.wake_at(extra.since + deletions.STUCK_AFTER)
        known = scene.recall(group.id)
        scene.wake_at(known.withdraw_after)
        is_braked = self._cluster.pause or (group.pause and not group.withdraws_while_paused)
        if group.id in scene.busy_groups or is_braked or self._now < known.withdraw_after:
            return
        doubt, slow = self._snapshot.activity.doubts.get(group.id), scene.slow_deletions[group.id]
        failed = arrivals.withdrawal(group, coming, doubt, self._settings)
        if withdrawal := failed or deletions.give_back(group, slow, known.extra, self._now):
            self._withdrawals.append(withdrawal)

    def _watch_raise(self, group: NodeGroup) -> None:
        scene, known = self._scene, self._scene.recall(group.id)
        if known.raised_to and self._now > known.grown_at + conflicts.WATCHED_FOR:
            scene.remember(group.id, raised_to=0)
        elif group.target < known.raised_to:
            scene.remember(group.id, raised_to=0)
            scene.note(conflicts.set_back(group, known.raised_to, self._now))

    def _pace_writes(self, group: str) -> None:
        """A raise that has just conflicted again waits like one that is under way."""
        scene, known = self._scene, self._scene.recall(group)
        if not (known.grow_conflicts or known.shrink_conflicts):
            return
        grow = conflicts.unless_forgotten(known.grow_conflicts, self._now)
        shrink = conflicts.unless_forgotten(known.shrink_conflicts, self._now)
        scene.remember(group, grow_conflicts=grow, shrink_conflicts=shrink)
        if grow and self._now < grow.retry_at:
            scene.wake_at(grow.retry_at)
            if not grow.persistent:
                scene.busy_groups.add(group)
        for direction, run in (("raise", grow), ("lower", shrink)):
            if run and run.persistent:
                scene.problems.append(Problem(group, f"writes to {direction} it keep conflicting: {run.message}"))

    def _relearn(
        self, group: NodeGroup, lesson: Lesson | None, expected: NodeTemplate | None, names: Sequence[str]
    ) -> Lesson | None:
        nodes = (self._cluster.hosts[name].node for name in names)
        newest = sorted((node for node in nodes if not _predates(node, lesson)), key=lambda n: (-n.created, n.name))
        voters = tuple(settled(node, expected, self._now) for node in newest[: templates.MOST_VOTERS])
        self._scene.samples[group.id] = voters
        if not voters:
            return lesson and self._age(lesson)
        limits = self._cluster.storage.attach_limits
        limits_are_known = lesson and set(limits.get(voters[0].name, ())) <= set(lesson.template.attach_limits)
        if lesson and limits_are_known and voters == self._scene.memory.samples.get(group.id):
            return lesson
        template = templates.learn(group, voters, limits, self._settings)
        return Lesson(template, group.template, group.template_revision, lesson.edited_at if lesson else 0.0)

    def _age(self, lesson: Lesson) -> Lesson | None:
        """For a lesson that no node bears out any longer."""
        since = lesson.alone_since or self._now
        if self._now - since > self._settings.node_info_cache_expire_time:
            return None
        if self._now - since > self._settings.node_group_backoff_reset_timeout:
            lesson = templates.relent(lesson)
        return replace(lesson, alone_since=since)

    def _why_not_grow(self, state: GroupState) -> Reason | None:
        if state.group.pause is Pause.ALL:
            return Reason(Why.PAUSED, f"all, on {state.id}")
        if state.backoff:
            self._scene.wake_at(state.backoff.until)
            return Reason(Why.BACKED_OFF, state.backoff.failure.code, until=state.backoff.until)
        run = self._scene.recall(state.id).grow_conflicts
        if run and run.persistent and self._now < run.retry_at:
            return Reason(Why.CONFLICTING, run.message, until=run.retry_at)
        slow = self._scene.slow_deletions[state.id]
        if (held := slow.within_target + slow.over_target) and state.target + slow.over_target >= state.group.max:
            return Reason(Why.SLOW_DELETION, need=held, have=state.group.max)
        group, unanswered = state.group, self._scene.recall(state.id).given_up_unfilled
        is_stuck = unanswered and group.target > group.min and (group.launch_failure or group.removal_hold)
        if is_stuck or state.id in self._keeping_overdue:
            # Requests and machines that could not be withdrawn would pile up, one more after each back-off.
            return Reason(Why.BACKED_OFF, (group.launch_failure or arrivals.TIMEOUT).code)
        if not state.healthy:
            return Reason(Why.GROUP_UNHEALTHY, need=len(state.members), have=len(state.unready))
        return None if state.template else Reason(Why.NO_TEMPLATE)

    def _why_halted(self) -> Reason | None:
        if self._snapshot.out_of_reach:
            return Reason(Why.OUT_OF_REACH, self._snapshot.out_of_reach)
        if self._cluster.pause is Pause.ALL:
            return Reason(Why.PAUSED, "all, on the status ConfigMap")
        total = len(self._cluster.hosts)
        unready = self._unready + sum(condition is Condition.UNREADY for condition in self._scene.unmanaged.values())
        if self._too_many_unready(unready, total) or not (self._settings.scale_up_from_zero or self._scene.usable):
            return Reason(Why.CLUSTER_UNHEALTHY, need=total, have=unready)
        return None

    def _too_many_unready(self, unready: int, total: int) -> bool:
        settings = self._settings
        return (
            unready > settings.ok_total_unready_count and 100 * unready > settings.max_total_unready_percentage * total
        )


def _predates(node: Node, lesson: Lesson | None) -> bool:
    return lesson is not None and node.created < lesson.edited_at
