"""Requests for capacity ahead of the pods: ProvisioningRequests and CapacityBuffers."""

from collections.abc import Mapping

from autoscaler.model.pods import Pod
from autoscaler.model.quota import Flavor, Queue
from autoscaler.model.references import Ref
from autoscaler.model.selectors import Selector
from autoscaler.model.units import Resources
from autoscaler.model.value import Value

ACTIVE_ANNOTATION = "nodetide.io/active"


class Condition(Value, frozen=True):
    holds: bool
    reason: str
    message: str
    since: float = 0.0


class ObjectStatus(Value, frozen=True):
    version: str
    """The resourceVersion of the object that has this status."""
    conditions: Mapping[str, Condition]
    stored: bytes
    """The whole status as JSON, so that a write keeps the fields that we do not know."""

    def holds(self, condition: str) -> bool:
        return condition in self.conditions and self.conditions[condition].holds


class ProvisioningRequest(Value, frozen=True):
    ref: Ref
    status: ObjectStatus
    created: float
    provisioning_class: str
    pod_sets: tuple[tuple[str, int], ...]
    """The name of a PodTemplate, and a count."""
    no_retry: bool = False
    instance: str = ""

    @property
    def ended_at(self) -> float | None:
        """When the request failed or its booking expired. None if neither has happened."""
        ends = (self.status.conditions[name].since for name in ("Failed", "BookingExpired") if self.status.holds(name))
        return max(ends, default=None)


class BufferSize(Value, frozen=True):
    """The number of pods that a CapacityBuffer's spec works out to, and their PodTemplate."""

    replicas: int
    template: str = ""
    template_generation: int = 0


class CapacityBuffer(Value, frozen=True):
    """A CapacityBuffer of the active strategy."""

    ref: Ref
    status: ObjectStatus
    created: float
    source: tuple[str, str]
    """The kind and namespace/name of the object that holds the buffer's pod template."""
    replicas: int | None
    percentage: int | None
    limits: Resources
    buffer_size: BufferSize | None
    """The size that the buffer's status records."""
    active: str = ""
    """The time windows in which the buffer keeps room, as its annotation gives them. Empty means always."""


class PodSource(Value, frozen=True):
    """A PodTemplate, or a workload that has one."""

    pod: Pod
    generation: int = 0
    replicas: int = 0
    scopes: Mapping[str, str] = {}
    """The ResourceQuota scopes that the pods fall under, written as labels so that a selector can match them."""


class ResourceQuota(Value, frozen=True):
    namespace: str
    name: str
    scopes: Selector
    left: Resources
    """How much more the pods in the quota's scopes may request."""


class Batch(Value, frozen=True):
    """The cluster objects that Kueue quota, requests and buffers need. Empty while those features are off."""

    cluster_queues: Mapping[str, Queue] = {}
    cohorts: Mapping[str, Queue] = {}
    flavors: Mapping[str, Flavor] = {}
    requests: Mapping[str, ProvisioningRequest] = {}
    buffers: Mapping[str, CapacityBuffer] = {}
    pod_sources: Mapping[tuple[str, str], PodSource] = {}
    """By kind and namespace/name."""
    resource_quotas: Mapping[str, ResourceQuota] = {}
    consumers: Mapping[str, Mapping[tuple[tuple[str, int], ...], int]] = {}
    """For each ProvisioningRequest, the number of its bound, non-terminating pods, by their resource requests."""


class SetStatus(Value, frozen=True):
    ref: Ref
    before: ObjectStatus
    conditions: Mapping[str, Condition]
    """Only the conditions that change."""
    buffer_size: BufferSize | None = None


class DeleteRequest(Value, frozen=True):
    """Deletes a ProvisioningRequest that ended long ago."""

    ref: Ref
    before: ObjectStatus


class Reservation(Value, frozen=True):
    """The nodes that one group was scaled up by for a gang (an atomic ProvisioningRequest)."""

    floor: int
    """The group's size without the gang's nodes."""
    since: float


class Retry(Value, frozen=True):
    """The back-off of a refused ProvisioningRequest."""

    at: float
    wait: float
    refusal: Condition
    room: tuple[int, ...] = ()
    """For each pod set, how many pods there was room for at the last estimate."""
