"""Nodes as the simulation sees them, indexed by label and taint."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from functools import reduce
from itertools import groupby
from operator import and_, attrgetter
from typing import TypeVar

from autoscaler.model.devices import Device
from autoscaler.model.nodes import CORDON_TAINT, Taint
from autoscaler.model.pods import Pod, Toleration, repels
from autoscaler.model.selectors import NODE_NAME, NodeTerms, Requirement
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.storage import Storage
from autoscaler.model.units import Resources
from autoscaler.model.value import Value
from autoscaler.scheduling.masks import Mask, union

K = TypeVar("K")
_CORDON = Taint(CORDON_TAINT)


class Role(IntEnum):
    OPEN = auto()
    """A node that takes pods now."""
    CLOSED = auto()
    """A node that takes no new pods, though its pods and labels still count."""
    UPCOMING = auto()
    PLANNED = auto()
    TEMPLATE = auto()
    """A group's template node. Pods are tested against it but never placed on it, and it adds no topology domain."""


class SimulatedNode(Value, frozen=True):
    name: str
    role: Role
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources
    pods: tuple[Pod, ...]
    requested: Resources
    attach_limits: Mapping[str, int]
    cordoned: bool = False
    group: str = ""
    devices: tuple[Device, ...] = ()

    @classmethod
    def of(cls, info: NodeInfo, role: Role, storage: Storage) -> "SimulatedNode":
        node = info.node
        limits = storage.attach_limits.get(node.name, {})
        return cls(
            node.name,
            role,
            node.labels,
            node.taints,
            node.allocatable,
            info.pods,
            info.requested,
            limits,
            node.cordoned,
            devices=node.devices,
        )

    def label(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)

    def room(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.requested.get(resource, 0)


class SimulatedNodes:
    """The nodes of a simulation, added and removed at the end only. A label is indexed on first use."""

    def __init__(self, nodes: Iterable[SimulatedNode] = ()) -> None:
        self.all: list[SimulatedNode] = []
        self.everything: Mask = 0
        self.cordoned: Mask = 0
        self.roles = dict.fromkeys(Role, 0)
        self._values: dict[str, dict[str, Mask]] = {}
        self._keyed: dict[str, Mask] = {}
        self.tainted: dict[Taint, Mask] = {}
        self._repelling: dict[tuple[Toleration, ...], list[Taint]] = {}
        self.extend(list(nodes))

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> SimulatedNode:
        return self.all[index]

    def __iter__(self) -> Iterator[SimulatedNode]:
        return iter(self.all)

    def extend(self, nodes: Sequence[SimulatedNode]) -> None:
        self._toggle(nodes, len(self.all))
        self.all += nodes

    def truncate(self, size: int) -> None:
        self._toggle(self.all[size:], size)
        del self.all[size:]

    def domains(self, key: str) -> Mapping[str, Mask]:
        """For each value of a label, the nodes that have it."""
        if key not in self._values:
            self._values[key], self._keyed[key] = {}, 0
            self._toggle_label(key, self.all, 0)
        return self._values[key]

    def having(self, key: str) -> Mask:
        self.domains(key)
        return self._keyed[key]

    def matching(self, terms: NodeTerms) -> Mask:
        if terms not in self._matching:
            self._matching[terms] = union(reduce(and_, map(self._meeting, term), self.everything) for term in terms)
        return self._matching[terms]

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        if tolerations not in self._tolerated:
            repelled = union(self.tainted[taint] for taint in self.repelling(tolerations))
            self._tolerated[tolerations] = self.everything & ~repelled
        return self._tolerated[tolerations]

    def cordoned_against(self, tolerations: tuple[Toleration, ...]) -> Mask:
        return self.cordoned if self.cordoned and repels(_CORDON, tolerations) else 0

    def repelling(self, tolerations: tuple[Toleration, ...]) -> list[Taint]:
        if tolerations not in self._repelling:
            self._repelling[tolerations] = sorted(taint for taint in self.tainted if repels(taint, tolerations))
        return self._repelling[tolerations]

    def _meeting(self, requirement: Requirement) -> Mask:
        domains = self.domains(requirement.key)
        keyed = self._keyed[requirement.key]
        # Only Gt and Lt look at every value. Other operators treat all unlisted values alike, so " " stands for those.
        singled_out = domains if requirement.operator in ("Gt", "Lt") else requirement.values
        mask = keyed if requirement.admits(" ") else 0
        for value in singled_out:
            domain = domains.get(value, 0)
            mask = mask | domain if requirement.admits(value) else mask & ~domain
        return mask | self.everything & ~keyed if requirement.admits(None) else mask

    def _toggle(self, nodes: Sequence[SimulatedNode], first: int) -> None:
        """Toggle consecutive nodes in every index: this adds them if they are absent, and removes them otherwise."""
        self._matching: dict[NodeTerms, Mask] = {}
        self._tolerated: dict[tuple[Toleration, ...], Mask] = {}
        self.everything ^= (1 << len(nodes)) - 1 << first
        for (role, cordoned, taints), mask in _runs(nodes, attrgetter("role", "cordoned", "taints"), first):
            self.roles[role] ^= mask
            if cordoned:
                self.cordoned ^= mask
            for taint in set(taints):
                if repels(taint, ()):
                    if taint not in self.tainted:
                        self._repelling.clear()
                    self.tainted[taint] = self.tainted.get(taint, 0) ^ mask
        for key in self._values:
            self._toggle_label(key, nodes, first)

    def _toggle_label(self, key: str, nodes: Sequence[SimulatedNode], first: int) -> None:
        values, keyed = self._values[key], (1 << len(nodes)) - 1 << first
        for value, mask in _runs(nodes, lambda node: node.label(key), first):
            if value is None:
                keyed ^= mask
            else:
                values[value] = values[value] ^ mask if values.get(value) else mask
        self._keyed[key] ^= keyed


def _runs(nodes: Sequence[SimulatedNode], trait: Callable[[SimulatedNode], K], first: int) -> Iterator[tuple[K, Mask]]:
    """Each run of consecutive nodes that agree in a trait: the trait's value, and the run as a mask."""
    for value, run in groupby(nodes, trait):
        count = len(list(run))
        yield value, (1 << count) - 1 << first
        first += count
