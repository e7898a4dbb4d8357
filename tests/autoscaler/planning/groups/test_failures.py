"""Nodes that fail or never come, and the back-off that follows."""

import pytest

from autoscaler.client.api import TIMEOUT
from autoscaler.client.watch import Pace
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, GroupOptions, InstanceState, Pause
from autoscaler.model.plan import Withdraw
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.groups.asking import ask
from tests.rig.builders import node
from tests.world import World

STOCK_OUT = Failure("outOfResource", "none left")


def fail(world, count=None):
    world.set_instances("spot", world.launch("spot")[:count], state=InstanceState.FAILED, failure=STOCK_OUT)


def test_a_failed_launch_falls_back_at_once_and_only_the_failed_machine_goes(two_choices):
    world = two_choices()
    ask(world, 3)
    world.bind("web-0", *world.join("spot", 1))
    fail(world, 1)
    outcome = world.step()
    assert (outcome.grown, [one.instances for one in outcome.actions(Withdraw)]) == ({"steady": 1}, [{"spot-1"}])
    assert (outcome.group("spot").cannot_grow.subject, world.step().plan.actions) == (STOCK_OUT.code, ())


def test_a_failed_machine_that_its_provider_holds_does_not_keep_the_others(two_choices):
    world = two_choices()
    ask(world, 2)
    fail(world)
    world.set_instances("spot", ["spot-1"], removal_hold="another might end instead")
    assert [one.instances for one in world.step().actions(Withdraw)] == [{"spot-0"}]


def test_a_request_that_the_cloud_turns_down_is_cancelled(two_choices):
    world = two_choices()
    ask(world, 3)
    world.change("spot", launch_failure=STOCK_OUT)
    assert (world.step().grown, world.groups["spot"].target, world.step().plan.actions) == ({"steady": 3}, 0, ())


@pytest.mark.parametrize(("kind", "then"), [(EventKind.GROW_FAILED, "steady"), (EventKind.CONFLICT, "spot")])
def test_a_refused_resize_backs_the_group_off_and_a_conflict_does_not(two_choices, kind, then):
    world = two_choices()
    world.events.append(Event(kind, world.now, "spot", failure=Failure("code")))
    assert ask(world) == {then: 1}


@pytest.mark.parametrize("launched", [False, True])
def test_a_later_increase_does_not_restart_the_clock_of_an_earlier_one(two_choices, launched):
    world = two_choices()
    began = world.now
    for wait in (600, 299):
        assert ask(world) == {"spot": 1}
        if launched:
            world.launch("spot")
            world.step()
        world.wait(wait)
    assert world.step().plan.wake_at == began + 900
    world.wait(1)
    assert (world.step().grown, world.groups["spot"].target) == ({"steady": 1}, 1)
    world.wait(599)
    assert world.step().grown == {}


def test_a_group_may_have_a_provision_time_of_its_own(two_choices):
    world = two_choices()
    world.change("spot", options=GroupOptions(max_node_provision_time=60))
    ask(world)
    world.wait(60)
    assert world.step().grown == {"steady": 1}


def test_back_off_doubles_up_to_its_bound_and_is_forgotten_after_a_quiet_spell(two_choices):
    world = two_choices()
    world.pods("web", pool="spot")
    waits = []
    for quiet in (0, 0, 0, 0, 0, 3 * 3600):
        world.wait(quiet)
        assert world.step().grown == {"spot": 1}
        fail(world)
        waits.append(world.step().group("spot").backoff.until - world.now)
        world.wait(waits[-1] - 1)
        assert world.step().ruled_out("web-0")["spot"].why is ReasonCode.BACKED_OFF
        world.wait(1)
    assert waits == [300, 600, 1200, 1800, 1800, 300]


def test_after_its_back_off_the_preferred_group_gets_new_pods_and_only_those(two_choices):
    world = two_choices()
    ask(world, 2)
    fail(world)
    assert world.step().grown == {"steady": 2}
    world.wait(300)
    assert (world.step().grown, ask(world)) == ({}, {"spot": 1})


@pytest.mark.parametrize(("forced", "target"), [(False, 2), (True, 0)])
def test_failed_machines_stay_at_the_minimum_unless_forced_and_count_as_one_failure(two_choices, forced, target):
    world = two_choices(force_delete_failed_nodes=forced)
    world.change("spot", min=2)
    ask(world, 3)
    fail(world)
    assert (world.step().grown, world.groups["spot"].target) == ({"steady": 3}, target)
    world.wait(300)
    assert world.step().group("spot").backoff is None


def test_the_fall_back_may_use_the_room_that_failed_machines_leave_under_the_cap(two_choices):
    world = two_choices(max_nodes_total=3)
    ask(world, 3)
    fail(world)
    assert world.step().grown == {"steady": 3}


def test_nothing_times_out_or_is_bought_while_a_cache_is_stale(two_choices):
    world = two_choices()
    ask(world)
    world.out_of_reach = "nodes"
    world.wait(3600)
    assert world.step().plan.actions == ()
    world.join("spot")
    world.out_of_reach = ""
    outcome = world.step()
    assert (outcome.plan.actions, outcome.group("spot").backoff) == ((), None)


def test_a_billion_overdue_nodes_are_one_event():
    world = World()
    world.group("absurd", max=10**9)
    world.change("absurd", target=10**9)
    world.plan()
    world.wait(900)
    assert [event.count for event in world.plan().plan.events if event.kind is EventKind.TIMED_OUT] == [10**9]


def test_a_node_is_not_bought_again_while_a_dead_watch_may_be_hiding_it(two_choices):
    world = two_choices()
    assert ask(world) == {"spot": 1}
    world.set_instances("spot", world.launch("spot"), state=InstanceState.RUNNING, node_name="unseen")
    world.step()
    world.wait(Pace.silence + TIMEOUT)
    assert world.step().grown == {}
    world.wait(60)
    assert world.step().grown == {"spot": 1}


def test_a_machine_whose_node_is_missing_from_our_view_is_never_ended(two_choices):
    world = two_choices()
    world.change("spot", target=1)
    world.set_instances("spot", world.launch("spot"), state=InstanceState.RUNNING, node_name="unseen")
    world.step()
    world.wait(3600)
    assert world.step().plan.actions == ()


def test_machines_of_one_request_time_out_together_however_late_each_appeared(two_choices):
    world = two_choices(max_node_provision_time=100)
    assert ask(world, 3) == {"spot": 3}
    world.wait(30)
    world.launch("spot")
    world.change("spot", instances=world.groups["spot"].instances[:2])
    world.step()
    world.wait(30)
    world.launch("spot")
    assert world.step().grown == {}
    world.wait(40)
    assert world.step().grown == {"steady": 3}


def test_a_group_whose_failed_requests_cannot_be_withdrawn_is_not_raised_further(two_choices):
    world = two_choices()
    ask(world)
    world.change("spot", launch_failure=STOCK_OUT)
    world.plan()
    world.wait(3600)
    world.events.append(Event(EventKind.WITHDRAW_FAILED, world.now, "spot"))
    assert world.step().grown == {"steady": 1}


@pytest.mark.parametrize(
    ("unmatched", "age", "kept"),
    [
        ({}, 0, True),
        ({}, 3600, True),
        ({"providerID": "simulated://zone-a/SPOT-0"}, 3600, True),
        ({"providerID": "k3s://host"}, 3600, True),
        ({"providerID": "simulated://other"}, 0, False),
        ({"providerID": "simulated://zone-a/hash/fargate-ip-1"}, 0, False),
        ({"labels": {"type": "virtual-kubelet"}}, 0, False),
        ({"providerID": "simulated://other"}, 3600, False),
        ({"labels": {"node-role.kubernetes.io/control-plane": ""}}, 3600, False),
    ],
)
def test_an_overdue_machine_is_kept_while_a_busy_node_in_no_group_may_be_its_own(two_choices, unmatched, age, kept):
    world = two_choices(force_delete_unregistered_nodes=True)
    world.change("spot", target=1)
    world.launch("spot")
    world.step()
    world.add(node("unmatched", **unmatched), age=age)
    world.pods("db", node="unmatched")
    world.wait(900)
    world.step()
    assert (world.groups["spot"].target, len(world.step().plan.problems)) == (kept, kept)
    world.wait(3600)
    assert bool(world.step().group("spot").cannot_grow) == kept
    world.delete("Pod", "default/db-0")
    world.step()
    assert world.groups["spot"].target == 0


@pytest.mark.parametrize(("missing_for", "remembered"), [(10, True), (4 * 3600, False)])
def test_a_group_that_is_missing_for_a_while_keeps_its_template_and_back_off(two_choices, missing_for, remembered):
    world = two_choices()
    world.change("spot", target=1)
    [name] = world.join("spot", age=3600, cpu=2)
    world.step()
    world.delete("Node", name)
    world.change("spot", target=0, instances=())
    world.events.append(Event(EventKind.GROW_FAILED, world.now, "spot", failure=STOCK_OUT))
    # With no restart just here: a template that nodes bear out is not stored.
    before = World.plan(world).group("spot")
    group = world.groups.pop("spot")
    world.step()
    world.wait(missing_for)
    world.step()
    world.groups["spot"] = group
    after = world.step().group("spot")
    assert (after.template.capacity["cpu"], after.backoff) == ((2000, before.backoff) if remembered else (4000, None))
    assert before.backoff


@pytest.mark.parametrize(("at_once", "remembered"), [(True, 30), (False, 10)])
def test_groups_that_come_and_go_do_not_pile_up_in_the_stored_state(at_once, remembered):
    world = World()
    names = [f"tenant-{number}" for number in range(30)]
    for name in names:
        world.group(name)
        world.events.append(Event(EventKind.GROW_FAILED, world.now, name, failure=STOCK_OUT))
    world.step()
    for name in names:
        del world.groups[name]
        if not at_once or not world.groups:
            world.step()
            world.wait(10)
    assert world.memory.durable.groups.keys() == set(names[-remembered:])


def test_pods_do_not_wait_for_the_replacement_of_an_overdue_machine_that_could_not_be_withdrawn(two_choices):
    world = two_choices()
    world.change("spot", min=1, target=1)
    world.launch("spot")
    world.step()
    world.wait(900)
    world.step()
    world.change("spot", instances=())
    world.step()
    world.launch("spot")
    assert ask(world) == {"steady": 1}


@pytest.mark.parametrize(("by_brake", "target"), [(False, 0), (True, 3)])
def test_only_the_brake_keeps_a_paused_group_from_withdrawing_what_failed(two_choices, by_brake, target):
    world = two_choices()
    world.change("spot", pause=Pause.SCALE_DOWN, withdraws_while_paused=not by_brake)
    ask(world, 3)
    fail(world)
    assert (world.step().grown, world.groups["spot"].target) == ({"steady": 3}, target)
