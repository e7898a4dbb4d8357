"""Which nodes count as ready, and when unready ones stop a group or the cluster."""

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.groups.asking import ask
from tests.rig.builders import condition, node
from tests.world import World


def test_a_node_that_joins_and_never_gets_ready_backs_its_group_off_once(two_choices):
    world = two_choices()
    ask(world)
    world.launch("spot")
    world.step()
    world.join("spot", ready=False)
    world.wait(899)
    assert world.step().grown == {}
    world.wait(1)
    assert world.step().grown == {"steady": 1}
    world.wait(300)
    assert world.step().group("spot").cannot_grow is None


@pytest.mark.parametrize(
    ("ready", "unready", "age", "halted"),
    [(0, 3, 3600, False), (4, 4, 3600, True), (5, 4, 3600, False), (0, 9, 5, False)],
)
def test_many_unready_nodes_stop_all_scaling_and_starting_ones_do_not(two_choices, ready, unready, age, halted):
    world = two_choices()
    for number in range(ready + unready):
        world.add(node(f"stranger-{number}", cpu=1, ready=number < ready), age=age)
    assert ask(world) == ({} if halted else {"spot": 1})
    assert (world.plan().verdict("web-0").reason.why is ReasonCode.CLUSTER_UNHEALTHY) == halted


@pytest.mark.parametrize(("unready", "then"), [(3, "spot"), (4, "steady")])
def test_a_group_with_many_unready_nodes_is_passed_over(two_choices, unready, then):
    world = two_choices()
    world.group("tiny", 10, cpu=1)
    world.change("spot", target=unready)
    world.join("spot", age=3600, ready=False)
    assert ask(world) == {then: 1}


def test_a_cluster_without_a_ready_node_waits_when_told_to(two_choices):
    assert ask(two_choices(scale_up_from_zero=False)) == {}


@pytest.mark.parametrize(("declared_gpus", "usable"), [(0, 4), (1, 0)])
def test_nodes_with_the_accelerator_label_and_no_gpu_stop_no_other_group(two_choices, declared_gpus, usable):
    world = two_choices()
    world.group("gpu", cpu=1, gpus=declared_gpus, gpu_label="pool")
    world.change("gpu", target=4)
    world.join("gpu", age=3600, gpus=0)
    assert ask(world) == {"spot": 1}
    assert len(world.step().group("gpu").ready) == usable


def test_a_new_node_does_not_wait_for_gpus_that_no_node_of_its_group_lists():
    world = World()
    world.group("claimed", size=1, gpu_label="pool")
    world.step()
    world.change("claimed", target=2)
    world.join("claimed")
    assert len(world.step().group("claimed").ready) == 2


@pytest.mark.parametrize("age", [5, 3600])
def test_suspended_nodes_take_no_pods_and_make_nothing_unhealthy(two_choices, age):
    world = two_choices()
    world.change("spot", target=5)
    strangers = [world.add(node(f"stranger-{number}", ready=False), age=age)["metadata"]["name"] for number in range(5)]
    for name in (*strangers, *world.join("spot", age=age, ready=False)):
        world.edit("Node", name, lambda one: one["status"]["conditions"].append(condition("Suspended", True)))
    assert ask(world) == {"spot": 1}


def test_new_nodes_that_never_get_ready_stop_their_own_group_and_no_other(two_choices):
    world = two_choices()
    ask(world, 5)
    world.join("spot", ready=False)
    world.step()
    world.wait(900)
    assert world.step().grown == {"steady": 5}
    world.wait(300)
    outcome = world.step()
    assert (outcome.plan.halted, outcome.group("spot").cannot_grow.why) == (None, ReasonCode.GROUP_UNHEALTHY)
