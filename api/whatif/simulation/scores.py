"""The default scheduler's score plugins, with their default weights. Image locality is left out."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from api.whatif.simulation.scheduler_cache import SchedulerCache
from autoscaler.model.nodes import ZONE
from autoscaler.model.pods import Pod, Preferences, Spread
from autoscaler.model.units import CPU, MEMORY
from autoscaler.scheduling import preferences

Indexes = NDArray[np.intp]
Scores = NDArray[np.float64]

_TAINT_WEIGHT, _AFFINITY_WEIGHT, _SPREAD_WEIGHT = 3, 2, 2
_NO_PREFERENCES = Preferences()
_HOST_SKEW, _ZONE_SKEW = 3, 5
"""The `maxSkew` of the scheduler's built-in topology spread constraints."""
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")


def score(cache: SchedulerCache, pod: Pod, nodes: Indexes, held: dict[int, list[Pod]]) -> Scores:
    """The total score of each of `nodes`. `held` are the nominated pods in the cache, which scores do not count."""
    total = _resources(cache, pod, nodes, held)
    if cache.soft_taints:
        total += _TAINT_WEIGHT * _taint_toleration(cache, pod, nodes)
    preferred = pod.shape.preferences or _NO_PREFERENCES
    if preferred.nodes:
        matched = preferences.node_affinity_scores(cache, pod)[nodes]
        total += _AFFINITY_WEIGHT * (100 * matched // max(matched.max(), 1))
    if preferred.pods:
        near = preferences.pod_affinity_scores(cache, pod)[nodes]
        total += _AFFINITY_WEIGHT * (100 * (near - near.min()) // max(near.max() - near.min(), 1))
    if preferred.spread:
        total += _SPREAD_WEIGHT * _own_spread(cache, pod, nodes, preferred.spread)
    elif pod.owner and pod.owner.kind in _SPREAD_BY_DEFAULT and not pod.shape.spread and cache.siblings[pod.owner]:
        total += _SPREAD_WEIGHT * _default_spread(cache, pod, nodes)
    return total


def _resources(cache: SchedulerCache, pod: Pod, nodes: Indexes, held: dict[int, list[Pod]]) -> Scores:
    """NodeResourcesFit with the LeastAllocated strategy, plus NodeResourcesBalancedAllocation."""

    def free_share(resource: str) -> Scores:
        free = cache.free(resource).copy()
        for index, pods in held.items():
            free[index] += sum(one.shape.request(resource) for one in pods)
        size = cache.column(f"allocatable {resource}", lambda node: node.allocatable.get(resource) or 1)
        return np.maximum(free[nodes] - pod.shape.request(resource), 0) / size[nodes]

    cpu, memory = free_share(CPU), free_share(MEMORY)
    least_allocated = (np.floor(100 * cpu) + np.floor(100 * memory)) // 2
    balanced = np.floor(100 - 50 * np.abs(cpu - memory))
    scores: Scores = least_allocated + balanced
    return scores


def _taint_toleration(cache: SchedulerCache, pod: Pod, nodes: Indexes) -> Scores:
    counts, tolerations = np.zeros(len(cache.nodes)), pod.shape.tolerations
    for index, taints in cache.soft_taints.items():
        counts[index] = sum(not any(one.tolerates(taint) for one in tolerations) for taint in taints)
    untolerated = counts[nodes]
    scores: Scores = 100 - 100 * untolerated // max(untolerated.max(), 1)
    return scores


def _own_spread(cache: SchedulerCache, pod: Pod, nodes: Indexes, constraints: tuple[Spread, ...]) -> Scores:
    """PodTopologySpread for `ScheduleAnyway` constraints. They share one weight, where the scheduler has one each."""
    domains = sum(len(cache.nodes.domains(one.topology_key)) for one in constraints) / len(constraints)
    peers = -preferences.spread_scores(cache, pod)[nodes]
    weight = math.log(min(domains, len(nodes)) + 2)
    return _least_crowded(peers * weight + sum(one.max_skew - 1 for one in constraints))


def _default_spread(cache: SchedulerCache, pod: Pod, nodes: Indexes) -> Scores:
    """PodTopologySpread for a pod without constraints of its own: its controller's pods repel by host and zone."""
    siblings = cache.siblings[pod.owner]
    on_host = np.zeros(len(cache.nodes))
    on_host[list(siblings)] = list(siblings.values())
    crowding = on_host[nodes] * math.log(len(nodes) + 2) + _HOST_SKEW - 1
    if cache.nodes.having(ZONE):
        in_zone: Counter[str | None] = Counter()
        for index, count in siblings.items():
            in_zone[cache.nodes[index].labels.get(ZONE)] += count
        zones = [cache.nodes.all[index].labels.get(ZONE) for index in nodes.tolist()]
        weight = math.log(len(set(zones)) + 2)
        by_zone = {zone: in_zone[zone] * weight + _ZONE_SKEW - 1 if zone else 0 for zone in set(zones)}
        crowding += [by_zone[zone] for zone in zones]
    return _least_crowded(crowding)


def _least_crowded(crowding: Scores) -> Scores:
    crowding = np.floor(crowding + 0.5)
    scores: Scores = 100 * (crowding.max() + crowding.min() - crowding) // max(crowding.max(), 1)
    return scores
