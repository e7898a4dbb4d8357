"""Rules that look at other pods through topology domains: affinity, anti-affinity and spread."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import AffinityTerm, Identity, Pod, Spread
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.selectors import matches
from autoscaler.scheduling.bits import Mask, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.census import Whereabouts, selects
from autoscaler.scheduling.rule import Exclusion, Obstacles, Rule
from autoscaler.scheduling.slots import Role


def topology_rules(board: Board, pod: Pod) -> Iterator[Rule]:
    shape, namespaces = pod.shape, board.cluster.namespaces
    if shape.spread:
        keyed = board.slots.everything
        for spread in shape.spread:
            keyed &= board.slots.having(spread.topology_key)
        yield from (SpreadRule(board, pod, spread, keyed) for spread in shape.spread)
    if shape.affinity:
        yield Affinity(board, pod)
    for term in shape.anti_affinity:
        key = term.topology_key
        held = _domains_of(board, key, _whereabouts(board, (term,)))
        spoils = partial(_domain_around, board, key) if selects(term, pod.identity, namespaces) else None
        yield Exclusion(held, Reason(Why.POD_ANTI_AFFINITY, key), spoils)
    for term in board.repellers.suspects(pod.identity):
        if selects(term, pod.identity, namespaces):
            held = _domains_of(board, term.topology_key, [board.repellers.where[term]])
            yield Exclusion(held, Reason(Why.OTHERS_ANTI_AFFINITY, term.topology_key))


class Affinity(Rule):
    def __init__(self, board: Board, pod: Pod) -> None:
        terms = pod.shape.affinity
        friends = _whereabouts(board, terms)
        self._board = board
        self._near = {term.topology_key: _domains_of(board, term.topology_key, friends) for term in terms}
        self.moves = all(selects(term, pod.identity, board.cluster.namespaces) for term in terms)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(Why.POD_AFFINITY, ", ".join(self._near)), refused

    def placed(self, index: int) -> None:
        for key in self._near:
            self._near[key] |= _domain_around(self._board, key, index)
        self._update()

    def _update(self) -> None:
        # The first of a set of pods that attract each other may go wherever the keys are.
        first = self.moves and not any(self._near.values())
        self.allowed = -1
        for key, near in self._near.items():
            self.allowed &= self._board.slots.having(key) if first else near


class SpreadRule(Rule):
    """Slots are kept in levels, by how many matching pods their domain has."""

    def __init__(self, board: Board, pod: Pod, spread: Spread, keyed: Mask) -> None:
        slots, key = board.slots, spread.topology_key
        self.moves = bool(spread.selector) and matches(spread.selector, pod.identity.labels)
        self._board, self._spread, self.keyed = board, spread, keyed
        self._slack = spread.max_skew - matches(spread.selector, pod.identity.labels)
        self._eligible = keyed & ~slots.roles[Role.PROBE]
        if spread.honors_affinity:
            self._eligible &= slots.matching(pod.shape.node_terms)
        if spread.honors_taints:
            self._eligible &= slots.tolerated(pod.shape.tolerations) & ~board.leaving
        self._domains: Mapping[str, Mask] = slots.domains(key)
        self._too_few = spread.min_domains > 1 and spread.min_domains > sum(
            1 for domain in self._domains.values() if domain & self._eligible
        )
        self._counts = self._count(pod.namespace)
        self._levels: dict[int, Mask] = {}
        for value, count in self._counts.items():
            self._levels[count] = self._levels.get(count, 0) | self._domains[value]
        self._levels[0] = self._levels.get(0, 0) | slots.having(key) & ~union(self._levels.values())
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(Why.SPREAD, self._spread.topology_key, have=self._spread.max_skew), refused

    def level(self, index: int) -> int:
        return self._counts.get(self._board.slots[index].labels.get(self._spread.topology_key, ""), 0)

    def placed(self, index: int) -> None:
        value = self._board.slots.all[index].labels[self._spread.topology_key]
        count, domain, levels = self._counts.get(value, 0), self._domains[value], self._levels
        self._counts[value] = count + 1
        levels[count + 1] = levels.get(count + 1, 0) | domain
        levels[count] ^= domain
        if not levels[count]:
            del levels[count]
        self._update()

    def _count(self, namespace: str) -> dict[str, int]:
        census, selector, key = self._board.census, self._spread.selector or None, self._spread.topology_key
        slots, eligible = self._board.slots.all, self._eligible
        counts: dict[str, int] = {}
        for identity in census.suspects(selector, (namespace,)):
            if identity.namespace == namespace and matches(selector, identity.labels):
                ending = census.ending.get(identity, {})
                for index, count in census.everyone[identity].items():
                    if eligible >> index & 1:
                        value = slots[index].labels[key]
                        counts[value] = counts.get(value, 0) + count - ending.get(index, 0)
        return counts

    def _update(self) -> None:
        least, allowed = 0 if self._too_few else None, 0
        for count in sorted(self._levels):
            level = self._levels[count]
            if least is None and level & self._eligible:
                least = count
            if least is not None and count > least + self._slack:
                break
            allowed |= level
        self.allowed = allowed


def _whereabouts(board: Board, terms: tuple[AffinityTerm, ...]) -> list[Whereabouts]:
    """Of the pods that match all the terms."""
    first, namespaces = terms[0], board.cluster.namespaces
    scope = first.namespaces if first.namespace_selector is None else None
    suspects: Iterable[Identity] = board.census.suspects(first.selector, scope)
    return [board.census.everyone[one] for one in suspects if all(selects(term, one, namespaces) for term in terms)]


def _domains_of(board: Board, key: str, whereabouts: Iterable[Whereabouts]) -> Mask:
    slots, domains = board.slots.all, board.slots.domains(key)
    values = {
        slots[index].labels.get(key)
        for where in whereabouts
        for index in where
        # A probe's DaemonSet pods would share its host, but they are in no zone yet.
        if key == HOSTNAME or slots[index].role is not Role.PROBE
    }
    return union(domains[value] for value in values if value is not None)


def _domain_around(board: Board, key: str, index: int) -> Mask:
    value = board.slots.all[index].labels.get(key)
    return 0 if value is None else board.slots.domains(key)[value]
