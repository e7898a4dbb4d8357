"""When the pods that name a ProvisioningRequest wait for it, and when they add nodes themselves."""

import pytest

from autoscaler.planning.capacity.provisioning_requests import ATOMIC, CHECK_CAPACITY
from tests.autoscaler.planning.capacity.test_provisioning_requests import two_groups
from tests.batch import CONSUMES, request, template


def job_pods(world, count=1, **options):
    return world.pods("job", count, **{"cpu": 3, "pool": "a", "annotations": {CONSUMES: "gang"}} | options)


@pytest.mark.parametrize("deleted", [False, True], ids=["booking expired", "request deleted"])
def test_a_retried_pod_gets_a_node_after_its_request_has_done_its_work(deleted):
    world = two_groups(size=1)
    world.add(request("gang", {"a": 1}))
    world.step()
    (first,) = job_pods(world, node="a-0")
    world.step()
    world.delete("Pod", f"default/{first}")
    if deleted:
        world.delete("ProvisioningRequest", "default/gang")
    world.pods("other", node="a-0", cpu=3)
    job_pods(world)
    world.run(30)
    assert world.targets["a"] == 2


@pytest.mark.parametrize(("provisioning_class", "nodes"), [(ATOMIC, 4), (CHECK_CAPACITY, 3)])
def test_only_an_atomic_request_replaces_booked_room_that_another_pod_has_taken(provisioning_class, nodes):
    world = two_groups(size=3)
    world.add(request("gang", {"a": 3}, provisioning_class))
    world.step()
    world.pods("other", node="a-0", cpu=3)
    job_pods(world, 3)
    assert sum(len(verdict.pods) for verdict in world.step().plan.pods) == 3
    world.run(20)
    world.join("a")
    world.run(20)
    assert world.targets["a"] == nodes


def test_a_pod_that_is_nominated_to_booked_room_does_not_crowd_out_its_own_job():
    world = two_groups(size=2)
    world.add(request("gang", {"a": 2}))
    world.step()
    first, _ = job_pods(world, 2)
    world.edit("Pod", f"default/{first}", lambda pod: pod["status"].update(nominatedNodeName="a-0"))
    assert not world.step().grown
    assert "BookingExpired=True" not in world.conditions("gang")


def test_the_pod_that_gets_a_new_node_is_the_one_whose_booked_room_was_taken():
    world = two_groups(size=1)
    world.add(template("b", cpu=4, pool="b"), request("gang", {"a": 1, "b": 1}))
    world.step()
    world.pods("other", node="b-0", cpu=3)
    job_pods(world)
    job_pods(world, cpu=4, pool="b")
    assert world.step().grown == {"b": 1}


@pytest.mark.parametrize("parameters", [{}, {"provisioning_class": CHECK_CAPACITY, "noRetry": "true"}])
def test_pods_of_a_request_that_was_refused_or_has_failed_buy_nothing(parameters):
    world = two_groups(most=2)
    world.add(request("gang", {"a": 3}, **parameters))
    job_pods(world, 3)
    world.run(100)
    assert world.targets["a"] == 0


def test_a_pod_waits_for_a_request_that_has_not_been_seen_yet_or_cannot_be_read():
    world = two_groups()
    job_pods(world)
    outcome = world.step()
    assert (outcome.grown, outcome.plan.wake_at) == ({}, world.now + 10)
    world.doubts = {"lagging": frozenset({"ProvisioningRequest"})}
    world.run(30)
    assert world.targets["a"] == 0
    world.doubts = {}
    assert world.step().grown == {"a": 1}
