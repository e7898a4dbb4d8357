"""Nodes that exist, and templates of nodes that could."""

from collections.abc import Mapping

from autoscaler.model.devices import Device, count_gpus
from autoscaler.model.units import GPU_RESOURCES, Resources, gpu_count
from autoscaler.model.value import Value

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
BETA_LABELS = {
    ZONE: "failure-domain.beta.kubernetes.io/zone",
    REGION: "failure-domain.beta.kubernetes.io/region",
    INSTANCE_TYPE: "beta.kubernetes.io/instance-type",
    ARCH: "beta.kubernetes.io/arch",
    OS: "beta.kubernetes.io/os",
}

UPSTREAM = "cluster-autoscaler.kubernetes.io/"
"""The prefix of the Cluster Autoscaler's annotations."""

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
DELETION_TAINT = "ToBeDeletedByClusterAutoscaler"
CANDIDATE_TAINT = "DeletionCandidateOfClusterAutoscaler"
AVOID_TAINT = "nodetide.io/avoid"
"""A PreferNoSchedule taint on a node that should empty by itself."""
CORDON_TAINT = "node.kubernetes.io/unschedulable"
SIMULATED_NOTICE = "nodetide.io/interruption"
"""The taint with which the generic simulated cloud announces that it will take a machine back."""

# Our annotations. They are kept on the Node, so that a new leader can carry on from them.
UNNEEDED_SINCE = "nodetide.io/unneeded-since"
REMOVING = "nodetide.io/removing-since"
CORDONED = "nodetide.io/cordoned"
MARKED_BY = "nodetide.io/marked-by"


class Taint(Value, frozen=True, order=True, cache_hash=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class NodeTemplate(Value, frozen=True):
    """What a new node of a group looks like. Amounts are in the units of `autoscaler.model.units`."""

    capacity: Resources
    allocatable: Resources
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    attach_limits: Mapping[str, int] = {}
    """The most volumes that each CSI driver attaches to one node."""
    devices: tuple[Device, ...] = ()
    """What its DRA drivers will publish. `autoscaler.model.devices.declared_devices` makes them."""


class Node(Value, frozen=True):
    name: str
    capacity: Resources
    allocatable: Resources
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    annotations: Mapping[str, str] = {}
    """Only the annotations that autoscaling reads."""
    uid: str = ""
    provider_id: str = ""
    created: float = 0.0
    ready: bool = True
    cordoned: bool = False
    deleting: bool = False
    suspended: bool = False
    """The machine was suspended on purpose, so being unready is not a fault."""
    notice: str = ""
    """The type of a condition which announces that the cloud is about to end the machine."""
    devices: tuple[Device, ...] = ()
    """From the ResourceSlices that are local to it."""

    def taint(self, key: str) -> Taint | None:
        return next((taint for taint in self.taints if taint.key == key), None)


def capacity_with_gpus(node: Node | NodeTemplate) -> Resources:
    """The capacity, with the GPUs that only DRA lists as if a device plugin did: for prices and limits."""
    return _with_gpus(node.capacity, node.devices)


def allocatable_with_gpus(node: Node | NodeTemplate) -> Resources:
    return _with_gpus(node.allocatable, node.devices)


def _with_gpus(resources: Resources, devices: tuple[Device, ...]) -> Resources:
    gpus = count_gpus(devices) if devices and not gpu_count(resources) else 0
    return {**resources, GPU_RESOURCES[0]: gpus} if gpus else resources
