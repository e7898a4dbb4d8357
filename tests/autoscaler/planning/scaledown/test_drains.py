"""A removal from its taint to its end: which pods go when, and what it waits for."""

import pytest

from autoscaler.model.events import EventKind
from autoscaler.model.groups import InstanceState
from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.plan import Evict, Remove
from autoscaler.model.reasons import Reason, ReasonCode
from tests.autoscaler.planning.shrinking import UNSAFE, Shrinking, is_as_it_was, nominate, occupied
from tests.rig import builders


def test_a_node_is_tainted_and_left_to_settle_then_drained_then_rid_of_its_daemons_then_removed():
    world = occupied()
    world.pods("agent", node="pool-0", kind="DaemonSet")
    world.begin_removal()
    assert world.node()["spec"]["unschedulable"]
    assert world.step().plan.wake_at == world.now + 5
    assert [(one.evicted, one.removed) for one in world.run(7, every=1)] == [
        *[([], [])] * 4,
        (["web-0"], []),
        (["agent-0"], []),
        ([], ["pool-0"]),
    ]


def test_a_daemon_that_comes_straight_back_does_not_hold_its_node():
    world = occupied()
    world.pods("agent", node="pool-0", kind="DaemonSet")
    world.begin_removal()
    world.run_until(lambda: world.last.evicted == ["agent-0"])
    world.pods("agent", node="pool-0", kind="DaemonSet")
    assert world.step().removed == ["pool-0"]


def test_priority_bands_are_drained_in_turn_each_with_its_grace_period():
    world = Shrinking(drain_priority_config=((1000, 20), (0, 10)))
    for app, priority in (("under", -5), ("low", 999), ("high", 1000)):
        world.pods(app, node="pool-0", priority=priority)
    world.begin_removal()
    waves = [{one.pod.name: one.grace_seconds for one in outcome.actions(Evict)} for outcome in world.run(40)]
    assert list(filter(None, waves)) == [{"under-0": 10, "low-0": 10}, {"high-0": 20}]


@pytest.mark.parametrize("settings", [{"max_graceful_termination_sec": 0}, {"drain_priority_config": ((0, 0),)}])
def test_a_longest_grace_period_of_zero_leaves_each_pod_its_own(settings):
    world = Shrinking(**settings)
    world.pods("db", node="pool-0", terminationGracePeriodSeconds=900)
    assert [one.grace_seconds for one in world.until_evicting().actions(Evict)] == [900]
    world.terminate("db-0", grace=900)
    world.run(900)
    assert (world.tainted, world.aborts) == (["pool-0"], [])


@pytest.mark.parametrize("settings", [{}, {"allowed_scheduler_names": ("other",)}])
def test_an_empty_node_stays_while_a_pod_is_being_bound_to_it(settings):
    world = Shrinking(**settings)
    nominate(world)
    world.run(900)
    assert (world.nodes, world.why(), world.heard) == (["pool-0"], ReasonCode.RECEIVES, [])


@pytest.mark.parametrize(("options", "stays"), [({}, True), ({"priority": -11}, False)])
def test_an_empty_node_that_is_tainted_already_is_returned_for_a_nominated_pod_unless_it_is_expendable(options, stays):
    world = Shrinking()
    world.begin_removal()
    nominate(world, **options)
    world.run(30)
    assert (bool(world.nodes), world.tainted) == (stays, [])


def test_a_node_waits_for_a_slow_pod_but_not_for_a_stuck_one():
    world = occupied()
    world.until_evicting()
    world.terminate("web-0", grace=500)
    assert not any(outcome.removed for outcome in world.run(500 + 30 + 30))
    (remove,) = world.run(10)[-1].actions(Remove)
    assert len(remove.may_remain) == 1


def test_a_delay_deletion_annotation_holds_the_node_for_a_limited_time():
    world = Shrinking()
    world.annotate("pool-0", {f"delay-deletion.{UPSTREAM}logs": "true"})
    world.begin_removal()
    world.run(120)
    assert world.nodes
    world.run(30)
    assert not world.nodes


def test_the_last_ready_pod_waits_for_a_replacement():
    world = occupied(2)
    assert world.until_evicting().evicted == ["web-0"]
    assert not any(outcome.evicted for outcome in world.run(10, every=1))
    world.bind("web-0", "spare", ready=False)
    assert not any(outcome.evicted for outcome in world.run(60))
    world.bind("web-0", "spare")
    assert world.step().evicted == ["web-1"]


LOSSES = {
    "gone": lambda world: world.delete("Node", "other-0"),
    "unready": lambda world: world.edit("Node", "other-0", lambda node: node["status"].update(conditions=[])),
    "ending": lambda world: world.set_instances("other", {"other-0"}, state=InstanceState.DELETING),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_pod_that_still_looks_ready_on_a_lost_node_is_no_partner(lose):
    world = occupied()
    world.group("other", 1, min=1)
    world.pods("web", node="other-0")
    world.begin_removal()
    lose(world)
    assert not any(outcome.evicted for outcome in world.run(60))
    world.bind("web-1", "spare")
    assert world.step().evicted == ["web-0"]


@pytest.mark.parametrize("ready", [True, False])
def test_a_dead_node_goes_although_its_pods_never_stop(ready):
    world = Shrinking()
    for node in ("pool-0", "spare"):
        world.pods("db", node=node, kind="StatefulSet", ready=ready or node == "spare")
    world.edit("Node", "pool-0", lambda node: node["status"].update(conditions=[]))
    world.withheld = (Evict,)
    assert world.run_until(lambda: world.last and world.last.evicted, every=10).evicted == ["db-0"]
    world.terminate("db-0")
    world.run(110)
    assert (world.nodes, world.aborts) == ([], [])


def test_a_pod_that_comes_back_to_its_draining_node_is_not_evicted_again_and_again():
    world = Shrinking()
    operator = {"node": "pool-0", "tolerations": [builders.toleration()]}
    world.pods("operator", **operator)
    world.begin_removal()
    world.run_until(lambda: world.last.evicted)
    world.pods("operator", **operator)
    world.pods("operator", node="spare")
    assert not any(outcome.evicted for outcome in world.run(86_000, every=500))
    assert (world.why(), is_as_it_was(world)) == (ReasonCode.CAME_BACK, True)
    world.run(3000, every=100)
    assert not world.nodes


FIXTURES = {
    "daemon": {"kind": "DaemonSet", "annotations": UNSAFE},
    "marked as a daemon": {"annotations": UNSAFE | {f"{UPSTREAM}daemonset-pod": "true"}},
    "mirror": {"kind": None, "annotations": UNSAFE | {"kubernetes.io/config.mirror": "x"}},
}


@pytest.mark.parametrize("options", FIXTURES.values(), ids=FIXTURES)
def test_a_protected_pod_that_stays_with_its_node_is_never_evicted_and_ends_with_it(options):
    world = Shrinking(daemonset_eviction_for_empty_nodes=True)
    world.pods("agent", node="pool-0", **options)
    assert not any(outcome.evicted for outcome in world.run(700))
    assert not world.nodes


def test_parallel_drains_leave_one_ready_pod_between_them():
    world = Shrinking(3, max_drain_parallelism=3)
    for name in world.nodes:
        world.pods("web", node=name)
    assert len(world.until_evicting().evicted) == 2
    assert not any(outcome.evicted for outcome in world.run(60))


def test_a_pod_whose_eviction_does_not_show_yet_is_no_partner_even_after_its_drain_was_given_up():
    world = Shrinking(2, max_drain_parallelism=2)
    for name in world.nodes:
        world.pods("web", node=name)
    (eviction,) = world.until_evicting().actions(Evict)
    world.annotate(eviction.pod.node, {f"{UPSTREAM}scale-down-disabled": "true"})
    assert not any(outcome.evicted for outcome in world.run(50, every=1))


def test_pods_under_a_budget_go_in_turn():
    world = occupied(3)
    world.budget("web", 1)
    assert world.until_evicting().evicted == ["web-0"]
    assert not world.step().evicted
    world.bind("web-0", "spare")
    assert world.step().evicted == ["web-1"]


def test_a_refused_eviction_is_repeated_and_a_drain_that_fails_starts_the_cool_down():
    world = Shrinking(2, scale_down_delay_after_failure=300)
    for name in world.nodes:
        world.pods(f"on-{name}", node=name)
    world.until_evicting()
    attempts = 0
    while not world.aborts:
        for eviction in world.last.actions(Evict):
            attempts += 1
            world.fail(EventKind.EVICTION_FAILED, pods=(eviction.pod,))
        world.run(1, every=1)
    assert (attempts, world.aborts, is_as_it_was(world)) == (41, [ReasonCode.DRAIN_TIMED_OUT], True)
    world.run(290)
    assert world.why("pool-1") is ReasonCode.COOLDOWN


def test_a_node_does_not_sit_cordoned_for_an_allowance_that_comes_too_late():
    world = occupied()
    (eviction,) = world.until_evicting().actions(Evict)
    world.fail(
        EventKind.EVICTION_FAILED,
        pods=(eviction.pod,),
        reason=Reason(ReasonCode.ALLOWANCE_SPENT, until=world.now + 300),
    )
    world.step()
    assert (world.aborts, is_as_it_was(world)) == ([ReasonCode.ALLOWANCE_SPENT], True)
