"""Kueue's queues and flavors, and the quota that the node groups can honour."""

from collections.abc import Mapping
from enum import StrEnum

from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Toleration
from autoscaler.model.reasons import Reason
from autoscaler.model.references import Ref
from autoscaler.model.selectors import Selector
from autoscaler.model.units import Resources
from autoscaler.model.value import Value

SHARE_ANNOTATION = "nodetide.io/quota-share"
BASIS_ANNOTATION = "nodetide.io/quota-basis"


class Flavor(Value, frozen=True):
    selector: Selector
    tolerations: tuple[Toleration, ...]
    """Its own, and one for each taint that it declares."""


class ResourceQuotaEntry(Value, frozen=True):
    """One resource of one flavor in a queue."""

    resource: str
    nominal: int
    lending_limit: int | None = None
    held: int = 0
    """How much of the queue's own quota its admitted workloads hold."""


class FlavorQuotas(Value, frozen=True):
    flavor: str
    quota_entries: tuple[ResourceQuotaEntry, ...]


class Queue(Value, frozen=True):
    """A ClusterQueue or a Cohort."""

    ref: Ref
    resource_groups: tuple[tuple[FlavorQuotas, ...], ...]
    share: str | None = None
    """The value of the share annotation, unparsed. None unless the queue has opted in."""
    basis: str = ""
    generation: int = 0
    version: str = ""
    """The resourceVersion. Kept only if the queue has opted in, so that other queues' status updates change nothing."""


class Counted(StrEnum):
    """How a node pool counts towards quota. The values are shown to users."""

    MAXIMUM = "at its maximum"
    LIMITED = "up to the cluster's limits"
    PRESENT = "at its present size, since it cannot grow"
    LAST_KNOWN = "as last read, since it cannot be read now"
    LIVE = "as it is"


class NodePool(Value, frozen=True):
    """Identical nodes that count towards quota: a group's nodes, as its template describes them, or one live node."""

    name: str
    group: str
    """Empty for a node outside any group."""
    counted: Counted
    nodes: int
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources
    overhead: Resources
    """What DaemonSet and static pods take of one node."""

    def room(self, resource: str) -> int:
        return max(0, self.allocatable.get(resource, 0) - self.overhead.get(resource, 0))


class Supply(Value, frozen=True):
    """The nodes behind a flavor. Queues that count the same nodes share one."""

    groups: tuple[NodePool, ...]
    live_nodes: int
    """The number of nodes that are counted one by one rather than as part of a group."""
    total: Resources
    """A resource that none of the nodes reports is left out."""


class Figure(Value, frozen=True):
    quota_entry: ResourceQuotaEntry
    by_share: int | None
    """The queue's share of the supply. None if the supply is unknown."""
    quota: int
    """What the nominal quota should be."""
    caveat: Reason | None = None
    """Why `quota` differs from the share, or why the supply leaves out nodes that have the flavor's labels."""


class FlavorFigures(Value, frozen=True):
    flavor: str
    supply: Supply
    figures: tuple[Figure, ...]


class QueueFigures(Value, frozen=True):
    queue: Queue
    percent: float
    """100 for a queue that has no share, or a bad one."""
    live_only: bool
    resource_groups: tuple[tuple[FlavorFigures, ...], ...]
    trouble: Reason | None = None
    """Why nothing is written, though the queue has opted in."""


class QuotaChange(Value, frozen=True):
    place: tuple[int, int, int]
    """The indexes of the resource group, the flavor and the resource."""
    flavor: str
    before: ResourceQuotaEntry
    quota: int


class SetQuota(Value, frozen=True):
    queue: Queue
    changes: tuple[QuotaChange, ...]

    @property
    def ref(self) -> Ref:
        return self.queue.ref


class Reverts(Value, frozen=True):
    """How often somebody has undone our writes to one queue."""

    generation: int
    """The queue's generation when we made the write that was last undone."""
    count: int
    until: float
    """The queue is not written to before this time."""
    wait: float
