"""How the simulated clouds differ: ids, labels, failures and delays.

Provider ids have the real shape, but their own scheme and parts that no real account has. So a real cloud's controller
in the same cluster never mistakes a simulated machine for one of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from autoscaler.model.nodes import SIMULATED_NOTICE


class FailureMode(Enum):
    GAP = auto()
    """The target rises but no instance appears, and the group reports why. The cloud retries by itself."""
    FAILED_INSTANCE = auto()
    REJECTION = auto()
    """The resize itself is refused."""


@dataclass(frozen=True)
class Shortage:
    code: str
    mode: FailureMode


@dataclass(frozen=True)
class Delays:
    """A cloud's delays, in seconds. The values are plausible, and not measured."""

    call: float
    boot: float
    failure: float
    shutdown: float


@dataclass(frozen=True)
class Flavour:
    """One cloud's conventions. Format strings may use `name` and `zone`, and `provider_id` may also use `serial`."""

    group_id: str
    provider_id: str
    zone: str
    region: str
    """A pattern whose first group is the region of a zone."""
    gpu_label: str
    notice_taint: str
    """The key of the taint which announces that a machine will be taken back."""
    stock_out: Shortage
    over_quota: Shortage
    delays: Delays
    identity_labels: Mapping[str, str] = field(default_factory=dict)


_UP_TO_LAST_DASH = r"(.+)-[^-]+"

FLAVOURS = {
    "generic": Flavour(
        group_id="{name}",
        provider_id="simulated:///{name}/{serial}",
        zone="simulated-a",
        region=_UP_TO_LAST_DASH,
        gpu_label="nodetide.io/accelerator",
        notice_taint=SIMULATED_NOTICE,
        stock_out=Shortage("OutOfStock", FailureMode.GAP),
        over_quota=Shortage("QuotaExceeded", FailureMode.GAP),
        delays=Delays(call=0, boot=3, failure=1, shutdown=1),
    ),
    "aws": Flavour(
        group_id="{name}",
        provider_id="simulated-aws:///{zone}/i-sim{serial:014x}",
        zone="us-east-1a",
        region=r"(.+)[a-z]",
        gpu_label="k8s.amazonaws.com/accelerator",
        notice_taint="aws-node-termination-handler/spot-itn",
        stock_out=Shortage("InsufficientInstanceCapacity", FailureMode.GAP),
        over_quota=Shortage("VcpuLimitExceeded", FailureMode.GAP),
        delays=Delays(call=0.2, boot=60, failure=10, shutdown=30),
        identity_labels={"eks.amazonaws.com/nodegroup": "{name}", "topology.ebs.csi.aws.com/zone": "{zone}"},
    ),
    "gce": Flavour(
        group_id="https://www.googleapis.com/compute/v1/projects/sim/zones/{zone}/instanceGroups/{name}",
        provider_id="simulated-gce://sim/{zone}/{name}-{serial:04x}",
        zone="us-central1-a",
        region=_UP_TO_LAST_DASH,
        gpu_label="cloud.google.com/gke-accelerator",
        notice_taint="cloud.google.com/impending-node-termination",
        stock_out=Shortage("ZONE_RESOURCE_POOL_EXHAUSTED", FailureMode.FAILED_INSTANCE),
        over_quota=Shortage("QUOTA_EXCEEDED", FailureMode.FAILED_INSTANCE),
        delays=Delays(call=1, boot=45, failure=15, shutdown=45),
        identity_labels={"cloud.google.com/gke-nodepool": "{name}", "topology.gke.io/zone": "{zone}"},
    ),
    "azure": Flavour(
        group_id="{name}",
        provider_id="simulated-azure:///subscriptions/simulated/resourceGroups/simulated"
        "/providers/Microsoft.Compute/virtualMachineScaleSets/{name}/virtualMachines/{serial}",
        zone="eastus-1",
        region=_UP_TO_LAST_DASH,
        gpu_label="kubernetes.azure.com/accelerator",
        notice_taint="aks-node-termination-handler/preempt",
        stock_out=Shortage("ZonalAllocationFailed", FailureMode.FAILED_INSTANCE),
        over_quota=Shortage("OperationNotAllowed", FailureMode.REJECTION),
        delays=Delays(call=1, boot=90, failure=30, shutdown=60),
        identity_labels={
            "agentpool": "{name}",
            "kubernetes.azure.com/agentpool": "{name}",
            "topology.disk.csi.azure.com/zone": "{zone}",
        },
    ),
}
