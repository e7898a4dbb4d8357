"""Nodes that fail or never come, back-off, and health. Each test runs also with a restart before every plan."""

import pytest
from msgspec.structs import replace

from autoscaler.client.api import TIMEOUT
from autoscaler.client.watch import Pace
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, GroupOptions, InstanceState, Pause
from autoscaler.model.plan import Withdraw
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups import slow_deletions, write_conflicts
from tests.autoscaler.planning.rules import ranking
from tests.rig.builders import condition, node
from tests.world import World

STOCK_OUT = Failure("outOfResource", "none left")


class RestartingWorld(World):
    def plan(self):
        self.restart()
        return super().plan()


@pytest.fixture(params=[World, RestartingWorld])
def two_choices(request):
    def make(**settings):
        world = request.param(expander=("priority",), scale_down_enabled=False, **settings)
        world.add(ranking("2: [spot]\n1: [steady]"))
        world.group("spot")
        world.group("steady")
        return world

    return make


def ask(world, pods=1, **options):
    """Adds pods, and lets the plan after the purchase see it."""
    world.pods("web", pods, cpu=3, **options)
    grown = world.step().grown
    assert world.step().grown == {}
    return grown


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


def conflict(world, action):
    group = action.group
    after = getattr(action, "target", group.target - 1)
    failure = Failure("conflict", "someone else was first")
    world.events.append(
        Event(EventKind.CONFLICT, world.now, group.id, before=group.target, after=after, failure=failure)
    )


def conflict_for(world, seconds):
    """Plans ten times a second, and every write to spot conflicts. Returns the outcomes."""
    outcomes = []
    for _ in range(10 * seconds):
        outcomes.append(world.plan())
        for action in outcomes[-1].plan.actions:
            if action.group.id == "spot":
                conflict(world, action)
        world.wait(0.1)
    return outcomes


def test_a_raise_that_keeps_conflicting_is_paced_shown_and_left_to_another_group(two_choices):
    world = two_choices()
    world.pods("web", cpu=3)
    outcomes = conflict_for(world, 25)
    assert sum("spot" in one.grown for one in outcomes) <= write_conflicts.PERSISTENT_AFTER + 2
    assert (outcomes[100].plan.problems, world.step().grown) == ((), {"steady": 1})
    assert [one.message for one in outcomes[-1].plan.problems] == [
        "writes to raise it keep conflicting: someone else was first"
    ]
    world.wait(write_conflicts.LONG_PAUSE + write_conflicts.FORGOTTEN_AFTER)
    assert (world.step().plan.problems, ask(world)) == ((), {"spot": 1})


def test_a_withdrawal_that_keeps_conflicting_is_paced_shown_and_does_not_stop_a_raise(two_choices):
    world = two_choices(initial_node_group_backoff_duration=30)
    ask(world)
    world.wait(900)
    outcomes = conflict_for(world, 25)
    assert sum(len(one.actions(Withdraw)) for one in outcomes) <= write_conflicts.PERSISTENT_AFTER + 2
    assert [one.subject for one in outcomes[-1].plan.problems] == ["spot"]
    world.wait(10)
    assert world.step().grown == {"spot": 1}


def test_a_group_whose_failed_requests_cannot_be_withdrawn_is_not_raised_further(two_choices):
    world = two_choices()
    ask(world)
    world.change("spot", launch_failure=STOCK_OUT)
    world.plan()
    world.wait(3600)
    world.events.append(Event(EventKind.WITHDRAW_FAILED, world.now, "spot"))
    assert world.step().grown == {"steady": 1}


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


def test_a_group_whose_raises_are_set_back_is_left_to_another(two_choices):
    world = two_choices()
    world.pods("web", cpu=3)
    raises = 0
    while (grown := world.plan().grown) != {"steady": 1}:
        if grown:
            raises += 1
            world.events.append(Event(EventKind.GREW, world.now, "spot", after=1))
        world.wait(0.25)
        assert raises <= write_conflicts.PERSISTENT_AFTER + 2
    assert "set its target back" in world.plan().plan.problems[0].message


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
