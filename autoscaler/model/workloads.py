"""Controllers of pods, and the budgets that protect them."""

from autoscaler.model.pods import Owner
from autoscaler.model.selectors import Selector
from autoscaler.model.value import Value


class Controller(Value, frozen=True):
    """A ReplicaSet, ReplicationController, StatefulSet or Job."""

    owner: Owner
    """The owner reference that the controller's pods carry."""
    workload: str
    """The kind/namespace/name of the controller's Deployment or, if there is none, of the controller."""
    replicas: int


class DisruptionBudget(Value, frozen=True):
    namespace: str
    name: str
    selector: Selector | None
    allowed: int
    """The number of disruptions allowed. Zero while the budget's status is behind its spec."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class PodCount(Value, frozen=True):
    """The number of an owner's pods, not counting terminating ones."""

    live: int = 0
    ready: int = 0
