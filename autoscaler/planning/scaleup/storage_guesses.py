"""Storage that a new node is likely to have, although nothing says so yet.

Few groups declare their disk, and a CSI driver publishes a node's free space only once the node exists. Refusing the
pods that need either would leave them pending for good. So a new node is assumed to have enough. Until a node has shown
that it does, the group gets one node at a time for such pods, and `IneffectiveScaleUps` stops that after two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.nodes import Node
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.selectors import SelectorIndex, matches
from autoscaler.model.storage import StorageCapacity
from autoscaler.model.units import DISK
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.readiness import SETTLING_TIME
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.scheduling.claims import expected_capacity_label
from autoscaler.scheduling.simulated_nodes import SimulatedNode

PLENTY = 2**50
"""Bytes. More than any pod asks for, and still exact as a float."""


class StorageGuesses:
    def __init__(self, context: PlanningContext) -> None:
        self._context, self._storage = context, context.cluster.storage
        self._tracked_classes = {
            expected_capacity_label(name): name
            for name, storage_class in self._storage.classes.items()
            if (driver := self._storage.drivers.get(storage_class.provisioner)) and driver.tracks_capacity
        }
        """The storage classes whose free space the scheduler checks, by the label that stands in for that space."""
        self._proven: dict[tuple[str, str], int] = {}
        """By group and storage class: the largest volume that one of the group's nodes has room for."""
        self._about_to_publish: set[str] = set()
        """The groups with a new node whose capacity has yet to be published."""

    def applied_to(self, option: ExpansionOption) -> ExpansionOption:
        """The expansion option, with the storage that its new nodes are expected to have."""
        template_node = option.template_node
        if self._disk_is_unknown(option.state):
            template_node = replace(template_node, allocatable={**template_node.allocatable, DISK: PLENTY})
        if labels := self._expected_capacities(option):
            template_node = replace(template_node, labels={**template_node.labels, **dict.fromkeys(labels, "")})
        return option if template_node is option.template_node else replace_fields(option, template_node=template_node)

    def applied_to_node(
        self, simulated_node: SimulatedNode, option: ExpansionOption, as_it_came: bool = False
    ) -> SimulatedNode:
        """A node that has just joined, with the capacity that its CSI drivers are about to publish.

        With `as_it_came`, a node that has volumes is taken to have had enough space before they were made.
        """
        if not self._tracked_classes:
            return simulated_node
        node = self._context.cluster.node_infos[simulated_node.name].node
        expected = [key for key in self._tracked_classes if key in option.template_node.labels]
        if not (as_it_came and node.name in self._nodes_with_volumes):
            is_new = self._is_new(node) or node.name in option.state.starting
            published = self._published(node.labels)
            expected = [key for key in expected if is_new and self._tracked_classes[key] not in published]
        real = {key: value for key, value in simulated_node.labels.items() if key not in self._tracked_classes}
        return replace(simulated_node, labels=real | dict.fromkeys(expected, ""))

    def held_for_trial(self, state: GroupState, new_nodes: Mapping[str, Sequence[Pod]]) -> list[str]:
        """Which of a group's planned nodes, given with their pods, must wait until one node has shown its storage."""
        # A ProvisioningRequest needs all its nodes or none, so only real pods wait.
        guessed = [
            name
            for name, pods in new_nodes.items()
            if any(pod.traits.rank is Rank.REAL and self._is_guess(pod, state) for pod in pods)
        ]
        trial_is_under_way = state.awaited or state.starting or state.id in self._about_to_publish
        return guessed if trial_is_under_way else guessed[1:]

    def _is_guess(self, pod: Pod, state: GroupState) -> bool:
        """Whether the pod needs storage that no node of the group has shown yet."""
        if pod.shape.request(DISK) and self._disk_is_unknown(state):
            return True
        claims = (self._storage.claims.get(key) for key in pod.claims)
        unbound = (claim for claim in claims if claim and not claim.bound)
        return any(claim.size > self._proven.get((state.id, claim.storage_class), PLENTY) for claim in unbound)

    def _disk_is_unknown(self, state: GroupState) -> bool:
        declared = state.template is not None and DISK in state.template.allocatable
        return not declared and self._context.recall(state.id).learned_template is None

    def _expected_capacities(self, option: ExpansionOption) -> list[str]:
        """The label of each class whose capacity will be published for the new node itself, and not for its zone."""
        known = self._published(option.template_node.labels)
        classes = {label: name for label, name in self._tracked_classes.items() if name not in known}
        if not classes:
            return []
        node_infos = [self._context.cluster.node_infos[name] for name in option.state.ready]
        published = [self._published(info.node.labels) for info in node_infos]
        labels = []
        for label, name in classes.items():
            sizes = [one[name] for one in published if name in one]
            without = [info for info, one in zip(node_infos, published, strict=True) if name not in one]
            if not sizes and any(info.occupied and not self._is_new(info.node) for info in without):
                continue  # The group is in use, and the driver does not run in it.
            if any(self._is_new(info.node) for info in without):
                self._about_to_publish.add(option.state.id)
            self._proven[option.state.id, name] = max(sizes, default=0)
            labels.append(label)
        return labels

    @cached_property
    def _nodes_with_volumes(self) -> set[str]:
        return {claim.selected_node for claim in self._storage.claims.values()}

    def _is_new(self, node: Node) -> bool:
        return self._context.now - node.created < SETTLING_TIME

    def _published(self, labels: Mapping[str, str]) -> dict[str, int]:
        """By storage class: the largest volume that can be made for a node with these labels."""
        sizes: dict[str, int] = {}
        for capacity in self._capacities.candidates("", labels):
            if matches(capacity.nodes, labels):
                sizes[capacity.storage_class] = max(capacity.largest_volume, sizes.get(capacity.storage_class, 0))
        return sizes

    @cached_property
    def _capacities(self) -> SelectorIndex[StorageCapacity]:
        filed: SelectorIndex[StorageCapacity] = SelectorIndex()
        for capacity in self._storage.capacities.values():
            filed.add(capacity, capacity.nodes, None)
        return filed
