"""The bin packing behind the `cheapest` expander, on seeded problems."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

from autoscaler.planning.scaleup.bin_packing import WIDE_GAP, PackingProblem, StepBudget, pack_cheaply

SEEDS = range(40)
PLENTY = 1000


def random_problem(seed, classes=8, most_pods=30, available=PLENTY):
    """The resources are CPU, memory and pods. The last kind of node holds any one pod."""
    chance = np.random.default_rng(seed)
    need = np.column_stack(
        (
            chance.choice([0, 100, 500, 900, 1500, 3000], classes),
            chance.choice([1, 2, 3, 6, 12], classes),
            [1] * classes,
        )
    ).astype(float)
    room = np.array([[2000, 8, 10], [4000, 8, 20], [4000, 32, 20], [8000, 32, 30]], float)
    prices = (room[:, 0] / 1000 + room[:, 1] / 8) * chance.uniform(0.8, 1.2, len(room))
    may_run = chance.random((classes, len(room))) < 0.8
    may_run[:, -1] = True
    most_per_node = (room[None] // need[:, None].clip(min=1)).min(axis=2) * may_run
    most_per_node = np.minimum(most_per_node, chance.choice([1, PLENTY, PLENTY, PLENTY], (classes, 1)))
    counts = chance.integers(1, most_pods + 1, classes).astype(float)
    penalties = np.full(classes, 4 * prices.max())
    return PackingProblem(need, counts, room, prices, np.full(len(room), float(available)), most_per_node, penalties)


def placed(problem, patterns):
    """The pods by class, after checking every bound of the problem."""
    pods, nodes = np.zeros(len(problem.counts)), np.zeros(len(problem.room))
    for one in patterns:
        assert one.nodes > 0
        assert one.pods.any()
        assert (one.pods @ problem.need <= problem.room[one.kind]).all()
        assert (one.pods <= problem.most_per_node[:, one.kind]).all()
        pods += one.nodes * one.pods
        nodes[one.kind] += one.nodes
    assert (nodes <= problem.available).all()
    assert (pods <= problem.counts).all()
    return pods.tolist()


def least_bill(problem):
    """By trying every load of every node."""

    @cache
    def bill(left):
        if not any(left):
            return 0.0
        return min(
            price + bill(tuple(np.subtract(left, load).tolist()))
            for load, price in loads
            if all(some <= most for some, most in zip(load, left, strict=True))
        )

    loads = []
    for load in product(*(range(int(count) + 1) for count in problem.counts)):
        holds = (load @ problem.need <= problem.room).all(axis=1) & (load <= problem.most_per_node.T).all(axis=1)
        if any(load) and holds.any():
            loads.append((load, problem.prices[holds].min()))
    return bill(tuple(int(count) for count in problem.counts))


@pytest.mark.parametrize("classes", [3, 8])
def test_with_enough_nodes_every_pod_is_placed_and_no_node_is_overfilled(classes):
    for seed in SEEDS:
        problem = random_problem(seed, classes)
        assert placed(problem, pack_cheaply(problem, StepBudget())) == problem.counts.tolist(), seed


@pytest.mark.parametrize(("classes", "available"), [(8, 0), (8, 1), (8, 3), (3, 1), (3, 3)])
def test_with_few_nodes_pods_are_left_over_only_if_no_unused_node_could_take_them(classes, available):
    for seed in SEEDS:
        problem = random_problem(seed, classes, available=available)
        patterns = pack_cheaply(problem, StepBudget())
        is_left = placed(problem, patterns) < problem.counts
        used = [sum(one.nodes for one in patterns if one.kind == kind) for kind in range(len(problem.room))]
        assert not problem.most_per_node[is_left][:, used < problem.available].any(), seed


def test_small_problems_cost_little_more_than_their_optimum():
    ratios = []
    for seed in SEEDS:
        problem = random_problem(seed, classes=3, most_pods=4)
        bill = sum(one.nodes * problem.prices[one.kind] for one in pack_cheaply(problem, StepBudget()))
        ratios.append(bill / least_bill(problem))
    assert min(ratios) > 1 - 1e-9
    assert max(ratios) < 1 + WIDE_GAP


def test_the_node_with_the_best_price_per_pod_is_passed_over_if_the_rest_would_leave_another_half_empty():
    room, prices = np.array([[4.0], [6.0]]), np.array([40.0, 58.0])
    problem = PackingProblem(np.ones((1, 1)), np.array([8.0]), room, prices, np.full(2, 9.0), room.T, np.array([500.0]))
    assert [(one.kind, one.nodes) for one in pack_cheaply(problem, StepBudget())] == [(0, 2)]


def test_a_pod_that_may_run_nowhere_keeps_no_other_out():
    problem = random_problem(0)
    problem.most_per_node[0] = 0
    assert placed(problem, pack_cheaply(problem, StepBudget())) == [0, *problem.counts[1:]]


def test_a_spent_budget_still_gives_a_valid_part_of_the_answer():
    for seed in SEEDS:
        problem = random_problem(seed)
        assert any(placed(problem, pack_cheaply(problem, StepBudget(1)))), seed


def test_a_rough_search_leaves_at_most_the_spare_share_of_the_pods():
    for seed in SEEDS:
        problem = replace(random_problem(seed), least_gain=0.05, spare=0.1)
        assert sum(placed(problem, pack_cheaply(problem, StepBudget()))) >= 0.9 * problem.counts.sum(), seed


def test_the_same_problem_gets_the_same_answer():
    first, second = (pack_cheaply(random_problem(1), StepBudget()) for _ in range(2))
    assert repr(first) == repr(second)
