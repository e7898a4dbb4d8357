"""Nodes that were just requested are withdrawn once their pods no longer need them."""

import pytest

from autoscaler.model.groups import InstanceState
from autoscaler.model.plan import TaintUpdate, Withdraw
from tests.world import World


def after_a_passing_burst(staying=0, launched=True, **group):
    """Six pods each got a node, and all but `staying` of them went a second later."""
    world = World()
    world.group("pool", **group)
    world.pods("burst", 6, cpu=3)
    assert world.step().grown == {"pool": 6}
    if launched:
        world.launch("pool")
    world.wait(1)
    for number in range(staying, 6):
        world.delete("Pod", f"default/burst-{number}")
    return world


def target_after(world, seconds):
    for _ in range(seconds):
        world.step()
        world.wait(1)
    return world.groups["pool"].target


@pytest.mark.parametrize("staying", [0, 2, 6])
def test_only_the_nodes_of_pods_that_are_still_there_go_on_booting(staying):
    assert target_after(after_a_passing_burst(staying), 40) == staying


def test_a_request_stays_until_it_has_a_machine_that_can_be_named():
    world = after_a_passing_burst(launched=False)
    assert target_after(world, 15) == 6
    world.launch("pool")
    assert target_after(world, 5) == 0


def test_a_withdrawn_machine_that_joins_after_all_is_tainted():
    world = World()
    world.group("pool")
    world.change("pool", target=1)
    (machine,) = world.launch("pool")
    (node,) = world.join("pool")
    world.set_instances("pool", {machine}, state=InstanceState.DELETING)
    world.change("pool", target=0)
    assert [(one.node, one.removing) for one in world.step().actions(TaintUpdate)] == [(node, True)]
    world.wait(10)
    assert not world.step().actions(TaintUpdate)


def test_pods_that_come_back_at_once_keep_their_nodes():
    world = after_a_passing_burst()
    assert target_after(world, 3) == 6
    world.pods("again", 6, cpu=3)
    assert target_after(world, 40) == 6


def test_the_minimum_stays():
    assert target_after(after_a_passing_burst(min=2), 40) == 2


def test_nodes_that_an_operator_asked_for_stay():
    world = after_a_passing_burst()
    world.change("pool", target=8)
    assert target_after(world, 40) == 8


def test_a_paused_group_keeps_its_nodes():
    world = after_a_passing_burst()
    world.change("pool", pause="maintenance")
    assert target_after(world, 40) == 6


def test_a_machine_that_may_be_about_to_join_is_left_to_scale_down():
    world = after_a_passing_burst(staying=6)
    assert target_after(world, 80) == 6
    for number in range(6):
        world.delete("Pod", f"default/burst-{number}")
    assert target_after(world, 40) == 6


def test_the_last_pods_of_a_stream_give_back_a_large_node_for_small_ones():
    world = World()
    world.group("first", labels={"role": "first"}, max=1)
    world.pods("first", cpu=4)
    world.step()
    world.launch("first")
    world.step()
    world.wait(120)
    world.bind("first-0", world.join("first")[0])
    world.group("small", cpu=4, price=4.0, max=100)
    world.group("large", cpu=32, price=32.0, max=100)
    while not world.groups["large"].target:
        world.pods("web", cpu=1)
        world.step()
        world.wait(0.25)
    world.launch("large")
    small, withdrawn = world.groups["small"].target, []
    for _ in range(60):
        withdrawn += [action.group.id for action in world.step().actions(Withdraw)]
        world.wait(1)
    assert withdrawn == ["large"]
    assert (world.groups["small"].target, world.groups["large"].target) == (small + 1, 0)
