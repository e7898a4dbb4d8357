"""Pods' preferences choose among groups after the operator's expanders and before price. GPUs are a last resort."""

import pytest

from autoscaler.settings import EXPANDERS
from tests.autoscaler.planning.rules import ZONE, ranking, spread
from tests.world import World


def prefers(**weights):
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": "pool", "operator": "In", "values": [group]}]}}
        for group, weight in weights.items()
    ]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def market(**settings):
    world = World(**settings)
    for group, price in (("spot", 1.0), ("reserved", 2.0), ("demand", 3.0)):
        world.group(group, price=price)
    return world


@pytest.mark.parametrize(
    ("weights", "group"), [({"demand": 1}, "demand"), ({"demand": 10, "reserved": 50}, "reserved"), ({"x": 1}, "spot")]
)
def test_the_most_preferred_group_grows_whatever_its_price(weights, group):
    world = market()
    world.pods("web", 2, cpu=3, **prefers(**weights))
    assert world.step().grown == {group: 2}


def test_a_preference_leaves_no_pod_pending():
    world = market()
    world.change("demand", max=1)
    world.pods("web", 3, cpu=3, **prefers(demand=1))
    assert [world.step().grown, world.step().grown] == [{"demand": 1, "spot": 2}, {}]


def test_a_preference_buys_no_node_while_another_has_room():
    world = market()
    world.group("old", size=1)
    world.pods("web", cpu=3, **prefers(demand=100))
    assert world.step().grown == {}


def test_only_the_pods_that_prefer_a_dear_group_get_it():
    world = market()
    world.pods("web", cpu=3, **prefers(demand=1))
    world.pods("batch", 3, cpu=3)
    assert world.step().grown == {"demand": 1, "spot": 3}


@pytest.mark.parametrize(("ranked", "group"), [("[spot]", "spot"), ("[spot, demand]", "demand")])
def test_the_priority_expander_chooses_first(ranked, group):
    world = market(expander=("priority",))
    world.add(ranking(f"10: {ranked}"))
    world.pods("web", cpu=3, **prefers(demand=1))
    assert world.step().grown == {group: 1}


@pytest.mark.parametrize(("most", "grown"), [(10, {"a": 2, "b": 2, "c": 2}), (0, {"a": 3, "b": 3})])
def test_a_soft_spread_gets_nodes_in_every_zone_that_can_grow(most, grown):
    world = World()
    for zone, price in zip("abc", (1.0, 1.1, 1.2), strict=True):
        world.group(zone, price=price, labels={ZONE: zone})
    world.change("c", max=most)
    world.pods("web", 6, cpu=3, **spread("web", whenUnsatisfiable="ScheduleAnyway"))
    assert [world.step().grown, world.step().grown] == [grown, {}]


def cheap_gpus(**settings):
    world = World(**settings)
    world.group("gpu", gpus=1, price=0.5)
    world.group("plain", price=1.0)
    return world


@pytest.mark.parametrize("expander", EXPANDERS)
def test_a_gpu_group_is_passed_over_for_other_pods_even_if_it_is_cheaper(expander):
    world = cheap_gpus(expander=(expander,))
    world.pods("web", 3, cpu=3)
    assert world.step().grown == {"plain": 3}


def test_a_gpu_group_takes_the_pods_that_no_other_group_can():
    world = cheap_gpus()
    world.change("plain", max=2)
    world.pods("web", 3, cpu=3)
    assert world.step().grown == {"plain": 2, "gpu": 1}


def test_other_pods_fill_the_gpu_nodes_that_are_bought_anyway_and_add_none():
    world = cheap_gpus()
    world.pods("train", cpu=1, gpus=1)
    world.pods("web", 3, cpu=3)
    assert world.step().grown == {"gpu": 1, "plain": 2}
