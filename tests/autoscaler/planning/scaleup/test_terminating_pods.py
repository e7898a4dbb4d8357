"""Room that terminating pods free before a new node could boot is room."""

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.world import World


def rollout(ends_in, new_pods=1):
    world = World(scale_down_enabled=False)
    [node] = world.group("pool", size=1)
    [old] = world.pods("old", node=node, cpu=4)
    world.edit("Pod", f"default/{old}", lambda pod: pod["metadata"].update(deletionTimestamp=world.timestamp(ends_in)))
    world.pods("new", new_pods, cpu=4)
    return world


def test_a_pod_waits_for_the_room_that_is_about_to_be_free():
    outcome = rollout(ends_in=10).step()
    assert (outcome.grown, outcome.verdict("new-0").reason.why) == ({}, ReasonCode.FITS_NODE_SOON)


def test_that_room_is_counted_once():
    assert rollout(ends_in=10, new_pods=3).step().grown == {"pool": 2}


@pytest.mark.parametrize("ends_in", [3600, -3600], ids=["long grace period", "stuck"])
def test_a_pod_that_will_not_be_gone_in_time_keeps_its_room(ends_in):
    assert rollout(ends_in).step().grown == {"pool": 1}


def test_a_node_is_bought_after_all_if_the_pod_does_not_go():
    world = rollout(ends_in=10)
    assert world.step().grown == {}
    world.wait(300)
    assert world.step().grown == {"pool": 1}
