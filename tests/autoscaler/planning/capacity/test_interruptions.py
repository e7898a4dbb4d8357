import pytest

from autoscaler.model.events import EventKind
from autoscaler.model.groups import Pause
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.avoidance import AVOIDED_FOR
from tests.world import World

SPOT_NOTICE = "aws-node-termination-handler/spot-itn"


def full_spot_node(**settings):
    world = World(**settings)
    world.group("spot", size=1, price=1.0)
    world.pods("web", 2, node="spot-0", cpu=2)
    return world


def taint(world, node, key=SPOT_NOTICE):
    world.edit("Node", node, lambda found: found["spec"].update(taints=[{"key": key, "effect": "NoSchedule"}]))


def notices(outcome):
    return [(one.group, *one.nodes) for one in outcome.plan.events if one.kind is EventKind.INTERRUPTED]


@pytest.mark.parametrize(
    ("key", "grown"),
    [
        (SPOT_NOTICE, {"spot": 1}),
        ("cloud.google.com/impending-node-termination", {"spot": 1}),
        ("aks-node-termination-handler/preempt", {"spot": 1}),
        ("example.com/doomed", {"spot": 1}),
        ("aws-node-termination-handler/rebalance-recommendation", {}),
        ("aks-node-termination-handler/freeze", {}),
    ],
)
def test_a_notice_buys_room_at_once_and_is_not_learned_as_part_of_the_group(key, grown):
    world = full_spot_node(interruption_taint=("example.com/doomed",))
    taint(world, "spot-0", key)
    outcome = world.step()
    assert outcome.grown == grown
    assert outcome.group("spot").template.taints == ()


def test_room_is_bought_and_reported_once_through_a_restart_and_the_eviction():
    world = full_spot_node()
    world.group("on-demand", price=3.0)
    taint(world, "spot-0")
    first = world.step()
    assert (first.grown, notices(first)) == ({"on-demand": 1}, [("spot", "spot-0")])
    assert (first.plan.nodes["spot-0"].why, first.plan.nodes["spot-0"].have) == (ReasonCode.INTERRUPTED_ROOM_COMING, 2)
    world.restart()
    again = world.step()
    assert (again.grown, notices(again)) == ({}, [])
    world.delete("Pod", "default/web-0")
    world.pods("web", 1, cpu=2)
    assert world.step().grown == {}
    world.join("on-demand")
    assert world.step().grown == {}


def test_the_interrupted_group_is_avoided_for_a_while_unless_no_other_has_room():
    world = full_spot_node()
    world.group("on-demand", max=1, price=3.0)
    world.group("gpu", gpus=1, price=30.0)
    taint(world, "spot-0")
    world.pods("api", 2, cpu=4)
    assert world.step().grown == {"on-demand": 1, "spot": 2}
    world.change("on-demand", max=10)
    world.restart()
    world.pods("api", 1, cpu=4)
    assert world.step().grown == {"on-demand": 1}
    world.wait(AVOIDED_FOR)
    world.pods("api", 1, cpu=4)
    assert world.step().grown == {"spot": 1}


def test_nothing_is_bought_for_pods_that_fit_elsewhere_or_will_not_come_back():
    world = World()
    world.group("spot", size=2)
    world.pods("web", 1, node="spot-0", cpu=1)
    world.pods("bare", 1, node="spot-0", cpu=3, kind=None)
    world.pods("api", 1, node="spot-1", cpu=3)
    taint(world, "spot-0")
    outcome = world.step()
    assert (outcome.grown, outcome.plan.nodes["spot-0"].why) == ({}, ReasonCode.INTERRUPTED)


def test_a_terminating_stateful_pod_gets_room_before_its_successor_exists():
    world = World()
    world.group("spot", size=1)
    world.pods("db", 1, node="spot-0", cpu=3, kind="StatefulSet")
    world.edit("Pod", "default/db-0", lambda pod: pod["metadata"].update(deletionTimestamp=world.timestamp(30)))
    taint(world, "spot-0")
    assert world.step().grown == {"spot": 1}


@pytest.mark.parametrize("obstacle", [{"pause": Pause.ALL}, {"max": 1}])
def test_a_group_that_may_not_grow_does_not_and_the_node_says_so(obstacle):
    world = full_spot_node()
    world.change("spot", **obstacle)
    taint(world, "spot-0")
    outcome = world.step()
    assert (outcome.grown, outcome.plan.nodes["spot-0"].why) == ({}, ReasonCode.INTERRUPTED_NO_ROOM)


@pytest.mark.parametrize(("kind", "grown"), [("PreemptionScheduled", {"spot": 1}), ("VMEventScheduled", {})])
def test_aks_gives_notice_by_a_condition_and_the_node_takes_no_more_pods(kind, grown):
    world = World()
    world.group("spot", size=1)
    world.pods("web", cpu=1)
    world.edit("Node", "spot-0", lambda node: node["status"]["conditions"].append({"type": kind, "status": "True"}))
    assert world.step().grown == grown
