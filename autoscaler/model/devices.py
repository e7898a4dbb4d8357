"""Dynamic Resource Allocation: the devices that drivers publish, and the ResourceClaims that ask for them.

Quantities are in thousandths. The names of attributes and capacities always include their domain.
"""

from collections.abc import Iterable, Mapping

from autoscaler.model.selectors import EVERYWHERE, NodeTerms
from autoscaler.model.units import parse_thousandths
from autoscaler.model.value import Value

MAX_DECLARED_DEVICES = 1024


class Version(Value, frozen=True):
    """An attribute that is a semantic version."""

    version: str


Attribute = bool | int | str | Version


class Capacity(Value, frozen=True):
    """One capacity of a device. All fields after `value` are the request policy of a shareable device."""

    name: str
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    min: int = 0
    max: int | None = None
    step: int = 0


class CounterUse(Value, frozen=True):
    """What a partition takes from one of its pool's shared counters, and how much that counter has in all."""

    name: str
    amount: int
    total: int


class DeviceTaint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class DeviceToleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: DeviceTaint) -> bool:
        applies = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return applies and (self.operator == "Exists" or self.value == taint.value)


class Device(Value, frozen=True, cache_hash=True):
    driver: str
    name: str = ""
    pool: str = ""
    attributes: tuple[tuple[str, Attribute], ...] = ()
    capacity: tuple[Capacity, ...] = ()
    counters: tuple[CounterUse, ...] = ()
    taints: tuple[DeviceTaint, ...] = ()
    shareable: bool = False
    """Several claims may each consume a part of its capacity."""
    pool_incomplete: bool = False
    """The driver has yet to publish some slices of its pool."""

    @property
    def id(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"

    @property
    def whole(self) -> str:
        """Names the physical device. The partitions of one share a counter set."""
        return f"{self.driver}/{self.pool} {self.counters[0].name.partition('/')[0]}" if self.counters else self.id

    def attribute(self, name: str) -> Attribute | None:
        return next((value for key, value in self.attributes if key == name), None)


class DeviceRequest(Value, frozen=True, cache_hash=True):
    """A request for `exactly` some devices, or one alternative of `firstAvailable`, named request/alternative."""

    name: str
    device_class: str
    selectors: tuple[str, ...] = ()
    """CEL expressions."""
    count: int | None = 1
    """None for all the devices that match."""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: tuple[tuple[str, int], ...] = ()
    """As written, so a name may lack its domain."""


class DeviceConstraint(Value, frozen=True):
    """The devices of these requests, or of all if it names none, have the same value of an attribute."""

    attribute: str
    requests: tuple[str, ...] = ()
    distinct: bool = False
    """They all have different values instead."""

    def covers(self, request: DeviceRequest) -> bool:
        return not self.requests or request.name in self.requests or request.name.partition("/")[0] in self.requests


class ClaimSpec(Value, frozen=True, cache_hash=True, weakref=True, gc=True):
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    """Each is a list of alternatives, in order of preference."""
    constraints: tuple[DeviceConstraint, ...] = ()
    unmodelled: str = ""
    """Names something in it that Nodetide cannot simulate."""

    @property
    def least_devices(self) -> int:
        """The fewest devices that such a claim takes away from others."""
        return sum(min(one.count or 1 for one in some) for some in self.requests if some and not some[0].admin_access)


class AllocatedDevice(Value, frozen=True):
    id: str
    consumed: tuple[tuple[str, int], ...] = ()
    """Its share of each capacity of a shareable device."""


class ResourceClaim(Value, frozen=True):
    spec: ClaimSpec
    node_terms: NodeTerms | None = None
    """The nodes that reach its devices. None until it is allocated."""
    devices: tuple[AllocatedDevice, ...] = ()
    """Without those that it has for admin access, which stay free for others."""
    reserved_for: tuple[str, ...] = ()
    """The UIDs of its consumers."""
    deleting: bool = False


class PodClaim(Value, frozen=True):
    """An entry of a pod's `resourceClaims`. Both fields are namespace/name, or empty."""

    claim: str = ""
    """Empty until a claim has been generated from the template."""
    template: str = ""


class DeviceClass(Value, frozen=True):
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""


class NetworkDevices(Value, frozen=True):
    """Devices that are not local to one node."""

    devices: tuple[Device, ...]
    node_terms: NodeTerms = EVERYWHERE


class DynamicResources(Value, frozen=True):
    """All of it but the devices that are local to a node, which are in `Node.devices`."""

    classes: Mapping[str, DeviceClass] = {}
    claims: Mapping[str, ResourceClaim] = {}
    templates: Mapping[str, ClaimSpec] = {}
    network: tuple[NetworkDevices, ...] = ()
    allocated: Mapping[str, tuple[AllocatedDevice, ...]] = {}
    """By device id: the allocations that hold it."""
    unreadable: str = ""
    """Names a kind that cannot be listed, without which no claim can be simulated."""
    extended_resources: Mapping[str, str] = {}
    """The DeviceClass that provides each, by the resource's name."""


def qualified(name: str, driver: str) -> str:
    """A name without a domain is in the driver's."""
    return name if "/" in name else f"{driver}/{name}"


def declared_devices(
    driver: str,
    count: int,
    attributes: Mapping[str, Attribute] | None = None,
    capacity: Mapping[str, str | float] | None = None,
    prefix: str = "gpu",
) -> tuple[Device, ...]:
    """Alike devices for a `NodeTemplate`. Sets of one driver need different prefixes. Raises ValueError."""
    if not 0 <= count <= MAX_DECLARED_DEVICES:
        raise ValueError(f"{count} is no number of devices from 0 to {MAX_DECLARED_DEVICES}")
    named = {qualified(name, driver): value for name, value in (attributes or {}).items()}
    amounts = {qualified(name, driver): parse_thousandths(text) for name, text in (capacity or {}).items()}
    capacities = tuple(Capacity(*item) for item in sorted(amounts.items()))
    return tuple(Device(driver, f"{prefix}-{n}", "", tuple(sorted(named.items())), capacities) for n in range(count))


def is_gpu(device: Device) -> bool:
    """GPU drivers say so in their names: gpu.nvidia.com, gpu.amd.com, gpu.intel.com."""
    return "gpu" in device.driver


def count_gpus(devices: Iterable[Device]) -> int:
    return len({device.whole for device in devices if is_gpu(device)})
