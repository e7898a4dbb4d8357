"""Pods that come one by one while nodes boot: larger nodes for them, and a fresh packing of the backlog."""

import random

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.scaleup.tight import nominate
from tests.rig import builders
from tests.world import World

CPUS = {"small": 2, "medium": 8, "large": 32}
TAINT = {"key": "reserved", "value": "yes", "effect": "NoSchedule"}


def menu(**settings):
    world = World(scale_down_enabled=False, **settings)
    for group, cpu in CPUS.items():
        world.group(group, cpu=cpu, memory=f"{4 * cpu}Gi", price=float(cpu), max=1000)
    return world


def want_replicas(world, app, replicas):
    world.edit("ReplicaSet", f"default/{app}", lambda obj: obj["spec"].update(replicas=replicas))


def nodes_and_bill_of_a_stream(world):
    world.add(builders.daemon_set("agent", cpu="300m"))
    for _ in range(80):
        world.pods("web", cpu=1)
        world.wait(0.5)
        world.step()
    groups = world.groups.values()
    return sum(one.target for one in groups), sum(one.target * one.price for one in groups)


def test_a_stream_gets_fewer_and_cheaper_nodes_than_buying_for_each_pod_would():
    nodes, bill = nodes_and_bill_of_a_stream(menu())
    nodes_otherwise, bill_otherwise = nodes_and_bill_of_a_stream(menu(scale_up_ahead=False))
    assert nodes < nodes_otherwise
    assert bill < bill_otherwise


def test_a_lone_pod_gets_the_smallest_node():
    world = menu()
    world.pods("web", cpu=1)
    assert world.step().grown == {"small": 1}


def test_the_node_is_chosen_for_the_pods_that_a_controller_still_owes_but_none_is_bought_for_those_alone():
    world = menu()
    world.pods("web", cpu=1)
    want_replicas(world, "web", 100)
    assert [world.step().grown, world.step().grown] == [{"large": 1}, {}]


def test_owed_pods_get_no_node_that_they_may_not_run_on_or_that_has_gpus():
    world = menu()
    world.group("gpu", cpu=64, memory="256Gi", gpus=1, price=1.0)
    world.change("large", max=0)
    world.pods("web", cpu=1)
    want_replicas(world, "web", 100)
    assert world.step().grown == {"medium": 1}


@pytest.mark.parametrize("new_pods_of_others", [0, 1])
def test_pods_that_a_controller_has_stopped_making_are_not_expected(new_pods_of_others):
    """Otherwise a large node would be bought for them, withdrawn as too large, and bought again without end."""
    world = menu()
    world.pods("report", new_pods_of_others, cpu=0.5, kind="Job")
    world.pods("web", cpu=1, age=60)
    want_replicas(world, "web", 100)
    assert world.step().grown == {"small": 1}


def test_owed_pods_that_fit_on_present_nodes_do_not_make_a_new_node_larger():
    world = menu()
    world.group("full", size=1, max=1, cpu=32, memory="128Gi", price=32.0, taints=[TAINT])
    world.pods("web", cpu=1, tolerations=[TAINT])
    want_replicas(world, "web", 30)
    world.pods("report", cpu=1)
    assert world.step().grown == {"small": 1}


def test_in_a_stream_a_pod_with_one_group_gets_that_group_before_others_use_it_up():
    world = menu()
    world.change("large", max=1, price=24.0)
    world.pods("pinned", cpu=2, pool="large")
    world.pods("web", 2, cpu=7.75)
    world.pods("web", 2, cpu=8)
    want_replicas(world, "web", 100)
    assert {one.reason.why for one in world.step().plan.pods} == {ReasonCode.GROWING}


def test_gpu_pods_get_the_cheapest_mix_even_beside_a_stream():
    world = menu()
    world.group("four-gpus", cpu=16, memory="64Gi", gpus=4, price=40.0)
    world.group("six-gpus", cpu=24, memory="96Gi", gpus=6, price=58.0)
    world.pods("train", 8, cpu=1, gpus=1)
    world.pods("web", cpu=24, memory="96Gi")
    want_replicas(world, "web", 100)
    assert world.step().grown == {"four-gpus": 2, "large": 1}


@pytest.mark.parametrize("seed", range(8))
def test_every_pod_of_any_stream_has_a_node_coming_at_once_and_only_one(seed):
    chance, world = random.Random(seed), menu()
    world.change("large", max=chance.choice((0, 1, 1000)))
    apps = {app: {"cpu": chance.choice((0, 0.3, 1.1, 3, 7)), "memory": f"{chance.choice((1, 5))}Gi"} for app in "abcd"}
    for _ in range(25):
        app = chance.choice("abcd")
        world.pods(app, chance.randint(1, 3), **apps[app])
        world.wait(1)
        if chance.random() < 0.2:
            world.join(chance.choice(list(CPUS)), 1, ready=False)
        assert {one.reason.why for one in world.step().plan.pods} == {ReasonCode.GROWING}
        assert world.step().grown == {}
    assert world.groups["large"].target <= world.groups["large"].max


def two_nodes_with_gaps():
    """Nodes of 10 CPUs are booting for pods of 4 + 4 and of 3 + 3. Split as 4 + 3 + 3 and 4, they have room for 6."""
    world = World(scale_down_enabled=False)
    world.group("pool", cpu=10)
    for app, cpu in (("four", 4), ("three", 3)):
        world.pods(app, 2, cpu=cpu)
        assert world.step().grown == {"pool": 1}
    return world


def test_the_backlog_is_packed_again_before_another_node_is_bought():
    world = two_nodes_with_gaps()
    world.pods("six", cpu=6)
    assert world.step().grown == {}
    world.restart()
    world.join("pool", ready=False)
    planned = nominate(world)
    assert world.groups["pool"].target == 2
    assert planned["six-0"] != planned["three-0"] == planned["three-1"]


def test_pods_that_are_nominated_to_a_registered_node_are_not_packed_again():
    world = two_nodes_with_gaps()
    world.join("pool", ready=False)
    nominate(world)
    world.pods("six", cpu=6)
    assert nominate(world) == {}
    assert world.groups["pool"].target == 3
