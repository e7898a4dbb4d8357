"""What planning must remember from one loop to the next. It goes in, and comes out, as a value."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import field

from autoscaler.model.batch import Reservation, Retry
from autoscaler.model.caches import Caches
from autoscaler.model.groups import Failure, NodeGroup
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.quota import NodePool, Reverts
from autoscaler.model.reasons import Reason
from autoscaler.model.value import Value

NO_ANSWER = "noAnswer"
"""The code of a failed removal that may have been carried out all the same."""


class Backoff(Value, frozen=True):
    failure: Failure
    failed_at: float
    until: float
    duration: float


class LearnedTemplate(Value, frozen=True):
    """What a group's nodes turned out to be, with the edits made to the group since."""

    template: NodeTemplate
    declared: NodeTemplate | None = None
    revision: str = ""
    edited_at: float = 0.0
    """Older nodes teach nothing."""
    alone_since: float = 0.0
    """Since when no node has borne it out. Zero while one does."""


class ExtraReplicas(Value, frozen=True):
    """A group was raised to `target` to get past machines that are slow to delete. Without them, `needed` would do."""

    needed: int
    target: int
    since: float


class Conflicts(Value, frozen=True):
    """A run of writes to one group that have all conflicted."""

    since: float
    retry_at: float
    message: str = ""
    persistent: bool = False


class GroupMemory(Value, frozen=True):
    awaited: Mapping[str, float] = {}
    """Since when each instance has been on its way to a usable Node."""
    unfilled: tuple[tuple[float, int], ...] = ()
    """Since when how many nodes have been asked for without an instance. Oldest first."""
    given_up: frozenset[str] = frozenset()
    """Instances whose failure has been counted."""
    given_up_unfilled: int = 0
    backoff: Backoff | None = None
    withdraw_after: float = 0.0
    grown_at: float = 0.0
    removed_at: float = 0.0
    removal_failed_at: float = 0.0
    learned_template: LearnedTemplate | None = field(default=None, name="lesson")
    misses: Mapping[str, frozenset[str]] = {}
    """For each pending workload, the new nodes that should have taken it and did not."""
    missed_at: float = 0.0
    replaced: frozenset[str] = frozenset()
    """Instances that someone deleted on their way to a usable Node, and whose request is open again."""
    never_ready: frozenset[str] = frozenset()
    """Instances whose Node has joined and has not become usable in time. They say nothing of the cluster's health."""
    extra: ExtraReplicas | None = None
    raised_to: int = 0
    """The target of our last raise, while it is watched for being set back."""
    grow_conflicts: Conflicts | None = None
    shrink_conflicts: Conflicts | None = None
    missing_since: float = 0.0
    """Since when the provider has not listed the group. Zero while it does."""

    def expects(self, instance: str) -> bool:
        """Whether this instance was on its way to a usable Node, and had not been given up."""
        return instance in self.awaited and instance not in self.given_up


class Replacement(Value, frozen=True):
    """A consolidation under way: `nodes` go once the nodes added to `groups` are ready."""

    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    since: float


class RemovalStep(StrEnum):
    TAINTING = "tainting"
    SETTLING = "settling"
    DRAINING = "draining"
    DELETING = "deleting"
    RELEASING = "releasing"


class Removal(Value, frozen=True):
    """A node on its way out."""

    node: str
    uid: str
    group: str
    instance: str
    cause: str
    pods: frozenset[str]
    """The UIDs of the pods that it was planned with. Any other that arrives ends it."""
    step: RemovalStep
    since: float
    """When the step began or, in a drain, last made progress."""
    evicted: frozenset[str] = frozenset()
    """Pods whose eviction is on its way or was accepted."""
    retry_at: Mapping[str, float] = {}
    """For pods whose eviction failed."""
    ask_again_at: float = 0.0
    """Set once the provider has been asked, and has neither removed the node nor refused."""
    doubted_until: float = 0.0
    """Until then the provider may yet act on a request that got no answer, so the node must not take pods."""
    daemons_evicted: bool = False
    """Only once: a DaemonSet that tolerates the deletion taint replaces its pod straight away."""
    released: bool = False
    """The write that returns it to service has left."""


class SentTaintUpdate(Value, frozen=True):
    """A write to a Node that does not show yet."""

    unneeded_since: float
    removing: bool
    at: float


class UnneededScan(Value, frozen=True):
    """The last search for unneeded nodes."""

    at: float = 0.0
    revision: int = -1
    groups: tuple[NodeGroup, ...] = ()
    unneeded: Mapping[str, float] = {}
    """Since when, in the order in which they were simulated."""
    kept: Mapping[str, Reason] = {}
    examined_at: Mapping[str, float] = {}
    complete: bool = False
    """False if it gave way to a scale-up."""
    under_way: frozenset[str] = frozenset()
    """The nodes that were being removed or replaced. That can end without any change in the cluster."""
    put_off: int = 0
    """How many surveys in a row have given way before they got anywhere."""


class Wait(Value, frozen=True):
    """A spell in which a workload has had pending pods. It outlasts pods that are replaced or briefly bound."""

    since: float
    last_seen: float


class DurableMemory(Value, frozen=True):
    """What is stored in the cluster, and so outlasts a restart."""

    groups: Mapping[str, GroupMemory] = {}
    replacement: Replacement | None = None
    replace_after: float = 0.0
    replace_backoff: Backoff | None = None
    """Of the last replacement that did not free all its nodes."""
    gangs: Mapping[str, Mapping[str, Reservation]] = {}
    """By the UID of each ProvisioningRequest whose nodes are on their way, and then by group."""
    rollbacks: Mapping[str, Reservation] = field(default={}, name="refunds")
    """By group: what withdrawn gangs have yet to give back."""


class ScaleDownProgress(Value, frozen=True):
    """How far scale-down has got. After a restart it is rebuilt from the taints and annotations on the Nodes."""

    removals: Mapping[str, Removal] = {}
    returning_pods: Mapping[str, float] = {}
    """By UID, the pods that arrived on a node in the middle of its drain: until when each keeps that node."""
    scan: UnneededScan = UnneededScan()
    taint_updates: Mapping[str, SentTaintUpdate] = {}
    replacements_weighed_at: float = 0.0


class TransientMemory(Value, frozen=True):
    """Timers and recent observations that a restart may lose without harm."""

    samples: Mapping[str, tuple[Node, ...]] = {}
    """The nodes that each group's template was learned from, so that it is learned again only when they change."""
    waits: Mapping[str, Wait] = {}
    """For each workload that has needed a new node, under the same key as in `GroupMemory.misses`."""
    retries: Mapping[str, Retry] = {}
    """By the UID of each refused ProvisioningRequest."""
    room_estimated: tuple[float, object] = (0.0, None)
    """When the room for refused requests was last estimated, and from what."""
    reverts: Mapping[str, Reverts] = {}
    """By the UID of each Kueue queue."""
    group_pools: Sequence[NodePool] = ()
    """What each group last counted for in Kueue's quota, in case it cannot be read next time."""
    members: Mapping[str, str] = {}
    """The group of each node, as last listed."""
    former_members: Mapping[str, tuple[str, float]] = {}
    """Nodes that their provider has stopped listing: the group of each, and since when."""


class Memory(Value, frozen=True, gc=True):
    durable: DurableMemory = DurableMemory()
    progress: ScaleDownProgress = ScaleDownProgress()
    transient: TransientMemory = TransientMemory()
    caches: Caches = field(default_factory=Caches)
