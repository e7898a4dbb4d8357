"""Scale-down planning stops when a pod needs room, and still gets its work done."""

import itertools

from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.planner import Planner
from autoscaler.planning.scaledown.unneeded import MAX_INTERRUPTED_SCANS, MIN_DRAINS
from tests.autoscaler.planning.shrinking import Shrinking


def underused(size):
    world = Shrinking(size)
    for node in world.nodes:
        world.pods(f"on-{node}", node=node)
    return world


def plan(world, looks=None):
    """A pod comes that needs room once the planner has looked for one so many times."""
    world.wait(world.settings.scan_interval)
    planner, looked = Planner(world.snapshot(), world.memory, world.settings, world.now), itertools.count()
    planner.scale_up()
    planner.scale_down(lambda: next(looked) == looks)
    made, world.memory = planner.outcome()
    return made


def test_a_search_gives_way_before_its_first_node_and_the_next_one_finishes():
    world = underused(5)
    made = plan(world, looks=0)
    assert (made.unneeded, {made.nodes[node].why for node in world.nodes}) == ({}, {ReasonCode.NOT_EXAMINED})
    assert sorted(plan(world).unneeded) == world.nodes


def test_wherever_a_search_stops_it_keeps_the_timers_that_run_and_starts_none_unchecked():
    for looks in range(14):
        world = underused(3)
        timers = plan(world).unneeded
        world.change("pool", target=6)
        for node in world.join("pool", age=3600):
            world.pods(f"bare-{node}", node=node, kind=None)
        assert plan(world, looks).unneeded == timers


def test_steady_scale_ups_cannot_keep_every_node_from_being_examined():
    world = underused(MIN_DRAINS + 5)
    found = [len(plan(world, looks=0).unneeded) for _ in range(MAX_INTERRUPTED_SCANS + 2)]
    assert found == [*[0] * MAX_INTERRUPTED_SCANS, MIN_DRAINS, MIN_DRAINS]


def test_empty_nodes_that_a_minimum_keeps_do_not_use_up_the_turn_of_the_others():
    world = underused(3)
    world.group("reserve", size=MIN_DRAINS, min=MIN_DRAINS, max=MIN_DRAINS)
    *_, last = (plan(world, looks=0) for _ in range(MAX_INTERRUPTED_SCANS + 1))
    assert sorted(last.unneeded) == ["pool-0", "pool-1", "pool-2"]
