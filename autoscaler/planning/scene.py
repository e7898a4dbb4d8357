"""What the steps of one plan share: the situation that they read, and the decisions that they have made."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import Any

from msgspec.structs import replace

from autoscaler.model.facts import Did, Fact
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.nodes import Node
from autoscaler.model.plan import Action, GroupState, Grow, Plan, Verdict
from autoscaler.model.pods import AffinityTerm, Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.selectors import Filing
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning import arrivals, conflicts, deletions
from autoscaler.planning.readiness import Condition
from autoscaler.scheduling.census import selects
from autoscaler.settings import Settings

WITHDRAW_RETRY = 30.0
_NO_MEMORY = GroupMemory()


class Scene:
    """`assessment` fills in the groups. Its inputs are never changed."""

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
        self.unmanaged: Mapping[str, Condition] = {}
        """The nodes of no group, unless they are being deleted."""
        self.halted: Reason | None = None
        self.slow_deletions: dict[str, deletions.SlowDeletions] = {}
        """By group."""
        self.remembered = self._recall_groups()
        self._wake_at: float | None = None
        for fact in snapshot.activity.facts:
            self._learn(fact)

    def act(self, action: Action) -> None:
        if isinstance(action, Grow):
            action = self._past_slow_deletions(action)
        self.actions.append(action)
        if group := getattr(action, "group", None):
            self.busy_groups.add(group.id)
            self.remember(group.id, raised_to=0)

    def note(self, fact: Fact) -> None:
        self.facts.append(fact)
        self._learn(fact)

    def wake_at(self, moment: float | None) -> None:
        if moment is not None and moment > self.now:
            self._wake_at = min(moment, self._wake_at or moment)

    def recall(self, group: str) -> GroupMemory:
        return self.remembered[group]

    def remember(self, group: str, **changes: Any) -> None:
        self.remembered[group] = replace(self.remembered[group], **changes)

    def option(self, group: NodeGroup, name: str) -> float:
        """A setting that a group may override."""
        own: float | None = getattr(group.options, name)
        return float(getattr(self.settings, name)) if own is None else own

    def is_expendable(self, pod: Pod) -> bool:
        return pod.shape.priority is not None and pod.shape.priority < self.settings.expendable_pods_priority_cutoff

    def can_be_preempted(self, pod: Pod) -> bool:
        """Whether other pods may count on this pod's room. The scheduler preempts no pod that they must be near."""
        if not self.is_expendable(pod):
            return False
        terms = self._affinity_terms.suspects(pod.namespace, pod.identity.labels)
        return not any(selects(term, pod.identity, self.cluster.namespaces) for term in terms)

    @cached_property
    def _affinity_terms(self) -> Filing[AffinityTerm]:
        """The required pod affinity of every pod that is not expendable itself."""
        pods = chain(self.cluster.pending.values(), *(host.pods for host in self.cluster.hosts.values()))
        filed: Filing[AffinityTerm] = Filing()
        for term in {term for pod in pods if not self.is_expendable(pod) for term in pod.shape.affinity}:
            filed.add(term, term.selector, term.scope)
        return filed

    @cached_property
    def all_preempt(self) -> bool:
        pods = chain(self.cluster.pending.values(), *(host.pods for host in self.cluster.hosts.values()))
        return all(pod.shape.preempts or pod.stays_with_node or self.is_expendable(pod) for pod in pods)

    @cached_property
    def required_drivers(self) -> list[str]:
        return [name for name, driver in self.cluster.storage.drivers.items() if driver.must_be_present]

    def pause_of(self, group: NodeGroup) -> Reason | None:
        """The brake that holds this group's scale-down, if any."""
        if pause := self.cluster.pause or group.pause:
            return Reason(Why.PAUSED, f"{pause}, on {'the status ConfigMap' if self.cluster.pause else group.id}")
        return None

    @cached_property
    def usable(self) -> set[str]:
        """The nodes that are ready and are not being deleted."""
        managed = (name for state in self.groups.values() for name in state.ready)
        return {*managed, *(name for name, condition in self.unmanaged.items() if condition is Condition.READY)}

    @cached_property
    def unclaimed(self) -> set[str]:
        """Starting nodes that are taken to be among the awaited ones. A provider id comes only after its Node."""
        starting = (name for name, condition in self.unmanaged.items() if condition is Condition.STARTING)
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
        groups = {group: known for group, known in self.remembered.items() if known != _NO_MEMORY}
        return plan, replace(self.memory, groups=groups, samples=self.samples)

    def _recall_groups(self) -> dict[str, GroupMemory]:
        """A group that is missing, as after a mistyped annotation, is remembered for as long as a failure is."""
        listed = {group.id for group in self.snapshot.groups}
        remembered = dict.fromkeys(listed, _NO_MEMORY)
        for group, known in self.memory.groups.items():
            since = 0.0 if group in listed else known.missing_since or self.now
            if not since or self.now - since <= self.settings.node_group_backoff_reset_timeout:
                remembered[group] = known if since == known.missing_since else replace(known, missing_since=since)
        return remembered

    def _past_slow_deletions(self, grow: Grow) -> Grow:
        """Sizing counts new nodes. The target has to cover the machines that are slow to delete as well."""
        group, slow = grow.group, self.slow_deletions[grow.group.id]
        target = min(grow.target + slow.over_target, group.max)
        extra = deletions.after_raise(self.recall(group.id).extra, slow, group.target, target, self.now)
        self.remember(group.id, extra=extra)
        return replace(grow, target=target)

    def _learn(self, fact: Fact) -> None:
        if fact.group not in self.remembered:
            return
        if fact.did is Did.GREW:
            run = conflicts.after_raise(self.recall(fact.group).grow_conflicts)
            self.remember(fact.group, grown_at=fact.at, raised_to=fact.after, grow_conflicts=run)
        elif fact.did in (Did.WITHDREW, Did.REMOVED):
            self.remember(fact.group, shrink_conflicts=None)
        elif fact.did is Did.CONFLICT and fact.after > fact.before:
            run = conflicts.after_conflict(self.recall(fact.group).grow_conflicts, fact)
            self.remember(fact.group, grow_conflicts=run)
        elif fact.did is Did.CONFLICT:
            run = conflicts.after_conflict(self.recall(fact.group).shrink_conflicts, fact)
            self.remember(fact.group, shrink_conflicts=run, withdraw_after=run.retry_at)
        elif fact.did is Did.REMOVAL_STARTED:
            self.remember(fact.group, removed_at=fact.at)
        elif fact.did is Did.WITHDRAW_FAILED:
            self.remember(fact.group, withdraw_after=fact.at + WITHDRAW_RETRY)
        elif fact.failure and fact.did in (Did.GROW_FAILED, Did.LAUNCH_FAILED, Did.TIMED_OUT):
            backoff = arrivals.backed_off(self.recall(fact.group).backoff, fact.failure, self.settings, fact.at)
            self.remember(fact.group, backoff=backoff)
