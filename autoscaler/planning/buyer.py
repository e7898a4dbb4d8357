"""Adds nodes to a board until its pending pods have room, choosing their groups by the expanders."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import total_requests
from autoscaler.planning.colocation import Bundle, Share, find_bundles, tenant_of
from autoscaler.planning.expanders import CHEAPEST, Options, Ranking, narrow
from autoscaler.planning.growth import Growth
from autoscaler.planning.market import Market, Numbers
from autoscaler.planning.mix import Steps, cheapest_mix
from autoscaler.planning.packing import count_pods, pack, precedence
from autoscaler.scheduling.bits import Mask, lowest, mask_of, members, to_flags, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role

TRIAL_STEPS = 30_000
"""For trying groups out on the board. A pod is one step. Once they are spent, estimates take over."""
_STEPS_PER_CLASS = 40


@dataclass(eq=False)
class Want:
    demand: Demand
    groups: Mask
    """Those that may yet grow for it."""


class Buyer:
    """Each round chooses one group, or one mix, and adds its nodes for the pods that it can take."""

    def __init__(self, growth: Growth, ranking: Ranking, barred: Callable[[Demand], Mask]) -> None:
        self._growth, self._board, self._offers = growth, growth.board, growth.offers
        self._expanders, self._ranking, self._barred = growth.settings.expander, ranking, barred
        self._chance = random.Random()
        self._trial_steps, self._mix_steps = TRIAL_STEPS, Steps()

    def buy(self, demands: Sequence[Demand]) -> list[Demand]:
        """Returns the pods that no group can take. A sweep may make room for pods that the last could not place."""
        left = list(demands)
        # The sizes that groups are headed for stay the same when this purchase is considered again in the next loop.
        self._chance.seed(f"{count_pods(left)} {[*map(self._growth.planned_size, range(len(self._offers)))]}")
        while left:
            self._growth.reopen()
            before, wants = count_pods(left), [Want(demand, -1) for demand in left]
            bundles = [([wants[i] for i in positions], bundle) for positions, bundle in find_bundles(self._board, left)]
            for whole_tier in self._tiers(wants, before):
                # A bundle buys in the turn of its most important pods.
                in_tier = set(whole_tier)
                self._buy_for_bundles([(some, bundle) for some, bundle in bundles if some[0] in in_tier])
                tier = [want for want in whole_tier if want.demand.pods]
                for want in tier:
                    fit, choices = self._use_free_room(want), self._growth.open & ~self._barred(want.demand)
                    want.groups = fit.allowed_in_turn & choices if fit.allowed & choices else 0
                for tenant in _by_tenant(self._live(tier)):
                    for related in _related(self._live(tenant)):
                        while related := self._live(related):
                            self._round(related)
            left = [want.demand for want in wants if want.demand.pods]
            if count_pods(left) == before:
                break
        return left

    def _tiers(self, wants: list[Want], pods: int) -> list[list[Want]]:
        """Where the cluster's limits may run out, pods of higher priority buy first. Otherwise all buy together."""
        tight = any(self._growth.cluster_headroom(group) < pods for group in members(self._growth.open))
        return [list(tier) for _, tier in groupby(wants, lambda want: precedence(want.demand)[: 1 + tight])]

    def _buy_for_bundles(self, found: Sequence[tuple[list[Want], Bundle]]) -> None:
        """Gives pods that must share a host a node that holds them together."""
        # Bundles of one size can share a large node, so each purchase knows how many more are to come.
        to_come: Counter[Shape] = Counter()
        for _, bundle in found:
            if share := bundle.next_share():
                to_come[_as_one_pod(share).shape] += bundle.hosts_led_by(share[0][0])
        for wants, bundle in found:
            bundle.place(self.growable(bundle.demands), partial(self._add_node_for, to_come))
            for want, demand in zip(wants, bundle.demands, strict=True):
                want.demand = demand

    def growable(self, demands: Sequence[Demand]) -> Mask:
        """The groups that can grow for all of these pods."""
        return self._growth.open_for(union(map(self._barred, demands)))

    def _add_node_for(self, to_come: Counter[Shape], groups: Mask, share: Share) -> bool:
        indexes = [group for group in members(groups) if self._growth.headroom(group)]
        if not indexes:
            return False
        pod = _as_one_pod(share)
        shares_hosts = not any(tenant_of(demand) or demand.sole_uses for _, demand in share)
        count = max(1, to_come[pod.shape]) if shares_hosts else 1
        market = self._market([Want(Demand((pod,) * count), groups)], indexes)
        served = market.fits * market.counts[:, None]
        options = Options(market, lambda: (market.rough_node_counts(), served), self._ranking)
        column = int(narrow(options, (*self._expanders, CHEAPEST, "random"), self._chance).argmax())
        to_come[pod.shape] -= int(market.per_node[0, column])
        return self._growth.grow(indexes[column], 1, groups) > 0

    def _live(self, wants: Sequence[Want]) -> list[Want]:
        for want in wants:
            want.groups &= self._growth.open
        return [want for want in wants if want.demand.pods and want.groups]

    def _round(self, wants: list[Want]) -> None:
        chain = self._expanders
        groups = union(want.groups for want in wants)
        if CHEAPEST in chain and groups.bit_count() > 1:
            groups, chain = self._best(wants, groups, chain[: chain.index(CHEAPEST)]), chain[chain.index(CHEAPEST) :]
            wants = [want for want in wants if want.groups & groups]
            if all(want.demand.plain for want in wants) and self._buy_mix(wants, groups):
                return
            wants = self._pickiest(wants, groups)
            groups &= union(want.groups for want in wants)
        if groups:
            self._buy_winner(wants, groups, chain)

    def _pickiest(self, wants: list[Want], groups: Mask) -> list[Want]:
        """The pods with the fewest choices buy first. The others then fill the room that is left beside them."""
        wants = [want for want in wants if not want.demand.plain] or wants
        elsewhere = groups & ~wants[0].groups
        wants = [want for want in wants if not want.groups & elsewhere]
        return self._still_wanting(wants)

    def _buy_winner(self, wants: list[Want], groups: Mask, chain: Sequence[str]) -> None:
        winner = lowest(self._best(wants, groups, (*chain, CHEAPEST, "random")))
        served = [want for want in wants if want.groups >> winner & 1]
        peers = -1
        for want in served:
            peers &= want.groups
        # It is chosen for all of them, as the winner was. For one workload alone, a node that holds one pod is best.
        stand_in = cache(lambda takers: lowest(self._best(self._live(served), takers, (*self._expanders, CHEAPEST))))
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
        headroom = self._cluster_headroom(indexes)
        if chain[0] == CHEAPEST and (market.rough_node_counts() > headroom).all():
            # It matters more to serve the most pods with what the cluster's limits leave than to serve a few cheaply.
            reach = options.worth / np.maximum(options.nodes, 1) * headroom
            among = reach >= 0.99 * reach.max()
        return mask_of(indexes[i] for i in np.flatnonzero(narrow(options, chain, self._chance, among)).tolist())

    def _cluster_headroom(self, indexes: list[int]) -> Numbers:
        return np.array([*map(self._growth.cluster_headroom, indexes)], np.float64)

    def _market(self, wants: Sequence[Want], indexes: list[int]) -> Market:
        return Market(
            [want.demand for want in wants],
            [self._offers[index] for index in indexes],
            np.array([to_flags(want.groups, len(self._offers)) for want in wants])[:, indexes],
            np.array([*map(self._growth.headroom, indexes)], np.float64),
        )

    def _estimate(self, market: Market, indexes: list[int]) -> tuple[Numbers, Numbers]:
        """For each group, the nodes that it would add and the pods that they would take."""
        nodes, served = market.rough_node_counts(), market.fits * market.counts[:, None]
        steps = served.sum() + _STEPS_PER_CLASS * market.fits.sum()
        # One group alone takes few of the pods that spread over zones, which says nothing of its share among several.
        if steps > self._trial_steps or not all(demand.local for demand in market.demands):
            # Each zone's share takes whole nodes, so one that holds all the pods is bought once for every zone.
            zones = _binding_domains(self._board, market.demands)
            nodes = np.maximum(nodes, np.minimum(np.ceil(nodes / zones) * zones, self._cluster_headroom(indexes)))
            return np.minimum(nodes, market.headroom), served * np.minimum(1, market.headroom / np.maximum(nodes, 1))
        self._trial_steps -= steps
        for column, group in enumerate(indexes):
            size = len(self._board.slots)
            with self._board.trial():
                for row in np.flatnonzero(market.fits[:, column]).tolist():
                    want = Want(market.demands[row], 1 << group)
                    self._serve(want, group, 0, lowest)
                    served[row, column] -= len(want.demand.pods)
                nodes[column] = len(self._board.slots) - size
        return nodes, served

    def _buy_mix(self, wants: list[Want], groups: Mask) -> bool:
        if groups.bit_count() == 1 or not self._mix_steps.left:
            return False
        before = count_pods([want.demand for want in wants])
        if wants := self._still_wanting(wants):
            indexes = list(members(groups))
            market = self._market(wants, indexes)
            most = max(1, *map(self._growth.cluster_headroom, indexes))
            mix = cheapest_mix(market, most, self._mix_steps)
            bought = np.flatnonzero(mix).tolist()
            helped = [want for want, fits in zip(wants, market.fits[:, bought], strict=True) if fits.any()]
            demands = [want.demand for want in helped]
            with self._board.trial() as trial:
                for column in bought:
                    peers = mask_of(indexes[i] for i in _covering(market, column))
                    self._growth.grow(indexes[column], mix[column], peers)
                left = pack(self._board, demands, lambda _: True)
                trial.kept = count_pods(left) < count_pods(demands)
            if trial.kept:
                rest = {id(demand.pods[-1]): demand for demand in left}
                for want in helped:
                    want.demand = rest.get(id(want.demand.pods[-1]), Demand(()))
        return count_pods([want.demand for want in wants]) < before

    def _still_wanting(self, wants: Sequence[Want]) -> list[Want]:
        for want in wants:
            self._use_free_room(want)
        return self._live(wants)

    def _use_free_room(self, want: Want) -> Fit:
        fit = Fit(self._board, want.demand).fill()
        want.demand = fit.left
        return fit

    def _serve(self, want: Want, winner: int, peers: Mask, stand_in: Callable[[Mask], int]) -> None:
        """Add nodes of the winner. Where the pods' topology rules bar it for a turn, another group steps in."""
        local, choices, count = want.demand.local, want.groups, 1
        turns = _most_domains(self._board, want.demand)
        fit = self._use_free_room(want)
        at_first, nodes = fit.wanting, 0
        while fit.wanting and self._growth.open >> winner & 1 and (takers := fit.allowed & choices & self._growth.open):
            if not local and (siblings := takers & self._growth.alike(winner)):
                takers = _least_crowded(fit, siblings)
            group = winner if takers >> winner & 1 else stand_in(takers)
            wanting = fit.wanting
            with self._board.trial() as trial:
                added = self._growth.grow(group, count, peers & takers if local else 0)
                fit = self._use_free_room(want)
                trial.kept = fit.wanting < wanting
            if trial.kept:
                # At the rate so far. Where groups take turns, one turn adds only a part, and never many at once.
                nodes += added
                to_come = fit.wanting * nodes // (at_first - fit.wanting)
                count = max(1, to_come if local else min(nodes // 2, to_come // turns))
            else:
                choices &= ~(1 << group)
                fit = Fit(self._board, want.demand)
        if not fit.allowed & choices & self._growth.open:
            want.groups = 0


def _as_one_pod(share: Share) -> Pod:
    """A pod that requests as much as all of these together, for the expanders to score."""
    requests = total_requests(pod for _, demand in share for pod in demand.pods)
    return replace(share[0][1].pods[0], shape=Shape(tuple(sorted(requests.items()))))


def _by_tenant(wants: Sequence[Want]) -> list[list[Want]]:
    """Tenants do not share nodes, so each is sized alone. The pods of no tenant are sized together."""
    tenants: dict[Hashable, list[Want]] = {}
    for want in wants:
        tenants.setdefault(tenant_of(want.demand), []).append(want)
    return list(tenants.values())


def _most_domains(board: Board, demand: Demand) -> int:
    """How many zones, or the like, may take turns at these pods."""
    return max([1, *(len(board.slots.domains(key)) for key in demand.topology_keys - {HOSTNAME})])


def _binding_domains(board: Board, demands: Sequence[Demand]) -> int:
    """How many zones, or the like, some of these pods must spread over. One without nodes does not count."""
    nodes = ~board.slots.roles[Role.PROBE]
    keys = {rule.topology_key for demand in demands for rule in demand.shape.spread} - {HOSTNAME}
    return max([1, *(sum(bool(domain & nodes) for domain in board.slots.domains(key).values()) for key in keys)])


def _least_crowded(fit: Fit, groups: Mask) -> Mask:
    crowding = {group: fit.crowding(group) for group in members(groups)}
    least = min(crowding.values())
    return union(1 << group for group, pods in crowding.items() if pods == least)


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
