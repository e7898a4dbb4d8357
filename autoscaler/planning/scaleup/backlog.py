"""Packs the pods that wait for booting nodes again, together with new pods, before more nodes are bought for those.

Pods that come one by one leave gaps on the booting nodes. Until a node has registered, its pods are not tied to it, so
another split of the same pods can turn those gaps into room.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.scaleup.bin_packing import PackingProblem, StepBudget, pack_cheaply
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.planning.scaleup.fit_matrix import FitMatrix
from autoscaler.planning.scaleup.mix import MAX_CLASSES
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import members, to_flags
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role

STEPS = 6_000_000
"""A tenth of a purchase's budget, since this may run in every loop while pods keep coming."""

Contents = dict[int, list[tuple[Pod, int]]]
"""By the index of a simulated node: how many pods like each of these it is to get."""


def repack_backlog(
    context: PlanningContext,
    simulation: SimulatedCluster,
    options: Sequence[ExpansionOption],
    pod_groups: Sequence[PodGroup],
    left: Sequence[PodGroup],
) -> Contents:
    """New contents for some upcoming nodes, which together hold more than now. Empty if there are none."""
    if not left:
        return {}
    row_of = {id(pod): row for row, one in enumerate(pod_groups) if _can_move(one) for pod in one.pods}
    contents = _open_to_change(context, simulation, row_of)
    placed = sum(contents.values(), Counter[int]())
    waiting = Counter(row_of[id(pod)] for one in left for pod in one.pods if id(pod) in row_of)
    rows = sorted(placed + waiting)
    if not (placed and waiting and 1 < len(rows) <= MAX_CLASSES):
        return {}
    nodes_of: defaultdict[str, list[int]] = defaultdict(list)
    for index in contents:
        nodes_of[simulation.nodes[index].group].append(index)
    groups = [group for group, option in enumerate(options) if option.state.id in nodes_of]
    nodes = [nodes_of[options[group].state.id] for group in groups]
    backlog = [replace(pod_groups[row], pods=pod_groups[row].pods[: placed[row] + waiting[row]]) for row in rows]
    fits = np.array([to_flags(Fit(simulation, one).allowed, len(simulation.nodes))[groups] for one in backlog])
    matrix = FitMatrix(backlog, [options[group] for group in groups], fits, np.array([*map(len, nodes)], np.float64))

    held = np.array([placed[row] for row in rows])
    gaps = matrix.headroom @ matrix.room - held @ matrix.need
    if not ((matrix.counts > held) & fits.any(axis=1) & (matrix.need <= gaps).all(axis=1)).any():
        return {}
    # The nodes are paid for already, so all that counts is the size of the pods that are left out.
    no_prices = np.zeros(len(groups))
    problem = PackingProblem(
        matrix.need, matrix.counts, matrix.room, no_prices, matrix.headroom, matrix.per_node * fits, matrix.sizes
    )
    patterns = pack_cheaply(problem, StepBudget(STEPS))
    if sum(one.nodes * one.pods @ matrix.sizes for one in patterns) <= held @ matrix.sizes + 1e-6:
        return {}
    repacked: Contents = {index: [] for index in contents}
    for pattern in sorted(patterns, key=lambda one: -(one.pods @ matrix.sizes)):
        load = [(backlog[position].pods[0], int(pattern.pods[position])) for position in np.flatnonzero(pattern.pods)]
        for _ in range(pattern.nodes):
            repacked[nodes[pattern.kind].pop(0)] = load
    return repacked


def _can_move(pod_group: PodGroup) -> bool:
    pod = pod_group.pods[0]
    return pod_group.plain and not (pod.traits.rank or pod.node or pod.shape.preferences)


def _open_to_change(
    context: PlanningContext, simulation: SimulatedCluster, row_of: dict[int, int]
) -> dict[int, Counter[int]]:
    """The upcoming nodes that have not registered, with their pods by row.

    One with a pod that has waited for a whole boot stays as it is, so that no pod is put back for ever.
    """
    found = {}
    for index in members(simulation.nodes.roles[Role.UPCOMING]):
        node = simulation.nodes[index]
        pods, earliest = simulation.pods[index][len(node.pods) :], context.now - context.boot_time(node.group)
        if node.name not in context.cluster.node_infos and all(
            id(pod) in row_of and pod.created > earliest for pod in pods
        ):
            found[index] = Counter(row_of[id(pod)] for pod in pods)
    return found
