"""Indexes of which nodes pods are on. Selectors are matched once for each distinct label set, never for each pod."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Generic, Protocol, TypeVar

from autoscaler.model.pods import AffinityTerm, Identity, Pod
from autoscaler.model.selectors import Requirement, SelectorIndex, matches
from autoscaler.scheduling.masks import Mask, mask_of, union

K = TypeVar("K", bound=Hashable)
PodsPerNode = dict[int, int]
"""The number of pods, by node index."""
Terms = tuple[AffinityTerm, ...]
Placement = tuple[int, Sequence[Pod]]
"""A node index, and some pods on that node."""

_NAMESPACE = "field metadata.namespace"


class PodCounter(Protocol):
    def count(self, placements: Iterable[Placement], step: int) -> None:
        """Count these pods as added to their nodes (`step` is 1) or removed from them (-1)."""


def shift(where: PodsPerNode, index: int, step: int) -> None:
    if total := where.get(index, 0) + step:
        where[index] = total
    else:
        del where[index]


class PodsByKey(Generic[K]):
    """Pod counts for each node, by something that the pods hold: a port, disk or claim."""

    def __init__(self, held: Callable[[Pod], Iterable[K]]) -> None:
        self.where: dict[K, PodsPerNode] = {}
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


class PodsByUse(PodsByKey[K]):
    """Pod counts by how they use a thing, such as a port on one address, with the uses of each thing listed."""

    def __init__(self, held: Callable[[Pod], Iterable[K]], thing: Callable[[K], Hashable]) -> None:
        super().__init__(held)
        self._thing = thing
        self._uses: dict[Hashable, list[K]] = {}

    def nodes_in_conflict(self, use: K, clash: Callable[[K, K], bool]) -> Mask:
        """The nodes where a pod uses the same thing in a way that clashes with this use."""
        rivals = (self.where[other] for other in self._uses.get(self._thing(use), ()) if clash(use, other))
        return union(map(mask_of, filter(None, rivals)))

    def _discover(self, key: K) -> None:
        self._uses.setdefault(self._thing(key), []).append(key)


class PodIndex:
    """Pod counts for each node, by namespace and labels. A terminating pod on node `i` is counted under `~i`."""

    def __init__(self, namespaces: Mapping[str, Mapping[str, str]]) -> None:
        self._namespaces = namespaces
        self._counts_of: dict[Identity, list[PodsPerNode]] = {}
        """For each identity, the counts to update: its own first, then those of each selection that matches it."""
        self._by_label: dict[str, dict[str | None, list[Identity]]] = {}
        self._selections: dict[Terms, PodsPerNode] = {}
        self._filed: SelectorIndex[Terms] = SelectorIndex()

    def count(self, placements: Iterable[Placement], step: int) -> None:
        counts_of = self._counts_of
        for index, pods in placements:
            for pod in pods:
                for where in counts_of.get(pod.identity) or self._discover(pod.identity):
                    shift(where, ~index if pod.ends_at else index, step)

    def selected(self, terms: Terms) -> PodsPerNode:
        """The counts of the pods that match all the terms. The result is kept up to date from now on."""
        if terms not in self._selections:
            where = self._selections[terms] = {}
            self._filed.add(terms, terms[0].selector, terms[0].scope)
            for identity in self._candidates(terms[0]):
                if self._is_among(terms, identity):
                    self._counts_of[identity].append(where)
                    for spot, count in self._counts_of[identity][0].items():
                        shift(where, spot, count)
        return self._selections[terms]

    def _discover(self, identity: Identity) -> list[PodsPerNode]:
        for key, values in self._by_label.items():
            values.setdefault(_value(identity, key), []).append(identity)
        counts = self._counts_of[identity] = [{}]
        if self._selections:
            for terms in self._filed.candidates(identity.namespace, identity.labels):
                if self._is_among(terms, identity):
                    counts.append(self._selections[terms])
        return counts

    def _is_among(self, terms: Terms, identity: Identity) -> bool:
        return all(selects(term, identity, self._namespaces) for term in terms)

    def _candidates(self, term: AffinityTerm) -> Iterable[Identity]:
        """A short list that holds every identity that the term matches."""
        if term.selector is None:
            return ()
        needed = [rule for rule in term.selector if rule.operator == "In"]
        if term.scope is not None:
            needed.append(Requirement(_NAMESPACE, "In", term.scope))
        if not needed:
            return self._counts_of
        return chain(*min(map(self._with, needed), key=lambda lists: sum(map(len, lists))))

    def _with(self, rule: Requirement) -> list[list[Identity]]:
        if rule.key not in self._by_label:
            values = self._by_label[rule.key] = {}
            for identity in self._counts_of:
                values.setdefault(_value(identity, rule.key), []).append(identity)
        return [self._by_label[rule.key].get(value, []) for value in set(rule.values)]


def _value(identity: Identity, key: str) -> str | None:
    return identity.namespace if key == _NAMESPACE else identity.labels.get(key)


def selects(term: AffinityTerm, identity: Identity, namespaces: Mapping[str, Mapping[str, str]]) -> bool:
    in_scope = identity.namespace in term.namespaces or matches(
        term.namespace_selector, namespaces.get(identity.namespace, {})
    )
    return in_scope and matches(term.selector, identity.labels)
