"""Results that planning keeps from one loop to the next, only to save time. Dropping them changes no plan."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from autoscaler.model.pods import Pod, Shape
from autoscaler.model.quota import NodePool, QueueFigures, QuotaChange

if TYPE_CHECKING:
    from autoscaler.model.plan import DeletionCost, Verdict
    from autoscaler.model.snapshot import NodeInfo

T = TypeVar("T")

Quotas = list[tuple[QueueFigures, tuple[QuotaChange, ...]]]


class Cached(Generic[T]):
    """The latest result of a computation."""

    def __init__(self) -> None:
        self._entry: tuple[object, T] | None = None

    def get(self, key: object, compute: Callable[[], T]) -> T:
        """The cached result if `key` is unchanged. `key` must hold everything that the result depends on."""
        value = self._entry[1] if self._entry and self._entry[0] == key else compute()
        self._entry = key, value  # The newest key shares most with the next snapshot, so it compares fastest.
        return value

    def clear(self) -> None:
        self._entry = None


@dataclass(frozen=True)
class Caches:
    buffer_pods: Cached[list[Pod]] = field(default_factory=Cached, compare=False)
    headroom: Cached[Any] = field(default_factory=Cached, compare=False)
    """Scale-up's `Estimate` for the buffers' pods."""
    triage: Cached[Any] = field(default_factory=Cached, compare=False)
    """Scale-up's `Triage` of the pending pods."""
    refusals: Cached[dict[Shape, "Verdict"]] = field(default_factory=Cached, compare=False)
    """Why no group takes the stuck pods of each shape."""
    node_index: Cached[Any] = field(default_factory=Cached, compare=False)
    """Planning's `NodeIndex`."""
    members: Cached[Any] = field(default_factory=Cached, compare=False)
    """The `Members` of each group, and the names of the nodes that are in none."""
    node_totals: Cached[Counter[str]] = field(default_factory=Cached, compare=False)
    """What the Nodes add up to, for the cluster's size limits."""
    bound_pods: Cached[Any] = field(default_factory=Cached, compare=False)
    """Scheduling's `BoundPods`. It needs no key, because it brings itself up to date with each snapshot."""
    deletion_costs: Cached[list["DeletionCost"]] = field(default_factory=Cached, compare=False)
    quotas: Cached[Quotas] = field(default_factory=Cached, compare=False)
    shares: Cached[Quotas] = field(default_factory=Cached, compare=False)
    live_pools: Cached[dict[str, tuple["NodeInfo", NodePool]]] = field(default_factory=Cached, compare=False)
    """By node name: the node's pool, and the NodeInfo that the pool was built from."""
