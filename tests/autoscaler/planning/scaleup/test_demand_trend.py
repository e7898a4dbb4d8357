"""Room is bought ahead of a steady rise in demand, and of nothing else."""

import pytest

from autoscaler.planning.context import UNMEASURED_BOOT_TIME
from autoscaler.planning.scaleup.demand_trend import INTERVALS, MOST_AHEAD
from tests.rig import builders
from tests.world import World

LONG_ENOUGH = 2 * INTERVALS


class Demand(World):
    """Its pods run on a node of no group, which is always exactly full. So any purchase is one ahead of demand."""

    def __init__(self, pods=40, **settings):
        super().__init__(scale_down_enabled=False, **settings)
        self.group("pool", cpu=1, max=1000)
        self.running = []
        self.change_by(pods)

    def change_by(self, count, **options):
        """Changes the number of pods, and runs a loop half a boot time later. Returns the nodes bought so far."""
        for _ in range(-count):
            self.delete("Pod", f"default/{self.running.pop(0)}")
        if count > 0:
            self.running += self.pods("web", count, node="fixed", cpu=1, **options)
        self.add(builders.node("fixed", cpu=len(self.running), pods=10_000), age=3600)
        self.wait(UNMEASURED_BOOT_TIME / 2)
        self.step()
        return self.groups["pool"].target


@pytest.mark.parametrize("step", [4, 40])
def test_a_steady_rise_gets_room_ahead_within_its_bound(step):
    world = Demand()
    for _ in range(LONG_ENOUGH):
        bought = world.change_by(step)
        assert bought <= MOST_AHEAD * len(world.running) + 1
    assert bought > 0


@pytest.mark.parametrize(
    "steps",
    [[], [100], [50, 50], [50, 0, 0, 0] * 3, [10, -10] * 6, [-2] * 12],
    ids=["flat", "burst", "long burst", "repeated bursts", "noise", "fall"],
)
def test_nothing_is_bought_ahead_without_a_steady_rise(steps):
    world = Demand()
    for step in (*[0] * INTERVALS, *steps, *[0] * INTERVALS):
        assert world.change_by(step) == 0


def test_a_rollout_to_another_shape_is_no_rise():
    world = Demand(60)
    for _ in range(LONG_ENOUGH):
        for _ in range(5):
            world.delete("Pod", f"default/{world.running.pop(0)}")
        assert world.change_by(5, tolerations=[builders.toleration("new")]) == 0


def test_no_pods_are_expected_once_the_rise_has_ended():
    world = Demand()
    for step in [10] * LONG_ENOUGH + [0] * INTERVALS:
        world.change_by(step)
    assert not world.memory.transient.demand_trend.expected


@pytest.mark.parametrize(("settings", "options"), [({"scale_up_ahead": False}, {}), ({}, {"priority": -100})])
def test_nothing_is_bought_ahead_when_it_is_turned_off_or_for_expendable_pods(settings, options):
    world = Demand(**settings)
    for _ in range(LONG_ENOUGH):
        assert world.change_by(10, **options) == 0


def test_the_first_pod_of_a_quiet_cluster_gets_its_node_at_once():
    world = Demand()
    for _ in range(LONG_ENOUGH):
        world.change_by(0)
    world.pods("late", cpu=1)
    assert world.step().grown == {"pool": 1}
