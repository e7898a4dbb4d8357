"""What every step of a plan reads. No step changes it: each returns its `Decisions`, and the planner applies them."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import median

from msgspec.structs import replace

from autoscaler.model.groups import NodeGroup
from autoscaler.model.lifecycle import SCHEDULED_MIN
from autoscaler.model.memory import GroupMemory, Memory
from autoscaler.model.nodes import Node
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import AffinityTerm, Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import SelectorIndex
from autoscaler.model.snapshot import ClusterSnapshot, Snapshot
from autoscaler.planning.groups.readiness import SETTLING_TIME, Readiness
from autoscaler.planning.groups.slow_deletions import SlowDeletions
from autoscaler.planning.node_index import NodeIndex
from autoscaler.scheduling.pod_index import BoundPods, selects
from autoscaler.settings import Settings

UNMEASURED_BOOT_TIME = 60.0


@dataclass(frozen=True)
class PlanningContext:
    snapshot: Snapshot
    cluster: ClusterSnapshot
    settings: Settings
    now: float
    memory: Memory
    """As the previous step left it."""
    busy_groups: frozenset[str] = frozenset()
    """Groups with a write that is under way or planned. A group takes one write at a time."""
    growing_groups: frozenset[str] = frozenset()
    """The groups whose write is a scale-up."""
    # The first step, `assess`, fills in the rest.
    groups: Mapping[str, GroupState] = field(default_factory=dict)
    group_of: Mapping[str, GroupState] = field(default_factory=dict)
    """By node name."""
    unmanaged: Mapping[str, Readiness] = field(default_factory=dict)
    """The nodes of no group, unless they are being deleted."""
    slow_deletions: Mapping[str, SlowDeletions] = field(default_factory=dict)
    halted: Reason | None = None
    """Why no node may be added or removed in this loop, if that is so."""

    def with_changes(self, memory: Memory, busy: frozenset[str], growing: frozenset[str]) -> "PlanningContext":
        """The context of the next step. It keeps the cached properties, which depend on none of these arguments."""
        following = copy.copy(self)
        vars(following).update(memory=memory, busy_groups=busy, growing_groups=growing)
        return following

    def without_room(self) -> "PlanningContext":
        """A context in which no existing or upcoming node takes pods, to estimate new nodes for some pods alone."""
        groups = {group: replace(state, awaited=0, starting=()) for group, state in self.groups.items()}
        closed = dataclasses.replace(self, groups=groups)
        vars(closed).update(usable=set())
        return closed

    def is_growing(self, group: str) -> bool:
        """Whether the group has upcoming nodes, or a scale-up that is planned or in flight."""
        state = self.groups.get(group)
        return group in self.growing_groups or bool(state and (state.awaited or state.starting))

    def recall(self, group: str) -> GroupMemory:
        return self.memory.durable.groups[group]

    @property
    def last_removal(self) -> float:
        """When a removal last began or ended, in any group."""
        recalled = map(self.recall, self.groups)
        return max((at for known in recalled for at in (known.removed_at, known.lowered_at)), default=0.0)

    def boot_time(self, group: str) -> float:
        """Seconds from a request to a usable node. A group that has had none is taken to be like the others."""
        return self.recall(group).boot_time or self.typical_boot_time

    @property
    def has_seen_a_boot(self) -> bool:
        return any(known.boot_time for known in self.memory.durable.groups.values())

    @cached_property
    def typical_boot_time(self) -> float:
        measured = [known.boot_time for known in self.memory.durable.groups.values() if known.boot_time]
        return median(measured) if measured else UNMEASURED_BOOT_TIME

    @property
    def samples(self) -> Mapping[str, tuple[Node, ...]]:
        """By group: the nodes that its template is learned from."""
        return self.memory.transient.samples

    def option(self, group: NodeGroup, name: str) -> float:
        """The value of a setting for this group: the group's own override, or else the global one."""
        own: float | None = getattr(group.options, name)
        return float(getattr(self.settings, name)) if own is None else own

    def is_expendable(self, pod: Pod) -> bool:
        return pod.shape.priority is not None and pod.shape.priority < self.settings.expendable_pods_priority_cutoff

    def can_be_preempted(self, pod: Pod) -> bool:
        """Whether other pods may count on this pod's room. A pod that another's affinity needs is never preempted."""
        if not self.is_expendable(pod):
            return False
        terms = self._affinity_terms.candidates(pod.namespace, pod.identity.labels)
        return not any(selects(term, pod.identity, self.cluster.namespaces) for term in terms)

    @cached_property
    def _affinity_terms(self) -> SelectorIndex[AffinityTerm]:
        """The required pod affinity of every pod that is not expendable itself."""
        filed: SelectorIndex[AffinityTerm] = SelectorIndex()
        for term in {term for pod in self._all_pods() if not self.is_expendable(pod) for term in pod.shape.affinity}:
            filed.add(term, term.selector, term.scope)
        return filed

    @cached_property
    def all_preempt(self) -> bool:
        return all(pod.shape.preempts or pod.stays_with_node or self.is_expendable(pod) for pod in self._all_pods())

    def _all_pods(self) -> Iterator[Pod]:
        return chain(self.cluster.pending.values(), *(info.pods for info in self.cluster.node_infos.values()))

    @cached_property
    def required_drivers(self) -> list[str]:
        return [name for name, driver in self.cluster.storage.drivers.items() if driver.must_be_present]

    def pause_of(self, group: NodeGroup) -> Reason | None:
        """What stops all of this group's scale-down: a pause, or a minimum that is unknown."""
        if pause := self.cluster.pause or group.pause:
            source = "the status ConfigMap" if self.cluster.pause else group.id
            return Reason(ReasonCode.PAUSED, f"{pause}, on {source}")
        if group.lifecycle.scheduled_min is None:
            return Reason(ReasonCode.SCALE_DOWN_OFF, f"the unreadable {SCHEDULED_MIN} of {group.id}")
        return None

    @cached_property
    def node_index(self) -> NodeIndex:
        inputs = [info.node for info in self.cluster.node_infos.values()], self.settings
        index: NodeIndex = self.memory.caches.node_index.get(inputs, lambda: NodeIndex(*inputs))
        return index

    @property
    def bound_pods(self) -> BoundPods:
        bound: BoundPods = self.memory.caches.bound_pods.get(None, BoundPods)
        return bound

    @property
    def interrupted(self) -> dict[str, str]:
        """By node name: the notice which says that the cloud is about to end the node."""
        return self.node_index.interrupted

    @cached_property
    def avoided_groups(self) -> frozenset[str]:
        """The groups that should grow only for pods that no other group can take."""
        return frozenset(state.id for state in self.groups.values() if state.avoided_until)

    @cached_property
    def usable(self) -> set[str]:
        """The nodes that are ready, and are neither being deleted nor about to be ended by their cloud."""
        managed = (name for state in self.groups.values() for name in state.ready)
        others = (name for name, condition in self.unmanaged.items() if condition is Readiness.READY)
        return {*managed, *others} - self.interrupted.keys()

    @cached_property
    def unclaimed(self) -> set[str]:
        """Starting nodes without a group that are assumed to be upcoming nodes. A provider ID can arrive late."""
        starting = (name for name, condition in self.unmanaged.items() if condition is Readiness.STARTING)
        empty = sorted(name for name in starting if not self.cluster.node_infos[name].occupied)
        return set(empty[: sum(state.awaited for state in self.groups.values())])

    @cached_property
    def new_nodes(self) -> list[set[str]]:
        """Stands for the time in the key of a cached simulation, which reads the clock only to tell new nodes.

        Until it has settled, a node is credited with what its template promises. Until its startup time is over, room
        is kept for the DaemonSet pods that it lacks, and if it is in no group it may be taken for an upcoming one.
        """
        ages = SETTLING_TIME, self.settings.max_node_startup_time
        return [self.node_index.younger_than(age, self.now) for age in ages]
