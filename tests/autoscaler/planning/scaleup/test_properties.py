"""What holds for every plan. Set SCALE_UP_CASES to try more clusters for each expander."""

import os
import random

import pytest

from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.assessment import assess
from autoscaler.planning.scaleup.estimator import Estimator
from autoscaler.planning.scaleup.expanders import parse_ranking
from autoscaler.planning.scaleup.expansion_options import expansion_options
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps
from autoscaler.scheduling.simulated_nodes import Role
from autoscaler.settings import EXPANDERS
from tests.autoscaler.planning.random_clusters import Case, Judge

CASES = int(os.environ.get("SCALE_UP_CASES", "40"))
CHAINS = (*((name,) for name in EXPANDERS), ("priority", "least-waste"))
SEEDS_PER_CHAIN = 1_000_000
HARD_SEEDS = (252, 265, 327, 350, 456, 567, 1019)
HARD_SEEDS += (1_000_458, 2_000_197, 2_000_543, 3_000_328, 3_000_576, 4_000_124, 6_000_216)
"""In these, a later node changes where the earlier pods may go."""


def keeps_bounds(case, seed):
    grown = case.world().step().grown
    after = [(one, one.size + grown.get(name, 0)) for name, one in case.machines.items()]
    assert all(size <= one.most for one, size in after)
    assert sum(size for _, size in after) <= case.settings.get("max_nodes_total", 1000)
    assert sum(size * one.cpu for one, size in after) <= case.settings.get("cores_total", (0, 10**6))[1]
    assert sum(size * one.memory for one, size in after) <= case.settings.get("memory_total", (0, 10**6))[1]


def serves_truly_and_leaves_no_node_empty(case, seed):
    world = case.world()
    context, decisions = assess(world.snapshot(), world.memory, world.settings, world.now)
    pods = list(context.cluster.pending.values())
    estimate = Estimator(
        context,
        expansion_options(context),
        parse_ranking(case.ranking),
        {},
        set(),
        IneffectiveScaleUps(context, decisions),
    ).size(pods, {})
    judge = Judge(case)
    for name, state in context.group_of.items():
        judge.add(name, state.id, old=True)
    bought = {node.name: node.group for node, _ in estimate.placed if node.role is Role.PLANNED}
    for name, group in bought.items():
        judge.add(name, group, old=False)
    assert sorted(bought.values()) == sorted(group for group, count in estimate.added.items() for _ in range(count))
    for node, placed in estimate.placed:
        for pod in placed:
            judge.place(case.apps[pod.owner.name], node.name)
    fates = [*(placed for _, placed in estimate.placed), *(verdict.pods for verdict in estimate.unserved)]
    assert sorted(pod.name for fate in fates for pod in fate) == sorted(pod.name for pod in pods)


def buys_once(case, seed):
    world, chance = case.world(), random.Random(seed)
    grown = world.step().grown
    assert world.step().grown == {}, "awaited"
    for share in (chance.random(), 1):
        for group, count in grown.items():
            case.join(world, group, round(share * count))
        world.wait(5)
        assert world.step().grown == {}, "joined"


def ends_with_each_pod_bound_or_refused(case, seed):
    world = case.world()
    for _ in range(12):
        verdicts = world.step().plan.pods
        if all(verdict.reason.why is ReasonCode.NO_GROUP for verdict in verdicts):
            return
        for verdict in verdicts:
            for pod in verdict.pods if verdict.reason.why is ReasonCode.FITS_NODE else ():
                world.bind(pod.name, verdict.reason.subject)
        for group in case.machines:
            case.join(world, group)
        world.wait(5)
    pytest.fail("pods are still being promised a node")


def ignores_the_order_of_input(case, seed):
    assert case.world(shuffle=seed).step().grown == case.world().step().grown


PROPERTIES = (
    keeps_bounds,
    serves_truly_and_leaves_no_node_empty,
    buys_once,
    ignores_the_order_of_input,
    ends_with_each_pod_bound_or_refused,
)


@pytest.mark.parametrize("chain", CHAINS, ids=",".join)
@pytest.mark.parametrize("holds", PROPERTIES)
def test_every_plan(holds, chain):
    first = CHAINS.index(chain) * SEEDS_PER_CHAIN
    hard = (seed for seed in HARD_SEEDS if first <= seed < first + SEEDS_PER_CHAIN)
    for seed in (*hard, *range(first, first + CASES)):
        print("seed", seed)
        holds(Case(seed, chain), seed)


def test_no_zone_is_opened_for_one_spread_workload_that_forces_another_onto_gpu_nodes():
    case = Case(456, ("cheapest",))
    outcome = case.world().step()
    assert not any(case.machines[group].gpus for group in outcome.grown)
    assert all(verdict.reason.why is ReasonCode.GROWING for verdict in outcome.plan.pods)
