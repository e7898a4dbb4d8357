"""A steady rise in demand, and nothing else, makes the next node one that suits the pods to come."""

import pytest

from autoscaler.planning.context import UNMEASURED_BOOT_TIME
from autoscaler.planning.scaleup.demand_trend import INTERVALS
from tests.rig import builders
from tests.world import World

LONG_ENOUGH = 2 * INTERVALS


class Demand(World):
    """Its pods run on a node of no group, which is always exactly full. They leave a third of a small node unused."""

    def __init__(self, pods=100, **settings):
        super().__init__(scale_down_enabled=False, **settings)
        self.group("small", cpu=1.5, memory="6Gi", price=1.5, max=1000)
        self.group("large", cpu=16, memory="32Gi", price=16.0, max=1000)
        self.running = []
        self.change_by(pods)

    def change_by(self, count, memory="1Gi", **options):
        """Changes the number of pods, and runs a loop half a boot time later."""
        for _ in range(-count):
            self.delete("Pod", f"default/{self.running.pop(0)}")
        if count > 0:
            self.running += self.pods("web", count, node="fixed", cpu=1, memory=memory, **options)
        self.add(builders.node("fixed", cpu=len(self.running), memory="10Ti", pods=10_000), age=3600)
        self.wait(UNMEASURED_BOOT_TIME / 2)
        assert self.step().grown == {}, "no node is bought for expected pods alone"

    def rise(self, step=10, **options):
        for _ in range(LONG_ENOUGH):
            self.change_by(step, **options)

    def bought_for_one_more_pod(self):
        self.pods("late", cpu=1, memory="1Gi")
        return self.step().grown


@pytest.mark.parametrize("step", [4, 40])
def test_during_a_steady_rise_a_pod_gets_a_node_with_room_for_the_next_ones(step):
    world = Demand()
    world.rise(step)
    assert world.bought_for_one_more_pod() == {"large": 1}


def test_that_node_has_the_resources_that_the_next_pods_will_need():
    world = Demand()
    world.group("memory", cpu=16, memory="128Gi", price=20.0)
    world.rise(memory="7Gi")
    assert world.bought_for_one_more_pod() == {"memory": 1}


def test_a_small_cluster_gets_no_node_that_is_large_for_it():
    world = Demand(10)
    world.rise(2)
    assert world.bought_for_one_more_pod() == {"small": 1}


@pytest.mark.parametrize(
    "steps",
    [[0] * 6, [100], [50, 50], [50, 0, 0, 0] * 3, [10, -10] * 6, [-2] * 12, [10] * 12 + [0] * 2],
    ids=["flat", "burst", "long burst", "repeated bursts", "noise", "fall", "rise that has ended"],
)
def test_without_a_steady_rise_a_pod_gets_the_cheapest_node(steps):
    world = Demand()
    for step in (*[0] * INTERVALS, *steps):
        world.change_by(step)
    assert world.bought_for_one_more_pod() == {"small": 1}


def test_a_rollout_to_another_shape_is_no_rise():
    world = Demand(200)
    for _ in range(LONG_ENOUGH):
        for _ in range(10):
            world.delete("Pod", f"default/{world.running.pop(0)}")
        world.change_by(10, tolerations=[builders.toleration("new")])
    assert world.bought_for_one_more_pod() == {"small": 1}


@pytest.mark.parametrize(("settings", "options"), [({"scale_up_ahead": False}, {}), ({}, {"priority": -100})])
def test_no_pods_are_expected_when_it_is_turned_off_or_they_are_expendable(settings, options):
    world = Demand(**settings)
    world.rise(**options)
    assert not world.memory.transient.demand_trend.expected
