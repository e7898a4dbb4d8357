"""Events: what happened in a loop. Planning learns from them, and logs, Kubernetes Events and metrics report them."""

from enum import Enum
from typing import Any

from msgspec.structs import replace

from autoscaler.model.groups import Failure
from autoscaler.model.memory import Removal
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason
from autoscaler.model.value import Value


class EventKind(Enum):
    """Each value is a message template. None names a workload, so anyone may read the messages."""

    GREW = "raised {group} from {before} to {after}"
    GROW_FAILED = "could not raise {group} to {after}"
    CONFLICT = "{group} changed under a write, so it is planned again"
    LAUNCH_FAILED = "{count} new node(s) of {group} failed to launch"
    TIMED_OUT = "{count} new node(s) of {group} did not join in time"
    WITHDREW = "withdrew {count} failed, overdue or spare node(s) from {group}"
    WITHDRAW_FAILED = "could not withdraw {count} node(s) from {group}"
    REPLACING = "replacing {cause} node {nodes} of {group}"
    REPLACEMENT_ABANDONED = "gave up replacing {cause} node {nodes} of {group}"
    INTERRUPTED = "node {nodes} has an interruption notice ({cause})"
    MINIMUM_SCHEDULED = "the scheduled minimum of {group} went from {before} to {after}"
    REMOVAL_STARTED = "removing {cause} node {nodes} from {group}"
    REMOVAL_ABORTED = "gave up removing node {nodes} from {group}"
    REMOVED = "removed {cause} node {nodes} from {group}"
    REMOVE_FAILED = "could not remove node {nodes} from {group}"
    MARK_FAILED = "could not update node {nodes}"
    RELEASED = "returned node {nodes} to service"
    EVICTED = "evicted a pod from node {nodes}"
    EVICTION_FAILED = "could not evict a pod from node {nodes}"


class Event(Value, frozen=True):
    kind: EventKind
    at: float
    group: str = ""
    nodes: tuple[str, ...] = ()
    pods: tuple[Pod, ...] = ()
    before: int = 0
    after: int = 0
    count: int = 0
    cause: str = ""
    """Why a node is removed: empty, underutilized, unready or suspended. For requests without a machine: unfilled."""
    failure: Failure | None = None
    reason: Reason | None = None
    pods_left_out: int = 0
    node_uid: str = ""
    """A Kubernetes Event needs the Node's UID, and the Node may be gone by the time that the Event is sent."""
    workloads: tuple[tuple[str, int], ...] = ()
    """If the pods belong to several workloads: the largest of those, each with its number of pods."""

    @classmethod
    def about(cls, removal: Removal, kind: EventKind, at: float, **details: Any) -> "Event":
        return cls(kind, at, removal.group, (removal.node,), cause=removal.cause, node_uid=removal.uid, **details)

    def slim(self) -> "Event":
        """A copy that has the same text but keeps only one pod in memory."""
        return replace(self, pods=self.pods[:1], pods_left_out=self.pods_left_out + len(self.pods[1:]))

    @property
    def summary(self) -> str:
        """The message without pod names or error details, which may reveal a workload. `str` adds those."""
        return str(self.kind.value).format(
            group=self.group,
            nodes=", ".join(self.nodes),
            before=self.before,
            after=self.after,
            count=self.count,
            cause=self.cause,
        )

    def __str__(self) -> str:
        named = self.workloads or [(pod.key, 1) for pod in self.pods[:1]]
        names = ", ".join(f"{count} of {name}" if self.workloads else name for name, count in named)
        more = len(self.pods) + self.pods_left_out - sum(count for _, count in named)
        others = f" and {more} more" if more > 0 else ""
        pods = f" ({names}{others})" if named else ""
        detail = self.reason or (self.failure and (self.failure.message or self.failure.code))
        return f"{self.summary}{pods}: {detail}" if detail else f"{self.summary}{pods}"
