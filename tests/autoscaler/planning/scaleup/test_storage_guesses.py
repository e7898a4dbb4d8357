"""Storage that no group declares: one node is tried, and the rest follows from what it shows."""

import pytest

from autoscaler.model.nodes import HOSTNAME, ZONE
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.readiness import SETTLING_TIME
from tests.world import World


@pytest.fixture
def world():
    world = World(scale_down_enabled=False)
    world.add(
        {"kind": "CSIDriver", "metadata": {"name": "lvm"}, "spec": {"storageCapacity": True}},
        {
            "kind": "StorageClass",
            "metadata": {"name": "nvme"},
            "provisioner": "lvm",
            "volumeBindingMode": "WaitForFirstConsumer",
        },
    )
    return world


def pods_with_scratch(world, count, disk):
    world.pods("build", count, container={"resources": {"requests": {"cpu": "3", "ephemeral-storage": disk}}})


def join_with_disk(world, disk):
    for name in world.join("a"):
        world.edit("Node", name, lambda node: node["status"]["allocatable"].update({"ephemeral-storage": disk}))


def pods_with_claims(world, count, size):
    for name in (f"db{number}" for number in range(count)):
        spec = {"storageClassName": "nvme", "resources": {"requests": {"storage": size}}}
        world.add({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
        world.pods(name, cpu=3, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


def publish(world, value, free, key=HOSTNAME):
    meta, topology = {"name": value, "namespace": "default"}, {"matchLabels": {key: value}}
    fields = {"storageClassName": "nvme", "capacity": free, "nodeTopology": topology}
    world.add({"kind": "CSIStorageCapacity", "metadata": meta, **fields})


def full_node(world, free=None):
    [node] = world.group("a", size=1)
    world.pods("busy", node=node, cpu=4)
    if free:
        publish(world, node, free)


def test_an_undeclared_disk_is_tried_on_one_node_and_then_bought_for_all(world):
    world.group("a")
    pods_with_scratch(world, 4, "1Gi")
    outcome = world.step()
    assert (outcome.grown, outcome.verdict("build-3").reason.why) == ({"a": 1}, ReasonCode.TRIAL_NODE)
    assert world.step().grown == {}
    join_with_disk(world, "20Gi")
    assert world.step().grown == {"a": 3}


def test_a_disk_that_turns_out_too_small_costs_one_node(world):
    world.group("a")
    pods_with_scratch(world, 4, "500Gi")
    assert world.step().grown == {"a": 1}
    join_with_disk(world, "20Gi")
    outcome = world.step()
    assert (outcome.grown, outcome.ruled_out("build-0")["a"].why) == ({}, ReasonCode.INSUFFICIENT)


def test_pods_without_a_disk_request_do_not_wait_for_the_trial(world):
    world.group("a")
    pods_with_scratch(world, 2, "1Gi")
    world.pods("web", 3, cpu=3)
    assert world.step().grown == {"a": 4}


def test_new_nodes_have_the_storage_that_is_published_for_the_present_one(world):
    full_node(world, free="900Gi")
    pods_with_claims(world, 3, "10Gi")
    assert world.step().grown == {"a": 3}
    world.join("a")
    assert world.step().grown == {}, "their capacity is not published yet"


def test_when_the_present_disks_are_full_one_node_shows_what_a_new_one_has(world):
    full_node(world, free="1Gi")
    pods_with_claims(world, 3, "100Gi")
    assert world.step().grown == {"a": 1}
    [node] = world.join("a")
    assert world.step().grown == {}
    publish(world, node, "900Gi")
    assert world.step().grown == {"a": 2}


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("published", ["50Gi", None])
def test_a_group_whose_nodes_lack_the_storage_costs_two_nodes_at_most(world, published, busy):
    world.group("a")
    pods_with_claims(world, 3, "100Gi")
    for _ in range(6):
        world.step()
        world.wait(SETTLING_TIME)
        for node in world.join("a"):
            world.pods("other", int(busy), node=node)
            if published:
                publish(world, node, published)
    assert world.groups["a"].target <= 2
    assert world.step().verdict("db0-0").reason.why is ReasonCode.NO_GROUP


def test_a_group_in_which_the_driver_does_not_run_gets_no_node(world):
    full_node(world)
    pods_with_claims(world, 1, "10Gi")
    outcome = world.step()
    assert (outcome.grown, outcome.ruled_out("db0-0")["a"].why) == ({}, ReasonCode.VOLUME_UNAVAILABLE)


def test_a_zone_that_is_out_of_storage_gets_no_node(world):
    world.group("a", labels={ZONE: "z"})
    publish(world, "z", "1Gi", key=ZONE)
    pods_with_claims(world, 1, "10Gi")
    assert world.step().grown == {}
