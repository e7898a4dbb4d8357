"""Requests for capacity ahead of the pods: ProvisioningRequests and CapacityBuffers."""

from collections.abc import Mapping

from autoscaler.model.pods import Pod
from autoscaler.model.quota import Flavor, Queue, Reverts
from autoscaler.model.references import Ref
from autoscaler.model.selectors import Selector
from autoscaler.model.units import Resources
from autoscaler.model.value import Value


class Condition(Value, frozen=True):
    holds: bool
    reason: str
    message: str
    since: float = 0.0


class Status(Value, frozen=True):
    version: str
    """The resource version of its object."""
    conditions: Mapping[str, Condition]
    stored: bytes
    """All of it as JSON, so that a write keeps what we do not know."""

    def holds(self, condition: str) -> bool:
        return condition in self.conditions and self.conditions[condition].holds


class Request(Value, frozen=True):
    """A ProvisioningRequest."""

    ref: Ref
    status: Status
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


class Extent(Value, frozen=True):
    """What a buffer's spec comes to."""

    replicas: int
    template: str = ""
    template_generation: int = 0


class Buffer(Value, frozen=True):
    """A CapacityBuffer of the active strategy."""

    ref: Ref
    status: Status
    created: float
    source: tuple[str, str]
    """The kind, and the namespace/name, of what gives its pods their shape."""
    replicas: int | None
    percentage: int | None
    limits: Resources
    extent: Extent | None
    """As its status has it."""


class Mould(Value, frozen=True):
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
    requests: Mapping[str, Request] = {}
    buffers: Mapping[str, Buffer] = {}
    moulds: Mapping[tuple[str, str], Mould] = {}
    """By kind and namespace/name."""
    resource_quotas: Mapping[str, ResourceQuota] = {}
    consumers: Mapping[str, Mapping[tuple[tuple[str, int], ...], int]] = {}
    """For each request, how many of its pods have a node and are not terminating, by what they request."""


class SetStatus(Value, frozen=True):
    ref: Ref
    before: Status
    conditions: Mapping[str, Condition]
    """Those that change."""
    extent: Extent | None = None


class Discard(Value, frozen=True):
    """Deletes a request that ended long ago."""

    ref: Ref
    before: Status


class Stake(Value, frozen=True):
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


class Memo(Value, frozen=True):
    """A result, and all that it was computed from."""

    inputs: object = None
    result: object = None


class BatchMemory(Value, frozen=True):
    gangs: Mapping[str, Mapping[str, Stake]] = {}
    """By the UID of each request whose nodes are on their way, and by group."""
    refunds: Mapping[str, Stake] = {}
    """By group: what withdrawn gangs have yet to give back."""
    # The rest does not outlast a restart.
    retries: Mapping[str, Retry] = {}
    reverts: Mapping[str, Reverts] = {}
    memos: Mapping[str, Memo] = {}
