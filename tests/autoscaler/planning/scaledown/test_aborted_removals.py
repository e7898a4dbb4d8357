"""A removal that is interrupted: by the cluster, an operator, its provider or a restart."""

import pytest
from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import InstanceState, Pause
from autoscaler.model.memory import NO_ANSWER
from autoscaler.model.nodes import DELETION_TAINT
from autoscaler.model.plan import TaintUpdate
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.shrinking import (
    UNSAFE,
    Shrinking,
    brake,
    choose_through_volume,
    is_as_it_was,
    nominate,
    occupied,
)
from tests.rig import builders


def edit_spec(**fields):
    return lambda world: world.edit("Node", "pool-0", lambda node: node["spec"].update(fields))


INTERRUPTIONS = {
    "protected pod": (
        lambda world: world.pods("late", node="pool-0", annotations=UNSAFE),
        ReasonCode.NOT_SAFE_TO_EVICT,
    ),
    "any pod": (lambda world: world.pods("late", node="pool-0"), ReasonCode.POD_ARRIVED),
    "nominated pod": (nominate, ReasonCode.POD_ARRIVED),
    "volume on its way": (choose_through_volume, ReasonCode.POD_ARRIVED),
    "group brake": (lambda world: world.change("pool", pause=Pause.SCALE_DOWN), ReasonCode.PAUSED),
    "cluster brake": (lambda world: brake(world, "scale-down"), ReasonCode.PAUSED),
    "full brake": (lambda world: brake(world, "all"), ReasonCode.PAUSED),
    "higher minimum": (lambda world: world.change("pool", min=1), ReasonCode.GROUP_AT_MIN),
    "taint lifted": (edit_spec(taints=[]), ReasonCode.WRITE_FAILED),
    "cordon lifted": (edit_spec(unschedulable=False), ReasonCode.WRITE_FAILED),
}


@pytest.mark.parametrize("draining", [False, True])
@pytest.mark.parametrize(("interrupt", "why"), INTERRUPTIONS.values(), ids=INTERRUPTIONS)
def test_an_interruption_returns_the_node_to_service_at_once(interrupt, why, draining):
    world = occupied()
    world.until_evicting() if draining else world.begin_removal()
    world.step()
    interrupt(world)
    world.step()
    assert (world.aborts, is_as_it_was(world)) == ([why], True)
    assert not any(outcome.evicted or outcome.removed for outcome in world.run(120))
    assert not world.memory.progress.removals


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda world: world.budget("web", 0), ReasonCode.BUDGET),
        (lambda world: world.delete("Node", "spare"), ReasonCode.NO_ROOM),
    ],
)
def test_the_second_look_finds_that_the_pods_can_no_longer_move(change, why):
    world = occupied()
    world.begin_removal()
    change(world)
    assert not any(outcome.evicted for outcome in world.run(20))
    assert world.aborts == [why]


def test_a_node_is_examined_again_in_the_scan_after_its_removal_was_given_up():
    world = occupied(scan_interval=1)
    world.begin_removal()
    brake(world, "scale-down")
    world.step()
    brake(world, "")
    world.run(5, every=1)
    assert world.why() is ReasonCode.UNNEEDED


def test_a_higher_minimum_stops_just_the_removals_that_would_break_it():
    world = Shrinking(5)
    world.begin_removal()
    world.change("pool", min=2)
    world.run(30)
    assert (len(world.nodes), world.tainted, world.aborts) == (2, [], [ReasonCode.GROUP_AT_MIN] * 2)


def test_a_passing_hold_only_delays_a_drain():
    world = occupied()
    world.begin_removal()
    world.change("pool", removal_hold="it has 1 Machines for 2 replicas")
    assert not any(outcome.evicted for outcome in world.run(60))
    world.change("pool", removal_hold="")
    world.run(40)
    assert (world.nodes, world.aborts) == ([], [])


def test_an_outage_of_the_provider_does_not_leave_a_half_drained_node_cordoned():
    world = occupied()
    world.begin_removal()
    world.out_of_reach = "machines"
    assert not any(outcome.evicted for outcome in world.run(140))
    assert (world.aborts, is_as_it_was(world)) == ([ReasonCode.OUT_OF_REACH], True)


def test_a_taint_that_a_dead_watch_never_shows_is_lifted_all_the_same():
    world = Shrinking()
    world.step()
    world.wait(600)
    world.withheld = (TaintUpdate,)
    world.step()
    assert world.step().plan.wake_at == world.now + 3
    (mark,) = world.run_until(lambda: world.aborts).actions(TaintUpdate)
    assert not mark.removing
    world.fail(EventKind.MARK_FAILED)
    assert world.run(3, every=1)[-1].actions(TaintUpdate) == [mark]
    world.run(10)
    assert not world.memory.progress.removals


@pytest.mark.parametrize("before", [True, False])
def test_what_an_administrator_put_on_a_node_outlasts_its_removal_and_a_restart(before):
    world = occupied()
    world.step()
    world.wait(600)
    if before:
        edit_spec(unschedulable=True)(world)
    world.step()
    world.edit("Node", "pool-0", lambda node: node["spec"]["taints"].append(builders.taint("admin")))
    world.restart()
    world.step()
    assert (world.taints(), world.node()["spec"].get("unschedulable", False)) == ({"admin"}, before)


@pytest.mark.parametrize(("age", "lifted"), [(100, False), (400, True), (None, False)])
def test_a_deletion_taint_that_is_not_ours_is_lifted_only_if_the_upstream_autoscaler_left_it(age, lifted):
    world = Shrinking()
    edit_spec(taints=[builders.taint(DELETION_TAINT, str(int(world.now - age)) if age else "by-hand")])(world)
    world.step()
    assert bool(world.tainted) != lifted


def test_a_refused_removal_returns_the_node_at_once():
    world = Shrinking()
    world.until_asking()
    world.fail(EventKind.REMOVE_FAILED)
    world.step()
    assert is_as_it_was(world)


@pytest.mark.parametrize("ending", ["conflict", "no answer", "crash"])
def test_a_removal_without_a_verdict_is_asked_for_again(ending):
    world = Shrinking()
    world.until_asking()
    if ending != "crash":
        world.fail(EventKind.CONFLICT if ending == "conflict" else EventKind.REMOVE_FAILED, code=NO_ANSWER)
    world.withheld = ()
    world.run(5, every=1)
    assert (world.nodes, world.aborts) == ([], [])


def test_a_removal_that_is_under_way_is_not_asked_for_twice():
    world = Shrinking()
    world.until_asking()
    snapshot = world.snapshot()
    busy = replace(snapshot, activity=replace(snapshot.activity, busy_groups=frozenset({"pool"})))
    world.snapshot = lambda: busy
    assert not any(outcome.plan.actions for outcome in world.run(900))


def test_a_node_takes_no_pods_while_its_removal_may_still_happen():
    world = Shrinking()
    world.until_asking()
    asked_at = world.now
    while world.tainted:
        if world.last.removed:
            asked_at = world.now
            world.fail(EventKind.REMOVE_FAILED, code=NO_ANSWER)
        world.run(1, every=1)
    assert world.aborts == [ReasonCode.WRITE_FAILED]
    assert world.now - asked_at >= 60


@pytest.mark.parametrize("listed", [True, False])
def test_an_unconfirmed_removal_keeps_its_taint_until_the_provider_can_tell(listed):
    world = Shrinking()
    world.until_asking()
    world.fail(EventKind.REMOVE_FAILED, code=NO_ANSWER)
    world.out_of_reach = "the cloud"
    world.run(1200)
    world.out_of_reach = ""
    world.set_instances("pool", {"pool-0"}, state=InstanceState.DELETING)
    world.change("pool", target=0, instances=world.groups["pool"].instances * listed)
    world.edit("Node", "pool-0", lambda node: node["status"].update(conditions=[]))
    assert not any(outcome.plan.actions for outcome in world.run(120))
    details = {"count": 1, "cause": "empty", "node_uid": world.node()["metadata"]["uid"]}
    assert world.heard[-1] == Event(EventKind.REMOVED, world.now - 110, "pool", ("pool-0",), **details)


def test_a_new_leader_finishes_with_an_emptied_node_since_its_removal_may_be_on_the_way():
    world = Shrinking()
    world.until_asking()
    world.restart()
    world.withheld = ()
    outcomes = world.run(10, every=1)
    assert [mark.removing for outcome in outcomes for mark in outcome.actions(TaintUpdate)] == [True]
    assert not world.nodes


def test_a_new_leader_that_may_remove_nothing_returns_an_emptied_node_within_three_scans():
    world = Shrinking()
    world.until_asking()
    world.restart()
    world.settings = type(world.settings)(scale_down_enabled=False)
    assert not any(outcome.removed for outcome in world.run(30))
    assert is_as_it_was(world)
