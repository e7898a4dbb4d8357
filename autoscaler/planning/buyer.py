"""Adds nodes to a board until its pending pods have room, choosing their groups by the expanders."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, islice

import numpy as np

from autoscaler.model.nodes import HOSTNAME
from autoscaler.planning.balance import alike
from autoscaler.planning.expanders import CHEAPEST, Options, Ranking, narrow
from autoscaler.planning.limits import Limits
from autoscaler.planning.market import Market, Numbers
from autoscaler.planning.mix import Steps, cheapest_mix
from autoscaler.planning.offers import Offer
from autoscaler.planning.packing import count_pods, pack, precedence
from autoscaler.scheduling.bits import Mask, lowest, mask_of, members, to_flags, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot
from autoscaler.settings import Settings

TRIAL_STEPS = 30_000
"""For trying groups out on the board. A pod is one step. Once they are spent, estimates take over."""
_STEPS_PER_CLASS = 40


@dataclass(eq=False)
class Want:
    demand: Demand
    groups: Mask
    """Those that may yet grow for it."""


class Buyer:
    """The board's first slots are the offers' probes, so one mask stands for groups and for slots alike."""

    def __init__(
        self,
        board: Board,
        offers: Sequence[Offer],
        limits: Limits,
        settings: Settings,
        ranking: Ranking,
        barred: Callable[[Demand], Mask],
    ) -> None:
        self._board, self._offers, self._limits, self._settings = board, offers, limits, settings
        self._ranking, self._barred = ranking, barred
        self._chance = random.Random()
        self._trial_steps, self._mix_steps = TRIAL_STEPS, Steps()
        self._open: Mask = 0
        self._alike = cache(self._find_alike)

    def buy(self, demands: Sequence[Demand]) -> list[Demand]:
        """Returns the pods that no group can take. A sweep may make room for pods that the last could not place."""
        left = list(demands)
        # The sizes that groups are headed for stay the same when this purchase is considered again in the next loop.
        self._chance.seed(f"{count_pods(left)} {[*map(self._planned_size, range(len(self._offers)))]}")
        while left:
            self._open = mask_of(i for i, offer in enumerate(self._offers) if self._limits.headroom(offer.state))
            before, wants = count_pods(left), [Want(demand, -1) for demand in left]
            for tier in self._tiers(wants, before):
                for want in tier:
                    fit, choices = self._settle(want), self._open & ~self._barred(want.demand)
                    want.groups = fit.allowed_in_turn & choices if fit.allowed & choices else 0
                for related in _related(self._live(tier)):
                    while related := self._live(related):
                        self._round(related)
            left = [want.demand for want in wants if want.demand.pods]
            if count_pods(left) == before:
                break
        return left

    def add_nodes(self, groups: Iterable[int], role: Role = Role.PLANNED) -> int:
        """One node for each of `groups`, which may look at the limits as it goes. Returns how many."""
        board, limits = self._board, self._limits
        slots: list[Slot] = []
        for number, group in enumerate(groups, len(board.slots)):
            slots.append(self._offers[group].node(role, number))
            if role is Role.PLANNED:
                limits.add(slots[-1].group, 1)
        for name, count in Counter(slot.group for slot in slots if role is Role.PLANNED).items():
            board.on_undo(partial(limits.add, name, -count))
        board.add(slots)
        return len(slots)

    def _tiers(self, wants: list[Want], pods: int) -> Iterator[list[Want]]:
        """Where the cluster's limits may run out, pods of higher priority buy first. Otherwise all buy together."""
        tight = any(self._limits.cluster_headroom(self._offers[group].state) < pods for group in members(self._open))
        for _, tier in groupby(wants, lambda want: precedence(want.demand)[: 1 + tight]):
            yield list(tier)

    def _live(self, wants: Sequence[Want]) -> list[Want]:
        for want in wants:
            want.groups &= self._open
        return [want for want in wants if want.demand.pods and want.groups]

    def _round(self, wants: list[Want]) -> None:
        chain = self._settings.expander
        groups = union(want.groups for want in wants)
        if CHEAPEST in chain and groups.bit_count() > 1:
            groups, chain = self._best(wants, groups, chain[: chain.index(CHEAPEST)]), chain[chain.index(CHEAPEST) :]
            wants = [want for want in wants if want.groups & groups]
            # The pods with the fewest choices go first. The others then fill the room that is left beside them.
            tangled = [want for want in wants if not want.demand.plain]
            if not tangled and self._buy_mix(wants, groups):
                return
            reach = (tangled or wants)[0].groups
            wants = [want for want in tangled or wants if not want.groups & groups & ~reach]
            for want in wants:
                self._settle(want)
            wants = self._live(wants)
            groups &= union(want.groups for want in wants)
            if not groups:
                return
        winner = lowest(self._best(wants, groups, (*chain, CHEAPEST, "random")))
        served = [want for want in wants if want.groups >> winner & 1]
        peers = -1
        for want in served:
            peers &= want.groups
        # It is chosen for all of them, as the winner was. For one workload alone, a node that holds one pod is best.
        stand_in = cache(
            lambda takers: lowest(self._best(self._live(served), takers, (*self._settings.expander, CHEAPEST)))
        )
        for want in served:
            self._serve(want, winner, peers, stand_in)
            want.groups &= ~(1 << winner)

    def _best(self, wants: Sequence[Want], groups: Mask, chain: Sequence[str]) -> Mask:
        if not chain or groups.bit_count() == 1:
            return groups
        indexes = list(members(groups))
        market = self._market(wants, indexes)
        options = Options(market, partial(self._estimate, market, indexes), self._ranking)
        among = None
        headroom = np.array([self._limits.cluster_headroom(offer.state) for offer in market.offers], np.float64)
        if chain[0] == CHEAPEST and (market.rough_node_counts() > headroom).all():
            # It matters more to serve the most pods with what the cluster's limits leave than to serve a few cheaply.
            reach = options.worth / np.maximum(options.nodes, 1) * headroom
            among = reach >= 0.99 * reach.max()
        return mask_of(indexes[i] for i in np.flatnonzero(narrow(options, chain, self._chance, among)).tolist())

    def _market(self, wants: Sequence[Want], indexes: list[int]) -> Market:
        offers = [self._offers[index] for index in indexes]
        return Market(
            [want.demand for want in wants],
            offers,
            np.array([to_flags(want.groups, len(self._offers)) for want in wants])[:, indexes],
            np.array([self._limits.headroom(offer.state) for offer in offers], np.float64),
        )

    def _estimate(self, market: Market, indexes: list[int]) -> tuple[Numbers, Numbers]:
        """For each group, the nodes that it would add and the pods that they would take."""
        nodes, served = market.rough_node_counts(), market.fits * market.counts[:, None]
        steps = served.sum() + _STEPS_PER_CLASS * market.fits.sum()
        # One group alone takes few of the pods that spread over zones, which says nothing of its share among several.
        if steps > self._trial_steps or not all(map(_is_local, market.demands)):
            return np.minimum(nodes, market.headroom), served * np.minimum(1, market.headroom / np.maximum(nodes, 1))
        self._trial_steps -= steps
        for column, group in enumerate(indexes):
            size, still_open = len(self._board.slots), self._open
            with self._board.trial():
                for row in np.flatnonzero(market.fits[:, column]).tolist():
                    want = Want(market.demands[row], 1 << group)
                    self._serve(want, group, 0, lowest)
                    served[row, column] -= len(want.demand.pods)
                nodes[column] = len(self._board.slots) - size
            self._open = still_open
        return nodes, served

    def _buy_mix(self, wants: list[Want], groups: Mask) -> bool:
        if groups.bit_count() == 1 or not self._mix_steps.left:
            return False
        before = count_pods([want.demand for want in wants])
        for want in wants:
            self._settle(want)
        if wants := self._live(wants):
            indexes = list(members(groups))
            market = self._market(wants, indexes)
            most = max(1, *(self._limits.cluster_headroom(offer.state) for offer in market.offers))
            mix = cheapest_mix(market, most, self._mix_steps)
            bought = np.flatnonzero(mix).tolist()
            helped = [want for want, fits in zip(wants, market.fits[:, bought], strict=True) if fits.any()]
            demands = [want.demand for want in helped]
            with self._board.trial() as trial:
                for column in bought:
                    peers = mask_of(indexes[i] for i in _covering(market, column))
                    self._grow(indexes[column], mix[column], peers)
                left = pack(self._board, demands, lambda _: True)
                trial.kept = count_pods(left) < count_pods(demands)
            if trial.kept:
                rest = {id(demand.pods[-1]): demand for demand in left}
                for want in helped:
                    want.demand = rest.get(id(want.demand.pods[-1]), Demand(()))
        return count_pods([want.demand for want in wants]) < before

    def _settle(self, want: Want) -> Fit:
        fit = Fit(self._board, want.demand).fill()
        want.demand = fit.left
        return fit

    def _serve(self, want: Want, winner: int, peers: Mask, stand_in: Callable[[Mask], int]) -> None:
        """Add nodes of the winner. Where the pods' topology rules bar it for a turn, another group steps in."""
        local, choices, count = _is_local(want.demand), want.groups, 1
        turns = self._turns(want.demand)
        fit = self._settle(want)
        at_first, nodes = fit.wanting, 0
        while fit.wanting and self._open >> winner & 1 and (takers := fit.allowed & choices & self._open):
            if not local and (zones := takers & self._alike(winner)):
                group = min(members(zones), key=lambda index: (fit.crowding(index), index != winner))
            elif takers >> winner & 1:
                group = winner
            else:
                group = stand_in(takers)
            wanting = fit.wanting
            with self._board.trial() as trial:
                added = self._grow(group, count, peers & takers if local else 0)
                fit = self._settle(want)
                trial.kept = fit.wanting < wanting
            if trial.kept:
                # At the rate so far. Where groups take turns, one turn adds only a part, and never many at once.
                nodes += added
                to_come = fit.wanting * nodes // (at_first - fit.wanting)
                count = max(1, to_come if local else min(nodes // 2, to_come // turns))
            else:
                choices &= ~(1 << group)
                fit = Fit(self._board, want.demand)
        if not fit.allowed & choices & self._open:
            want.groups = 0

    def _turns(self, demand: Demand) -> int:
        """The most domains that these pods' nodes may have to be shared among."""
        domains = map(self._board.slots.domains, demand.topology_keys - {HOSTNAME})
        return max([1, *map(len, domains)])

    def _grow(self, group: int, count: int, peers: Mask) -> int:
        """With balancing, each node goes to whichever of the group and its like `peers` is the smallest."""
        choices = 1 << group
        if self._settings.balance_similar_node_groups and peers:
            choices |= peers & self._alike(group)
        return self.add_nodes(islice(self._smallest_in_turn(choices), count))

    def _smallest_in_turn(self, choices: Mask) -> Iterator[int]:
        while choices & self._open:
            chosen = min(members(choices & self._open), key=self._planned_size)
            if self._limits.headroom(self._offers[chosen].state):
                yield chosen
            else:
                self._open &= ~(1 << chosen)

    def _planned_size(self, group: int) -> int:
        state = self._offers[group].state
        return state.target + self._limits.added[state.id]

    def _find_alike(self, group: int) -> Mask:
        ours = self._offers[group]
        return mask_of(i for i, other in enumerate(self._offers) if i == group or alike(ours, other, self._settings))


def _is_local(demand: Demand) -> bool:
    """Every new node takes as many of these pods as the one before."""
    return demand.topology_keys <= {HOSTNAME}


def _covering(market: Market, column: int) -> list[int]:
    """The offers that take every class of pods that this one takes."""
    covering: list[int] = np.flatnonzero((market.fits >= market.fits[:, [column]]).all(axis=0)).tolist()
    return covering


def _related(wants: Sequence[Want]) -> list[list[Want]]:
    """Splits them into sets that have no group in common, so that each is decided alone."""
    clusters: list[Mask] = []
    for groups in dict.fromkeys(want.groups for want in wants):
        touching = [cluster for cluster in clusters if cluster & groups]
        clusters = [cluster for cluster in clusters if not cluster & groups] + [union((groups, *touching))]
    cluster_of = {group: cluster for cluster in clusters for group in members(cluster)}
    related: dict[Mask, list[Want]] = {}
    for want in wants:
        related.setdefault(cluster_of[lowest(want.groups)], []).append(want)
    return list(related.values())
