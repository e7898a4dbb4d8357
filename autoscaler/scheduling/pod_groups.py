"""Pod equivalence groups: pods that every rule treats alike. Work grows with the groups and not with the pods."""

from collections import Counter
from collections.abc import Hashable, Sequence

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import Identity, Pod, Shape
from autoscaler.model.storage import VolumeId
from autoscaler.model.value import Value
from autoscaler.scheduling.claims import VolumeNeeds
from autoscaler.scheduling.devices.needs import NO_DEVICES, DeviceNeeds
from autoscaler.scheduling.pod_index import selects
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

_NO_VOLUMES = VolumeNeeds()


class PodGroup(Value, frozen=True):
    pods: tuple[Pod, ...]
    volumes: VolumeNeeds = _NO_VOLUMES
    devices: DeviceNeeds = NO_DEVICES

    @property
    def shape(self) -> Shape:
        return self.pods[0].shape

    @property
    def topology_keys(self) -> set[str]:
        shape = self.shape
        return {rule.topology_key for rules in (shape.affinity, shape.anti_affinity, shape.spread) for rule in rules}

    @property
    def plain(self) -> bool:
        """Whether resources alone decide how many of these pods a node takes. Devices count as resources."""
        odd_claims = len(self.devices.own_claims) < len(self.devices.claims)
        return not (self.topology_keys or self.shape.ports or self.shape.disks or self.volumes.exclusive or odd_claims)

    @property
    def local(self) -> bool:
        """Whether no topology rule looks beyond one node, so each new node takes as many of these pods as the last."""
        return self.topology_keys <= {HOSTNAME}

    @property
    def exclusive_per_node(self) -> set[Hashable]:
        """What only one pod on a node can have: host ports, and anti-affinity terms that match the pod itself."""
        shape, identity = self.shape, self.pods[0].identity
        if not shape.anti_affinity:
            return {*shape.ports}
        apart = (term for term in shape.anti_affinity if term.topology_key == HOSTNAME and selects(term, identity, {}))
        return {*shape.ports, *apart}

    def after(self, count: int) -> "PodGroup":
        return PodGroup(self.pods[count:], self.volumes, self.devices) if count else self


def group_pods(simulation: SimulatedCluster, pods: Sequence[Pod]) -> list[PodGroup]:
    """Group equivalent pods. Labels that no selector mentions, such as a StatefulSet pod's name, are ignored."""
    own_keys = {
        rule.key
        for shape in {pod.shape for pod in pods}
        for terms in (shape.affinity, shape.anti_affinity, shape.spread)
        for term in terms
        for rule in term.selector or ()
    }
    resident_keys = simulation.anti_affinity_index.label_keys
    stateful = [pod for pod in pods if pod.claims or pod.shape.disks]
    claim_users = Counter(claim for pod in stateful for claim in pod.claims)
    volume_users = Counter(volume for pod in stateful for volume in simulation.claims.attachments(pod))

    def shares_claim(claim: str) -> bool:
        return claim_users[claim] > 1 or bool(simulation.claimants.where.get(claim))

    def shares_volume(volume: VolumeId) -> bool:
        return volume_users[volume] > 1 or bool(simulation.attached.where.get(volume))

    extended = simulation.cluster.dynamic_resources.extended_resources
    visible: dict[Identity, Hashable] = {}
    classes: dict[tuple[Shape, Hashable, VolumeNeeds, DeviceNeeds | None, int], list[Pod]] = {}
    for pod in pods:
        identity = pod.identity
        if identity not in visible:
            labels = (item for item in identity.labels.items() if item[0] in own_keys or item[0] in resident_keys)
            visible[identity] = (identity.namespace, frozenset(labels))
        volumes = (
            simulation.claims.needs(pod, shares_claim, shares_volume) if pod.claims or pod.shape.disks else _NO_VOLUMES
        )
        devices = (
            simulation.devices.resolver.needs(pod)
            if pod.resource_claims or (extended and simulation.needs_devices(pod))
            else None
        )
        classes.setdefault((pod.shape, visible[identity], volumes, devices, pod.traits.rank), []).append(pod)
    return [
        PodGroup(tuple(alike), volumes, devices or NO_DEVICES) for (_, _, volumes, devices, _), alike in classes.items()
    ]
