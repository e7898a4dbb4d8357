"""Places pods on the nodes that a board has.

The result depends only on the pods and the nodes, and not on whether a node is planned, awaited or ready and empty.
So a plan that has been checked with it is not bought again while its nodes boot, or after a restart.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from autoscaler.model.units import CPU, MEMORY
from autoscaler.planning.colocation import find_bundles, place_tenant, tenant_of
from autoscaler.planning.prices import WEIGHTS, size_of
from autoscaler.scheduling.bits import Mask, to_flags
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.fit import Fit

MOST_ALIGNED = 3000
"""Aligning ranks all the nodes for each pod, so more pods than this only get first fit."""


def count_pods(demands: Sequence[Demand]) -> int:
    return sum(len(demand.pods) for demand in demands)


def pod_size(demand: Demand) -> float:
    return size_of(dict(demand.shape.requests))


def precedence(demand: Demand) -> tuple[int, int]:
    return demand.pods[0].traits.rank, -(demand.shape.priority or 0)


def hardest_first(demand: Demand, choices: int = 0) -> tuple[tuple[int, int], int, bool, bool, float, str]:
    """By priority; then those with few `choices` of group, lest others take their place; then large first.

    Pods that need a node each go before larger ones, which would fill the nodes that they could have shared.
    """
    return precedence(demand), choices, not demand.sole_uses, demand.plain, -pod_size(demand), demand.pods[0].key


def first_fit(board: Board, demands: Sequence[Demand], preferred: int = -1) -> list[Demand]:
    """Returns the pods that are left over."""
    return _rounds(demands, lambda demand: Fit(board, demand).fill(preferred).fill().left)


def pack(
    board: Board,
    demands: Sequence[Demand],
    could_do_better: Callable[[list[Demand]], bool],
    growable: Callable[[Sequence[Demand]], Mask] = lambda _: 0,
) -> list[Demand]:
    """First fit is quick, and best when one resource is scarce. When both are, it strands the other.

    `growable` gives the groups that can still grow for a bundle, which may then wait for one of their nodes.
    """
    with board.trial() as trial:
        left = _sets_first(board, demands, growable, partial(first_fit, board))
        trial.kept = not left or count_pods(demands) > MOST_ALIGNED or not could_do_better(left)
    if trial.kept:
        return left
    with board.trial() as trial:
        aligned = _sets_first(board, demands, growable, lambda some: _rounds(some, partial(_align, board)))
        trial.kept = _shortfall(aligned) < _shortfall(left)
    return aligned if trial.kept else _sets_first(board, demands, growable, partial(first_fit, board))


def _sets_first(
    board: Board,
    demands: Sequence[Demand],
    growable: Callable[[Sequence[Demand]], Mask],
    place: Callable[[Sequence[Demand]], list[Demand]],
) -> list[Demand]:
    """Bundles and tenants choose their nodes before single pods of the same priority, which `place` places."""
    if not any(demand.shape.affinity or tenant_of(demand) for demand in demands):
        return place(demands)
    rest = list(demands)
    bundles = {members[0]: (members, bundle) for members, bundle in find_bundles(board, demands)}
    for_new_nodes: list[Demand] = []
    left: list[Demand] = []
    for _, run in groupby(range(len(demands)), lambda position: precedence(demands[position])):
        tier = list(run)
        for members, bundle in (bundles[position] for position in tier if position in bundles):
            is_placed = bundle.place(growable(bundle.demands))
            for position, demand in zip(members, bundle.demands, strict=True):
                rest[position] = demand if is_placed else Demand(())
            if not is_placed:
                for_new_nodes += (demand for demand in bundle.demands if demand.pods)
        tenants: dict[Hashable, list[int]] = {}
        for position in tier:
            if rest[position].pods and (tenant := tenant_of(rest[position])):
                tenants.setdefault(tenant, []).append(position)
        for members in tenants.values() if len(tenants) > 1 else ():
            for position, demand in zip(members, place_tenant(board, [rest[one] for one in members]), strict=True):
                rest[position] = demand
        left += place([rest[position] for position in tier if rest[position].pods])
    # A pod with affinity may fit now that pods of lower priority have their places.
    waiting = place(left) if any(demand.shape.affinity for demand in left) else left
    return sorted([*for_new_nodes, *waiting], key=precedence)


def _rounds(demands: Sequence[Demand], place: Callable[[Demand], Demand]) -> list[Demand]:
    """A pod with affinity may fit only once a later one has been placed."""
    left = [rest for rest in map(place, demands) if rest.pods]
    before = count_pods(demands)
    while any(demand.shape.affinity for demand in left) and count_pods(left) < before:
        before = count_pods(left)
        left = [rest for demand in left if (rest := place(demand) if demand.shape.affinity else demand).pods]
    return left


def _align(board: Board, demand: Demand) -> Demand:
    """Each pod goes where the free room has the proportions most like its own."""
    fit, destinations = Fit(board, demand), board.destinations
    cpu_need, memory_need = (demand.shape.request(name) * WEIGHTS[name] for name in (CPU, MEMORY))
    while fit.wanting and (allowed := fit.allowed & destinations):
        indexes = np.flatnonzero(to_flags(allowed, len(board.slots)))
        cpu, memory = (board.free(name)[indexes] * WEIGHTS[name] for name in (CPU, MEMORY))
        likeness = (cpu * cpu_need + memory * memory_need) / (np.hypot(cpu, memory) + 1e-9)
        fit.offer(int(indexes[likeness.argmax()]))
    return fit.left


def _shortfall(left: Sequence[Demand]) -> list[float]:
    """Compares by the most important pods first."""
    sizes: dict[tuple[int, int], float] = {}
    for demand in left:
        sizes[precedence(demand)] = sizes.get(precedence(demand), 0.0) + len(demand.pods) * (pod_size(demand) + 1e-3)
    return [number for (rank, priority), size in sorted(sizes.items()) for number in (-rank, -priority, size)]
