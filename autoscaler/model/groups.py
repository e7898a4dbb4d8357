"""Node groups, as a provider reports them."""

from enum import StrEnum

from autoscaler.model.lifecycle import Lifecycle
from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.value import Value

PRICE_ANNOTATION = "nodetide.io/hourly-price"
PAUSE_ANNOTATION = "nodetide.io/pause"
UNKNOWN_REVISION = "?"
"""The `template_revision` of a group whose template cannot be read now. It does not count as an edit of the group."""


class Pause(StrEnum):
    NONE = ""
    SCALE_DOWN = "scale-down"
    ALL = "all"

    @classmethod
    def parse(cls, text: str) -> "Pause":
        """An unknown value pauses scale-down, so that a typing error in an emergency still stops removals."""
        text = text.strip().lower()
        return cls(text) if text in ("", "all") else cls.SCALE_DOWN


class InstanceState(StrEnum):
    CREATING = "creating"
    RUNNING = "running"
    FAILED = "failed"
    """The launch failed. The instance counts in the target until it is passed to `Provider.remove`."""
    DELETING = "deleting"
    """The instance is being deleted, and no longer counts in the target."""


class Failure(Value, frozen=True):
    code: str
    message: str = ""


class Instance(Value, frozen=True):
    """A machine. Its Node is the one with the same provider id or, failing that, the one named `node_name`."""

    id: str
    """The id that `Provider.remove` takes. It never changes, even when the machine gets its provider id."""
    state: InstanceState = InstanceState.RUNNING
    provider_id: str = ""
    node_name: str = ""
    """Set only where the provider knows that the machine has joined as this Node."""
    failure: Failure | None = None
    removal_hold: str = ""
    """Why this instance cannot be removed now. See `NodeGroup.removal_hold`."""
    holds_replica: bool = False
    """The instance is being deleted but still fills a replica, so no replacement is made until it is gone."""
    deleting_since: float = 0.0
    """When the deletion began, in Unix seconds. If unset, a deletion that holds a replica counts as slow."""
    replaceable: bool = False
    """The removal hold applies only to a working instance. Passed to `remove` as failed, the instance is replaced."""
    drift: str = ""
    """How the machine differs from those that its group launches now. Left empty while something else replaces it."""


class GroupOptions(Value, frozen=True):
    """A group's overrides of the settings with the same names. Times are in seconds."""

    scale_down_utilization_threshold: float | None = None
    scale_down_gpu_utilization_threshold: float | None = None
    scale_down_unneeded_time: float | None = None
    scale_down_unready_time: float | None = None
    max_node_provision_time: float | None = None
    max_node_startup_time: float | None = None
    ignore_daemonsets_utilization: bool | None = None


class NodeGroup(Value, frozen=True):
    id: str
    min: int
    max: int
    target: int
    instances: tuple[Instance, ...] = ()
    """May be fewer than the target: a request that has no machine yet is not listed."""
    template: NodeTemplate | None = None
    """The node template that the group declares. Planning corrects it from the group's real nodes."""
    template_revision: str = ""
    """Changes whenever new machines may differ from older ones, even if `template` does not show how."""
    price: float | None = None
    """The price of one node for an hour."""
    options: GroupOptions = GroupOptions()
    pause: Pause = Pause.NONE
    removal_hold: str = ""
    """Why `remove` cannot delete exactly the named nodes now, such as a rollout. No node is drained meanwhile."""
    launch_failure: Failure | None = None
    """Set while the part of the target that has no instance is known to have failed."""
    gpu_label: str = ""
    """The node label that names the kind of GPU."""
    identity_labels: tuple[str, ...] = ()
    """Node labels that differ between groups which are otherwise alike. Balancing ignores them."""

    withdraws_while_paused: bool = False
    """The scale-down pause does not come from an operator, so failed machines and requests are still withdrawn."""
    lifecycle: Lifecycle = Lifecycle()
    """See `autoscaler.model.lifecycle.read_lifecycle`, which reads it from annotations or tags."""

    def counted(self) -> set[str]:
        """The ids of the instances that count in the target."""
        return {instance.id for instance in self.instances if instance.state is not InstanceState.DELETING}

    def unfilled(self, target: int) -> int:
        """The number of replicas in this target that have no instance yet."""
        return max(0, target - len(self.counted()))
