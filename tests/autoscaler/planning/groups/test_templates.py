"""What a group's next node is taken to be, and what happens when new nodes turn out otherwise."""

import pytest
from msgspec.structs import replace

from autoscaler.model.nodes import BETA_LABELS, UPSTREAM, ZONE, Taint
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.readiness import SETTLING_TIME
from tests.rig.builders import GPU, taint
from tests.rig.builders import node as lone_node
from tests.world import World

HOURS = 3600


def grown_to(size, *, settings=None, declared=None, **real):
    """A group whose nodes are old, and differ from what it declares."""
    world = World(scale_down_enabled=False, **(settings or {}))
    world.group("a", max=50, **(declared or {}))
    world.change("a", target=size)
    world.join("a", age=HOURS, **real)
    return world


def template(world):
    return world.plan().group("a").template


def empty(world):
    world.plan()
    for instance in world.groups["a"].instances:
        world.delete("Node", instance.id)
    world.change("a", target=0, instances=())
    world.plan()


def declare(world, **changes):
    world.change("a", template=replace(world.groups["a"].template, **changes))


def test_real_nodes_correct_the_declared_size_and_add_their_labels():
    found = template(grown_to(1, cpu="3900m", labels={"pool": "a", "disk": "ssd"}))
    assert (found.allocatable["cpu"], found.labels["disk"]) == (3900, "ssd")


@pytest.mark.parametrize("size", [2, 3, 4, 20])
@pytest.mark.parametrize(
    "odd", [{"cpu": 1}, {"cpu": 64}, {"gpus": 1}, {"taints": [taint("x")]}, {"labels": {"x": "y"}}]
)
def test_one_odd_node_does_not_speak_for_its_group(size, odd):
    world = grown_to(size - 1)
    usual = template(world)
    world.change("a", target=size)
    world.join("a", age=HOURS / 2, **odd)
    found = template(world)
    assert (found.allocatable, found.taints, found.labels.get("x")) == (usual.allocatable, (), None)


def test_a_taint_put_by_hand_on_the_only_node_does_not_stop_the_group():
    world = grown_to(1, taints=[taint("maintenance")])
    world.pods("web")
    assert world.step().grown == {"a": 1}


@pytest.mark.parametrize("key", ["node.kubernetes.io/memory-pressure", f"status-taint.{UPSTREAM}x", "sick"])
def test_passing_taints_are_not_expected_on_new_nodes(key):
    assert template(grown_to(3, settings={"status_taint": ("sick",)}, taints=[taint(key)])).taints == ()


def test_a_lasting_taint_under_the_prefix_of_conditions_is_expected():
    world = grown_to(0, declared={"taints": [taint("node.kubernetes.io/lifecycle", "spot")]})
    world.pods("web")
    assert world.step().ruled_out("web-0")["a"].why is ReasonCode.TAINT


def test_a_declared_zone_has_its_old_alias():
    assert template(grown_to(0, declared={"labels": {ZONE: "z"}})).labels[BETA_LABELS[ZONE]] == "z"


@pytest.mark.parametrize("ready", [True, False])
def test_a_group_that_declares_nothing_goes_by_its_node_even_an_unready_one(ready):
    world = grown_to(1, declared={"template": None}, ready=ready)
    world.pods("web", 2, cpu=3)
    assert world.step().grown == {"a": 1 if ready else 2}


def test_an_empty_group_that_declares_nothing_says_so():
    world = grown_to(0, declared={"template": None})
    world.pods("web")
    assert world.step().ruled_out("web-0")["a"].why is ReasonCode.NO_TEMPLATE


def test_what_was_learned_outlasts_the_last_node_and_a_restart_until_it_expires():
    world = grown_to(2, settings={"node_info_cache_expire_time": 24 * HOURS}, cpu=3)
    empty(world)
    world.restart()
    world.wait(23 * HOURS)
    assert template(world).allocatable["cpu"] == 3000
    world.wait(2 * HOURS)
    assert template(world).allocatable["cpu"] == 4000


@pytest.mark.parametrize(
    ("fault", "needs"), [({"gpus": 0}, {"gpus": 1}), ({"taints": [taint("x")]}, {}), ({"labels": {}}, {"pool": "a"})]
)
def test_a_fault_of_its_last_nodes_does_not_shut_an_empty_group_for_good(fault, needs):
    world = grown_to(3, declared={"gpus": 1}, **fault)
    empty(world)
    world.pods("web", **needs)
    assert world.step().grown == {}
    world.wait(3 * HOURS + 1)
    assert world.step().grown == {"a": 1}


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize("restarted", [False, True])
def test_an_edit_outranks_older_nodes_and_keeps_what_else_they_taught(emptied, restarted):
    world = grown_to(3, labels={"pool": "a", "disk": "ssd"})
    empty(world) if emptied else world.plan()
    larger = {**world.groups["a"].template.capacity, "cpu": 8000}
    declare(world, capacity=larger, allocatable=larger, taints=(Taint("new"),))
    world.plan()
    if restarted:
        world.restart()
    found = template(world)
    assert (found.allocatable["cpu"], found.taints, found.labels["disk"]) == (8000, (Taint("new"),), "ssd")


def test_after_an_edit_that_the_declaration_does_not_show_the_first_new_node_teaches():
    world = grown_to(5)
    world.plan()
    world.change("a", template_revision="2", target=6)
    world.plan()
    world.join("a", cpu=8)
    assert template(world).allocatable["cpu"] == 8000


def test_attach_limits_of_present_nodes_hold_for_new_ones():
    world = grown_to(1)
    drivers = [{"name": "disks", "nodeID": "a-0", "allocatable": {"count": 2}}]
    storage_class = {"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"}
    world.add(
        {"kind": "CSINode", "metadata": {"name": "a-0"}, "spec": {"drivers": drivers}},
        {"kind": "StorageClass", "metadata": {"name": "disks"}, **storage_class},
    )
    for name in "stuvwxyz":
        spec = {"storageClassName": "disks", "accessModes": ["ReadWriteOnce"]}
        world.add({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
        world.pods("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])
    assert [world.step().grown, world.step().grown] == [{"a": 3}, {}]


@pytest.mark.parametrize(
    ("insists", "drivers", "age", "grown"),
    [(True, [], 3600, {"a": 1}), (True, [], 5, {}), (True, [{"name": "disks"}], 3600, {}), (False, [], 3600, {})],
)
def test_a_driver_that_insists_keeps_pods_off_a_node_that_has_had_time_to_get_it(insists, drivers, age, grown):
    world = World()
    world.group("a")
    claim = {"metadata": {"name": "data", "namespace": "default"}, "spec": {"storageClassName": "disks"}}
    named = {"metadata": {"name": "disks"}}
    world.add(
        lone_node("other"),
        {"kind": "CSINode", "metadata": {"name": "other"}, "spec": {"drivers": drivers}},
        {"kind": "CSIDriver", **named, "spec": {"preventPodSchedulingIfMissing": insists}},
        {"kind": "StorageClass", **named, "provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"},
        {"kind": "PersistentVolumeClaim", **claim},
        age=age,
    )
    world.pods("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    assert world.step().grown == grown


@pytest.mark.parametrize(
    "unfinished",
    [{"ready": False}, {"gpus": 0}, {"taints": [taint("warming")]}, {"taints": [taint(f"startup-taint.{UPSTREAM}x")]}],
)
@pytest.mark.parametrize("label", ["", "pool"])
def test_a_node_that_is_still_starting_holds_its_pod_also_over_a_restart(unfinished, label):
    world = grown_to(0, settings={"startup_taint": ("warming",)}, declared={"gpus": 1, "gpu_label": label})
    world.pods("train", gpus=1)
    world.step()
    world.join("a", **unfinished)
    world.wait(600)
    world.restart()
    assert world.step().grown == {}
    world.pods("train", gpus=1)
    assert world.step().grown == {"a": 1}


def test_an_unannounced_taint_is_given_a_moment_to_go():
    world = grown_to(0)
    world.pods("web")
    world.step()
    world.step()
    world.join("a", taints=[taint("agent-not-ready")])
    world.wait(SETTLING_TIME - 1)
    assert world.step().grown == {}


def keep_buying(world, rounds=8, busy=False, **real):
    for _ in range(rounds):
        world.wait(10)
        world.step()
        world.step()
        for node in world.join("a", **real):
            if busy:
                world.pods("neighbour", node=node)
        world.wait(SETTLING_TIME)
    return world.step()


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("old_nodes", [0, 20])
@pytest.mark.parametrize("real", [{"cpu": 2}, {"taints": [taint("x")]}, {"labels": {"pool": "a", ZONE: "other"}}])
def test_a_group_whose_new_nodes_do_not_take_their_pod_stops_being_bought(real, old_nodes, busy):
    world = grown_to(old_nodes, declared={"labels": {ZONE: "z"}})
    for number in range(old_nodes):
        world.pods("filler", node=f"a-{number}", cpu=4)
    world.pods("web", cpu=3, nodeSelector={ZONE: "z"})
    outcome = keep_buying(world, busy=busy, **real)
    assert world.groups["a"].target - old_nodes <= 2
    assert outcome.verdict("web-0").reason.why is ReasonCode.NO_GROUP


def fruitless_world():
    world = grown_to(20)
    for number in range(20):
        world.pods("filler", node=f"a-{number}", cpu=4)
    world.pods("web", cpu=3)
    assert keep_buying(world, cpu=2).ruled_out("web-0")["a"].why is ReasonCode.FRUITLESS
    return world


def test_a_fruitless_group_gives_way_to_another_and_still_serves_other_workloads():
    world = fruitless_world()
    world.restart()
    world.group("dear", cpu=16)
    world.pods("small", 3, cpu=2, pool="a")
    assert world.step().grown == {"a": 1, "dear": 1}


def test_a_fruitless_group_is_tried_again_once_it_is_edited():
    world = fruitless_world()
    world.wait(10)
    world.change("a", template_revision="2")
    assert world.step().grown == {"a": 1}


def test_nodes_that_fill_up_with_a_long_queue_are_no_misses():
    world = grown_to(0, settings={"max_nodes_per_scaleup": 3})
    waiting = world.pods("queue", 12, cpu=3)
    for _ in range(3):
        world.wait(10)
        assert world.step().grown == {"a": 3}
        for node in world.join("a"):
            world.bind(waiting.pop(), node)


def test_a_node_that_never_reports_its_gpu_is_not_bought_without_end():
    world = grown_to(0, declared={"gpus": 1})
    world.pods("train", gpus=1)
    for _ in range(6):
        keep_buying(world, rounds=1, gpus=0)
        world.wait(900)
    assert (world.groups["a"].target, world.step().ruled_out("train-0")["a"].subject) == (2, GPU)
