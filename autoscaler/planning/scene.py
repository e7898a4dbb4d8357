"""One loop's view: the snapshot, with each group set against its Nodes and against what we remember of it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.groups import Instance, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.model.memory import GroupMemory, Lesson, Memory
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.plan import Action, GroupState, Plan, Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import Host, Snapshot
from autoscaler.planning import arrivals, templates
from autoscaler.planning.prices import going_rate, size_of
from autoscaler.planning.readiness import Condition, condition_of, is_unfinished, settled
from autoscaler.settings import Settings

WITHDRAW_RETRY = 30.0
_NO_MEMORY = GroupMemory()


class Scene:
    """Planning steps read the situation from it, and write their decisions to it. Its inputs are never changed."""

    def __init__(self, snapshot: Snapshot, memory: Memory, settings: Settings, now: float) -> None:
        self.snapshot, self.cluster, self.settings, self.now = snapshot, snapshot.cluster, settings, now
        self.memory = memory
        self.actions: list[Action] = []
        self.facts: list[Fact] = []
        self.verdicts: list[Verdict] = []
        self.node_reasons: dict[str, Reason] = {}
        self.problems: list[Problem] = []
        self.in_cooldown = False
        self.busy_groups = set(snapshot.activity.busy_groups)
        self.group_of: dict[str, GroupState] = {}
        """By node name."""
        self.groups: dict[str, GroupState] = {}
        self.samples: dict[str, tuple[Node, ...]] = {}
        """By group: the nodes that speak for it."""
        self._wake_at: float | None = None
        self._remembered = {group.id: memory.groups.get(group.id, _NO_MEMORY) for group in snapshot.groups}
        self._withdrawals: list[Action] = []
        self._assess_groups()
        self.halted = self._why_halted()
        if not self.halted:
            for withdrawal in self._withdrawals:
                self.act(withdrawal)

    def act(self, action: Action) -> None:
        self.actions.append(action)
        if group := getattr(action, "group", None):
            self.busy_groups.add(group.id)

    def note(self, fact: Fact) -> None:
        self.facts.append(fact)
        self._learn(fact)

    def wake_at(self, moment: float | None) -> None:
        if moment is not None and moment > self.now:
            self._wake_at = min(moment, self._wake_at or moment)

    def recall(self, group: str) -> GroupMemory:
        return self._remembered[group]

    def remember(self, group: str, **changes: Any) -> None:
        self._remembered[group] = replace(self._remembered[group], **changes)

    def option(self, group: NodeGroup, name: str) -> float:
        """A setting that a group may override."""
        own: float | None = getattr(group.options, name)
        return float(getattr(self.settings, name)) if own is None else own

    def is_expendable(self, pod: Pod) -> bool:
        return pod.shape.priority is not None and pod.shape.priority < self.settings.expendable_pods_priority_cutoff

    @cached_property
    def all_preempt(self) -> bool:
        pods = chain(self.cluster.pending.values(), *(host.pods for host in self.cluster.hosts.values()))
        return all(pod.shape.preempts or pod.stays_with_node or self.is_expendable(pod) for pod in pods)

    def pause_of(self, group: NodeGroup) -> Reason | None:
        """The brake that holds this group's scale-down, if any."""
        if pause := self.cluster.pause or group.pause:
            return Reason(Why.PAUSED, f"{pause}, on {'the status ConfigMap' if self.cluster.pause else group.id}")
        return None

    @cached_property
    def usable(self) -> set[str]:
        """The nodes that are ready and are not being deleted."""
        managed = (name for state in self.groups.values() for name in state.ready)
        return {*managed, *(name for name, condition in self._unmanaged.items() if condition is Condition.READY)}

    @cached_property
    def unclaimed(self) -> set[str]:
        """Starting nodes that are taken to be among the awaited ones. A provider id comes only after its Node."""
        starting = (name for name, condition in self._unmanaged.items() if condition is Condition.STARTING)
        empty = sorted(name for name in starting if not self.cluster.hosts[name].occupied)
        return set(empty[: sum(state.awaited for state in self.groups.values())])

    def outcome(self) -> tuple[Plan, Memory]:
        plan = Plan(
            tuple(self.groups.values()),
            tuple(self.actions),
            tuple(self.facts),
            tuple(self.verdicts),
            self.node_reasons,
            self.memory.survey.unneeded,
            self.halted,
            self.in_cooldown,
            tuple(self.problems),
            self._wake_at,
        )
        groups = {group: known for group, known in self._remembered.items() if known != _NO_MEMORY}
        return plan, replace(self.memory, groups=groups, samples=self.samples)

    def _learn(self, fact: Fact) -> None:
        if fact.group not in self._remembered:
            return
        if fact.did is Did.GREW:
            self.remember(fact.group, grown_at=fact.at)
        elif fact.did is Did.REMOVAL_STARTED:
            self.remember(fact.group, removed_at=fact.at)
        elif fact.did is Did.WITHDRAW_FAILED:
            self.remember(fact.group, withdraw_after=fact.at + WITHDRAW_RETRY)
        elif fact.failure and fact.did in (Did.GROW_FAILED, Did.LAUNCH_FAILED, Did.TIMED_OUT):
            backoff = arrivals.backed_off(self.recall(fact.group).backoff, fact.failure, self.settings, fact.at)
            self.remember(fact.group, backoff=backoff)

    def _assess_groups(self) -> None:
        for fact in self.snapshot.activity.facts:
            self._learn(fact)
        hosts = self.cluster.hosts
        by_provider_id = {host.node.provider_id: host for host in hosts.values() if host.node.provider_id}
        states = []
        for group in sorted(self.snapshot.groups, key=lambda group: group.id):
            found = ((one, by_provider_id.get(one.provider_id) or hosts.get(one.node_name)) for one in group.instances)
            states.append(self._assess(group, found))
        rate = going_rate(
            (one.price, one.template.capacity) for one in states if one.template and not one.price_is_estimate
        )
        for state in states:
            if state.price_is_estimate and state.template:
                state = replace(state, price=rate * size_of(state.template.capacity))
            self.groups[state.id] = state
            self.group_of.update(dict.fromkeys(state.members, state))

    def _assess(self, group: NodeGroup, found: Iterable[tuple[Instance, Host | None]]) -> GroupState:
        settings, now, known = self.settings, self.now, self.recall(group.id)
        lesson = templates.follow_edits(known.lesson, group, now)
        expected = templates.template_of(group, lesson, settings)
        members: dict[str, Instance] = {}
        nodes: dict[Condition, list[str]] = {condition: [] for condition in Condition}
        absent, deleting = [], []
        for instance, host in found:
            if host is None:
                if instance.state is not InstanceState.DELETING:
                    absent.append(instance)
                continue
            node = host.node
            members[node.name] = instance
            if instance.state is InstanceState.DELETING or node.deleting:
                deleting.append(node.name)
                continue
            condition = condition_of(host, settings, now, group)
            if (
                condition is Condition.READY
                and expected
                and not _predates(node, lesson)
                and is_unfinished(host, group, expected, arrivals.is_awaited(instance.id, known), settings, now)
            ):
                condition = Condition.STARTING
            nodes[condition].append(node.name)

        target = max(group.target, self.snapshot.activity.growing.get(group.id, 0))
        starting, unready = ({members[n].id for n in nodes[one]} for one in (Condition.STARTING, Condition.UNREADY))
        coming = self._follow_arrivals(group, target, absent, starting, unready)
        # With nothing else to go by, even a node that is not ready tells what the next one will be.
        others = [] if expected else nodes[Condition.UNREADY] + nodes[Condition.STARTING]
        lesson = self._relearn(group, lesson, expected, nodes[Condition.READY] or others)
        self.remember(group.id, lesson=lesson)
        backoff = self.recall(group.id).backoff
        state = GroupState(
            group=group,
            target=target,
            template=templates.template_of(group, lesson, settings),
            price=group.price or 0.0,
            price_is_estimate=group.price is None,
            members=members,
            ready=tuple(nodes[Condition.READY]),
            starting=tuple(nodes[Condition.STARTING]),
            unready=tuple(nodes[Condition.UNREADY]),
            deleting=tuple(deleting),
            awaited=coming.awaited,
            given_up=len(coming.lost) + coming.memory.given_up_unfilled,
            backoff=backoff if backoff and now < backoff.until else None,
            healthy=not self._too_many_unready(len(nodes[Condition.UNREADY]), len(members)),
            cannot_grow=None,
        )
        return replace(state, cannot_grow=self._why_not_grow(state))

    def _follow_arrivals(
        self, group: NodeGroup, target: int, absent: Sequence[Instance], starting: set[str], unready: set[str]
    ) -> arrivals.Arrivals:
        known = self.recall(group.id)
        if self.snapshot.out_of_reach:
            # A stale cache makes nodes look missing, so nothing runs out meanwhile.
            return arrivals.Arrivals(known, len(absent) + sum(count for _, count in known.unfilled), ())
        patience = self.option(group, "max_node_provision_time")
        coming = arrivals.follow(group, target, absent, starting, unready, known, patience, self.now)
        self._remembered[group.id] = coming.memory
        self.wake_at(coming.next_timeout)
        for fact in coming.facts:
            self.note(fact)
        may_write = group.id not in self.busy_groups and not self.pause_of(group) and self.now >= known.withdraw_after
        doubt = self.snapshot.activity.doubts.get(group.id)
        if may_write and (withdrawal := arrivals.withdrawal(group, coming, doubt, self.settings)):
            self._withdrawals.append(withdrawal)
        return coming

    def _relearn(
        self, group: NodeGroup, lesson: Lesson | None, expected: NodeTemplate | None, names: Sequence[str]
    ) -> Lesson | None:
        nodes = (self.cluster.hosts[name].node for name in names)
        newest = sorted((node for node in nodes if not _predates(node, lesson)), key=lambda n: (-n.created, n.name))
        voters = tuple(settled(node, expected, self.now) for node in newest[: templates.MOST_VOTERS])
        self.samples[group.id] = voters
        if not voters:
            return lesson and self._age(lesson)
        limits = self.cluster.storage.attach_limits
        limits_are_known = lesson and set(limits.get(voters[0].name, ())) <= set(lesson.template.attach_limits)
        if lesson and limits_are_known and voters == self.memory.samples.get(group.id):
            return lesson
        template = templates.learn(group, voters, limits, self.settings)
        return Lesson(template, group.template, group.template_revision, lesson.edited_at if lesson else 0.0)

    def _age(self, lesson: Lesson) -> Lesson | None:
        """For a lesson that no node bears out any longer."""
        since = lesson.alone_since or self.now
        if self.now - since > self.settings.node_info_cache_expire_time:
            return None
        if self.now - since > self.settings.node_group_backoff_reset_timeout:
            lesson = templates.relent(lesson)
        return replace(lesson, alone_since=since)

    def _why_not_grow(self, state: GroupState) -> Reason | None:
        if state.group.pause is Pause.ALL:
            return Reason(Why.PAUSED, f"all, on {state.id}")
        if state.backoff:
            self.wake_at(state.backoff.until)
            return Reason(Why.BACKED_OFF, state.backoff.failure.code, until=state.backoff.until)
        if not state.healthy:
            return Reason(Why.GROUP_UNHEALTHY, need=len(state.members), have=len(state.unready))
        return None if state.template else Reason(Why.NO_TEMPLATE)

    def _why_halted(self) -> Reason | None:
        if self.snapshot.out_of_reach:
            return Reason(Why.OUT_OF_REACH, self.snapshot.out_of_reach)
        if self.cluster.pause is Pause.ALL:
            return Reason(Why.PAUSED, "all, on the status ConfigMap")
        total = len(self.cluster.hosts)
        unready = sum(len(state.unready) for state in self.groups.values())
        unready += sum(condition is Condition.UNREADY for condition in self._unmanaged.values())
        if self._too_many_unready(unready, total) or not (self.settings.scale_up_from_zero or self.usable):
            return Reason(Why.CLUSTER_UNHEALTHY, need=total, have=unready)
        return None

    def _too_many_unready(self, unready: int, total: int) -> bool:
        settings = self.settings
        return (
            unready > settings.ok_total_unready_count and 100 * unready > settings.max_total_unready_percentage * total
        )

    @cached_property
    def _unmanaged(self) -> Mapping[str, Condition]:
        hosts = self.cluster.hosts
        names = (name for name in hosts.keys() - self.group_of.keys() if not hosts[name].node.deleting)
        return {name: condition_of(hosts[name], self.settings, self.now) for name in names}


def _predates(node: Node, lesson: Lesson | None) -> bool:
    return lesson is not None and node.created < lesson.edited_at
