"""Rules that look at other pods through topology domains: affinity, anti-affinity and spread."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import AffinityTerm, Pod, Spread
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.selectors import matches
from autoscaler.scheduling.bits import Mask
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
        held = _domains_of(board, key, board.census.selected((term,)))
        spoils = partial(_domain_around, board, key) if selects(term, pod.identity, namespaces) else None
        yield Exclusion(held, Reason(Why.POD_ANTI_AFFINITY, key), spoils)
    for term in board.repellers.filed.suspects(pod.namespace, pod.identity.labels):
        if selects(term, pod.identity, namespaces):
            held = _domains_of(board, term.topology_key, board.repellers.where[term])
            yield Exclusion(held, Reason(Why.OTHERS_ANTI_AFFINITY, term.topology_key))


class Affinity(Rule):
    def __init__(self, board: Board, pod: Pod) -> None:
        terms = pod.shape.affinity
        friends = board.census.selected(terms)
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
        present = (domain for domain in slots.domains(key).values() if domain & self._eligible)
        self._too_few = spread.min_domains > 1 and spread.min_domains > len(list(islice(present, spread.min_domains)))
        peers = board.census.selected((AffinityTerm("", spread.selector or None, (pod.namespace,)),))
        self._levels = board.levels(peers, key, self._eligible, with_ending=False)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(Why.SPREAD, self._spread.topology_key, have=self._spread.max_skew), refused

    def level(self, index: int) -> int:
        return self._levels.counts.get(self._board.slots[index].labels.get(self._spread.topology_key, ""), 0)

    def placed(self, index: int) -> None:
        self._levels.add(self._board.slots.all[index].labels[self._spread.topology_key], 1)
        self._update()

    def _update(self) -> None:
        least, allowed = 0 if self._too_few else None, 0
        for count, level in sorted(self._levels.masks.items()):
            if least is None and level & self._eligible:
                least = count
            if least is not None and count > least + self._slack:
                break
            allowed |= level
        self.allowed = allowed


def _domains_of(board: Board, key: str, where: Whereabouts) -> Mask:
    if not where:
        return 0
    keyed = board.slots.having(key)
    # A probe's DaemonSet pods would share its host, but they are in no zone yet.
    eligible = keyed if key == HOSTNAME else keyed & ~board.slots.roles[Role.PROBE]
    return keyed ^ board.levels(where, key, eligible, with_ending=True).masks.get(0, 0)


def _domain_around(board: Board, key: str, index: int) -> Mask:
    value = board.slots.all[index].labels.get(key)
    return 0 if value is None else board.slots.domains(key)[value]
