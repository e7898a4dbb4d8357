"""Where pods of each sort are. Selectors look at each distinct label set once, never at each pod."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from autoscaler.model.pods import AffinityTerm, Identity, Pod
from autoscaler.model.selectors import Requirement, Selector, matches, telltales

K = TypeVar("K", bound=Hashable)
Whereabouts = dict[int, int]
"""How many on each slot."""
Placement = tuple[int, Sequence[Pod]]
"""A slot, and some pods on it."""

_NAMESPACE = "field metadata.namespace"


class Ledger(Protocol):
    def count(self, placements: Iterable[Placement], step: int) -> None:
        """These pods arrive on their slots (+1), or leave them (-1)."""


def shift(where: Whereabouts, index: int, step: int) -> None:
    if total := where.get(index, 0) + step:
        where[index] = total
    else:
        del where[index]


class Tally(Generic[K]):
    """The whereabouts of pods, by whatever they hold: ports, disks, claims, terms."""

    def __init__(self, held: Callable[[Pod], Iterable[K]]) -> None:
        self.where: dict[K, Whereabouts] = {}
        self._held = held

    def count(self, placements: Iterable[Placement], step: int) -> None:
        for index, pods in placements:
            for keys in filter(None, map(self._held, pods)):
                for key in keys:
                    if (where := self.where.get(key)) is None:
                        where = self.where[key] = {}
                        self._discover(key)
                    shift(where, index, step)

    def _discover(self, key: K) -> None:
        """Called when a key is first seen."""


class Repellers(Tally[AffinityTerm]):
    """The anti-affinity terms of placed pods, filed under one label that a pod must have to be repelled."""

    def __init__(self) -> None:
        super().__init__(attrgetter("shape.anti_affinity"))
        self.label_keys: set[str] = set()
        self._filed: dict[tuple[str, str] | None, list[AffinityTerm]] = {}

    def suspects(self, identity: Identity) -> Iterator[AffinityTerm]:
        for label in (None, *identity.labels.items()):
            yield from self._filed.get(label, ())

    def _discover(self, key: AffinityTerm) -> None:
        self.label_keys.update(rule.key for rule in key.selector or ())
        for label in telltales(key.selector):
            self._filed.setdefault(label, []).append(key)


class Census:
    def __init__(self) -> None:
        self.everyone: dict[Identity, Whereabouts] = {}
        self.ending: dict[Identity, Whereabouts] = {}
        self._by_label: dict[str, dict[str | None, list[Identity]]] = {}

    def count(self, placements: Iterable[Placement], step: int) -> None:
        everyone = self.everyone
        for index, pods in placements:
            for pod in pods:
                identity = pod.identity
                if (where := everyone.get(identity)) is None:
                    where = everyone[identity] = {}
                    for key, values in self._by_label.items():
                        values.setdefault(_value(identity, key), []).append(identity)
                shift(where, index, step)
                if pod.ends_at:
                    shift(self.ending.setdefault(identity, {}), index, step)

    def suspects(self, selector: Selector | None, namespaces: tuple[str, ...] | None) -> Iterable[Identity]:
        """A short list that holds every identity that the selector matches in these namespaces, or in any."""
        if selector is None:
            return ()
        needed = [rule for rule in selector if rule.operator == "In"]
        if namespaces is not None:
            needed.append(Requirement(_NAMESPACE, "In", namespaces))
        if not needed:
            return self.everyone
        shortest = min(map(self._with, needed), key=lambda lists: sum(map(len, lists)))
        return [identity for found in shortest for identity in found]

    def _with(self, rule: Requirement) -> list[list[Identity]]:
        if rule.key not in self._by_label:
            values = self._by_label[rule.key] = {}
            for identity in self.everyone:
                values.setdefault(_value(identity, rule.key), []).append(identity)
        return [self._by_label[rule.key].get(value, []) for value in set(rule.values)]


def _value(identity: Identity, key: str) -> str | None:
    return identity.namespace if key == _NAMESPACE else identity.labels.get(key)


def selects(term: AffinityTerm, identity: Identity, namespaces: Mapping[str, Mapping[str, str]]) -> bool:
    in_scope = identity.namespace in term.namespaces or matches(
        term.namespace_selector, namespaces.get(identity.namespace, {})
    )
    return in_scope and matches(term.selector, identity.labels)
