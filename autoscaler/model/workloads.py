"""Controllers of pods, and the budgets that protect them."""

from autoscaler.model.pods import Owner
from autoscaler.model.selectors import Selector
from autoscaler.model.value import Value


class Controller(Value, frozen=True):
    """A ReplicaSet, ReplicationController, StatefulSet or Job."""

    owner: Owner
    """How its pods refer to it."""
    workload: str
    """Its own name as kind/namespace/name, or its Deployment's."""
    replicas: int


class DisruptionBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector | None
    allowed: int
    """Zero while its status is behind its spec."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class PodCount(Value, frozen=True):
    """An owner's pods, those being deleted aside."""

    live: int = 0
    ready: int = 0
