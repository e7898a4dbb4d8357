"""Machines that are being deleted and still hold a replica."""

import pytest
from msgspec.structs import replace

from autoscaler.model.groups import InstanceState
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups import slow_deletions
from tests.autoscaler.planning.groups.asking import ask


def begin_deleting(world, name):
    world.set_instances("spot", [name], state=InstanceState.DELETING, holds_replica=True, deleting_since=world.now)
    if ("Node", name) in world.objects:
        world.edit("Node", name, lambda one: one["spec"].update(unschedulable=True))


def finish_deleting(world, name):
    world.change("spot", instances=tuple(one for one in world.groups["spot"].instances if one.id != name))
    if ("Node", name) in world.objects:
        world.delete("Node", name)


def make_machines(world):
    """As a MachineSet does, it counts those that are being deleted. Returns the ids of all that are booting."""
    group = world.groups["spot"]
    world.change("spot", target=group.target - sum(one.holds_replica for one in group.instances))
    booting = world.launch("spot")
    world.change("spot", target=group.target)
    return booting


def with_slow_deletion(two_choices, target=1, **fields):
    world = two_choices()
    world.change("spot", target=1)
    begin_deleting(world, *world.join("spot", age=3600))
    world.change("spot", target=target, **fields)
    world.step()
    world.wait(slow_deletions.SLOW_DRAIN)
    return world


@pytest.mark.parametrize("target", [0, 1])
def test_a_pod_gets_a_machine_beside_one_that_is_stuck_and_none_is_made_once_that_has_gone(two_choices, target):
    world = with_slow_deletion(two_choices, target)
    ask(world)
    assert (world.groups["spot"].target, len(make_machines(world))) == (2, 1)
    assert world.step().plan.actions == ()
    world.wait(slow_deletions.STUCK_AFTER)
    world.step()
    assert (world.groups["spot"].target, world.step().plan.actions) == (1, ())
    finish_deleting(world, "spot-0")
    assert (make_machines(world), world.step().plan.actions) == (["spot-1"], ())
    assert world.step().group("spot").backoff is None


def test_the_spare_machine_after_a_deletion_that_ends_sooner_is_left_to_scale_down(two_choices):
    world = with_slow_deletion(two_choices)
    ask(world)
    make_machines(world)
    world.step()
    world.wait(5)
    finish_deleting(world, "spot-0")
    assert world.step().plan.actions == ()
    make_machines(world)
    world.wait(slow_deletions.STUCK_AFTER)
    assert (world.step().plan.actions, world.memory.durable.groups["spot"].extra) == ((), None)


@pytest.mark.parametrize(("ready", "wait"), [(True, slow_deletions.SLOW_DRAIN), (False, slow_deletions.SLOW_DELETION)])
def test_a_deletion_gets_a_moment_to_end_before_a_node_is_bought_beside_it(two_choices, ready, wait):
    world = two_choices()
    world.change("spot", target=1)
    begin_deleting(world, *world.join("spot", age=3600, ready=ready))
    assert (ask(world), world.step().plan.wake_at) == ({}, world.now + wait)
    world.wait(wait)
    assert world.step().grown == {"spot": 1}


def test_a_slow_deletion_alone_leads_to_no_write_and_no_back_off(two_choices):
    world = with_slow_deletion(two_choices)
    world.wait(3600)
    outcome = world.step()
    assert (outcome.plan.actions, outcome.group("spot").backoff, outcome.group("spot").awaited) == ((), None, 0)


@pytest.mark.parametrize("target", [0, 1])
def test_a_slow_deletion_that_fills_the_maximum_sends_pods_to_another_group(two_choices, target):
    world = with_slow_deletion(two_choices, target, max=1)
    assert ask(world) == {"steady": 1}
    world.pods("pinned", pool="spot")
    assert world.step().ruled_out("pinned-0")["spot"].why is ReasonCode.SLOW_DELETION


@pytest.mark.parametrize("joins_unready", [False, True])
@pytest.mark.parametrize(("deletion_takes", "given_up_after"), [(0, 300), (20, 300), (120, 40)])
def test_a_health_check_that_replaces_a_machine_does_not_restart_its_clock(
    two_choices, joins_unready, deletion_takes, given_up_after
):
    world = two_choices()
    ask(world)
    make_machines(world)
    world.step()
    if joins_unready:
        world.join("spot", ready=False)
    world.wait(600)
    begin_deleting(world, "spot-0")
    for elapsed in range(0, given_up_after, 20):
        if elapsed == deletion_takes:
            [old] = world.groups["spot"].instances
            finish_deleting(world, "spot-0")
            world.change(
                "spot", instances=(replace(old, id="next", state=InstanceState.CREATING, holds_replica=False),)
            )
        assert world.step().grown == {}
        world.wait(20)
    outcome = world.step()
    assert (outcome.grown, world.groups["spot"].target) == ({"steady": 1}, 0)
    assert outcome.group("spot").cannot_grow.why is ReasonCode.BACKED_OFF


def test_a_deletion_that_turns_slow_does_not_restart_the_clock_of_an_open_request(two_choices):
    world = two_choices()
    world.change("spot", target=1)
    [name] = world.join("spot", age=3600)
    world.pods("db", node=name, cpu=3)
    ask(world)
    world.wait(600)
    begin_deleting(world, name)
    for wait in (slow_deletions.SLOW_DRAIN, 300 - slow_deletions.SLOW_DRAIN):
        assert world.step().grown == {}
        world.wait(wait)
    assert world.step().grown == {"steady": 1}
