"""The hourly cost of a cluster, its unused part, and each namespace's share."""

import random

import pytest

from autoscaler.reporting.costs import HourlyCost, cost_by_namespace, total_cost
from tests.rig import builders, devices
from tests.world import World


def costs_of(world):
    given = world.plan().plan.groups, world.snapshot().cluster
    return total_cost(*given), cost_by_namespace(*given)


def test_a_half_full_node_is_half_unused_and_an_empty_or_upcoming_one_wholly():
    world = World()
    half, _empty = world.group("a", size=2, cpu=4, memory="16Gi", price=2.0)
    world.change("a", target=3)
    world.pods("web", node=half, namespace="shop", cpu=2, memory="8Gi")
    assert costs_of(world) == (HourlyCost(6.0, 5.0), {"shop": HourlyCost(1.0)})


def test_an_idle_gpu_is_most_of_its_nodes_price():
    world = World()
    (node,) = world.group("gpu", size=1, cpu=4, memory="16Gi", gpus=1, price=1.0)
    world.pods("web", node=node, cpu=4, memory="16Gi")
    assert costs_of(world)[0].unused_hourly > 0.7


def test_only_a_group_with_nodes_makes_the_cost_an_estimate_and_nodes_outside_groups_cost_nothing():
    world = World()
    world.group("priced", size=1, price=1.0)
    world.group("unpriced")
    world.add(builders.node("control-plane", cpu=4))
    world.pods("etcd", node="control-plane", cpu=1)
    assert costs_of(world) == (HourlyCost(1.0, 1.0), {})
    world.change("unpriced", target=1)
    assert costs_of(world)[0].is_estimate


@pytest.mark.parametrize("seed", range(10))
def test_the_namespaces_and_the_unused_part_add_up_even_on_overcommitted_nodes(seed):
    rng, world = random.Random(seed), World()
    nodes = [node for name in "ab" for node in world.group(name, size=2, cpu=rng.choice((2, 8)), price=rng.random())]
    for index in range(12):
        requests = {"cpu": rng.randint(0, 3), "memory": f"{rng.randint(0, 9)}Gi"}
        world.pods(f"app{index}", node=rng.choice(nodes), namespace=rng.choice("xyz"), **requests)
    total, namespaces = costs_of(world)
    assert 0 <= total.unused_hourly <= total.hourly
    assert total.unused_hourly + sum(one.hourly for one in namespaces.values()) == pytest.approx(total.hourly)


def test_a_gpu_that_a_resource_claim_holds_is_charged_to_the_pod_with_the_claim():
    world = World()
    (node,) = world.group("gpu", size=1, price=1.0)
    world.add(devices.device_class(), devices.resource_slice(node, devices.gpus(1)))
    world.pods("web", node=node, namespace="shop", cpu=1)
    assert costs_of(world)[0].unused_hourly > 0.9
    world.pods("train", node=node, **devices.sharing("gpu"))
    world.add(devices.claim("gpu") | devices.allocated(node, ["gpu-0"]))
    total, namespaces = costs_of(world)
    assert total.unused_hourly < 0.2 < 0.8 < namespaces["default"].hourly
