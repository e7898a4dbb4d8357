"""What a pod's ResourceClaims ask of a node."""

from msgspec.structs import replace

from autoscaler.model.devices import ClaimSpec, DeviceRequest, DynamicResources, PodClaim, ResourceClaim
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import NODE_NAME, NodeTerms
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.model.units import Resources
from autoscaler.model.value import Value

MAX_CONSUMERS = 256
"""The most pods that the API server lets share one claim."""
MAX_REQUESTS = 64
"""Of all the claims of one pod."""


class ClaimNeed(Value, frozen=True, cache_hash=True):
    spec: ClaimSpec
    """Each request has the selectors of its DeviceClass before its own."""
    name: str = ""
    """Set for a claim that other pods may share, as namespace/name."""
    node_terms: NodeTerms | None = None
    """Set for a claim that is allocated already."""
    consumers: int = 0
    extended_resource: str = ""
    """Set for the claim that the scheduler makes for such a request, on a node where no device plugin offers it."""

    def applies_on(self, allocatable: Resources) -> bool:
        return not (self.extended_resource and allocatable.get(self.extended_resource))


class DeviceNeeds(Value, frozen=True, cache_hash=True):
    claims: tuple[ClaimNeed, ...] = ()
    unusable: Reason | None = None
    """Why no node would help."""

    @property
    def own_claims(self) -> list[ClaimSpec]:
        """Those that each such pod has for itself, on any node."""
        return [need.spec for need in self.claims if not (need.name or need.extended_resource)]

    @property
    def least_devices(self) -> int:
        """The fewest devices that each such pod takes for itself."""
        return sum(spec.least_devices for spec in self.own_claims)


NO_DEVICES = DeviceNeeds()


def needs_devices(pod: Pod, resources: DynamicResources) -> bool:
    extended = resources.extended_resources
    return bool(pod.resource_claims or (extended and any(name in extended for name, _ in pod.shape.requests)))


class NeedsResolver:
    def __init__(self, cluster: ClusterSnapshot) -> None:
        self._cluster, self._resources = cluster, cluster.dynamic_resources
        self._specs: dict[ClaimSpec, ClaimSpec | Reason] = {}
        self._by_pod: dict[int, tuple[Pod, DeviceNeeds]] = {}
        self._unique: dict[DeviceNeeds, DeviceNeeds] = {}

    def needs(self, pod: Pod) -> DeviceNeeds:
        """For a pod that is bound: what its replacement would need, once its node is drained."""
        if id(pod) not in self._by_pod:
            needs = self._resolve(pod)
            self._by_pod[id(pod)] = pod, self._unique.setdefault(needs, needs)
        return self._by_pod[id(pod)][1]

    def _resolve(self, pod: Pod) -> DeviceNeeds:
        if kind := self._resources.unreadable:
            return DeviceNeeds(unusable=Reason(ReasonCode.DEVICES_UNREADABLE, kind))
        claims = []
        for entry in pod.resource_claims:
            need = self._need(pod, entry)
            if isinstance(need, Reason):
                return DeviceNeeds(unusable=need)
            if not (need.name and need in claims):
                claims.append(need)
        for resource, count in pod.shape.requests if self._resources.extended_resources else ():
            if device_class := self._resources.extended_resources.get(resource):
                request = DeviceRequest(resource, device_class, self._resources.classes[device_class].selectors, count)
                claims.append(ClaimNeed(ClaimSpec(((request,),)), extended_resource=resource))
        if sum(len(one.spec.requests) for one in claims) > MAX_REQUESTS:
            return DeviceNeeds(unusable=Reason(ReasonCode.UNMODELLED, f"over {MAX_REQUESTS} device requests"))
        return DeviceNeeds(tuple(claims))

    def _need(self, pod: Pod, entry: PodClaim) -> ClaimNeed | Reason:
        claim = self._resources.claims.get(entry.claim)
        if entry.template and (pod.node or not claim):
            # A new pod gets a new claim. The Cluster Autoscaler's role cannot read templates, so the old claim will do.
            spec = self._resources.templates.get(entry.template) or (claim.spec if claim else None)
            return self._unallocated(spec) if spec else _unusable(f"template {entry.template} is not found")
        if claim is None or claim.deleting:
            return _unusable(f"{entry.claim} is {'being deleted' if claim else 'not found'}")
        if claim.node_terms is None or self._is_freed_by_drain(claim, pod):
            return self._unallocated(claim.spec, "" if entry.template else entry.claim)
        consumers = len(claim.reserved_for) - (pod.uid in claim.reserved_for)
        return ClaimNeed(ClaimSpec(), entry.claim, claim.node_terms, consumers)

    def _is_freed_by_drain(self, claim: ResourceClaim, pod: Pod) -> bool:
        """A claim is deallocated when its last consumer has gone."""
        info = self._cluster.node_infos.get(pod.node)
        is_local = any(rule.key == NODE_NAME for term in claim.node_terms or () for rule in term)
        if not (info and is_local):
            return False
        return {one.uid for one in info.pods if not one.stays_with_node}.issuperset(claim.reserved_for)

    def _unallocated(self, spec: ClaimSpec, name: str = "") -> ClaimNeed | Reason:
        if spec not in self._specs:
            self._specs[spec] = self._with_classes(spec)
        resolved = self._specs[spec]
        return resolved if isinstance(resolved, Reason) else ClaimNeed(resolved, name)

    def _with_classes(self, spec: ClaimSpec) -> ClaimSpec | Reason:
        if spec.unmodelled:
            return Reason(ReasonCode.UNMODELLED, spec.unmodelled)
        classes = self._resources.classes
        if missing := {one.device_class for some in spec.requests for one in some if one.device_class not in classes}:
            return _unusable(f"asks for device class {min(missing)}, which does not exist")
        requests = tuple(
            tuple(replace(one, selectors=classes[one.device_class].selectors + one.selectors) for one in alternatives)
            for alternatives in spec.requests
        )
        return replace(spec, requests=requests)


def _unusable(text: str) -> Reason:
    return Reason(ReasonCode.RESOURCE_CLAIM_UNUSABLE, text)
