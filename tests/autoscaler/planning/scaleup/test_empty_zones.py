"""A zone's first node obliges the pods that spread to use that zone, so a purchase weighs doing without it."""

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.rules import ZONE, ranking, spread
from tests.world import World


def group(world, name, zone, cpu, **options):
    world.group(name, **{"cpu": cpu, "memory": "64Gi", "price": float(cpu), "labels": {ZONE: zone}} | options)


@pytest.mark.parametrize("empty", ["a", "ab"])
def test_no_zone_is_opened_whose_share_of_the_pods_takes_nodes_that_the_others_have_room_for(empty):
    world = World()
    for zone in f"{empty}c":
        group(world, zone, zone, 16)
    group(world, "large", "c", 64, size=1, price=80.0)
    world.pods("web", 30, cpu=3, **spread("web", ZONE, 5))
    assert [world.step().grown, world.step().grown] == [{"c": 2}, {}]


@pytest.mark.parametrize("expander", ["cheapest", "price", "priority"])
def test_no_zone_is_opened_whose_nodes_are_too_small_for_pods_that_must_then_use_it(expander):
    world = World(expander=(expander,))
    world.add(ranking("10: [small]\n1: [large]"))
    group(world, "large", "a", 8, size=1)
    group(world, "small", "b", 2, price=1.0)
    world.pods("filler", node="large-0", cpu=8)
    world.pods("db", 6, cpu=4, **spread("db"))
    world.pods("batch", 4, cpu=2)
    outcome = world.step()
    assert [outcome.grown, world.step().grown] == [{"large": 4}, {}]
    assert all(verdict.reason.why is ReasonCode.GROWING for verdict in outcome.plan.pods)


def test_saving_a_round_is_not_worth_twice_the_bill():
    world = World()
    group(world, "small-a", "a", 4, size=1, max=3)
    group(world, "small-b", "b", 4)
    for zone in "ab":
        group(world, f"large-{zone}", zone, 32)
    world.pods("filler", node="small-a-0", cpu=4)
    world.pods("web", 2, cpu=4, **spread("web"))
    world.pods("db", 2, cpu=4, priority=100, **spread("db", ZONE, 5, minDomains=2))
    assert world.step().grown == {"small-a": 1, "small-b": 2}


@pytest.mark.parametrize(
    ("most_nodes", "expected"),
    [
        (8, {"a": ReasonCode.CLUSTER_LIMIT, "b": ReasonCode.CLUSTER_LIMIT}),
        (0, {"a": ReasonCode.EMPTY_ZONE, "b": ReasonCode.GROUP_AT_MAX}),
    ],
)
def test_the_pods_that_are_left_get_reasons_that_are_true_of_the_purchase(most_nodes, expected):
    world = World(max_nodes_total=most_nodes)
    group(world, "a", "a", 2, max=2)
    group(world, "b", "b", 2, size=1, max=most_nodes + 8)
    world.pods("web", 19, cpu=1, **spread("web"))
    outcome = world.step()
    assert outcome.grown == {"b": 7}
    assert {name: reason.why for name, reason in outcome.ruled_out("web-9").items()} == expected
