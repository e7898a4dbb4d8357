"""ProvisioningRequests: all nodes or none, their conditions, and their bookings."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.groups import Failure, InstanceState
from autoscaler.planning.capacity.provisioning_requests import ATOMIC, CHECK_CAPACITY
from tests.autoscaler.planning.shrinking import brake
from tests.batch import CONSUMES, BatchWorld, request, template
from tests.rig.builders import condition, node

ACCEPTED = {"Accepted=True": "Accepted"}
WAITING = ACCEPTED | {"Provisioned=False": "CapacityIsProvisioning"}
REFUSED = ACCEPTED | {"Provisioned=False": "CapacityIsNotFound"}
PROVISIONED = ACCEPTED | {"Provisioned=True": "CapacityIsProvisioned"}
FOUND = ACCEPTED | {"Provisioned=True": "CapacityIsFound"}


def two_groups(size=0, most=10, **flags):
    """A pod of the template a or b fills a node of that group."""
    world = BatchWorld(**flags)
    for name in "ab":
        world.group(name, size=size, max=most)
        world.add(template(name, cpu=3, pool=name))
    return world


def terminating(world, app, node, **options):
    """A pod that fills the node, and has been deleted."""
    (name,) = world.pods(app, node=node, cpu=3, **options)
    world.edit("Pod", f"default/{name}", lambda pod: pod["metadata"].update(deletionTimestamp=world.timestamp(90)))
    return name


def test_a_gang_gets_all_its_nodes_in_one_loop_and_is_provisioned_once_they_are_ready():
    world = two_groups()
    world.add(request("gang", {"a": 3, "b": 2}))
    assert world.step().grown == {"a": 3, "b": 2}
    world.join("a")
    world.join("b", ready=False)
    assert not world.step().grown
    assert world.conditions("gang") == WAITING
    for name in ("b-0", "b-1"):
        world.edit("Node", name, lambda node: node["status"]["conditions"][0].update(status="True"))
    world.step()
    assert world.conditions("gang") == PROVISIONED
    assert not world.step().plan.writes
    assert not world.memory.durable.gangs


@pytest.mark.parametrize("flags", [{"most": 4}, {"max_nodes_total": 6}, {"max_nodes_per_scaleup": 4}])
def test_a_gang_that_exceeds_a_limit_buys_nothing_in_any_group(flags):
    world = two_groups(**flags)
    world.add(request("gang", {"a": 2, "b": 5}))
    assert not world.step().grown
    assert world.conditions("gang") == REFUSED


def test_a_refused_request_says_why_and_is_tried_again_after_a_wait_that_doubles():
    world = two_groups(most=4)
    world.add(request("gang", {"b": 5}))
    world.step()
    assert "b: max node group size reached (4)" in world.conditions("gang", "message")["Provisioned=False"]
    assert world.step().plan.wake_at == world.now + 60
    world.wait(60)
    plan = world.step().plan
    assert (plan.writes, plan.wake_at) == ((), world.now + 120)


@pytest.mark.parametrize("provisioning_class", [ATOMIC, CHECK_CAPACITY])
def test_a_refused_request_is_granted_as_soon_as_preempted_pods_have_left(provisioning_class):
    world = two_groups(size=2, most=2)
    preempted = [terminating(world, "low", node) for node in ("a-0", "a-1")]
    world.add(request("high", {"a": 2}, provisioning_class))
    world.run(10, every=5)
    for pod in preempted:
        assert world.conditions("high") == REFUSED
        world.delete("Pod", f"default/{pod}")
        world.run(5, every=5)
    assert world.conditions("high") == FOUND


@pytest.mark.parametrize(
    "relief",
    [
        lambda world: world.change("b", max=5),
        lambda world: world.group("more", labels={"pool": "b"}),
        lambda world: world.add(template("b", cpu=2, pool="b")),
        lambda world: world.add(node("metal", labels={"pool": "b"})),
    ],
    ids=["higher maximum", "new group", "smaller pods", "new node"],
)
def test_a_refused_request_does_not_wait_out_its_back_off_once_it_can_be_met(relief):
    world = two_groups(most=4)
    world.add(request("gang", {"b": 5}))
    world.run(10, every=5)
    relief(world)
    world.run(5, every=5)
    assert world.conditions("gang") == WAITING


def test_a_refused_request_is_tried_as_soon_as_its_group_leaves_back_off():
    world = two_groups(initial_node_group_backoff_duration=20)
    world.add(request("gang", {"a": 2}))
    world.step()
    world.change("a", launch_failure=Failure("OutOfStock"))
    world.run(15, every=5)
    assert (world.conditions("gang"), world.targets["a"]) == (REFUSED, 0)
    world.run(15, every=5)
    assert (world.conditions("gang"), world.targets["a"]) == (WAITING, 2)


@pytest.mark.parametrize("counts", [{"a": 9}, {"a": 3, "same": 3}], ids=["too large", "only the sets together are"])
def test_changes_that_make_no_room_leave_a_back_off_alone(counts):
    world = two_groups(size=1, most=4)
    world.add(template("same", cpu=3, pool="a"), request("gang", counts))
    world.run(10, every=5)
    before = world.memory.transient.retries
    for _ in range(5):
        world.pods("web", node="b-0", cpu="100m")
        world.run(5, every=5)
    assert world.memory.transient.retries == before


def test_several_requests_are_served_in_one_loop_oldest_first_and_after_real_pods():
    world = two_groups()
    for age, (name, count) in enumerate([("late", 2), ("small", 3), ("huge", 9), ("first", 4)]):
        world.add(request(name, {"a": count}), age=age)
    world.pods("web", 2, cpu=3, pool="a")
    assert world.step().grown == {"a": 9}
    assert [world.conditions(name) for name in ("first", "huge", "small", "late")] == [WAITING, REFUSED] * 2


@pytest.mark.parametrize(("requests", "pods"), [(45, 11), (3, 30_000)])
def test_a_flood_of_hopeless_requests_is_worked_off_over_loops_that_follow_at_once(requests, pods):
    world = two_groups()
    world.add(*(request(f"gang-{number}", {"a": pods}) for number in range(requests)), age=1)
    world.add(request("last", {"b": 1}))
    plan = world.step().plan
    assert len(plan.writes) < requests and plan.wake_at < world.now + 1
    world.run(2, every=1)
    assert world.targets == {"a": 0, "b": 1}


def test_while_requests_cannot_be_read_a_gang_under_way_goes_on_and_no_other_is_begun():
    world = two_groups(scale_down_unneeded_time=20, scale_down_delay_after_add=0)
    world.add(request("begun", {"a": 2}))
    world.step()
    world.add(request("new", {"b": 2}))
    world.doubts = {"lagging": frozenset({"ProvisioningRequest"})}
    world.join("a", 1)
    world.run(100)
    assert world.targets == {"a": 2, "b": 0}


def test_a_gang_is_not_begun_while_one_of_its_groups_is_being_written():
    world = two_groups()
    world.change("b", target=1, launch_failure=Failure("OutOfStock"))
    world.plan()
    world.wait(301)
    world.add(request("gang", {"a": 2, "b": 2}))
    assert not world.step().grown
    assert world.step().grown == {"a": 2, "b": 2}


@pytest.mark.parametrize("restart", [None, "clean", "crash"])
def test_a_partly_failed_gang_gives_back_unfilled_booting_and_joined_nodes(restart):
    world = two_groups(size=1)
    world.pods("old", node="a-0", cpu=3)
    world.pods("old", node="b-0", cpu=3)
    world.add(request("gang", {"a": 4, "b": 2}))
    world.step()
    if restart:
        world.restart(crashed=restart == "crash")
        assert not world.step().grown
    world.change("a", target=4)
    world.join("a", 1)
    world.change("a", target=5)
    world.set_instances("b", world.launch("b")[:1], state=InstanceState.FAILED, failure=Failure("OutOfStock"))
    world.step()
    assert world.conditions("gang") == REFUSED
    if restart == "clean":
        world.restart()
    world.run(50, every=5)
    assert world.targets == {"a": 1, "b": 1}
    assert not world.memory.durable.rollbacks


def test_nodes_that_a_withdrawn_gang_leaves_stay_for_the_pods_that_need_them():
    world = two_groups()
    world.add(request("gang", {"a": 4, "b": 2}))
    world.step()
    world.pods("web", 3, cpu=3, pool="a")
    world.change("b", launch_failure=Failure("OutOfStock"))
    world.run(50)
    assert world.targets == {"a": 3, "b": 0}


def test_a_gang_falls_back_on_another_group_if_that_completes_it():
    world = two_groups()
    world.add(template("anywhere", cpu=3), request("gang", {"anywhere": 3}))
    (first,) = world.step().grown
    (other,) = {"a", "b"} - {first}
    world.join(first, 1)
    world.set_instances(first, world.launch(first), state=InstanceState.FAILED, failure=Failure("OutOfStock"))
    assert world.step().grown == {other: 2}
    world.join(other)
    world.step()
    assert world.conditions("gang") == PROVISIONED


def test_deleting_a_request_cancels_its_nodes_and_not_those_of_another():
    world = two_groups()
    world.add(request("one", {"a": 3}), request("two", {"a": 2}))
    world.step()
    world.delete("ProvisioningRequest", "default/one")
    world.run(30)
    assert world.targets["a"] == 2


def test_a_booking_keeps_nodes_from_scale_down_and_other_requests_for_ten_minutes_and_buys_none():
    world = two_groups(size=2, scale_down_unneeded_time=20)
    world.add(request("first", {"a": 2}, CHECK_CAPACITY), age=1)
    world.add(request("second", {"a": 1}, CHECK_CAPACITY), request("final", {"b": 3}, CHECK_CAPACITY, noRetry="true"))
    world.step()
    assert (world.conditions("first"), world.conditions("second")) == (FOUND, REFUSED)
    assert world.conditions("final") == ACCEPTED | {"Failed=True": "CapacityIsNotFound"}
    world.delete("ProvisioningRequest", "default/second")
    world.pods("intruder", node="a-0", cpu=3)
    world.restart()
    world.run(590)
    assert (world.targets, world.conditions("first")) == ({"a": 2, "b": 0}, FOUND)
    world.run(80)
    assert world.conditions("first")["BookingExpired=True"] == "CapacityReservationTimeExpired"
    assert world.targets["a"] == 1


def test_consuming_pods_use_the_booking_up_and_buy_no_nodes_while_it_has_room():
    world = two_groups(size=3)
    world.add(request("gang", {"a": 2}))
    world.step()
    pods = world.pods("job", 5, cpu=3, pool="a", annotations={CONSUMES: "gang"})
    world.bind(pods[0], "a-0")
    world.add(request("next", {"a": 1}, CHECK_CAPACITY))
    assert not world.step().grown
    assert (world.conditions("gang"), world.conditions("next")) == (FOUND, FOUND)
    world.bind(pods[1], "a-1")
    assert not world.step().grown
    assert world.conditions("gang")["BookingExpired=True"] == "CapacityBookingConsumed"


def test_terminating_pods_of_an_earlier_admission_do_not_use_up_a_new_booking():
    world = two_groups(size=4)
    for name in ("a-0", "a-1"):
        terminating(world, "job", name, annotations={CONSUMES: "gang"})
    world.add(request("gang", {"a": 2}))
    world.run(20)
    world.add(request("rival", {"a": 1}, CHECK_CAPACITY))
    world.step()
    assert (world.conditions("gang"), world.conditions("rival")) == (FOUND, REFUSED)


def test_requests_that_cannot_be_served_fail_and_stop_no_other():
    world = two_groups()
    world.add(request("lost", {"missing": 1}), request("vast", {"a": 2**31 - 1}), request("fine", {"b": 1}))
    world.add(request("old", {"a": 1}), age=7 * 86400)
    assert world.step().grown == {"b": 1}
    assert world.conditions("lost") == {}
    world.run(10)
    failures = [world.conditions(name)["Failed=True"] for name in ("lost", "vast", "old")]
    assert failures == ["FailedToCreatePods", "FailedToCreatePods", "Expired"]


@pytest.mark.parametrize(("instance", "served"), [("", {"atomic", "plain"}), ("ours", {"named"})])
def test_other_classes_and_instances_are_left_to_others(instance, served):
    world = two_groups(check_capacity_processor_instance=instance)
    world.add(request("atomic", {"a": 1}), request("foreign", {"a": 1}, "queued-provisioning.gke.io"))
    world.add(request("plain", {"a": 1}, CHECK_CAPACITY))
    world.add(request("named", {"a": 1}, CHECK_CAPACITY, processorInstance="ours"))
    assert {write.ref.name for write in world.step().plan.writes} == served


def test_an_ephemeral_volume_in_a_template_does_not_keep_a_gang_from_its_nodes():
    world = two_groups()
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
    world.add(template("a", cpu=3, pool="a", volumes=[scratch]), request("gang", {"a": 2}))
    assert world.step().grown == {"a": 2}


@settings(max_examples=60)
@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "b", "half", "third"]), st.integers(1, 7), min_size=1), max_size=6),
    st.integers(0, 4),
)
def test_each_accepted_gang_is_provisioned_by_the_first_purchase_and_a_refused_one_costs_nothing(gangs, real):
    def serve(chosen):
        world = two_groups(most=8)
        world.add(template("half", cpu=2, pool="b"), template("third", cpu="1300m", pool="a"))
        world.pods("web", real, cpu=4, pool="a")
        for number in chosen:
            world.add(request(f"gang-{number}", gangs[number]))
        world.step()
        return world

    world = serve(range(len(gangs)))
    accepted = [number for number in range(len(gangs)) if world.conditions(f"gang-{number}") == WAITING]
    bought = world.targets
    assert bought == serve(accepted).targets
    for name in "ab":
        world.join(name)
        world.step()
    world.step()
    assert world.targets == bought
    assert all(world.conditions(f"gang-{number}") == PROVISIONED for number in accepted)


@pytest.mark.parametrize(("instance", "served"), [("ours-", True), ("theirs-", False), ("", False)])
def test_a_check_may_name_its_instance_in_front_of_its_class(instance, served):
    world = two_groups(size=1, check_capacity_processor_instance=instance)
    world.add(request("check", {"a": 1}, f"ours-{CHECK_CAPACITY}"))
    world.step()
    assert world.conditions("check") == (FOUND if served else {})


def test_our_requests_are_deleted_a_week_after_they_end():
    world = two_groups(size=1)
    world.add(request("booked", {"a": 1}), request("missed", {"b": 2}, CHECK_CAPACITY, noRetry="true"))
    world.add(
        request("foreign", {"a": 1}, "example.com/queued") | {"status": {"conditions": [condition("Failed", True)]}}
    )

    def left_after(seconds):
        world.wait(seconds)
        world.step()
        return {key.partition("/")[2] for kind, key in world.objects if kind == "ProvisioningRequest"}

    assert left_after(0) == left_after(600) == left_after(7 * 86400 - 610) == {"booked", "missed", "foreign"}
    assert left_after(20) == {"booked", "foreign"}
    assert left_after(600) == {"foreign"}


def test_no_request_is_deleted_while_everything_is_paused():
    world = two_groups(size=1)
    world.add(request("missed", {"b": 2}, CHECK_CAPACITY, noRetry="true"))
    world.step()
    brake(world, "all")
    world.wait(8 * 86400)
    world.step()
    assert ("ProvisioningRequest", "default/missed") in world.objects
