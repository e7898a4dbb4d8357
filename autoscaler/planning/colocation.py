"""Pods that have to be sized and placed as a set.

A bundle is pending pods that required affinity ties to one host. Sized one by one, the first would get a node that the
others do not fit on. A tenant is pods that share hosts with each other but keep certain others away, so what they leave
free on a node is lost.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import AffinityTerm
from autoscaler.model.selectors import Filing
from autoscaler.planning.prices import WEIGHTS
from autoscaler.scheduling.bits import Mask, mask_of, to_flags
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.census import selects
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role

Share = list[tuple[int, Demand]]
"""The pods of a set that are meant for one host, in the order in which they can be placed, each with its row."""


class Bundle:
    def __init__(self, board: Board, demands: Sequence[Demand], followers: Sequence[Sequence[int]]) -> None:
        """`followers` has, for each row of `demands`, the rows whose affinity its pods satisfy."""
        self._board, self._followers = board, followers
        self.demands = list(demands)
        """The pods that have no place yet. A row stays when it is empty."""

    def place(self, growable: Mask, add_node: Callable[[Mask, Share], bool] | None = None) -> bool:
        """Place each pod that others follow together with its share of those. Returns whether that was done.

        Where a new node of the `growable` groups would hold more of a share than any other, `add_node` is asked for
        one. Without `add_node`, the rest is left for a purchase.
        """
        board, roles = self._board, self._board.slots.roles
        self._join_placed_pods()
        while share := self.next_share():
            held = _pods_held(board, share)
            best = _tightest(board, held, board.destinations)
            groups, on_new_node = _holding_most(held, roles[Role.PROBE] & growable)
            # The scheduler does not wait for a larger node while one that is ready takes the first pod.
            if on_new_node > (0 if best is None else held[best]) and not _holding_most(held, roles[Role.OPEN])[1]:
                if add_node is None:
                    return False
                with board.trial() as trial:
                    trial.kept = add_node(groups, share) and _bind(board, self.demands, share, len(board.slots) - 1)
                growable &= -1 if trial.kept else ~groups
            elif best is None or not _bind(board, self.demands, share, best):
                break
        return True

    def next_share(self) -> Share:
        """One pod that others wait for, and an even part of those others. Empty when no pod waits for another."""
        leader = next((row for row in range(len(self.demands)) if self._can_lead(row)), None)
        if leader is None:
            return []
        hosts = {leader: self.hosts_led_by(leader)}
        rows = [leader]
        for row in rows:  # It grows as followers of followers are found.
            for other in self._followers[row]:
                if other not in hosts and self.demands[other].pods:
                    hosts[other] = min(hosts[row], self.hosts_led_by(other))
                    rows.append(other)
        return [(row, _part(self.demands[row], hosts[row])) for row in rows]

    def hosts_led_by(self, leader: int) -> int:
        """Pods that attract each other can only have one host. Otherwise each may have its own."""
        return 1 if leader in self._followers[leader] else len(self.demands[leader].pods)

    def _can_lead(self, row: int) -> bool:
        demand = self.demands[row]
        if not (demand.pods and any(self.demands[other].pods for other in self._followers[row])):
            return False
        return bool(Fit(self._board, demand).allowed & (self._board.destinations | self._board.slots.roles[Role.PROBE]))

    def _join_placed_pods(self) -> None:
        """Pods whose partners have a node already need no room beside new ones."""
        for row, demand in enumerate(self.demands):
            if demand.pods and _needs_host_mate(demand) and self._board.census.selected(demand.shape.affinity):
                self.demands[row] = Fit(self._board, demand).fill().left


def find_bundles(board: Board, demands: Sequence[Demand]) -> Iterator[tuple[list[int], Bundle]]:
    """Each bundle, with the positions of its members among `demands`."""
    seekers: Filing[int] = Filing()
    positions = [position for position, demand in enumerate(demands) if _needs_host_mate(demand)]
    if not positions:
        return
    for position in positions:
        term = demands[position].shape.affinity[0]
        seekers.add(position, term.selector, term.scope)
    followers: dict[int, list[int]] = {}
    neighbours: dict[int, set[int]] = {}
    for position, demand in enumerate(demands):
        pod = demand.pods[0]
        suspects = sorted(set(seekers.suspects(pod.namespace, pod.identity.labels)))
        followers[position] = [other for other in suspects if _follows(board, demands[other], demand)]
        for other in followers[position]:
            neighbours.setdefault(position, set()).add(other)
            neighbours.setdefault(other, set()).add(position)
    for members in _connected(neighbours):
        row_of = {position: row for row, position in enumerate(members)}
        rows = [[row_of[other] for other in followers[position]] for position in members]
        yield members, Bundle(board, [demands[position] for position in members], rows)


def tenant_of(demand: Demand) -> Hashable:
    """The terms by which these pods keep others off their host. Empty for pods that have none."""
    identity = demand.pods[0].identity
    terms: Iterator[AffinityTerm] = (term for term in demand.shape.anti_affinity if term.topology_key == HOSTNAME)
    return tuple(term for term in terms if not selects(term, identity, {}))


def place_tenant(board: Board, demands: Sequence[Demand]) -> list[Demand]:
    """Each host is the smallest that holds most of the pods, so that large ones stay free for large tenants."""
    left = list(demands)
    while share := [(row, demand) for row, demand in enumerate(left) if demand.pods]:
        best = _tightest(board, _pods_held(board, share), board.destinations)
        if best is None or not _bind(board, left, share, best):
            break
    return left


def _needs_host_mate(demand: Demand) -> bool:
    return any(term.topology_key == HOSTNAME for term in demand.shape.affinity)


def _follows(board: Board, follower: Demand, leader: Demand) -> bool:
    """The scheduler counts only a pod that matches all the terms."""
    pod = leader.pods[0]
    return follower.pods[0].traits.rank == pod.traits.rank and all(
        selects(term, pod.identity, board.cluster.namespaces) for term in follower.shape.affinity
    )


def _connected(neighbours: dict[int, set[int]]) -> Iterator[list[int]]:
    seen: set[int] = set()
    for first in sorted(neighbours):
        members, frontier = [], [first]
        while frontier:
            if (member := frontier.pop()) not in seen:
                seen.add(member)
                members.append(member)
                frontier += neighbours[member]
        if members:
            yield sorted(members)


def _part(demand: Demand, hosts: int) -> Demand:
    count = 1 if demand.sole_uses else math.ceil(len(demand.pods) / hosts)
    return replace(demand, pods=demand.pods[:count])


def _pods_held(board: Board, share: Share) -> np.ndarray:
    """For each slot, how many of the share's pods it holds. The first stands for the others' affinity."""
    size = len(board.slots)
    resources = {name for _, demand in share for name, _ in demand.shape.requests}
    free = {name: board.free(name)[:size].copy() for name in resources}
    held = np.zeros(size)
    leader_fits = np.ones(size, np.bool_)
    for position, (_, demand) in enumerate(share):
        follows = position > 0 and _needs_host_mate(demand)
        allowed = to_flags(Fit(board, _without_affinity(demand) if follows else demand).allowed, size)
        if position == 0:
            leader_fits = allowed
        count = (allowed & leader_fits if follows else allowed) * (1.0 if demand.sole_uses else len(demand.pods))
        for name, amount in demand.shape.requests:
            count = np.minimum(count, free[name].clip(min=0) // amount)
        for name, amount in demand.shape.requests:
            free[name] -= count * amount
        held += count
    return held


def _without_affinity(demand: Demand) -> Demand:
    return replace(demand, pods=(replace(demand.pods[0], shape=replace(demand.shape, affinity=())),))


def _holding_most(held: np.ndarray, among: Mask) -> tuple[Mask, float]:
    """The slots that hold the most pods, and how many that is."""
    counts = held * to_flags(among, len(held))
    most = float(counts.max(initial=0))
    return mask_of(np.flatnonzero(counts == most).tolist()) if most else 0, most


def _tightest(board: Board, held: np.ndarray, among: Mask) -> int | None:
    """Of the slots that hold the most pods, the one with the least free room."""
    slots, most = _holding_most(held, among)
    if not most:
        return None
    indexes = np.flatnonzero(to_flags(slots, len(held)))
    room = sum(board.free(name)[indexes] * weight for name, weight in WEIGHTS.items())
    return int(indexes[np.argmin(room)])


def _bind(board: Board, demands: list[Demand], share: Share, index: int) -> bool:
    """Put as much of the share on the slot as fits, and take that off `demands`. Returns whether any pod did."""
    placed_any = False
    for row, part in share:
        placed = len(part.pods) - Fit(board, part).fill(1 << index).wanting
        demands[row] = demands[row].after(placed)
        placed_any |= placed > 0
    return placed_any
