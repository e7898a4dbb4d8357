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
from autoscaler.model.selectors import SelectorIndex
from autoscaler.planning.groups.prices import WEIGHTS
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, mask_of, to_flags
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.pod_index import selects
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role

Share = list[tuple[int, PodGroup]]
"""The pods of a set that are meant for one host, in the order in which they can be placed, each with its row."""


class Bundle:
    def __init__(
        self, simulation: SimulatedCluster, pod_groups: Sequence[PodGroup], followers: Sequence[Sequence[int]]
    ) -> None:
        """`followers` has, for each row of `demands`, the rows whose affinity its pods satisfy."""
        self._simulation, self._followers = simulation, followers
        self.pod_groups = list(pod_groups)
        """The pods that have no place yet. A row stays when it is empty."""

    def place(self, growable: Mask, add_node: Callable[[Mask, Share], bool] | None = None) -> bool:
        """Place each pod that others follow together with its share of those. Returns whether that was done.

        Where a new node of the `growable` groups would hold more of a share than any other, `add_node` is asked for
        one. Without `add_node`, the rest is left for a purchase.
        """
        simulation, roles = self._simulation, self._simulation.nodes.roles
        self._join_placed_pods()
        while share := self.next_share():
            held = _pods_held(simulation, share)
            best = _tightest(simulation, held, simulation.destinations)
            groups, on_new_node = _holding_most(held, roles[Role.TEMPLATE] & growable)
            # The scheduler does not wait for a larger node while one that is ready takes the first pod.
            if on_new_node > (0 if best is None else held[best]) and not _holding_most(held, roles[Role.OPEN])[1]:
                if add_node is None:
                    return False
                with simulation.trial() as trial:
                    trial.kept = add_node(groups, share) and _bind(
                        simulation, self.pod_groups, share, len(simulation.nodes) - 1
                    )
                growable &= -1 if trial.kept else ~groups
            elif best is None or not _bind(simulation, self.pod_groups, share, best):
                break
        return True

    def next_share(self) -> Share:
        """One pod that others wait for, and an even part of those others. Empty when no pod waits for another."""
        leader = next((row for row in range(len(self.pod_groups)) if self._can_lead(row)), None)
        if leader is None:
            return []
        node_infos = {leader: self.hosts_led_by(leader)}
        rows = [leader]
        for row in rows:  # It grows as followers of followers are found.
            for other in self._followers[row]:
                if other not in node_infos and self.pod_groups[other].pods:
                    node_infos[other] = min(node_infos[row], self.hosts_led_by(other))
                    rows.append(other)
        return [(row, _part(self.pod_groups[row], node_infos[row])) for row in rows]

    def hosts_led_by(self, leader: int) -> int:
        """Pods that attract each other can only have one host. Otherwise each may have its own."""
        return 1 if leader in self._followers[leader] else len(self.pod_groups[leader].pods)

    def _can_lead(self, row: int) -> bool:
        pod_group = self.pod_groups[row]
        if not (pod_group.pods and any(self.pod_groups[other].pods for other in self._followers[row])):
            return False
        return bool(
            Fit(self._simulation, pod_group).allowed
            & (self._simulation.destinations | self._simulation.nodes.roles[Role.TEMPLATE])
        )

    def _join_placed_pods(self) -> None:
        """Pods whose partners have a node already need no room beside new ones."""
        for row, pod_group in enumerate(self.pod_groups):
            if (
                pod_group.pods
                and _needs_host_mate(pod_group)
                and self._simulation.pod_index.selected(pod_group.shape.affinity)
            ):
                self.pod_groups[row] = Fit(self._simulation, pod_group).fill().left


def find_bundles(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> Iterator[tuple[list[int], Bundle]]:
    """Each bundle, with the positions of its members among `demands`."""
    seekers: SelectorIndex[int] = SelectorIndex()
    positions = [position for position, pod_group in enumerate(pod_groups) if _needs_host_mate(pod_group)]
    if not positions:
        return
    for position in positions:
        term = pod_groups[position].shape.affinity[0]
        seekers.add(position, term.selector, term.scope)
    followers: dict[int, list[int]] = {}
    neighbours: dict[int, set[int]] = {}
    for position, pod_group in enumerate(pod_groups):
        pod = pod_group.pods[0]
        candidates = sorted(set(seekers.candidates(pod.namespace, pod.identity.labels)))
        followers[position] = [other for other in candidates if _follows(simulation, pod_groups[other], pod_group)]
        for other in followers[position]:
            neighbours.setdefault(position, set()).add(other)
            neighbours.setdefault(other, set()).add(position)
    for members in _connected(neighbours):
        row_of = {position: row for row, position in enumerate(members)}
        rows = [[row_of[other] for other in followers[position]] for position in members]
        yield members, Bundle(simulation, [pod_groups[position] for position in members], rows)


def tenant_of(pod_group: PodGroup) -> Hashable:
    """The terms by which these pods keep others off their host. Empty for pods that have none."""
    identity = pod_group.pods[0].identity
    terms: Iterator[AffinityTerm] = (term for term in pod_group.shape.anti_affinity if term.topology_key == HOSTNAME)
    return tuple(term for term in terms if not selects(term, identity, {}))


def place_tenant(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> list[PodGroup]:
    """Each host is the smallest that holds most of the pods, so that large ones stay free for large tenants."""
    left = list(pod_groups)
    while share := [(row, pod_group) for row, pod_group in enumerate(left) if pod_group.pods]:
        best = _tightest(simulation, _pods_held(simulation, share), simulation.destinations)
        if best is None or not _bind(simulation, left, share, best):
            break
    return left


def _needs_host_mate(pod_group: PodGroup) -> bool:
    return any(term.topology_key == HOSTNAME for term in pod_group.shape.affinity)


def _follows(simulation: SimulatedCluster, follower: PodGroup, leader: PodGroup) -> bool:
    """The scheduler counts only a pod that matches all the terms."""
    pod = leader.pods[0]
    return follower.pods[0].traits.rank == pod.traits.rank and all(
        selects(term, pod.identity, simulation.cluster.namespaces) for term in follower.shape.affinity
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


def _part(pod_group: PodGroup, node_infos: int) -> PodGroup:
    count = 1 if pod_group.sole_uses else math.ceil(len(pod_group.pods) / node_infos)
    return replace(pod_group, pods=pod_group.pods[:count])


def _pods_held(simulation: SimulatedCluster, share: Share) -> np.ndarray:
    """For each slot, how many of the share's pods it holds. The first stands for the others' affinity."""
    size = len(simulation.nodes)
    resources = {name for _, pod_group in share for name, _ in pod_group.shape.requests}
    free = {name: simulation.free(name)[:size].copy() for name in resources}
    held = np.zeros(size)
    leader_fits = np.ones(size, np.bool_)
    for position, (_, pod_group) in enumerate(share):
        follows = position > 0 and _needs_host_mate(pod_group)
        allowed = to_flags(Fit(simulation, _without_affinity(pod_group) if follows else pod_group).allowed, size)
        if position == 0:
            leader_fits = allowed
        count = (allowed & leader_fits if follows else allowed) * (1.0 if pod_group.sole_uses else len(pod_group.pods))
        for name, amount in pod_group.shape.requests:
            count = np.minimum(count, free[name].clip(min=0) // amount)
        for name, amount in pod_group.shape.requests:
            free[name] -= count * amount
        held += count
    return held


def _without_affinity(pod_group: PodGroup) -> PodGroup:
    return replace(pod_group, pods=(replace(pod_group.pods[0], shape=replace(pod_group.shape, affinity=())),))


def _holding_most(held: np.ndarray, among: Mask) -> tuple[Mask, float]:
    """The slots that hold the most pods, and how many that is."""
    counts = held * to_flags(among, len(held))
    most = float(counts.max(initial=0))
    return mask_of(np.flatnonzero(counts == most).tolist()) if most else 0, most


def _tightest(simulation: SimulatedCluster, held: np.ndarray, among: Mask) -> int | None:
    """Of the slots that hold the most pods, the one with the least free room."""
    nodes, most = _holding_most(held, among)
    if not most:
        return None
    indexes = np.flatnonzero(to_flags(nodes, len(held)))
    room = sum(simulation.free(name)[indexes] * weight for name, weight in WEIGHTS.items())
    return int(indexes[np.argmin(room)])


def _bind(simulation: SimulatedCluster, pod_groups: list[PodGroup], share: Share, index: int) -> bool:
    """Put as much of the share on the slot as fits, and take that off `demands`. Returns whether any pod did."""
    placed_any = False
    for row, part in share:
        placed = len(part.pods) - Fit(simulation, part).fill(1 << index).wanting
        pod_groups[row] = pod_groups[row].after(placed)
        placed_any |= placed > 0
    return placed_any
