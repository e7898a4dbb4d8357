"""Searches for devices that satisfy all the claims of one pod on one node, as the scheduler's allocator does.

It takes the first solution in the order of the claims, their requests and alternatives, and the node's devices.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from autoscaler.model.devices import ClaimSpec, Device, DeviceRequest
from autoscaler.scheduling.devices.matching import Devices, consumption

MAX_DEVICES_PER_CLAIM = 32
"""The API server's limit."""
MAX_STEPS = 30_000
"""Devices that the searches for one pod's claims may look at on all nodes together. The scheduler has a timeout."""
_ORDINARY_STEPS = {False: 256, True: 4096}
"""What one search may take without that counting, by whether it succeeds. Large clusters need many searches."""

Charge = tuple[str, int, int]
"""The name of something limited, the amount that is taken of it, and its total."""
Usage = dict[str, int]
"""The amounts that are taken, by those names."""
Candidates = Callable[[DeviceRequest], Devices]
"""Gives the devices that a request selects, whether or not they are in use."""


class Choice(NamedTuple):
    claim: int
    """Its position among the pod's claims."""
    request: DeviceRequest
    device: Device
    charges: Sequence[Charge]


class Budget:
    """The steps that are left for some claims. Once it is spent, they are not simulated any further."""

    def __init__(self) -> None:
        self.steps = MAX_STEPS

    @property
    def is_spent(self) -> bool:
        return self.steps <= 0


class _OutOfSteps(Exception):
    pass


def counter_charges(device: Device) -> list[Charge]:
    return [(f"{device.driver}/{device.pool} {one.name}", one.amount, one.total) for one in device.counters]


def charges_of(request: DeviceRequest, device: Device) -> list[Charge]:
    """What allocating the device takes: itself or shares of its capacities, and its pool's counters."""
    if device.shareable:
        shares = consumption(request, device) or ()
        charges = [(f"{device.id} {capacity.name}", amount, capacity.value) for capacity, amount in shares]
    else:
        charges = [(device.id, 1, 1)]
    return charges + counter_charges(device) if device.counters else charges


def charge(usage: Usage, charges: Sequence[Charge], step: int) -> None:
    for name, amount, _ in charges:
        usage[name] = usage.get(name, 0) + step * amount


def is_available(request: DeviceRequest, device: Device, usage: Mapping[str, int]) -> bool:
    """Admin access works on a device that is in use, but needs its share of a shareable one."""
    if device.taints and not all(any(one.tolerates(taint) for one in request.tolerations) for taint in device.taints):
        return False
    if not (device.shareable or device.counters):
        return request.admin_access or not usage.get(device.id)
    charges = counter_charges(device) if request.admin_access and not device.shareable else charges_of(request, device)
    return all(usage.get(name, 0) + amount <= total for name, amount, total in charges)


def allocate(claims: Sequence[ClaimSpec], candidates: Candidates, usage: Usage, budget: Budget) -> list[Choice] | None:
    search, found = _Search(claims, candidates, dict(usage), budget.steps + _ORDINARY_STEPS[False]), False
    with suppress(_OutOfSteps):
        found = not budget.is_spent and search.satisfy(0)
    budget.steps -= max(0, search.steps - _ORDINARY_STEPS[found])
    return search.chosen if found else None


class _Search:
    def __init__(self, claims: Sequence[ClaimSpec], candidates: Candidates, usage: Usage, max_steps: int) -> None:
        self._claims, self._candidates, self._usage = claims, candidates, usage
        self._requests = [(number, one) for number, claim in enumerate(claims) for one in claim.requests]
        self.steps, self._max_steps = 0, max_steps
        self.chosen: list[Choice] = []

    def satisfy(self, position: int) -> bool:
        """Allocates the requests from this one on."""
        if position == len(self._requests):
            return True
        if self.chosen and not self._may_succeed(position):
            return False
        claim, alternatives = self._requests[position]
        for request in alternatives:
            devices = self._candidates(request)
            count = len(devices) if request.count is None else request.count
            if not 0 < count <= MAX_DEVICES_PER_CLAIM - sum(one.claim == claim for one in self.chosen):
                continue
            free = [device for device in devices if is_available(request, device, self._usage)]
            for _ in self._combinations(claim, request, free, count):
                if self.satisfy(position + 1):
                    return True
        return False

    def _may_succeed(self, position: int) -> bool:
        """Whether enough devices are left for the remaining requests together. It cuts most hopeless searches short."""
        wanted, free = 0, set[str]()
        for _, alternatives in self._requests[position:]:
            usable = [
                [device for device in self._candidates(request) if is_available(request, device, self._usage)]
                for request in alternatives
            ]
            self._step(sum(map(len, usable)))
            counts = [one.count or 1 for one, some in zip(alternatives, usable, strict=True) if some]
            if not counts:
                return False
            if not (alternatives[0].admin_access or any(device.shareable for some in usable for device in some)):
                wanted += min(counts)
                free.update(device.id for some in usable for device in some)
        return wanted <= len(free)

    def _combinations(self, claim: int, request: DeviceRequest, devices: list[Device], count: int) -> Iterator[None]:
        """Yields with each valid set of `count` of the devices in `chosen`, and takes it out again afterwards."""
        if not count:
            yield
            return
        self._step(len(devices))
        allowed = [device for device in devices if self._is_allowed(claim, request, device)]
        for position in range(len(allowed) - count + 1):
            charges = charges_of(request, allowed[position])
            self.chosen.append(Choice(claim, request, allowed[position], charges))
            charge(self._usage, charges, 1)
            yield from self._combinations(claim, request, allowed[position + 1 :], count - 1)
            charge(self._usage, self.chosen.pop().charges, -1)

    def _step(self, devices: int) -> None:
        self.steps += devices + 1
        if self.steps > self._max_steps:
            raise _OutOfSteps

    def _is_allowed(self, claim: int, request: DeviceRequest, device: Device) -> bool:
        if device.counters and not is_available(request, device, self._usage):
            return False
        is_exclusive_admin = request.admin_access and not device.shareable
        if is_exclusive_admin and any(one.claim == claim and one.device is device for one in self.chosen):
            return False
        for constraint in self._claims[claim].constraints:
            if constraint.covers(request):
                if (value := device.attribute(constraint.attribute)) is None:
                    return False
                for other in self.chosen:
                    if other.claim == claim and constraint.covers(other.request):
                        theirs = other.device.attribute(constraint.attribute)
                        if (type(theirs) is type(value) and theirs == value) == constraint.distinct:
                            return False
        return True


def count_copies(claims: Sequence[ClaimSpec], candidates: Candidates, usage: Usage, budget: Budget, most: int) -> int:
    """How many pods that each have these claims can be allocated one after another, up to `most`."""
    if len(claims) == 1 and len(claims[0].requests) == 1 and not claims[0].constraints:
        # Nearly all claims are for some whole devices, which need only be counted.
        request, *others = claims[0].requests[0]
        devices = candidates(request)
        is_plain = not (others or request.admin_access or any(one.counters or one.shareable for one in devices))
        if is_plain and request.count and request.count <= MAX_DEVICES_PER_CLAIM:
            return min(most, sum(is_available(request, one, usage) for one in devices) // request.count)
    usage = dict(usage)
    for copies in range(most):
        if (chosen := allocate(claims, candidates, usage, budget)) is None:
            return copies
        if all(one.request.admin_access for one in chosen):
            break
        for one in chosen:
            charge(usage, () if one.request.admin_access else one.charges, 1)
    return most
