"""What planning remembers between loops. Each plan takes a `Memory` and returns the next one."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import field

from autoscaler.model.batch import Reservation, Retry
from autoscaler.model.caches import Caches
from autoscaler.model.groups import Failure, NodeGroup
from autoscaler.model.nodes import Node, NodeTemplate
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.quota import NodePool, Reverts
from autoscaler.model.reasons import Reason
from autoscaler.model.replacement import Cause, Churn, Due, Replacement, Review
from autoscaler.model.value import Value

NO_ANSWER = "noAnswer"
"""The failure code of a removal that got no answer, and so may have been carried out."""


class Backoff(Value, frozen=True):
    failure: Failure
    failed_at: float
    until: float
    duration: float


class LearnedTemplate(Value, frozen=True):
    """A node template learned from a group's real nodes, updated with later edits of the group."""

    template: NodeTemplate
    declared: NodeTemplate | None = None
    revision: str = ""
    edited_at: float = 0.0
    """When the group was last edited. Nodes created before then are not learned from."""
    alone_since: float = 0.0
    """Since when the group has had no node to confirm the template. Zero while it has one."""


class ExtraReplicas(Value, frozen=True):
    """A group was raised to `target` to get past slow deletions. Without those, the target would be `needed`."""

    needed: int
    target: int
    since: float


class Conflicts(Value, frozen=True):
    """Consecutive writes to one group that have all conflicted."""

    since: float
    retry_at: float
    message: str = ""
    persistent: bool = False


class Load(Value, frozen=True):
    """The pending pods that are planned for one new node, or for each of several."""

    pods: Mapping[str, int]
    """By a digest of the pods' shape, which outlasts a restart and the replacement of a pod."""
    node: str = ""
    """Empty while the node has not registered."""
    nodes: int = 1


class GroupMemory(Value, frozen=True):
    awaited: Mapping[str, float] = {}
    """By instance id: since when we have waited for the instance to become a usable Node."""
    unfilled: tuple[tuple[float, int], ...] = ()
    """Requested nodes that have no instance yet, as (time of the request, count). Oldest first."""
    given_up: frozenset[str] = frozenset()
    """Instances whose failure has been counted."""
    given_up_unfilled: int = 0
    backoff: Backoff | None = None
    withdraw_after: float = 0.0
    grown_at: float = 0.0
    removed_at: float = 0.0
    """When a removal last began, which may be long before its drain ends."""
    removal_failed_at: float = 0.0
    lowered_at: float = 0.0
    """When its provider was last asked to remove a node, or confirmed that."""
    learned_template: LearnedTemplate | None = field(default=None, name="lesson")
    misses: Mapping[str, frozenset[str]] = {}
    """Ineffective scale-ups: for each pending workload, the new nodes that should have taken its pods and did not."""
    missed_at: float = 0.0
    replaced: frozenset[str] = frozenset()
    """Instances that someone deleted before their Node was usable, so that their request is open again."""
    never_ready: frozenset[str] = frozenset()
    """Instances whose Node joined but did not become usable in time. They do not count against cluster health."""
    extra: ExtraReplicas | None = None
    raised_to: int = 0
    """The target of our last scale-up, while we watch for someone setting it back."""
    grow_conflicts: Conflicts | None = None
    shrink_conflicts: Conflicts | None = None
    missing_since: float = 0.0
    """Since when the provider has not listed the group. Zero while the group is listed."""
    boot_time: float = 0.0
    """Seconds from a request to a usable Node, averaged over recent nodes. Zero until one has come."""
    loads: tuple[Load, ...] = ()
    """The pending pods that its new nodes were bought for."""
    interrupted_at: float = 0.0
    """When one of its nodes last got an interruption notice. Zero once the group is no longer avoided for that."""
    scheduled_min: int = 0
    """The scheduled minimum that holds now."""
    prepared_until: float = 0.0
    """The group has been raised early for its windows that open up to this time."""
    grown_before_surge: float | None = None
    """Set while the last scale-up was for a replacement, and so delays no scale-down: when the last other one was."""
    replace_backoff: Backoff | None = None
    """After a replacement of one of its nodes has failed. The failure's message is that node's name."""

    def expects(self, instance: str) -> bool:
        """Whether we were waiting for this instance to become a usable Node, and had not given it up."""
        return instance in self.awaited and instance not in self.given_up


class RemovalStep(StrEnum):
    TAINTING = "tainting"
    SETTLING = "settling"
    DRAINING = "draining"
    DELETING = "deleting"
    RELEASING = "releasing"


class Removal(Value, frozen=True):
    """The state of one node's removal."""

    node: str
    uid: str
    group: str
    instance: str
    cause: str
    pods: frozenset[str]
    """The UIDs of the node's pods when the removal began. If any other pod arrives, the removal is aborted."""
    step: RemovalStep
    since: float
    """When the step began or, in a drain, last made progress."""
    evicted: frozenset[str] = frozenset()
    """The UIDs of the pods whose eviction is in flight or was accepted."""
    retry_at: Mapping[str, float] = {}
    """By pod UID: when to retry an eviction that failed."""
    ask_again_at: float = 0.0
    """When to repeat the request to the provider. Set once a request has neither removed the node nor been refused."""
    unconfirmed_until: float = 0.0
    """Until then the provider may still act on a request that got no answer, so the node must not take pods."""
    daemons_evicted: bool = False
    """DaemonSet pods are evicted only once: one that tolerates the deletion taint is replaced straight away."""
    released: bool = False
    """The write that returns the node to service has been sent."""


class SentTaintUpdate(Value, frozen=True):
    """A taint update that we have sent and that the Node watch does not show yet."""

    unneeded_since: float
    removing: bool
    at: float
    avoid: bool = False


class UnneededScan(Value, frozen=True):
    """The last search for unneeded nodes."""

    at: float = 0.0
    revision: int = -1
    groups: tuple[NodeGroup, ...] = ()
    unneeded: Mapping[str, float] = {}
    """By node: since when it has been unneeded. In the order in which the removals were simulated."""
    kept: Mapping[str, Reason] = {}
    examined_at: Mapping[str, float] = {}
    complete: bool = False
    """False if the scan was interrupted for a scale-up."""
    under_way: frozenset[str] = frozenset()
    """The nodes that were being removed or replaced. That can end without any change in the cluster."""
    put_off: int = 0
    """How many scans in a row were interrupted before they made real progress."""


class Wait(Value, frozen=True):
    """A period in which a workload has had pending pods. It continues when pods are replaced or briefly bound."""

    since: float
    last_seen: float


class DemandSample(Value, frozen=True):
    at: float
    counts: Mapping[Shape, int]


class DemandTrend(Value, frozen=True):
    samples: tuple[DemandSample, ...] = ()
    """Oldest first."""
    expected: Mapping[Shape, int] = {}
    """How many more pods of each shape are likely to come."""


class DurableMemory(Value, frozen=True):
    """The memory that is stored in the cluster, and so survives a restart."""

    groups: Mapping[str, GroupMemory] = {}
    replacements: tuple[Replacement, ...] = ()
    gangs: Mapping[str, Mapping[str, Reservation]] = {}
    """By the UID of each ProvisioningRequest that has upcoming nodes, and then by group."""
    rollbacks: Mapping[str, Reservation] = field(default={}, name="refunds")
    """By group: the reservations of withdrawn gangs whose nodes have yet to be given back."""
    notices: frozenset[str] = frozenset()
    """The UIDs of the Nodes whose interruption notice has been reported."""

    @property
    def replaced_nodes(self) -> dict[str, Cause]:
        """The nodes that go, given the nodes added so far. A queued replacement that needs new nodes is left out."""
        certain = (one for one in self.replacements if not (one.queued and one.groups))
        return {name: one.cause for one in certain for name in one.nodes}


class ScaleDownProgress(Value, frozen=True):
    """How far scale-down has got. After a restart it is rebuilt from the taints and annotations on the Nodes."""

    removals: Mapping[str, Removal] = {}
    returning_pods: Mapping[str, float] = {}
    """By UID: pods that arrived on a node during its drain, and until when each blocks that node's removal."""
    scan: UnneededScan = UnneededScan()
    taint_updates: Mapping[str, SentTaintUpdate] = {}
    avoided: tuple[str, ...] = ()
    """The nodes that new pods are steered away from, so that they empty by themselves."""
    next_in_line: tuple[str, ...] = ()
    """Nodes that are still needed, but whose pods a shrinking Deployment should give up after the avoided nodes'."""
    dispensable_since: Mapping[str, float] = {}
    """Only with consolidation. By node: since when its pods have fitted on the others, however full it is."""
    steered_at: float = 0.0
    due: Mapping[str, Due] = {}
    """The nodes that are due for replacement. During a roll, also those that are about to expire."""
    expires_at: Mapping[str, float] = {}
    """By node: when it reaches its maximum age."""
    replacements_review: Review = Review()
    consolidation: Review = Review()
    churn: Churn = Churn()
    eviction_weights: Mapping[str, int] = {}
    """By node: how many times the usual saving an eviction must bring, as the last consolidation search found."""
    evicted_pods: tuple[tuple[Pod, float], ...] = ()
    """Those that may not have been made again yet, each with the time of its eviction. The latest comes first."""
    evicted_at: Mapping[str, frozenset[float]] = {}
    """By workload: the times of its recent evictions."""


class RecentRequest(Value, frozen=True):
    """The nodes that we have lately requested from one group, which we may still withdraw."""

    at: float
    nodes: int
    target: int
    """The group's target as we left it."""
    for_stream: bool = False
    """The last of them was chosen for pods that were yet to come."""
    idle_since: float = 0.0
    """Since when some of them have been planned for no pod."""


class TransientMemory(Value, frozen=True):
    """Timers and recent observations that a restart may lose without harm."""

    samples: Mapping[str, tuple[Node, ...]] = {}
    """The nodes that each group's template was learned from, so that it is learned again only when they change."""
    waits: Mapping[str, Wait] = {}
    """For each workload that has needed a new node, under the same key as in `GroupMemory.misses`."""
    nominations: Mapping[str, str] = {}
    """By pod UID: the node that we have nominated the pod to."""
    demand_trend: DemandTrend = DemandTrend()
    recent_requests: Mapping[str, RecentRequest] = {}
    """By group."""
    retries: Mapping[str, Retry] = {}
    """By the UID of each refused ProvisioningRequest."""
    room_estimated: tuple[float, object] = (0.0, None)
    """When the room for refused requests was last estimated, and the inputs of that estimate."""
    reverts: Mapping[str, Reverts] = {}
    """By the UID of each Kueue queue."""
    group_pools: Sequence[NodePool] = ()
    """Each group's last contribution to Kueue's quota, for use when the group cannot be read."""
    members: Mapping[str, str] = {}
    """The group of each node, as last listed."""
    former_members: Mapping[str, tuple[str, float]] = {}
    """Nodes that their provider has stopped listing: the group of each, and since when."""


class Memory(Value, frozen=True, gc=True):
    durable: DurableMemory = DurableMemory()
    progress: ScaleDownProgress = ScaleDownProgress()
    transient: TransientMemory = TransientMemory()
    caches: Caches = field(default_factory=Caches)
