"""Keeps each new node's load, the pods that it was bought for, from one loop to the next.

A tight purchase holds its pods only if they are placed as planned. Packed afresh, some would be left over and buy
another node. So every estimate first puts pods where the last one had them.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from autoscaler.model.memory import Load
from autoscaler.model.pods import Pod, Rank, Shape
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.packing import precedence
from autoscaler.planning.scaleup.backlog import Contents
from autoscaler.planning.scaleup.expanders import CHEAPEST
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import members
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

Loads = Mapping[str, Sequence[Load]]
"""By group. Those without a node's name are in the order in which the group's next nodes get them."""


class LoadKeeper:
    """For one estimate, over the same pod groups throughout."""

    def __init__(self, context: PlanningContext, simulation: SimulatedCluster, pod_groups: Sequence[PodGroup]) -> None:
        self._context, self._simulation = context, simulation
        # The scheduler ignores a nomination for pods of higher priority, so a load cannot hold room against those.
        unplanned = [precedence(one) for one in pod_groups if not _can_be_planned(one)]
        first_unplanned = min(unplanned, default=None)
        self._keys = {
            one.shape: _key(one.shape)
            for one in pod_groups
            if _can_be_planned(one) and (first_unplanned is None or precedence(one) <= first_unplanned)
        }
        # Other expanders check their purchase by packing all pods afresh. Placing loads first would change that order,
        # and could leave the pods that have no load without their room.
        if CHEAPEST not in context.settings.expander and any(rank == Rank.REAL for rank, _ in unplanned):
            self._keys = {}

    def place(self, loads: Loads, pod_groups: Sequence[PodGroup]) -> list[PodGroup]:
        """Put pods on the new nodes as their loads say, as far as they still fit. Returns the other pods."""
        if not (loads and self._keys):
            return list(pod_groups)
        wanted = self._wanted_by_key(loads)
        left = list(pod_groups)
        # Pods that must be near others go last, and twice, since they may follow one another.
        followers = [position for position, one in enumerate(left) if one.shape.affinity]
        leaders = [position for position, one in enumerate(left) if not one.shape.affinity]
        for position in (*leaders, *followers, *followers):
            pod_group = left[position]
            if pod_group.pods and self._key_of(pod_group.pods[0]) in wanted:
                left[position] = self._place_group(pod_group, wanted[self._keys[pod_group.shape]])
        return [one for one in left if one.pods]

    def loads_since(self, first: int, before: Loads, changed: Contents | None = None) -> dict[str, tuple[Load, ...]]:
        """The loads that the simulation's placements from number `first` on come to, but for the `changed` nodes."""
        simulation, registered = self._simulation, self._context.cluster.node_infos
        loaded = {load.node for loads in before.values() for load in loads}
        contents: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for index, pods in simulation.placed[first:]:
            if (key := self._key_of(pods[0])) and self._is_new(simulation.nodes[index], loaded):
                contents[index][key] += len(pods)
        for index, changed_pods in (changed or {}).items():
            contents[index] = Counter()
            for pod, count in changed_pods:
                if key := self._key_of(pod):
                    contents[index][key] += count
        by_group: defaultdict[str, list[Load]] = defaultdict(list)
        for index, counts in sorted(contents.items()):
            node = simulation.nodes[index]
            name = node.name if node.name in registered else ""
            by_group[node.group or self._context.group_of[name].id].append(Load(dict(counts), name))
        return {group: _run_length(loads) for group, loads in by_group.items()}

    def _key_of(self, pod: Pod) -> str | None:
        return self._keys.get(pod.shape) if pod.traits.rank is Rank.REAL and not pod.node else None

    def _is_new(self, node: SimulatedNode, loaded: set[str]) -> bool:
        if node.role is not Role.OPEN:
            return True
        context = self._context
        age = context.now - context.cluster.node_infos[node.name].node.created
        is_managed = node.name in context.group_of
        return is_managed and (bool(node.group) or node.name in loaded) and age < context.settings.max_node_startup_time

    def _wanted_by_key(self, loads: Loads) -> dict[str, Counter[int]]:
        """For each kind of pod, how many each node of the simulation is to get."""
        nodes = self._simulation.nodes
        named = {load.node: load for some in loads.values() for load in some if load.node}
        waiting = {
            group: iter([load for load in some if not load.node for _ in range(load.nodes)])
            for group, some in loads.items()
        }
        wanted: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for index in members(self._simulation.destinations):
            node = nodes[index]
            load = named.get(node.name)
            if load is None and node.group in waiting and self._is_new(node, set()):
                load = next(waiting[node.group], None)
            for key, count in load.pods.items() if load else ():
                wanted[key][index] = count
        return dict(wanted)

    def _place_group(self, pod_group: PodGroup, wanted: Counter[int]) -> PodGroup:
        """A pod stays with the node that it is nominated to. Of the others, the oldest get the first nodes."""
        nodes, nominated = self._simulation.nodes, self._context.memory.transient.nominations
        index_of = {nodes[index].name: index for index in wanted}
        plan: dict[int, list[Pod]] = {index: [] for index, count in wanted.items() if count}
        free: list[Pod] = []
        for pod in reversed(pod_group.pods):
            index = index_of.get(pod.nominated or nominated.get(pod.uid, ""))
            if index in plan and len(plan[index]) < wanted[index]:
                plan[index].append(pod)
            else:
                free.append(pod)
        for index, pods in plan.items():
            while free and len(pods) < wanted[index]:
                pods.append(free.pop())
        first = len(self._simulation.placed)
        left = Fit(self._simulation, pod_group).place_as_planned((index, pods) for index, pods in plan.items() if pods)
        for index, placed in self._simulation.placed[first:]:
            wanted[index] -= len(placed)
        return left


def _can_be_planned(pod_group: PodGroup) -> bool:
    """Whether these pods fit a node whatever happens on the others, and are real ones that can be nominated."""
    pod = pod_group.pods[0]
    return pod_group.local and not pod.shape.spread and pod.traits.rank is Rank.REAL


def _key(shape: Shape) -> str:
    return f"{zlib.crc32(repr(shape).encode()):08x}"


def _run_length(loads: Iterable[Load]) -> tuple[Load, ...]:
    """Equal neighbours are stored once, with their number."""
    return tuple(Load(load.pods, load.node, len(list(run))) for load, run in groupby(loads))
