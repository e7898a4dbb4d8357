"""The bounds of groups and of the cluster."""

import pytest

from autoscaler.model.reasons import ReasonCode
from autoscaler.settings import EXPANDERS
from tests.rig.builders import node
from tests.world import World


@pytest.mark.parametrize(
    ("flag", "bound"), [("max-nodes-total", 6), ("cores-total", (0, 27)), ("memory-total", (0, 100))]
)
def test_a_cluster_limit_counts_unmanaged_and_awaited_nodes_and_is_named(flag, bound):
    world = World(**{flag.replace("-", "_"): bound})
    world.add(node("stranger", unschedulable=True))
    for name in "ab":
        world.pods("filler", node=world.group(name, 1)[0], cpu=4)
        world.pods(name, 4, cpu=3, pool=name)
    assert sum(world.step().grown.values()) == 3
    outcome = world.step()
    assert (outcome.grown, outcome.ruled_out("b-3")["b"].subject) == ({}, flag)


def test_a_gpu_limit_holds_for_its_type_alone_also_before_nodes_report_their_gpus():
    world = World(gpu_total=(("large", 0, 5),))
    for kind in ("large", "small"):
        world.group(kind, gpus=2, gpu_label="pool")
        world.pods(kind, 8, gpus=1, pool=kind)
    assert world.step().grown == {"large": 2, "small": 4}
    world.join("large", gpus=0)
    assert world.step().grown == {}


def test_a_virtual_node_uses_up_no_cores():
    world = World(cores_total=(0, 8))
    world.add(node("virtual", cpu=1000, labels={"type": "virtual-kubelet"}, unschedulable=True))
    world.group("a")
    world.pods("web", 3, cpu=3)
    assert world.step().grown == {"a": 2}


@pytest.mark.parametrize("expander", EXPANDERS)
def test_the_last_nodes_under_a_limit_go_to_the_highest_priority(expander):
    world = World(max_nodes_total=2, expander=(expander,))
    for name, priority in (("a", 0), ("b", 100), ("c", 10)):
        world.group(name)
        world.pods(name, 2, cpu=3, pool=name, priority=priority)
    assert world.step().grown == {"b": 2}


def test_few_nodes_left_are_spent_on_large_ones():
    world = World(max_nodes_total=2)
    world.group("small", cpu=2, price=1)
    world.group("large", cpu=16, price=10)
    world.pods("web", 40, cpu=1)
    assert world.step().grown == {"large": 2}


def test_one_step_is_bounded_and_the_next_goes_on():
    world = World(max_nodes_per_scaleup=4)
    world.group("a")
    world.pods("web", 6, cpu=3)
    assert [world.step().grown for _ in range(3)] == [{"a": 4}, {"a": 2}, {}]


def test_the_bound_on_one_step_does_not_send_pods_to_a_dearer_group():
    world = World(max_nodes_per_scaleup=4)
    world.group("cheap", price=1)
    world.group("dear", price=10)
    world.pods("web", 6, cpu=3)
    assert [world.step().grown for _ in range(3)] == [{"cheap": 4}, {"cheap": 2}, {}]


def test_a_group_over_its_maximum_neither_grows_nor_shrinks_for_that():
    world = World()
    for name in world.group("a", 3, max=2):
        world.pods("filler", node=name, cpu=4)
    world.pods("web")
    outcome = world.step()
    assert (outcome.plan.actions, outcome.ruled_out("web-0")["a"].why) == ((), ReasonCode.GROUP_AT_MAX)


@pytest.mark.parametrize(
    ("enforced", "pods", "added"), [(False, 0, 0), (False, 2, 2), (True, 0, 6), (True, 2, 6), (True, 8, 8)]
)
def test_a_minimum_is_reached_only_when_enforced_and_its_nodes_serve_pending_pods(enforced, pods, added):
    world = World(enforce_node_group_min_size=enforced)
    world.group("a", min=6)
    world.pods("web", pods, cpu=3)
    assert [world.step().grown.get("a", 0), world.step().grown] == [added, {}]


def test_minimums_keep_to_the_size_of_the_whole_cluster():
    world = World(enforce_node_group_min_size=True, max_nodes_total=5)
    world.group("a", 3)
    world.group("b", min=4)
    assert [world.step().grown, world.step().grown] == [{"b": 2}, {}]


@pytest.mark.parametrize(("settings", "grown"), [({}, {"sane": 1}), ({"cores_total": (0, 1000)}, {})])
@pytest.mark.parametrize("mistake", ["target", "node"])
def test_an_absurd_size_holds_other_groups_back_only_under_a_limit_that_was_set(settings, grown, mistake):
    world = World(**settings)
    world.group("sane")
    world.pods("web", pool="sane")
    if mistake == "node":
        world.add(node("absurd", cpu=10**9))
    else:
        world.group("absurd", max=2 * 10**9)
        world.change("absurd", target=10**9)
    assert world.plan().grown == grown
