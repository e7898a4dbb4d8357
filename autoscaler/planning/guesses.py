"""Storage that a new node is likely to have, although nothing says so yet.

Few groups declare their disk, and a CSI driver publishes a node's free space only once the node exists. Refusing the
pods that need either would leave them pending for good. So a new node is assumed to have enough. Until a node has shown
that it does, the group gets just one node for such pods.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.nodes import Node
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod
from autoscaler.model.selectors import Filing, matches
from autoscaler.model.storage import StorageCapacity
from autoscaler.model.units import DISK
from autoscaler.planning.offers import Offer
from autoscaler.planning.readiness import SETTLING_TIME
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.claims import expected_capacity_label
from autoscaler.scheduling.slots import Slot

PLENTY = 2**50
"""Bytes. More than any pod asks for, and still exact as a float."""


class StorageGuesses:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._storage = scene, scene.cluster.storage
        self._tracked_classes = [
            name
            for name, storage_class in self._storage.classes.items()
            if (driver := self._storage.drivers.get(storage_class.provisioner)) and driver.tracks_capacity
        ]
        self._proven: dict[tuple[str, str], int] = {}
        """By group and storage class: the largest volume that a node of the group is known to have had room for."""

    def applied_to(self, offer: Offer) -> Offer:
        """The offer, with the storage that its new nodes are expected to have."""
        probe = offer.probe
        if self._disk_is_unknown(offer.state):
            probe = replace(probe, allocatable={**probe.allocatable, DISK: PLENTY})
        if labels := self._expected_capacities(offer):
            probe = replace(probe, labels={**probe.labels, **labels})
        return offer if probe is offer.probe else replace_fields(offer, probe=probe)

    def applied_to_node(self, slot: Slot, node: Node, offer: Offer) -> Slot:
        """A node that has just joined, with the capacity that its CSI drivers are about to publish."""
        if not self._tracked_classes:
            return slot
        keys = {expected_capacity_label(name): name for name in self._tracked_classes}
        labels = {key: value for key, value in slot.labels.items() if key not in keys}
        if self._is_new(node) or node.name in offer.state.starting:
            published = self._published(node.labels)
            expected = offer.probe.labels
            labels |= {key: expected[key] for key, name in keys.items() if key in expected and name not in published}
        return replace(slot, labels=labels)

    def is_guess(self, pod: Pod, state: GroupState) -> bool:
        """Whether the pod needs storage that no node of the group has shown yet."""
        if pod.shape.request(DISK) and self._disk_is_unknown(state):
            return True
        claims = (self._storage.claims.get(key) for key in pod.claims)
        unbound = (claim for claim in claims if claim and not claim.bound)
        return any(claim.size > self._proven.get((state.id, claim.storage_class), PLENTY) for claim in unbound)

    def _disk_is_unknown(self, state: GroupState) -> bool:
        declared = state.template is not None and DISK in state.template.allocatable
        return not declared and self._scene.recall(state.id).lesson is None

    def _expected_capacities(self, offer: Offer) -> dict[str, str]:
        """A label for each class whose capacity will be published for the new node itself, and not for its zone."""
        known = self._published(offer.probe.labels)
        classes = [name for name in self._tracked_classes if name not in known]
        if not classes:
            return {}
        hosts = [self._scene.cluster.hosts[name] for name in offer.state.ready]
        published = [self._published(host.node.labels) for host in hosts]
        labels = {}
        for name in classes:
            found = [(host, sizes[name]) for host, sizes in zip(hosts, published, strict=True) if name in sizes]
            if not found and not all(self._is_new(host.node) for host in hosts):
                continue  # The driver does not run in this group.
            self._proven[offer.state.id, name] = max((size for _, size in found), default=0)
            # What is published is the space that is left, so only an unused node shows how much a new one has.
            unused = [size for host, size in found if self._is_unused(host.node, host.occupied)]
            labels[expected_capacity_label(name)] = str(max(unused, default=PLENTY))
        return labels

    def _is_unused(self, node: Node, occupied: bool) -> bool:
        """Volumes outlast their pods, so an empty node's disk may be full."""
        return not occupied and node.name not in self._nodes_with_volumes

    @cached_property
    def _nodes_with_volumes(self) -> set[str]:
        return {claim.selected_node for claim in self._storage.claims.values()}

    def _is_new(self, node: Node) -> bool:
        return self._scene.now - node.created < SETTLING_TIME

    def _published(self, labels: Mapping[str, str]) -> dict[str, int]:
        """By storage class: the largest volume that can be made for a node with these labels."""
        sizes: dict[str, int] = {}
        for capacity in self._capacities.suspects("", labels):
            if matches(capacity.nodes, labels):
                sizes[capacity.storage_class] = max(capacity.largest_volume, sizes.get(capacity.storage_class, 0))
        return sizes

    @cached_property
    def _capacities(self) -> Filing[StorageCapacity]:
        filed: Filing[StorageCapacity] = Filing()
        for capacity in self._storage.capacities.values():
            filed.add(capacity, capacity.nodes, None)
        return filed


def held_for_trial(guesses: StorageGuesses, state: GroupState, new_nodes: Mapping[str, Sequence[Pod]]) -> list[str]:
    """Which of a group's planned nodes, given with their pods, must wait until one node has shown its storage."""
    guessed = [
        name
        for name, pods in new_nodes.items()
        # A ProvisioningRequest needs all its nodes or none, so only real pods wait.
        if any(not pod.traits.rank and guesses.is_guess(pod, state) for pod in pods)
    ]
    trial_is_under_way = state.awaited or state.starting
    return guessed if trial_is_under_way else guessed[1:]
