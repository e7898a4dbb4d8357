"""What a loop decided, and why."""

from collections.abc import Mapping
from functools import cached_property

from autoscaler.model.batch import DeleteRequest, SetStatus
from autoscaler.model.events import Event
from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.memory import Backoff, Removal
from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.pods import Pod
from autoscaler.model.quota import QueueFigures, SetQuota
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.value import Value


class Peak(Value, frozen=True):
    """One occurrence of a group's scheduled minimum."""

    nodes: int
    window: str
    raised_at: float
    """When the minimum rises: early enough for new nodes to be ready when the window opens."""
    opens: float
    closes: float


class GroupState(Value, frozen=True):
    """A node group, matched with its Nodes."""

    group: NodeGroup
    target: int
    """The group's target, including a scale-up of ours that is still in flight."""
    template: NodeTemplate | None
    price: float
    price_is_estimate: bool
    members: Mapping[str, Instance]
    """The instances that have a Node, by node name. Each name is in exactly one of the next four fields."""
    ready: tuple[str, ...]
    starting: tuple[str, ...]
    unready: tuple[str, ...]
    deleting: tuple[str, ...]
    awaited: int
    """The number of upcoming nodes: requested, without a Node yet, and still expected."""
    given_up: int
    """The number of requested nodes that have failed or are overdue."""
    backoff: Backoff | None
    """Set only while the back-off lasts."""
    healthy: bool
    cannot_grow: Reason | None
    """Why the group cannot grow, apart from its maximum and the cluster's limits."""
    held_over_target: int = 0
    """Slow deletions that the target no longer covers. The target must rise past them before a new machine is made."""
    peak: Peak | None = None
    """The highest scheduled minimum that holds now. `group.min` includes it."""
    next_peak: Peak | None = None
    avoided_until: float = 0.0
    """After an interruption notice, other groups are preferred until this time. Zero otherwise."""

    @property
    def id(self) -> str:
        return self.group.id


class Grow(Value, frozen=True):
    group: NodeGroup
    target: int
    pods: tuple[Pod, ...] = ()


class Withdraw(Value, frozen=True):
    """Gives up nodes that will not come: the `instances`, or else `unfilled` requests that have no instance."""

    group: NodeGroup
    instances: frozenset[str] = frozenset()
    unfilled: int = 0


class TaintUpdate(Value, frozen=True):
    """Which of our taints and annotations a node should have. The defaults remove them all."""

    node: str
    uid: str
    unneeded_since: float = 0.0
    removing: bool = False
    avoid: bool = False
    """New pods should prefer other nodes, so that this one empties by itself."""


class Nomination(Value, frozen=True):
    """Set a pending pod's `status.nominatedNodeName`, so that the scheduler tries this node first. "" clears it."""

    pod: Pod
    node: str


class DeletionCost(Value, frozen=True):
    """Set a pod's deletion cost, so that its ReplicaSet gives it up first. None removes the annotation."""

    pod: Pod
    cost: int | None


Hint = Nomination | DeletionCost


class Evict(Value, frozen=True):
    pod: Pod
    grace_seconds: int
    workload: str
    workload_limit: int | None
    peers: tuple[str, ...] = ()
    """Names of other replicas that look ready. If there are any, the API server must show one of them ready."""


class Remove(Value, frozen=True):
    group: NodeGroup
    removals: tuple[Removal, ...]
    may_remain: frozenset[str]
    """The UIDs of pods that do not block the removal: stuck terminating, or expendable and not yet bound."""


Action = Grow | Withdraw | TaintUpdate | Evict | Remove


class Verdict(Value, frozen=True, dict=True, gc=True):
    """The outcome for some pending pods, with its reason."""

    pods: tuple[Pod, ...]
    reason: Reason
    ruled_out: tuple[tuple[Reason, tuple[str, ...]], ...] = ()
    """If no group can take the pods: each reason, with the groups that it applies to."""

    @cached_property
    def obstacle_kinds(self) -> frozenset[tuple[ReasonCode, str]]:
        """The code and subject of each reason in `ruled_out`. Cached, as a stuck pod's verdict lasts for many loops."""
        return frozenset((reason.why, reason.subject) for reason, _ in self.ruled_out)


class Plan(Value, frozen=True):
    groups: tuple[GroupState, ...] = ()
    actions: tuple[Action, ...] = ()
    events: tuple[Event, ...] = ()
    """What planning itself noticed or decided."""
    pods: tuple[Verdict, ...] = ()
    nodes: Mapping[str, Reason] = {}
    """For each node: why it stays, or when it will be removed."""
    unneeded: Mapping[str, float] = {}
    """By node: since when it has been unneeded."""
    halted: Reason | None = None
    """Why all scale-up and scale-down has stopped."""
    in_cooldown: bool = False
    problems: tuple[Problem, ...] = ()
    wake_at: float | None = None
    """When the loop must run again for a timer, even if nothing changes in the cluster."""
    quotas: tuple[QueueFigures, ...] = ()
    writes: tuple[SetQuota | SetStatus | DeleteRequest, ...] = ()
    """Writes to queues, ProvisioningRequests and CapacityBuffers. Each is planned again until its object shows it."""
    hints: tuple[Hint, ...] = ()
    """Writes to pods that Kubernetes is free to ignore. Each is planned again until its pod shows it."""
