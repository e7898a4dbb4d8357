"""Nodes as the simulation sees them, indexed by label and taint."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto

from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Pod, Toleration, repels
from autoscaler.model.selectors import NODE_NAME, NodeTerms, Requirement
from autoscaler.model.snapshot import Host
from autoscaler.model.storage import Storage
from autoscaler.model.units import Resources
from autoscaler.model.value import Value
from autoscaler.scheduling.bits import Mask, union


class Role(Enum):
    OPEN = auto()
    """A node that takes pods now."""
    CLOSED = auto()
    """A node that takes none, though its pods and labels still count."""
    AWAITED = auto()
    PLANNED = auto()
    PROBE = auto()
    """Stands for a group's next node. It answers "would it fit there?" for all groups at once, and is no domain."""


class Slot(Value, frozen=True):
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

    @classmethod
    def of(cls, host: Host, role: Role, storage: Storage) -> "Slot":
        node = host.node
        limits = storage.attach_limits.get(node.name, {})
        return cls(
            node.name,
            role,
            node.labels,
            node.taints,
            node.allocatable,
            host.pods,
            host.requested,
            limits,
            node.cordoned,
        )

    def label(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)

    def room(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.requested.get(resource, 0)


class Slots:
    """A stack of slots. A label is indexed when it is first asked about."""

    def __init__(self, slots: Iterable[Slot] = ()) -> None:
        self.all: list[Slot] = []
        self.everything: Mask = 0
        self.cordoned: Mask = 0
        self.roles = dict.fromkeys(Role, 0)
        self._values: dict[str, dict[str, Mask]] = {}
        self._keyed: dict[str, Mask] = {}
        self._taints: dict[Taint, Mask] = {}
        self._repelling: dict[tuple[Toleration, ...], list[Taint]] = {}
        for slot in slots:
            self.push(slot)

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> Slot:
        return self.all[index]

    def __iter__(self) -> Iterator[Slot]:
        return iter(self.all)

    def push(self, slot: Slot) -> None:
        self._flip(slot, 1 << len(self.all))
        self.all.append(slot)

    def pop(self) -> None:
        slot = self.all.pop()
        self._flip(slot, 1 << len(self.all))

    def domains(self, key: str) -> Mapping[str, Mask]:
        """The slots that have each value of a label."""
        if key not in self._values:
            values = self._values[key] = {}
            for index, slot in enumerate(self.all):
                if (value := slot.label(key)) is not None:
                    values[value] = values.get(value, 0) | 1 << index
            self._keyed[key] = union(values.values())
        return self._values[key]

    def having(self, key: str) -> Mask:
        self.domains(key)
        return self._keyed[key]

    def matching(self, terms: NodeTerms) -> Mask:
        found = 0
        for term in terms:
            mask = self.everything
            for requirement in term:
                mask &= self._meeting(requirement)
            found |= mask
        return found

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        if tolerations not in self._repelling:
            self._repelling[tolerations] = [taint for taint in self._taints if repels(taint, tolerations)]
        return self.everything & ~union(self._taints[taint] for taint in self._repelling[tolerations])

    def _meeting(self, requirement: Requirement) -> Mask:
        domains = self.domains(requirement.key)
        keyed = self._keyed[requirement.key]
        # Only a comparison looks at every value. Other operators treat all values alike that they do not list.
        singled_out = domains if requirement.operator in ("Gt", "Lt") else requirement.values
        mask = keyed if requirement.admits(" ") else 0
        for value in singled_out:
            domain = domains.get(value, 0)
            mask = mask | domain if requirement.admits(value) else mask & ~domain
        return mask | self.everything & ~keyed if requirement.admits(None) else mask

    def _flip(self, slot: Slot, bit: Mask) -> None:
        self.everything ^= bit
        self.roles[slot.role] ^= bit
        if slot.cordoned:
            self.cordoned ^= bit
        for key, values in self._values.items():
            if (value := slot.label(key)) is not None:
                values[value] = values.get(value, 0) ^ bit
                self._keyed[key] ^= bit
        for taint in set(slot.taints):
            if repels(taint, ()):
                if taint not in self._taints:
                    self._repelling.clear()
                self._taints[taint] = self._taints.get(taint, 0) ^ bit
