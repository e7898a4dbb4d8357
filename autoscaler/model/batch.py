"""Requests for capacity ahead of the pods: ProvisioningRequests and CapacityBuffers."""

from collections.abc import Mapping

from autoscaler.model.pods import Pod
from autoscaler.model.quota import Flavor, Queue
from autoscaler.model.references import Ref
from autoscaler.model.selectors import Selector
from autoscaler.model.units import Resources
from autoscaler.model.value import Value


class Condition(Value, frozen=True):
    holds: bool
    reason: str
    message: str
    since: float = 0.0


class ObjectStatus(Value, frozen=True):
    version: str
    """The resource version of its object."""
    conditions: Mapping[str, Condition]
    stored: bytes
    """All of it as JSON, so that a write keeps what we do not know."""

    def holds(self, condition: str) -> bool:
        return condition in self.conditions and self.conditions[condition].holds


class ProvisioningRequest(Value, frozen=True):
    """A ProvisioningRequest."""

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
        """When it failed or its booking expired."""
        ends = (self.status.conditions[name].since for name in ("Failed", "BookingExpired") if self.status.holds(name))
        return max(ends, default=None)


class BufferSize(Value, frozen=True):
    """What a buffer's spec comes to."""

    replicas: int
    template: str = ""
    template_generation: int = 0


class CapacityBuffer(Value, frozen=True):
    """A CapacityBuffer of the active strategy."""

    ref: Ref
    status: ObjectStatus
    created: float
    source: tuple[str, str]
    """The kind, and the namespace/name, of what gives its pods their shape."""
    replicas: int | None
    percentage: int | None
    limits: Resources
    extent: BufferSize | None
    """As its status has it."""


class PodSource(Value, frozen=True):
    """A PodTemplate, or a workload that has one."""

    pod: Pod
    generation: int = 0
    replicas: int = 0
    scopes: Mapping[str, str] = {}
    """The scopes of ResourceQuotas that its pods are in, as labels."""


class ResourceQuota(Value, frozen=True):
    namespace: str
    name: str
    scopes: Selector
    left: Resources
    """What more the pods in its scopes may request."""


class Batch(Value, frozen=True):
    """What the batch features read of the cluster. All of it is empty while they are off."""

    cluster_queues: Mapping[str, Queue] = {}
    cohorts: Mapping[str, Queue] = {}
    flavors: Mapping[str, Flavor] = {}
    requests: Mapping[str, ProvisioningRequest] = {}
    buffers: Mapping[str, CapacityBuffer] = {}
    pod_sources: Mapping[tuple[str, str], PodSource] = {}
    """By kind and namespace/name."""
    resource_quotas: Mapping[str, ResourceQuota] = {}
    consumers: Mapping[str, Mapping[tuple[tuple[str, int], ...], int]] = {}
    """For each request, how many of its pods have a node and are not terminating, by what they request."""


class SetStatus(Value, frozen=True):
    ref: Ref
    before: ObjectStatus
    conditions: Mapping[str, Condition]
    """Those that change."""
    extent: BufferSize | None = None


class DeleteRequest(Value, frozen=True):
    """Deletes a request that ended long ago."""

    ref: Ref
    before: ObjectStatus


class Reservation(Value, frozen=True):
    """What a gang has bought of one group."""

    floor: int
    """The group's size without it."""
    since: float


class Retry(Value, frozen=True):
    """The back-off of a refused request."""

    at: float
    wait: float
    refusal: Condition
    room: tuple[int, ...] = ()
    """For each pod set, how many pods there was room for at the last estimate."""
