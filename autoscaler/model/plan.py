"""What a loop decided, and why."""

from collections.abc import Mapping

from autoscaler.model.batch import DeleteRequest, SetStatus
from autoscaler.model.events import Event
from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.memory import Backoff, Removal
from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.pods import Pod
from autoscaler.model.quota import QueueFigures, SetQuota
from autoscaler.model.reasons import Reason
from autoscaler.model.value import Value


class GroupState(Value, frozen=True):
    """A group, set against the Nodes that it has."""

    group: NodeGroup
    target: int
    """With our own writes counted."""
    template: NodeTemplate | None
    price: float
    price_is_estimate: bool
    members: Mapping[str, Instance]
    """By node name. Each member is in one of the next four."""
    ready: tuple[str, ...]
    starting: tuple[str, ...]
    unready: tuple[str, ...]
    deleting: tuple[str, ...]
    awaited: int
    """Asked for, without a Node yet, and still expected."""
    given_up: int
    """Asked for, and failed or overdue."""
    backoff: Backoff | None
    """Set only while it lasts."""
    healthy: bool
    cannot_grow: Reason | None
    """Its maximum and the cluster's limits aside."""
    held_over_target: int = 0
    """Machines that are slow to delete and that the target no longer covers. To get a new one, it must pass them."""

    @property
    def id(self) -> str:
        return self.group.id


class Grow(Value, frozen=True):
    group: NodeGroup
    target: int
    pods: tuple[Pod, ...] = ()


class Withdraw(Value, frozen=True):
    """Give up nodes that will not come: these instances, or else this many requests that have none."""

    group: NodeGroup
    instances: frozenset[str] = frozenset()
    unfilled: int = 0


class TaintUpdate(Value, frozen=True):
    """The taints and annotations of ours that a node should have. The default is none."""

    node: str
    uid: str
    unneeded_since: float = 0.0
    removing: bool = False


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
    """The UIDs of pods that are past their grace period, and so do not hold these nodes."""


Action = Grow | Withdraw | TaintUpdate | Evict | Remove


class Verdict(Value, frozen=True):
    """What becomes of some pending pods."""

    pods: tuple[Pod, ...]
    reason: Reason
    ruled_out: tuple[tuple[Reason, tuple[str, ...]], ...] = ()
    """If no group can take them: each reason, with the groups that it holds for."""


class Plan(Value, frozen=True):
    groups: tuple[GroupState, ...] = ()
    actions: tuple[Action, ...] = ()
    events: tuple[Event, ...] = ()
    """What planning itself noticed or decided."""
    pods: tuple[Verdict, ...] = ()
    nodes: Mapping[str, Reason] = {}
    """For each node, what keeps it or when it goes."""
    unneeded: Mapping[str, float] = {}
    """Since when."""
    halted: Reason | None = None
    """Why nothing is bought or removed at all."""
    in_cooldown: bool = False
    problems: tuple[Problem, ...] = ()
    wake_at: float | None = None
    """When a timer runs out that no event will announce."""
    quotas: tuple[QueueFigures, ...] = ()
    writes: tuple[SetQuota | SetStatus | DeleteRequest, ...] = ()
    """To queues, requests and buffers. Each is planned again until its object shows it."""
