"""Adds nodes to a simulated cluster until the pending pods have room. The expanders choose the node groups."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.pods import Pod, Shape
from autoscaler.model.snapshot import total_requests
from autoscaler.planning.placement.colocation import Bundle, NodeShare, find_bundles, tenant_of
from autoscaler.planning.placement.packing import count_pods, needs_gpus, precedence
from autoscaler.planning.scaleup.bin_packing import StepBudget
from autoscaler.planning.scaleup.expanders import CHEAPEST, OptionEstimates, Ranking, narrow
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Numbers
from autoscaler.planning.scaleup.mix import Purchase, cheapest_mix
from autoscaler.planning.scaleup.mix_buyer import MixBuyer
from autoscaler.planning.scaleup.planned_nodes import PlannedNodes
from autoscaler.planning.scaleup.streams import may_be_stream, nodes_for_stream
from autoscaler.scheduling.fit import Fit, fill
from autoscaler.scheduling.masks import Mask, lowest, mask_of, members, to_flags, union
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.preferences import looks_at_domains, preference_scores
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role

TRIAL_STEPS = 30_000
"""The budget for simulating each candidate group, at one step for each pod. After that, rough estimates are used."""
_STEPS_PER_POD_GROUP = 40


@dataclass(eq=False)
class Unserved:
    pod_group: PodGroup
    groups: Mask
    """The node groups that can still grow for these pods."""


class GroupSelector:
    """Each round chooses one group, or one mix, and adds its nodes for the pods that it can take."""

    def __init__(
        self, planned_nodes: PlannedNodes, ranking: Ranking, barred: Callable[[PodGroup], Mask], avoided: Set[str]
    ) -> None:
        self._planned_nodes = planned_nodes
        self._simulation, self._options = planned_nodes.simulation, planned_nodes.options
        self._expanders, self._ranking, self._barred = planned_nodes.settings.expander, ranking, barred
        self._random = random.Random()
        self._trial_steps, self._budget = TRIAL_STEPS, StepBudget()
        self._gpu_groups = mask_of(i for i, option in enumerate(self._options) if option.has_gpus)
        self._avoided = mask_of(i for i, option in enumerate(self._options) if option.state.id in avoided)
        self.expected: Sequence[PodGroup] = ()
        """Pods that are likely to come next. They make the mix choose nodes that have room for them too."""
        self.chose_for_stream = False

    def buy(self, pod_groups: Sequence[PodGroup]) -> list[PodGroup]:
        """Add nodes, and return the pods that no group can take. Repeats, as one pass can make room for more pods."""
        left = list(pod_groups)
        # Seeded with the groups' planned sizes, so that the next loop makes the same random choices for these pods.
        self._random.seed(f"{count_pods(left)} {[*map(self._planned_nodes.planned_size, range(len(self._options)))]}")
        while left:
            self._planned_nodes.reopen()
            before = count_pods(left)
            unserved_groups = [Unserved(pod_group, -1) for pod_group in left]
            bundles = [
                ([unserved_groups[i] for i in positions], bundle)
                for positions, bundle in find_bundles(self._simulation, left)
            ]
            for whole_tier in self._tiers(unserved_groups, before):
                # A bundle gets its nodes in the tier of its highest-priority pods.
                in_tier = set(whole_tier)
                self._buy_for_bundles([(some, bundle) for some, bundle in bundles if some[0] in in_tier])
                tier = [unserved for unserved in whole_tier if unserved.pod_group.pods]
                for unserved in tier:
                    fit = self._use_free_room(unserved)
                    choices = self._planned_nodes.open & ~self._barred(unserved.pod_group)
                    choices &= ~self._to_avoid(fit.allowed & choices)
                    unserved.groups = fit.allowed_in_turn & choices if fit.allowed & choices else 0
                for tenant in _by_tenant(self._servable(tier)):
                    for related in _related(self._servable(tenant)):
                        while related := self._servable(related):
                            self._round(related)
            left = [unserved.pod_group for unserved in unserved_groups if unserved.pod_group.pods]
            if count_pods(left) == before:
                break
        return left

    def _to_avoid(self, takers: Mask) -> Mask:
        """The recently interrupted groups, if another can take the pods. GPUs are not bought only to avoid a group."""
        avoided = takers & self._avoided
        if avoided & ~self._gpu_groups:
            avoided |= self._gpu_groups
        return avoided if takers & ~avoided else 0

    def _tiers(self, unserved_groups: list[Unserved], pods: int) -> list[list[Unserved]]:
        """Split the pods into tiers that are served in order: by rank, and by priority if the limits may run out."""
        tight = any(self._planned_nodes.cluster_headroom(group) < pods for group in members(self._planned_nodes.open))
        depth = 2 if tight else 1
        return [list(tier) for _, tier in groupby(unserved_groups, lambda one: precedence(one.pod_group)[:depth])]

    def _buy_for_bundles(self, found: Sequence[tuple[list[Unserved], Bundle]]) -> None:
        """Add nodes for pods that must share a node, large enough to hold them together."""
        # Bundles of one size can share a large node, so count how many of each size are still to come.
        to_come: Counter[Shape] = Counter()
        for _, bundle in found:
            if share := bundle.next_share():
                to_come[_as_one_pod(share).shape] += bundle.nodes_led_by(share[0][0])
        for unserved_groups, bundle in found:
            bundle.place(self.growable(bundle.pod_groups), partial(self._add_node_for, to_come))
            for unserved, pod_group in zip(unserved_groups, bundle.pod_groups, strict=True):
                unserved.pod_group = pod_group

    def growable(self, pod_groups: Sequence[PodGroup]) -> Mask:
        """The groups that can grow for all of these pods."""
        return self._planned_nodes.open_for(union(map(self._barred, pod_groups)))

    def _add_node_for(self, to_come: Counter[Shape], groups: Mask, share: NodeShare) -> bool:
        indexes = [group for group in members(groups) if self._planned_nodes.headroom(group)]
        if not indexes:
            return False
        pod = _as_one_pod(share)
        shares_nodes = not any(tenant_of(pod_group) or pod_group.exclusive_per_node for _, pod_group in share)
        count = max(1, to_come[pod.shape]) if shares_nodes else 1
        matrix = self._matrix([Unserved(PodGroup((pod,) * count), groups)], indexes)
        served = matrix.fits * matrix.counts[:, None]
        options = OptionEstimates(matrix, lambda: (matrix.rough_node_counts, served), self._ranking)
        column = int(narrow(options, (*self._expanders, CHEAPEST, "random"), self._random).argmax())
        to_come[pod.shape] -= int(matrix.per_node[0, column])
        return self._planned_nodes.grow(indexes[column], 1, groups) > 0

    def _servable(self, unserved_groups: Sequence[Unserved]) -> list[Unserved]:
        """Those that still have pods and a node group that can grow. Full node groups are dropped from each."""
        for unserved in unserved_groups:
            unserved.groups &= self._planned_nodes.open
        return [unserved for unserved in unserved_groups if unserved.pod_group.pods and unserved.groups]

    def _round(self, unserved_groups: list[Unserved]) -> None:
        """The operator's expanders choose first, then the pods' preferences, and then the price."""
        position = self._expanders.index(CHEAPEST) if CHEAPEST in self._expanders else len(self._expanders)
        own_chain, price_chain = self._expanders[:position], self._expanders[position:]
        # Copies, so that a group which is passed over in this round can still grow in the next.
        choices = {one: Unserved(one.pod_group, one.groups) for one in unserved_groups}
        candidates = list(choices.values())
        if not (price_chain and any(needs_gpus(one.pod_group) for one in candidates)):
            self._pass_over_gpu_groups(candidates)
        groups = self._best(candidates, union(one.groups for one in candidates), own_chain)
        for one in candidates:
            if one.pod_group.shape.preferences and not looks_at_domains(one.pod_group.pods[0]) and one.groups & groups:
                one.groups = self._most_preferred(one.pod_group, one.groups & groups)
        candidates = [one for one in candidates if one.groups & groups]
        groups &= union(one.groups for one in candidates)

        is_plain = all(one.pod_group.plain for one in candidates)
        if not (price_chain and is_plain and self._buy_mix(candidates, groups)):
            self._pass_over_gpu_groups(candidates)
            offered = {one: one.groups for one in choices.values()}
            if price_chain and groups.bit_count() > 1 and (candidates := self._servable(candidates)):
                candidates = self._most_constrained(candidates, groups)
            if groups := groups & union(one.groups for one in candidates):
                self._buy_winner(candidates, groups, price_chain)
            for original, choice in choices.items():
                original.groups &= ~(offered[choice] & ~choice.groups)
        for original, choice in choices.items():
            original.pod_group = choice.pod_group

    def _pass_over_gpu_groups(self, unserved_groups: Sequence[Unserved]) -> None:
        """Pods that need no GPU get a node with GPUs only if no other group can grow for them."""
        for unserved in unserved_groups:
            if not needs_gpus(unserved.pod_group):
                unserved.groups = unserved.groups & ~self._gpu_groups or unserved.groups

    def _most_preferred(self, pod_group: PodGroup, groups: Mask) -> Mask:
        scores = preference_scores(self._simulation, pod_group.pods[0])
        best = max(scores[group] for group in members(groups))
        return mask_of(group for group in members(groups) if scores[group] == best)

    def _most_constrained(self, unserved_groups: list[Unserved], groups: Mask) -> list[Unserved]:
        """The pods with the fewest node groups to choose from. They go first, and the others fill the room left."""
        unserved_groups = [unserved for unserved in unserved_groups if not unserved.pod_group.plain] or unserved_groups
        elsewhere = groups & ~unserved_groups[0].groups
        unserved_groups = [unserved for unserved in unserved_groups if not unserved.groups & elsewhere]
        return self._still_unserved(unserved_groups)

    def _buy_winner(self, unserved_groups: list[Unserved], groups: Mask, chain: Sequence[str]) -> None:
        winner = lowest(self._best(unserved_groups, groups, (*chain, CHEAPEST, "random")))
        served = [unserved for unserved in unserved_groups if unserved.groups >> winner & 1]
        peers = -1
        for unserved in served:
            peers &= unserved.groups
        # The fallback group is chosen for all these pods. For one pod group alone, a one-pod node would always win.
        fallback = cache(
            lambda takers: lowest(self._best(self._servable(served), takers, (*self._expanders, CHEAPEST)))
        )
        for unserved in served:
            if self._planned_nodes.open >> winner & 1 or not unserved.pod_group.plain:
                self._serve(unserved, winner, peers, fallback, groups)
            else:
                unserved.pod_group = fill(self._simulation, unserved.pod_group)
            unserved.groups &= ~(1 << winner)

    def _best(self, unserved_groups: Sequence[Unserved], groups: Mask, chain: Sequence[str]) -> Mask:
        if not chain or groups.bit_count() == 1:
            return groups
        indexes = list(members(groups))
        matrix = self._matrix(unserved_groups, indexes)
        headroom = np.array([*map(self._planned_nodes.cluster_headroom, indexes)], np.float64)
        options = OptionEstimates(matrix, partial(self._estimate, matrix, indexes, headroom), self._ranking)
        among = None
        if chain[0] == CHEAPEST and (matrix.rough_node_counts > headroom).all():
            # The cluster's limits will run out, so serving the most pods matters more than serving a few cheaply.
            reach = options.worth / np.maximum(options.nodes, 1) * headroom
            among = reach >= 0.99 * reach.max()
        return mask_of(indexes[i] for i in np.flatnonzero(narrow(options, chain, self._random, among)).tolist())

    def _matrix(self, unserved_groups: Sequence[Unserved], indexes: list[int]) -> FitMatrix:
        return FitMatrix(
            [unserved.pod_group for unserved in unserved_groups],
            [self._options[index] for index in indexes],
            np.array([to_flags(unserved.groups, len(self._options)) for unserved in unserved_groups])[:, indexes],
            np.array([*map(self._planned_nodes.headroom, indexes)], np.float64),
        )

    def _estimate(self, matrix: FitMatrix, indexes: list[int], cluster_headroom: Numbers) -> tuple[Numbers, Numbers]:
        """For each group, the nodes that it would add and the pods that they would take."""
        nodes, served = matrix.rough_node_counts.copy(), matrix.fits * matrix.counts[:, None]
        steps = served.sum() + _STEPS_PER_POD_GROUP * matrix.fits.sum()
        # Simulating one group alone misleads for pods that spread over zones, since several groups will share them.
        if steps > self._trial_steps or not all(pod_group.local for pod_group in matrix.pod_groups):
            # Each zone needs whole nodes, so even a node that could hold all the pods is needed once in every zone.
            zones = _binding_domains(self._simulation, matrix.pod_groups)
            nodes = np.maximum(nodes, np.minimum(np.ceil(nodes / zones) * zones, cluster_headroom))
            return np.minimum(nodes, matrix.headroom), served * np.minimum(1, matrix.headroom / np.maximum(nodes, 1))
        self._trial_steps -= steps
        for column, group in enumerate(indexes):
            size = len(self._simulation.nodes)
            with self._simulation.trial():
                for row in np.flatnonzero(matrix.fits[:, column]).tolist():
                    unserved = Unserved(matrix.pod_groups[row], 1 << group)
                    self._serve(unserved, group, 0, lowest)
                    served[row, column] -= len(unserved.pod_group.pods)
                nodes[column] = len(self._simulation.nodes) - size
        return nodes, served

    def _buy_mix(self, unserved_groups: list[Unserved], groups: Mask) -> bool:
        """Add the cheapest mix of nodes from these groups. Returns whether any pod was placed."""
        if (groups.bit_count() == 1 and len(unserved_groups) == 1) or self._budget.left <= 0:
            return False
        before = count_pods([unserved.pod_group for unserved in unserved_groups])
        if waiting := [one for one in self._still_unserved(unserved_groups) if one.groups & groups]:
            indexes = list(members(groups))
            matrix, purchases = self._choose_mix(waiting, indexes)
            buyer = MixBuyer(self._planned_nodes, matrix, indexes, [one.pod_group for one in waiting])
            with self._simulation.trial() as trial:
                # The mix knows each group's maximum, but not the cluster's limits. Under those, one group is chosen.
                trial.kept = buyer.buy(purchases)
            if trial.kept:
                for unserved, pod_group in zip(waiting, buyer.left, strict=True):
                    unserved.pod_group = pod_group
            self._planned_nodes.reopen()
        return count_pods([unserved.pod_group for unserved in unserved_groups]) < before

    def _choose_mix(self, waiting: list[Unserved], indexes: list[int]) -> tuple[FitMatrix, list[Purchase]]:
        """The matrix's first rows are the waiting pods."""
        if may_be_stream([one.pod_group for one in waiting]) and (expected := self._expected_without_room(indexes)):
            matrix = self._matrix([*waiting, *expected], indexes)
            pending = matrix.counts * (np.arange(len(matrix.counts)) < len(waiting))
            if purchases := nodes_for_stream(matrix, pending):
                self.chose_for_stream = True
                return matrix, purchases
        matrix = self._matrix(waiting, indexes)
        return matrix, cheapest_mix(matrix, self._budget)

    def _expected_without_room(self, indexes: list[int]) -> list[Unserved]:
        """The expected pods that the nodes so far cannot hold, and that one of these groups without GPUs can."""
        groups = mask_of(indexes) & ~self._gpu_groups
        with self._simulation.trial():
            fits = (Fit(self._simulation, one).fill() for one in self.expected)
            return [Unserved(fit.left, fit.allowed & groups) for fit in fits if fit.unplaced and fit.allowed & groups]

    def _still_unserved(self, unserved_groups: Sequence[Unserved]) -> list[Unserved]:
        for unserved in unserved_groups:
            unserved.pod_group = fill(self._simulation, unserved.pod_group)
        return self._servable(unserved_groups)

    def _use_free_room(self, unserved: Unserved) -> Fit:
        fit = Fit(self._simulation, unserved.pod_group).fill()
        unserved.pod_group = fit.left
        return fit

    def _serve(
        self, unserved: Unserved, winner: int, peers: Mask, fallback: Callable[[Mask], int], tied: Mask = 0
    ) -> None:
        """Add nodes of the winning group. While topology rules keep the pods out of it, a fallback group grows.

        So does one of the groups that are `tied` with it before price, while the pods prefer that one's zone.
        """
        spreads_softly = tied.bit_count() > 1 and looks_at_domains(unserved.pod_group.pods[0])
        local, choices, count = unserved.pod_group.local and not spreads_softly, unserved.groups, 1
        turns = _most_domains(self._simulation, unserved.pod_group)
        fit = self._use_free_room(unserved)
        at_first, nodes = fit.unplaced, 0
        while fit.unplaced and self._planned_nodes.open >> winner & 1:
            takers = fit.allowed & choices & self._planned_nodes.open
            if not takers:
                break
            if spreads_softly and takers & tied:
                takers = self._most_preferred(unserved.pod_group, takers & tied)
            if not local and (siblings := takers & self._planned_nodes.alike(winner)):
                takers = _least_crowded(fit, siblings)
            group = winner if takers >> winner & 1 else fallback(takers)
            unplaced = fit.unplaced
            with self._simulation.trial() as trial:
                added = self._planned_nodes.grow(group, count, peers & takers if local else 0)
                fit = self._use_free_room(unserved)
                trial.kept = fit.unplaced < unplaced
            if trial.kept:
                # Extrapolate from the pods per node so far. Groups that take turns each add only a small part.
                nodes += added
                to_come = fit.unplaced * nodes // (at_first - fit.unplaced)
                count = max(1, to_come if local else min(nodes // (8 if spreads_softly else 2), to_come // turns))
            else:
                choices &= ~(1 << group)
                fit = Fit(self._simulation, unserved.pod_group)
        if not fit.allowed & choices & self._planned_nodes.open:
            unserved.groups = 0


def _as_one_pod(share: NodeShare) -> Pod:
    """A pod that requests as much as all of these together, for the expanders to score."""
    requests = total_requests(pod for _, pod_group in share for pod in pod_group.pods)
    return replace(share[0][1].pods[0], shape=Shape(tuple(sorted(requests.items()))))


def _by_tenant(unserved_groups: Sequence[Unserved]) -> list[list[Unserved]]:
    """Split the pods by tenant, since tenants do not share nodes. The pods of no tenant stay together."""
    tenants: dict[Hashable, list[Unserved]] = {}
    for unserved in unserved_groups:
        tenants.setdefault(tenant_of(unserved.pod_group), []).append(unserved)
    return list(tenants.values())


def _most_domains(simulation: SimulatedCluster, pod_group: PodGroup) -> int:
    """The most domains, such as zones, that any topology key of these pods has. The hostname key is ignored."""
    return max([1, *(len(simulation.nodes.domains(key)) for key in pod_group.topology_keys - {HOSTNAME})])


def _binding_domains(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> int:
    """The most domains, such as zones, that some of these pods must spread over. Only domains with nodes count."""
    nodes = ~simulation.nodes.roles[Role.TEMPLATE]
    keys = {rule.topology_key for pod_group in pod_groups for rule in pod_group.shape.spread} - {HOSTNAME}
    return max([1, *(sum(bool(domain & nodes) for domain in simulation.nodes.domains(key).values()) for key in keys)])


def _least_crowded(fit: Fit, groups: Mask) -> Mask:
    crowding = {group: fit.crowding(group) for group in members(groups)}
    least = min(crowding.values())
    return union(1 << group for group, pods in crowding.items() if pods == least)


def _related(unserved_groups: Sequence[Unserved]) -> list[list[Unserved]]:
    """Split the pods into sets that have no node group in common, so that each set is decided alone."""
    clusters: list[Mask] = []
    for groups in dict.fromkeys(unserved.groups for unserved in unserved_groups):
        touching = [cluster for cluster in clusters if cluster & groups]
        clusters = [cluster for cluster in clusters if not cluster & groups] + [union((groups, *touching))]
    cluster_of = {group: cluster for cluster in clusters for group in members(cluster)}
    related: dict[Mask, list[Unserved]] = {}
    for unserved in unserved_groups:
        related.setdefault(cluster_of[lowest(unserved.groups)], []).append(unserved)
    return list(related.values())
