"""The JSON that the service answers with. The OpenAPI document and the commands are derived from these types.

Moments are Unix seconds. Fields may be added in later releases, and none is removed.
"""

from typing import Literal

from msgspec import Struct

from autoscaler.reporting.node_counts import NodeCounts
from autoscaler.reporting.node_states import NodeState


class Refusal(Struct):
    detail: str


class ReasonView(Struct):
    code: str
    text: str
    remedy: str
    until: float | None


class CostView(Struct):
    """What the groups' nodes cost for an hour, and the part of that which no pod requests."""

    hourly: float
    unused_hourly: float
    is_estimate: bool


class NamespaceCost(Struct):
    """The part of the groups' hourly cost that a namespace's pods request."""

    namespace: str
    hourly: float
    is_estimate: bool


class Outage(Struct):
    """The API server cannot be read. The answers show the plan of `planned_at`, if this replica has made one."""

    error: str
    planned_at: float | None


class LoopSummary(Struct):
    count: int
    last_started_at: float | None
    last_duration_seconds: float
    phases: dict[str, float]


class HostUsage(Struct):
    requests: int
    waited_seconds: float


class LimiterView(Struct):
    """A qps of 0 or less is unlimited."""

    qps: float
    burst: int
    provider_qps: float | None
    provider_burst: int
    requests: int
    waited_seconds: float
    hosts: dict[str, HostUsage]
    dropped_writes: int


class ScheduledMinimum(Struct):
    """The minimum rises at `raised_at`, so that `nodes` are ready when the window opens."""

    nodes: int
    window: str
    raised_at: float
    opens: float
    closes: float


class GroupView(NodeCounts, frozen=True):
    id: str
    min: int
    max: int
    target: int
    state: Literal["unhealthy", "backoff", "paused", "growing", "shrinking", "steady"]
    pause: str
    hourly_price: float
    price_is_estimate: bool
    cost: CostView
    cannot_grow: ReasonView | None
    scheduled_min: ScheduledMinimum | None
    next_scheduled_min: ScheduledMinimum | None
    avoided_until: float | None


class CacheView(Struct):
    name: str
    synced: bool
    age_seconds: float | None
    error: str


class ProblemView(Struct):
    subject: str
    message: str


class QuotaFigure(Struct):
    """`quota` is what `nominal` should be. That is `by_share`, unless there is a `caveat`."""

    resource: str
    quota: str
    by_share: str | None
    nominal: str
    held: str
    caveat: ReasonView | None


class FlavorView(Struct):
    """`supply` is an index into `supplies`."""

    name: str
    supply: int
    resources: list[QuotaFigure]


class QueueView(Struct):
    """A queue that has not opted in is shown with a share of 100%."""

    kind: str
    name: str
    managed: bool
    share_percent: float
    basis: Literal["maximum", "current"]
    trouble: ReasonView | None
    flavors: list[FlavorView]


class SupplyView(Struct):
    """The groups and single nodes behind a flavor, and their total capacity for workloads."""

    groups: list[str]
    live_nodes: int
    total: dict[str, str]


class CountedGroup(Struct):
    """A group supplies `nodes` times one node's `allocatable`, less the `overhead` of DaemonSet and static pods."""

    id: str
    nodes: int
    counted: str
    allocatable: dict[str, str]
    overhead: dict[str, str]


class QuotaView(Struct):
    """Empty without --kueue-quota."""

    queues: list[QueueView]
    supplies: list[SupplyView]
    groups: list[CountedGroup]


class Status(Struct):
    """The service's state. It names groups but no workloads. `nodes` includes nodes that are in no group."""

    now: float
    reported_at: float
    stale: bool
    dry_run: bool
    leading: bool
    leader: str
    not_ready: str
    not_healthy: str
    pause: str
    halted: ReasonView | None
    loop: LoopSummary
    limiter: LimiterView
    nodes: NodeCounts
    pending_pods: dict[str, int]
    unserved_pods: int
    groups: list[GroupView]
    caches: list[CacheView]
    problems: list[ProblemView]
    quota: QuotaView
    cost: CostView
    outage: Outage | None


class Decision(Struct):
    at: float
    kind: str
    group: str
    text: str
    failed: bool


class LoopView(Struct):
    number: int
    started_at: float
    duration_seconds: float
    phases: dict[str, float]
    requests: dict[str, int]
    limiter_wait_seconds: float
    decisions: list[Decision]


class Loops(Struct):
    """Oldest first. In a dry run, decisions are what would have been done."""

    dry_run: bool
    loops: list[LoopView]


class RuledOut(Struct):
    """`others` would rule the same groups out once `reason` is gone."""

    reason: ReasonView
    count: int
    groups: list[str]
    others: list[ReasonView] = []


class PendingWorkload(Struct):
    """Pending pods with the same owner, shape and outcome. The reasons are those of `pod`, which is one of them."""

    workload: str
    pod: str
    count: int
    reason: ReasonView
    ruled_out: list[RuledOut]


class DueView(Struct):
    """Why a node is due for replacement. The node's `reason` says what holds that up."""

    cause: str
    text: str


class NodeView(Struct):
    """`others` would hold the node once `reason` is gone."""

    name: str
    group: str
    state: NodeState
    reason: ReasonView
    unneeded_since: float | None
    others: list[ReasonView] = []
    others_left_out: int = 0
    due: DueView | None = None
    expires_at: float | None = None


class Overview(Struct):
    """It names workloads. Pods that no group can take are listed first, and decisions are newest first."""

    dry_run: bool
    pending: list[PendingWorkload]
    pending_left_out: int
    nodes: list[NodeView]
    decisions: list[Decision]
    namespaces: list[NamespaceCost] = []


class PodExplanation(Struct):
    """A pod that is bound has a `node` and no `reason`."""

    now: float
    dry_run: bool
    pod: str
    node: str | None = None
    reason: ReasonView | None = None
    group: str | None = None
    growing_since: float | None = None
    ruled_out: list[RuledOut] = []
    outage: Outage | None = None


class NodeExplanation(Struct):
    now: float
    dry_run: bool
    node: NodeView
    pods: int
    outage: Outage | None = None


class SearchResults(Struct):
    """The pods and nodes whose names match. Exact matches come first, and pending pods before bound ones."""

    pods: list[PodExplanation]
    pods_left_out: int
    nodes: list[NodeView]
    nodes_left_out: int
