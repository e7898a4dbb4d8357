"""Bin-packs pods onto the nodes of a simulated cluster.

The result depends only on the pods and the nodes, and not on whether a node is planned, upcoming or ready and empty.
So a scale-up that has been checked here is not repeated while its nodes boot, or after a restart.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from autoscaler.model.units import CPU, GPU_RESOURCES, MEMORY, gpu_count
from autoscaler.planning.groups.prices import WEIGHTS, size_of
from autoscaler.planning.placement.colocation import find_bundles, place_tenant, tenant_of
from autoscaler.scheduling.fit import Fit, fill
from autoscaler.scheduling.masks import Mask, to_flags
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

MAX_ALIGNED_PODS = 3000
"""The most pods for which `_align` is tried. It ranks all the nodes for each pod, so more pods only get first fit."""


def count_pods(pod_groups: Sequence[PodGroup]) -> int:
    return sum(len(pod_group.pods) for pod_group in pod_groups)


def pod_size(pod_group: PodGroup) -> float:
    return size_of(dict(pod_group.shape.requests)) + pod_group.devices.least_devices * WEIGHTS[GPU_RESOURCES[0]]


def needs_gpus(pod_group: PodGroup) -> bool:
    return bool(gpu_count(dict(pod_group.shape.requests)) or pod_group.devices.least_devices)


def precedence(pod_group: PodGroup) -> tuple[int, int]:
    return pod_group.pods[0].traits.rank, -(pod_group.shape.priority or 0)


def hardest_first(pod_group: PodGroup, choices: int = 0) -> tuple[tuple[int, int], int, bool, bool, float, str]:
    """The sort key for packing: high priority first, then pods with few `choices` of node group, then large pods.

    Pods that need a node each go before larger ones, which would fill the nodes that they could have shared.
    """
    return (
        precedence(pod_group),
        choices,
        not pod_group.exclusive_per_node,
        pod_group.plain,
        -pod_size(pod_group),
        pod_group.pods[0].key,
    )


def first_fit(simulation: SimulatedCluster, pod_groups: Sequence[PodGroup], preferred: int = -1) -> list[PodGroup]:
    """Put each pod on the first node that fits, trying `preferred` nodes first. Returns the pods left over."""
    return _rounds(pod_groups, lambda pod_group: fill(simulation, pod_group, preferred))


def pack(
    simulation: SimulatedCluster,
    pod_groups: Sequence[PodGroup],
    could_do_better: Callable[[list[PodGroup]], bool],
    growable: Callable[[Sequence[PodGroup]], Mask] = lambda _: 0,
) -> list[PodGroup]:
    """Place the pods and return those left over. If first fit strands CPU or memory, `_align` is tried as well.

    `growable` gives the groups that can still grow for a bundle, which may then wait for one of their nodes.
    """
    with simulation.trial() as trial:
        left = _sets_first(simulation, pod_groups, growable, partial(first_fit, simulation))
        trial.kept = not left or count_pods(pod_groups) > MAX_ALIGNED_PODS or not could_do_better(left)
    if trial.kept:
        return left
    with simulation.trial() as trial:
        aligned = _sets_first(simulation, pod_groups, growable, lambda some: _rounds(some, partial(_align, simulation)))
        trial.kept = _shortfall(aligned) < _shortfall(left)
    return aligned if trial.kept else _sets_first(simulation, pod_groups, growable, partial(first_fit, simulation))


def _sets_first(
    simulation: SimulatedCluster,
    pod_groups: Sequence[PodGroup],
    growable: Callable[[Sequence[PodGroup]], Mask],
    place: Callable[[Sequence[PodGroup]], list[PodGroup]],
) -> list[PodGroup]:
    """Place bundles and tenants before the single pods of the same priority, which are left to `place`."""
    if not any(pod_group.shape.affinity or tenant_of(pod_group) for pod_group in pod_groups):
        return place(pod_groups)
    rest = list(pod_groups)
    bundles = {members[0]: (members, bundle) for members, bundle in find_bundles(simulation, pod_groups)}
    for_new_nodes: list[PodGroup] = []
    left: list[PodGroup] = []
    for _, run in groupby(range(len(pod_groups)), lambda position: precedence(pod_groups[position])):
        tier = list(run)
        for members, bundle in (bundles[position] for position in tier if position in bundles):
            is_placed = bundle.place(growable(bundle.pod_groups))
            for position, pod_group in zip(members, bundle.pod_groups, strict=True):
                rest[position] = pod_group if is_placed else PodGroup(())
            if not is_placed:
                for_new_nodes += (pod_group for pod_group in bundle.pod_groups if pod_group.pods)
        tenants: dict[Hashable, list[int]] = {}
        for position in tier:
            if rest[position].pods and (tenant := tenant_of(rest[position])):
                tenants.setdefault(tenant, []).append(position)
        if len(tenants) > 1:
            for members in tenants.values():
                unplaced = place_tenant(simulation, [rest[position] for position in members])
                for position, pod_group in zip(members, unplaced, strict=True):
                    rest[position] = pod_group
        left += place([rest[position] for position in tier if rest[position].pods])
    # A pod with affinity may fit now that pods of lower priority have their places.
    waiting = place(left) if any(pod_group.shape.affinity for pod_group in left) else left
    return sorted([*for_new_nodes, *waiting], key=precedence)


def _rounds(pod_groups: Sequence[PodGroup], place: Callable[[PodGroup], PodGroup]) -> list[PodGroup]:
    """Place the pods, and retry those with affinity, which may fit only once a later pod has been placed."""
    left = [rest for rest in map(place, pod_groups) if rest.pods]
    before = count_pods(pod_groups)
    while any(pod_group.shape.affinity for pod_group in left) and count_pods(left) < before:
        before = count_pods(left)
        retried = (place(pod_group) if pod_group.shape.affinity else pod_group for pod_group in left)
        left = [rest for rest in retried if rest.pods]
    return left


def _align(simulation: SimulatedCluster, pod_group: PodGroup) -> PodGroup:
    """Put each pod on the node whose free CPU and memory are in the proportion closest to the pod's requests."""
    if not simulation.has_room_for(pod_group.shape):
        return pod_group
    fit, destinations = Fit(simulation, pod_group), simulation.destinations
    cpu_need, memory_need = (pod_group.shape.request(name) * WEIGHTS[name] for name in (CPU, MEMORY))
    while fit.unplaced and (allowed := fit.allowed & destinations):
        indexes = np.flatnonzero(to_flags(allowed, len(simulation.nodes)))
        cpu, memory = (simulation.free(name)[indexes] * WEIGHTS[name] for name in (CPU, MEMORY))
        likeness = (cpu * cpu_need + memory * memory_need) / (np.hypot(cpu, memory) + 1e-9)
        fit.try_place(int(indexes[likeness.argmax()]))
    return fit.left


def _shortfall(left: Sequence[PodGroup]) -> list[float]:
    """A sort key for the pods left over. Lower is better, and the pods of highest priority decide first."""
    sizes: dict[tuple[int, int], float] = {}
    for pod_group in left:
        tier = precedence(pod_group)
        sizes[tier] = sizes.get(tier, 0.0) + len(pod_group.pods) * (pod_size(pod_group) + 1e-3)
    return [number for (rank, priority), size in sorted(sizes.items()) for number in (-rank, -priority, size)]
