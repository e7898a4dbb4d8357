"""The scheduler's DynamicResources filter."""

import re
from collections import defaultdict
from collections.abc import Iterable

from autoscaler.model.devices import DeviceRequest
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.model.units import PODS
from autoscaler.scheduling.devices.allocations import Claims, requests_of
from autoscaler.scheduling.devices.allocator import is_available
from autoscaler.scheduling.devices.needs import MAX_CONSUMERS, DeviceNeeds
from autoscaler.scheduling.masks import Mask, members, union
from autoscaler.scheduling.rule import CapacityRule, Obstacles
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

_MAX_SELECTOR_TEXT = 200
_DEVICE_FIELD = re.compile(r"""device\.(?:attributes|capacity)\[[^\]]*\]\.|device\.""")


class DeviceRule(CapacityRule):
    """Allocated claims must be in a node's reach, and all others must find devices there together."""

    def __init__(self, simulation: SimulatedCluster, needs: DeviceNeeds) -> None:
        self._simulation, self._allocations, self._needs = simulation, simulation.devices, needs
        self.recount()

    def recount(self) -> None:
        allocations, nodes = self._allocations, self._simulation.nodes
        self._limits: list[tuple[Reason, Mask]] = [(self._needs.unusable, 0)] if self._needs.unusable else []
        unallocated = []
        for need in self._needs.claims:
            simulated = allocations.shared.get(need.name)
            if need.node_terms is not None:
                reason = Reason(ReasonCode.RESOURCE_CLAIM_ELSEWHERE, f"{need.name}: {describe_terms(need.node_terms)}")
                self._limits.append((reason, nodes.matching(need.node_terms)))
            elif simulated:
                self._limits.append(
                    (Reason(ReasonCode.RESOURCE_CLAIM_ELSEWHERE, need.name), allocations.reach(simulated))
                )
            elif need.spec.requests:
                unallocated.append(need)
            if need.consumers + (simulated.consumers if simulated else 0) >= MAX_CONSUMERS:
                full = f"{need.name} has {MAX_CONSUMERS} consumers already"
                self._limits.append((Reason(ReasonCode.RESOURCE_CLAIM_UNUSABLE, full), 0))
        self._unallocated = unallocated
        self.allowed = union(
            part & allocations.feasible(claims) if claims else part for claims, part in self._variants()
        )
        for _, reach in self._limits:
            self.allowed &= reach
        self.one_at_a_time = any(need.name for need in self._needs.claims) or bool(
            allocations.networks(tuple(need.spec for need in unallocated))
        )

    def _claims_on(self, index: int) -> Claims:
        allocatable = self._simulation.nodes[index].allocatable
        return tuple(need.spec for need in self._unallocated if need.applies_on(allocatable))

    def _variants(self) -> Iterable[tuple[Claims, Mask]]:
        """The claims to allocate, with the nodes on which they are. Only extended resources make nodes differ."""
        if not any(need.extended_resource for need in self._unallocated):
            return [(tuple(need.spec for need in self._unallocated), -1)]
        variants: defaultdict[Claims, Mask] = defaultdict(int)
        for index in range(len(self._simulation.nodes)):
            variants[self._claims_on(index)] |= 1 << index
        return variants.items()

    def capacity(self, index: int) -> float:
        most = 1 if self.one_at_a_time else max(1, int(self._simulation.free(PODS)[index]))
        return max(1, self._allocations.copies(self._claims_on(index), index, most))

    def explain(self, refused: Mask) -> Obstacles:
        for reason, reach in self._limits:
            if part := refused & ~reach:
                yield reason, part
                refused ^= part
        by_reason: defaultdict[Reason, Mask] = defaultdict(int)
        for index in members(refused):
            by_reason[self._why_not(index)] |= 1 << index
        yield from by_reason.items()

    def _why_not(self, index: int) -> Reason:
        allocations, claims = self._allocations, self._claims_on(index)
        if allocations.budgets[claims].is_spent:
            return Reason(ReasonCode.UNMODELLED, "claims with too many combinations of devices")
        for request in requests_of(claims):
            for devices in allocations.visible(claims, index):
                if error := allocations.matcher.select(request, devices).error:
                    return Reason(ReasonCode.DEVICE_SELECTOR, f"request {request.name}: {error}")
        candidates, usage = allocations.candidates(claims, index), allocations.usage(claims, index)

        def shortage(request: DeviceRequest) -> Reason | None:
            devices = candidates(request)
            need = request.count or len(devices) or 1
            have = sum(is_available(request, device, usage) for device in devices)
            return Reason(ReasonCode.INSUFFICIENT_DEVICES, self._describe(request), need, have) if have < need else None

        for alternatives in (one for claim in claims for one in claim.requests):
            shortages = [reason for request in alternatives if (reason := shortage(request))]
            if len(shortages) == len(alternatives):
                return shortages[-1]
        attributes = sorted({one.attribute for claim in claims for one in claim.constraints})
        if attributes:
            return Reason(ReasonCode.DEVICE_CONSTRAINT, ", ".join(attributes))
        return Reason(ReasonCode.DEVICES_TOGETHER, ", ".join(dict.fromkeys(one.name for one in requests_of(claims))))

    def _describe(self, request: DeviceRequest) -> str:
        """Its class and its own selectors, such as: gpu with memory.isGreaterThan(quantity('40Gi'))."""
        device_class = self._simulation.cluster.dynamic_resources.classes[request.device_class]
        own = " && ".join(request.selectors[len(device_class.selectors) :])
        text = " ".join(_DEVICE_FIELD.sub("", own).split())[:_MAX_SELECTOR_TEXT]
        return f"{request.device_class} with {text}" if text else request.device_class
