"""The kinds of resource.k8s.io/v1: the fields that are decoded of each, and their conversion to the model."""

import sys
from collections.abc import Iterator

from autoscaler.cluster import wire
from autoscaler.cluster.selectors import node_terms
from autoscaler.cluster.sharing import shared
from autoscaler.cluster.wire import Wire
from autoscaler.model import devices
from autoscaler.model.devices import qualified
from autoscaler.model.selectors import NodeTerms
from autoscaler.model.units import parse_thousandths
from autoscaler.model.value import Value

GROUP = "resource.k8s.io"


class _Cel(Wire, frozen=True):
    expression: str = ""


class _Selector(Wire, frozen=True):
    cel: _Cel = _Cel()


def _expressions(selectors: tuple[_Selector, ...] | None) -> tuple[str, ...]:
    return tuple(one.cel.expression for one in selectors or ())


class _ClassSpec(Wire, frozen=True):
    selectors: tuple[_Selector, ...] | None = None
    extended_resource_name: str = ""


class DeviceClass(wire.Object, frozen=True):
    spec: _ClassSpec = _ClassSpec()


def read_class(device_class: DeviceClass) -> devices.DeviceClass:
    return devices.DeviceClass(_expressions(device_class.spec.selectors), device_class.spec.extended_resource_name)


class _Request(Wire, frozen=True):
    """The fields of `exactly`, and of an alternative in `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] | None = None
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[devices.DeviceToleration, ...] | None = None
    capacity: wire.Requests = wire.Requests()


class _NamedRequest(Wire, frozen=True):
    name: str = ""
    exactly: _Request | None = None
    first_available: tuple[_Request, ...] | None = None


class _Constraint(Wire, frozen=True):
    requests: tuple[str, ...] | None = None
    match_attribute: str = ""
    distinct_attribute: str = ""


class _DeviceClaim(Wire, frozen=True):
    requests: tuple[_NamedRequest, ...] | None = None
    constraints: tuple[_Constraint, ...] | None = None


class _ClaimSpec(Wire, frozen=True):
    devices: _DeviceClaim = _DeviceClaim()


class _Result(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: wire.Quantities | None = None


class _Results(Wire, frozen=True):
    results: tuple[_Result, ...] | None = None


class _Allocation(Wire, frozen=True):
    devices: _Results = _Results()
    node_selector: wire.NodeSelector | None = None


class _Consumer(Wire, frozen=True):
    uid: str = ""


class _ClaimStatus(Wire, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] | None = None


class Claim(wire.Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


class _TemplateSpec(Wire, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class ClaimTemplate(wire.Object, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


def read_claim(claim: Claim) -> devices.ResourceClaim:
    allocation = claim.status.allocation
    results = (allocation.devices.results if allocation else None) or ()
    return devices.ResourceClaim(
        _read_spec(claim.spec.devices),
        node_terms(allocation.node_selector) if allocation else None,
        tuple(_allocated_device(one) for one in results if not one.admin_access),
        tuple(one.uid for one in claim.status.reserved_for or ()),
        deleting=claim.metadata.deletion_timestamp is not None,
    )


def read_template(template: ClaimTemplate) -> devices.ClaimSpec:
    return _read_spec(template.spec.spec.devices)


def _allocated_device(result: _Result) -> devices.AllocatedDevice:
    consumed = (result.consumed_capacity or {}).items()
    return devices.AllocatedDevice(
        devices.Device(result.driver, result.device, result.pool).id,
        tuple((qualified(name, result.driver), parse_thousandths(text)) for name, text in consumed),
    )


_shared_spec = shared(devices.ClaimSpec)


def _read_spec(claim: _DeviceClaim) -> devices.ClaimSpec:
    given = [dict(_alternatives(request)) for request in claim.requests or ()]
    constraints = tuple(
        devices.DeviceConstraint(
            one.match_attribute or one.distinct_attribute, one.requests or (), bool(one.distinct_attribute)
        )
        for one in claim.constraints or ()
    )
    # A later Kubernetes may add kinds of request, allocation mode and constraint.
    unmodelled = ""
    if not all(given) or any(not _is_known(one) for alternatives in given for one in alternatives.values()):
        unmodelled = "an unknown kind of device request"
    elif not all(one.attribute for one in constraints):
        unmodelled = "an unknown kind of device constraint"
    requests = tuple(tuple(_read_request(*item) for item in alternatives.items()) for alternatives in given)
    return _shared_spec(requests, constraints, unmodelled)


def _is_known(request: _Request) -> bool:
    return request.allocation_mode == "All" or (request.allocation_mode == "ExactCount" and request.count > 0)


def _alternatives(request: _NamedRequest) -> Iterator[tuple[str, _Request]]:
    if request.exactly:
        yield request.name, request.exactly
    for one in request.first_available or ():
        yield f"{request.name}/{one.name}", one


def _read_request(name: str, request: _Request) -> devices.DeviceRequest:
    return devices.DeviceRequest(
        name,
        request.device_class_name,
        _expressions(request.selectors),
        None if request.allocation_mode == "All" else request.count,
        request.admin_access,
        request.tolerations or (),
        tuple((key, parse_thousandths(text)) for key, text in sorted((request.capacity.requests or {}).items())),
    )


class _Attribute(Wire, frozen=True, rename={"integer": "int", "boolean": "bool"}):
    integer: int | None = None
    boolean: bool | None = None
    string: str | None = None
    version: str | None = None

    @property
    def value(self) -> devices.Attribute | None:
        if self.version is not None:
            return devices.Version(self.version)
        return next((one for one in (self.integer, self.boolean, self.string) if one is not None), None)


class _Range(Wire, frozen=True):
    min: wire.Quantity = 0
    max: wire.Quantity | None = None
    step: wire.Quantity = 0


class _Policy(Wire, frozen=True):
    default: wire.Quantity | None = None
    valid_values: tuple[wire.Quantity, ...] | None = None
    valid_range: _Range = _Range()


class _Amount(Wire, frozen=True):
    value: wire.Quantity = 0
    request_policy: _Policy = _Policy()


class _CounterSet(Wire, frozen=True):
    """The set itself, which has a `name`, or a device's use of it, which names it as `counterSet`."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] | None = None


class _Reachable(Wire, frozen=True):
    node_name: str = ""
    node_selector: wire.NodeSelector | None = None
    all_nodes: bool = False


class _Device(_Reachable, frozen=True):
    name: str = ""
    attributes: dict[str, _Attribute] | None = None
    capacity: dict[str, _Amount] | None = None
    consumes_counters: tuple[_CounterSet, ...] | None = None
    taints: tuple[devices.DeviceTaint, ...] | None = None
    allow_multiple_allocations: bool = False


class _Pool(Wire, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(_Reachable, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    devices: tuple[_Device, ...] | None = None
    per_device_node_selection: bool = False
    shared_counters: tuple[_CounterSet, ...] | None = None


class Slice(wire.Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()


Reach = str | NodeTerms
"""The name of a device's node, or which nodes reach it."""


class PoolSlice(Value, frozen=True):
    """A ResourceSlice. Its devices lack the totals of their counters, which may be in another slice."""

    pool: tuple[str, str]
    """The driver and the name."""
    generation: int
    slice_count: int
    devices: tuple[tuple[Reach, devices.Device], ...]
    counters: dict[str, int]


def read_slice(resource_slice: Slice) -> PoolSlice:
    spec = resource_slice.spec
    reaches = ((_reach(one if spec.per_device_node_selection else spec), one) for one in spec.devices or ())
    return PoolSlice(
        (spec.driver, spec.pool.name),
        spec.pool.generation,
        spec.pool.resource_slice_count,
        tuple((reach, _read_device(spec, one)) for reach, one in reaches),
        _counters(spec.shared_counters),
    )


def _reach(given: _Reachable) -> Reach:
    return given.node_name or (node_terms(given.node_selector) if given.all_nodes or given.node_selector else ())


def _counters(sets: tuple[_CounterSet, ...] | None) -> dict[str, int]:
    return {
        f"{one.name or one.counter_set}/{name}": parse_thousandths(counter.value)
        for one in sets or ()
        for name, counter in (one.counters or {}).items()
    }


def _read_device(spec: _SliceSpec, device: _Device) -> devices.Device:
    def full_name(name: str) -> str:
        return sys.intern(qualified(name, spec.driver))

    attributes = {full_name(name): one.value for name, one in (device.attributes or {}).items()}
    return devices.Device(
        spec.driver,
        device.name,
        spec.pool.name,
        tuple((name, value) for name, value in sorted(attributes.items()) if value is not None),
        tuple(_read_capacity(full_name(name), one) for name, one in (device.capacity or {}).items()),
        tuple(devices.CounterUse(name, amount, 0) for name, amount in _counters(device.consumes_counters).items()),
        tuple(one for one in device.taints or () if one.effect in ("NoSchedule", "NoExecute")),
        device.allow_multiple_allocations,
    )


def _read_capacity(name: str, capacity: _Amount) -> devices.Capacity:
    policy, limits = capacity.request_policy, capacity.request_policy.valid_range
    return devices.Capacity(
        name,
        parse_thousandths(capacity.value),
        None if policy.default is None else parse_thousandths(policy.default),
        tuple(sorted(map(parse_thousandths, policy.valid_values or ()))),
        parse_thousandths(limits.min),
        None if limits.max is None else parse_thousandths(limits.max),
        parse_thousandths(limits.step),
    )
