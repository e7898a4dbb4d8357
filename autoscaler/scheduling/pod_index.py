"""Indexes of which nodes pods are on. Selectors are matched once for each distinct label set, never for each pod."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Generic, Protocol, TypeVar

from autoscaler.model.pods import AffinityTerm, Identity, Pod
from autoscaler.model.selectors import Requirement, SelectorIndex, matches
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo
from autoscaler.scheduling.masks import Mask, mask_of, union

K = TypeVar("K", bound=Hashable)
PodsPerNode = dict[int, int]
"""The number of pods, by node index."""
Terms = tuple[AffinityTerm, ...]
Namespaces = Mapping[str, Mapping[str, str]]
"""The labels of each namespace."""
Placement = tuple[int, Sequence[Pod]]
"""A node index, and some pods on that node."""

_NAMESPACE = "field metadata.namespace"


class PodCounter(Protocol):
    def count(self, placements: Iterable[Placement], step: int) -> None:
        """Count these pods as added to their nodes (`step` is 1) or removed from them (-1)."""


def shift(where: dict[K, int], node: K, step: int) -> None:
    if total := where.get(node, 0) + step:
        where[node] = total
    else:
        del where[node]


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


class _Identities:
    """A set of identities in which those that match a selector are quick to find. A label is indexed on first use."""

    def __init__(self) -> None:
        self._all: set[Identity] = set()
        self._by_label: dict[str, dict[str | None, set[Identity]]] = {}

    def add(self, identity: Identity) -> None:
        self._all.add(identity)
        for key, values in self._by_label.items():
            values.setdefault(_value(identity, key), set()).add(identity)

    def remove(self, identity: Identity) -> None:
        self._all.remove(identity)
        for key, values in self._by_label.items():
            value = _value(identity, key)
            values[value].remove(identity)
            if not values[value]:
                del values[value]

    def selected(self, terms: Terms, namespaces: Namespaces) -> list[Identity]:
        return [identity for identity in self._candidates(terms[0]) if _all_select(terms, identity, namespaces)]

    def _candidates(self, term: AffinityTerm) -> Iterable[Identity]:
        """A short list that holds every identity that the term matches."""
        if term.selector is None:
            return ()
        needed = [rule for rule in term.selector if rule.operator == "In"]
        if term.scope is not None:
            needed.append(Requirement(_NAMESPACE, "In", term.scope))
        if not needed:
            return self._all
        return chain(*min(map(self._with, needed), key=lambda sets: sum(map(len, sets))))

    def _with(self, rule: Requirement) -> list[set[Identity]]:
        if rule.key not in self._by_label:
            values = self._by_label[rule.key] = {}
            for identity in self._all:
                values.setdefault(_value(identity, rule.key), set()).add(identity)
        return [self._by_label[rule.key].get(value, set()) for value in set(rule.values)]


class BoundPods:
    """The nodes that the cluster's pods are bound to, by namespace and labels.

    All simulations share it, from loop to loop. It stays empty until one of them needs it, and from then on recounts
    only the nodes that have changed.
    """

    def __init__(self) -> None:
        self._node_infos: Mapping[str, NodeInfo] = {}
        self._identities = _Identities()
        self._running: dict[Identity, dict[str, int]] = {}
        self._terminating: dict[Identity, dict[str, int]] = {}

    def keep_up(self, cluster: ClusterSnapshot) -> None:
        """Call this in every loop, so that an index that is seldom read does not hold on to deleted pods."""
        if self._node_infos:
            self._recount(cluster.node_infos)

    def selected(self, cluster: ClusterSnapshot, terms: Terms, index_of: Mapping[str, int]) -> PodsPerNode:
        """The counts of the matching pods on the nodes of `index_of`, in the form that `PodIndex` has."""
        self._recount(cluster.node_infos)
        where: PodsPerNode = {}
        for identity in self._identities.selected(terms, cluster.namespaces):
            for table in (self._running, self._terminating):
                for name, count in table.get(identity, {}).items():
                    if (index := index_of.get(name)) is not None:
                        shift(where, ~index if table is self._terminating else index, count)
        return where

    def _recount(self, node_infos: Mapping[str, NodeInfo]) -> None:
        before, self._node_infos = self._node_infos, node_infos
        if before is not node_infos:
            # Adding comes first, so that the identity of a pod that has stayed is never dropped in between.
            for these, others, step in ((node_infos, before, 1), (before, node_infos, -1)):
                for name, info in these.items():
                    if others.get(name) is not info:
                        self._count(name, info.pods, step)

    def _count(self, node: str, pods: Iterable[Pod], step: int) -> None:
        for pod in pods:
            identity, table = pod.identity, self._terminating if pod.ends_at else self._running
            if (where := table.get(identity)) is None:
                where = table[identity] = {}
                self._identities.add(identity)
            shift(where, node, step)
            if not where:
                del table[identity]
                if identity not in self._running and identity not in self._terminating:
                    self._identities.remove(identity)


class PodIndex:
    """Pod counts for each node, by namespace and labels. A terminating pod on node `i` is counted under `~i`.

    `at_first` gives the counts that a selection starts from. Only the changes since then are passed to `count`.
    """

    def __init__(self, namespaces: Namespaces, at_first: Callable[[Terms], PodsPerNode]) -> None:
        self._namespaces, self._at_first = namespaces, at_first
        self._identities = _Identities()
        self._counts_of: dict[Identity, list[PodsPerNode]] = {}
        """For each identity, the counts to update: its own first, then those of each selection that matches it."""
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
            where = self._selections[terms] = self._at_first(terms)
            self._filed.add(terms, terms[0].selector, terms[0].scope)
            for identity in self._identities.selected(terms, self._namespaces):
                self._counts_of[identity].append(where)
                for spot, count in self._counts_of[identity][0].items():
                    shift(where, spot, count)
        return self._selections[terms]

    def _discover(self, identity: Identity) -> list[PodsPerNode]:
        self._identities.add(identity)
        counts = self._counts_of[identity] = [{}]
        if self._selections:
            for terms in self._filed.candidates(identity.namespace, identity.labels):
                if _all_select(terms, identity, self._namespaces):
                    counts.append(self._selections[terms])
        return counts


def _value(identity: Identity, key: str) -> str | None:
    return identity.namespace if key == _NAMESPACE else identity.labels.get(key)


def _all_select(terms: Terms, identity: Identity, namespaces: Namespaces) -> bool:
    return all(selects(term, identity, namespaces) for term in terms)


def selects(term: AffinityTerm, identity: Identity, namespaces: Namespaces) -> bool:
    in_scope = identity.namespace in term.namespaces or matches(
        term.namespace_selector, namespaces.get(identity.namespace, {})
    )
    return in_scope and matches(term.selector, identity.labels)
