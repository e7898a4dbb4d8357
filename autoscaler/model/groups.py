"""Node groups, as a provider reports them."""

from enum import StrEnum

from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.value import Value

PRICE_ANNOTATION = "nodetide.io/hourly-price"
PAUSE_ANNOTATION = "nodetide.io/pause"
UNKNOWN_REVISION = "?"
"""The `template_revision` of a group whose template cannot be read just now. That is no edit of the group."""


class Pause(StrEnum):
    NONE = ""
    SCALE_DOWN = "scale-down"
    ALL = "all"

    @classmethod
    def parse(cls, text: str) -> "Pause":
        """Whoever mistypes an emergency brake still wants it to hold, so an unknown value stops scale-down."""
        text = text.strip().lower()
        return cls(text) if text in ("", "all") else cls.SCALE_DOWN


class InstanceState(StrEnum):
    CREATING = "creating"
    RUNNING = "running"
    FAILED = "failed"
    """Its launch failed. It still counts in the target, until `remove` names it."""
    DELETING = "deleting"
    """On its way out, and no longer counted in the target."""


class Failure(Value, frozen=True):
    code: str
    message: str = ""


class Instance(Value, frozen=True):
    """A machine. Its Node is the one with the same provider id or, failing that, the one named `node_name`."""

    id: str
    """What `remove` takes. It never changes, also not when the machine gets its provider id."""
    state: InstanceState = InstanceState.RUNNING
    provider_id: str = ""
    node_name: str = ""
    """Set only where the provider knows that the machine has joined as this Node."""
    failure: Failure | None = None
    removal_hold: str = ""
    """Like the group's, but for this instance alone."""
    holds_replica: bool = False
    """It is being deleted, yet fills a place in the target: no machine is made for that place until it is gone."""
    deleting_since: float = 0.0
    """When its deletion began, in Unix seconds. Without it, one that holds a replica is taken to be slow to go."""
    replaceable: bool = False
    """Its removal hold applies only while it works. If `remove` is shown it as failed, the provider replaces it."""


class GroupOptions(Value, frozen=True):
    """A group's own values for the settings of the same names. Times are in seconds."""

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
    """What the group declares. Planning corrects it by what the group's nodes turn out to be."""
    template_revision: str = ""
    """Changes whenever new machines may differ from older ones, even if `template` does not show how."""
    price: float | None = None
    """Of one node for an hour."""
    options: GroupOptions = GroupOptions()
    pause: Pause = Pause.NONE
    removal_hold: str = ""
    """Why `remove` could not end exactly the named nodes just now, such as a rollout. Nothing is drained meanwhile."""
    launch_failure: Failure | None = None
    """Set while the part of the target that has no instance is known to have failed."""
    gpu_label: str = ""
    """The node label that names the kind of GPU."""
    identity_labels: tuple[str, ...] = ()
    """Node labels that differ between groups which are otherwise alike. Balancing ignores them."""

    withdraws_while_paused: bool = False
    """Its scale-down pause is no operator's brake, so machines and requests that failed are still given up."""

    def counted(self) -> set[str]:
        """The ids of the instances that count in the target."""
        return {instance.id for instance in self.instances if instance.state is not InstanceState.DELETING}

    def unfilled(self, target: int) -> int:
        """How much of this target has no instance that counts."""
        return max(0, target - len(self.counted()))
