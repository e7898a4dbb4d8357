"""What DaemonSets take of a new node, and what they offer to pods that must be near them."""

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.rules import near
from tests.rig.builders import daemon_set
from tests.world import World


@pytest.fixture
def world():
    return World(scale_down_enabled=False)


@pytest.mark.parametrize(("declared", "admitted"), [("100m", 1), (1, "100m")])
def test_a_daemon_set_takes_the_larger_of_its_template_and_its_running_pod(world, declared, admitted):
    [node] = world.group("medium", size=1, cpu=16)
    world.group("large", cpu=32)
    world.add(daemon_set("agent", cpu=declared))
    world.pods("agent", node=node, kind="DaemonSet", cpu=admitted)
    world.pods("busy", node=node, cpu=12)
    world.pods("big", cpu="15500m")
    assert world.step().grown == {"large": 1}


def test_a_node_that_is_ready_before_its_daemon_set_pods_is_judged_with_them(world):
    world.group("a")
    world.add(daemon_set("agent", cpu=1), daemon_set("elsewhere", cpu=1, pool="b"))
    world.pods("web", 3, cpu=1)
    assert world.step().grown == {"a": 1}
    world.join("a")
    assert world.step().grown == {}
    world.pods("web", cpu=1)
    assert world.step().grown == {"a": 1}


def test_pods_that_need_an_expendable_daemon_get_nodes_once(world):
    world.group("a")
    world.add(daemon_set("gate", priority=-1000))
    world.pods("app", 2, cpu=3, **near("gate"))
    assert world.step().grown == {"a": 2}
    for node in world.join("a", age=3600):
        world.pods("gate", node=node, kind="DaemonSet", priority=-1000)
    outcome = world.step()
    assert (outcome.grown, outcome.verdict("app-1").reason.why) == ({}, ReasonCode.FITS_NODE)


def test_a_pod_may_move_to_a_node_whose_expendable_daemon_it_needs():
    world = World()
    for node in world.group("a", size=2):
        world.pods("gate", node=node, kind="DaemonSet", priority=-1000)
        world.pods(f"app-on-{node}", node=node, cpu=1, **near("gate"))
    assert len(world.plan().plan.unneeded) == 1


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("was_ready", [False, True])
def test_a_daemon_that_preempts_the_pod_on_every_new_node_costs_two_nodes(world, was_ready, restarts):
    """Nothing foretells the daemon: an operator of its own puts it on each node, a little after the workload's pod."""
    world.group("a", max=20)
    [pod] = world.pods("web", cpu=3)
    for _ in range(8):
        world.step()
        world.wait(240)
        world.step()
        for node in world.join("a"):
            world.bind(pod, node, ready=was_ready)
            world.wait(2)
            world.step()
            world.delete("Pod", f"default/{pod}")
            world.pods(f"agent-{node}", node=node, kind="DaemonSet", cpu=2)
            world.wait(2)
            [pod] = world.pods("web", cpu=3)
            world.step()
            if restarts:
                world.restart()
    assert world.groups["a"].target == 2
    assert world.step().ruled_out(pod)["a"].why is ReasonCode.FRUITLESS


def test_nodes_that_are_too_small_count_as_useless_while_they_are_still_starting(world):
    world.group("a", max=20)
    world.pods("web", cpu=3)
    for _ in range(8):
        world.step()
        world.wait(10)
        world.join("a", cpu=2, ready=False)
    assert world.groups["a"].target == 2
