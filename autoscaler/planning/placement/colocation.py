"""Pods that have to be estimated and placed as a set.

A bundle is a set of pending pods that required affinity ties to one node. Taken one by one, the first would get a node
that the others do not fit on. A follower is a pod whose affinity needs another pod, its leader. A tenant is a set of
pods whose anti-affinity keeps other pods off their nodes, so the room that they leave free is lost.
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

NodeShare = list[tuple[int, PodGroup]]
"""The pods of a set that are meant for one node, in placement order, each with its row (its index in the set)."""


class Bundle:
    def __init__(
        self, simulation: SimulatedCluster, pod_groups: Sequence[PodGroup], followers: Sequence[Sequence[int]]
    ) -> None:
        """`followers` has, for each row of `pod_groups`, the rows whose affinity its pods satisfy."""
        self._simulation, self._followers = simulation, followers
        self.pod_groups = list(pod_groups)
        """The pods that have not been placed yet. An emptied row stays, so that row numbers do not change."""

    def place(self, growable: Mask, add_node: Callable[[Mask, NodeShare], bool] | None = None) -> bool:
        """Place each leader together with its share of followers.

        If a new node of the `growable` groups would hold more of a share than any other node, `add_node` is asked for
        one. Without `add_node`, this returns False and leaves the rest for a scale-up.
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
                    if add_node(groups, share):
                        trial.kept = _bind(simulation, self.pod_groups, share, len(simulation.nodes) - 1)
                if not trial.kept:
                    growable &= ~groups
            elif best is None or not _bind(simulation, self.pod_groups, share, best):
                break
        return True

    def next_share(self) -> NodeShare:
        """One leader and an even part of its followers. Empty when no pod waits for another."""
        leader = next((row for row in range(len(self.pod_groups)) if self._can_lead(row)), None)
        if leader is None:
            return []
        node_count = {leader: self.nodes_led_by(leader)}
        rows = [leader]
        for row in rows:  # `rows` grows as followers of followers are found.
            for other in self._followers[row]:
                if other not in node_count and self.pod_groups[other].pods:
                    node_count[other] = min(node_count[row], self.nodes_led_by(other))
                    rows.append(other)
        return [(row, _part(self.pod_groups[row], node_count[row])) for row in rows]

    def nodes_led_by(self, leader: int) -> int:
        """How many nodes this row's pods can use: one if their affinity is to each other, or else one each."""
        return 1 if leader in self._followers[leader] else len(self.pod_groups[leader].pods)

    def _can_lead(self, row: int) -> bool:
        pod_group = self.pod_groups[row]
        if not (pod_group.pods and any(self.pod_groups[other].pods for other in self._followers[row])):
            return False
        candidates = self._simulation.destinations | self._simulation.nodes.roles[Role.TEMPLATE]
        return bool(Fit(self._simulation, pod_group).allowed & candidates)

    def _join_placed_pods(self) -> None:
        """Place the followers whose leaders already have a node. They need no room beside new leaders."""
        for row, pod_group in enumerate(self.pod_groups):
            is_follower = bool(pod_group.pods) and _has_hostname_affinity(pod_group)
            if is_follower and self._simulation.pod_index.selected(pod_group.shape.affinity):
                self.pod_groups[row] = Fit(self._simulation, pod_group).fill().left


def find_bundles(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> Iterator[tuple[list[int], Bundle]]:
    """Each bundle, with the positions of its members in `pod_groups`."""
    seekers: SelectorIndex[int] = SelectorIndex()
    positions = [position for position, pod_group in enumerate(pod_groups) if _has_hostname_affinity(pod_group)]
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
    """The anti-affinity terms by which these pods keep other pods off their node. Empty if there are none."""
    if not pod_group.shape.anti_affinity:
        return ()
    identity = pod_group.pods[0].identity
    terms: Iterator[AffinityTerm] = (term for term in pod_group.shape.anti_affinity if term.topology_key == HOSTNAME)
    return tuple(term for term in terms if not selects(term, identity, {}))


def place_tenant(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> list[PodGroup]:
    """Place a tenant's pods on the smallest nodes that hold most of them, so large nodes stay free for others."""
    left = list(pod_groups)
    while share := [(row, pod_group) for row, pod_group in enumerate(left) if pod_group.pods]:
        best = _tightest(simulation, _pods_held(simulation, share), simulation.destinations)
        if best is None or not _bind(simulation, left, share, best):
            break
    return left


def _has_hostname_affinity(pod_group: PodGroup) -> bool:
    return any(term.topology_key == HOSTNAME for term in pod_group.shape.affinity)


def _follows(simulation: SimulatedCluster, follower: PodGroup, leader: PodGroup) -> bool:
    """Whether the leader satisfies the follower's affinity. The scheduler needs one pod to match all the terms."""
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


def _part(pod_group: PodGroup, node_count: int) -> PodGroup:
    count = 1 if pod_group.exclusive_per_node else math.ceil(len(pod_group.pods) / node_count)
    return replace(pod_group, pods=pod_group.pods[:count])


def _pods_held(simulation: SimulatedCluster, share: NodeShare) -> np.ndarray:
    """For each node, how many of the share's pods it holds. Followers count only where the leader fits."""
    size = len(simulation.nodes)
    resources = {name for _, pod_group in share for name, _ in pod_group.shape.requests}
    free = {name: simulation.free(name)[:size].copy() for name in resources}
    held = np.zeros(size)
    leader_fits = np.ones(size, np.bool_)
    for position, (_, pod_group) in enumerate(share):
        follows = position > 0 and _has_hostname_affinity(pod_group)
        allowed = to_flags(Fit(simulation, _without_affinity(pod_group) if follows else pod_group).allowed, size)
        if position == 0:
            leader_fits = allowed
        count = (allowed & leader_fits if follows else allowed) * (
            1.0 if pod_group.exclusive_per_node else len(pod_group.pods)
        )
        for name, amount in pod_group.shape.requests:
            count = np.minimum(count, free[name].clip(min=0) // amount)
        for name, amount in pod_group.shape.requests:
            free[name] -= count * amount
        held += count
    return held


def _without_affinity(pod_group: PodGroup) -> PodGroup:
    return replace(pod_group, pods=(replace(pod_group.pods[0], shape=replace(pod_group.shape, affinity=())),))


def _holding_most(held: np.ndarray, among: Mask) -> tuple[Mask, float]:
    """The nodes that hold the most pods, and how many that is."""
    counts = held * to_flags(among, len(held))
    most = float(counts.max(initial=0))
    return mask_of(np.flatnonzero(counts == most).tolist()) if most else 0, most


def _tightest(simulation: SimulatedCluster, held: np.ndarray, among: Mask) -> int | None:
    """Of the nodes that hold the most pods, the one with the least free room."""
    nodes, most = _holding_most(held, among)
    if not most:
        return None
    indexes = np.flatnonzero(to_flags(nodes, len(held)))
    room = sum(simulation.free(name)[indexes] * weight for name, weight in WEIGHTS.items())
    return int(indexes[np.argmin(room)])


def _bind(simulation: SimulatedCluster, pod_groups: list[PodGroup], share: NodeShare, index: int) -> bool:
    """Bind as much of the share as fits the node, and remove it from `pod_groups`. Returns whether any pod fit."""
    placed_any = False
    for row, part in share:
        placed = len(part.pods) - Fit(simulation, part).fill(1 << index).unplaced
        pod_groups[row] = pod_groups[row].after(placed)
        placed_any |= placed > 0
    return placed_any
