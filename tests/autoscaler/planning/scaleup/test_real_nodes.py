"""Nodes as clouds really deliver them: in stages, in a zone of the cloud's choosing, and sometimes not for long."""

import pytest
from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME, ZONE
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.readiness import SETTLING_TIME
from tests.autoscaler.planning.rules import spread
from tests.rig.builders import daemon_set, node, taint
from tests.world import World

DISK_ZONE = "topology.ebs.csi.aws.com/zone"
UNINITIALIZED = taint("node.cloudprovider.kubernetes.io/uninitialized", "true")


@pytest.fixture
def world():
    return World(scale_down_enabled=False)


def add_full_node(world, group, **real):
    world.change(group, target=world.groups[group].target + 1)
    [name] = world.join(group, age=3600, **real)
    world.pods("filler", node=name, cpu=4)
    return name


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("declared", [False, True])
def test_a_label_that_an_agent_adds_after_the_node_is_ready_buys_no_second_node(world, declared, busy):
    world.group("a", labels={DISK_ZONE: "x"} if declared else {})
    world.group("dear", cpu=16, labels={DISK_ZONE: "x"})
    add_full_node(world, "a", labels={"pool": "a", DISK_ZONE: "x"})
    world.pods("db", cpu=3, nodeSelector={DISK_ZONE: "x"})
    assert world.step().grown == {"a": 1}
    world.wait(60)
    [name] = world.join("a", labels={"pool": "a"})
    world.pods("other", int(busy), node=name)
    assert world.step().grown == {}
    world.wait(SETTLING_TIME)
    assert world.step().grown


def test_a_device_that_is_reported_after_other_pods_have_landed_buys_no_second_node(world):
    world.group("a")
    template = world.groups["a"].template
    room = {**template.capacity, "vpc.amazonaws.com/efa": 1}
    world.change("a", template=replace(template, capacity=room, allocatable=room))
    world.pods("mpi", container={"resources": {"limits": {"vpc.amazonaws.com/efa": "1"}}})
    assert world.step().grown == {"a": 1}
    world.pods("other", node=world.join("a")[0])
    assert world.step().grown == {}


def test_a_node_without_its_provider_id_is_no_second_domain_to_spread_over(world):
    world.group("a")
    world.pods("web", 4, cpu=1, **spread("web", HOSTNAME))
    assert world.step().grown == {"a": 1}
    world.launch("a")
    world.add(node("a-0", labels={"pool": "a"}, taints=[UNINITIALIZED]))
    assert world.step().grown == {}


def test_a_node_without_its_provider_id_counts_once_under_the_cap():
    world = World(max_nodes_total=2)
    world.group("a")
    world.pods("web", cpu=3)
    world.step()
    world.add(node("a-0", taints=[UNINITIALIZED]))
    world.pods("web", 2, cpu=3)
    assert world.step().grown == {"a": 1}


@pytest.mark.parametrize(("key", "size"), [("node.cilium.io/agent-not-ready", 0), ("example.com/warming-up", 1)])
def test_a_declared_taint_that_an_agent_lifts_does_not_stop_the_group(world, key, size):
    world.group("a", taints=[taint(key, "true", "NoExecute")])
    for _ in range(size):
        add_full_node(world, "a", taints=[])
    world.pods("web", cpu=3)
    assert world.step().grown == {"a": 1}
    world.join("a")
    assert world.step().grown == {}


def test_a_notice_of_interruption_on_every_node_is_not_expected_on_the_next(world):
    world.group("spot")
    for _ in range(2):
        add_full_node(world, "spot", taints=[taint("aws-node-termination-handler/spot-itn")], unschedulable=True)
    world.pods("web", cpu=3)
    # One node for the new pod, and one for the pod of each interrupted node.
    assert world.step().grown == {"spot": 3}


def test_a_young_node_that_dies_under_its_pods_is_not_waited_for(world):
    world.group("spot")
    world.change("spot", target=1)
    [name] = world.join("spot", age=300, ready=False, taints=[taint("node.kubernetes.io/unreachable")])
    world.pods("job", node=name)
    world.pods("web", cpu=3)
    assert world.step().grown == {"spot": 1}


def test_a_node_whose_gpus_are_partitioned_is_ready(world):
    world.group("a", size=1, labels={"accelerator": "a100"}, gpu_label="accelerator")
    world.edit("Node", "a-0", lambda one: one["status"]["allocatable"].update({"nvidia.com/mig-1g.5gb": "7"}))
    assert world.plan().group("a").ready == ("a-0",)


def test_a_daemon_set_that_asks_for_disk_takes_its_room_in_a_group_that_declares_none(world):
    world.group("small")
    world.group("large", cpu=8)
    world.add(daemon_set("logs", container={"resources": {"requests": {"cpu": "600m", "ephemeral-storage": "1Gi"}}}))
    world.pods("web", cpu="3600m")
    assert world.step().grown == {"large": 1}


def across_zones(world, zones):
    world.group("wide", max=20, labels={ZONE: "a"})
    return [add_full_node(world, "wide", labels={"pool": "wide", ZONE: one, DISK_ZONE: one}) for one in zones]


@pytest.mark.parametrize("key", [ZONE, DISK_ZONE])
@pytest.mark.parametrize("zone", "abc")
def test_a_group_that_spans_zones_grows_for_a_pod_in_any_of_them(world, key, zone):
    across_zones(world, "abc")
    world.pods("db", cpu=3, nodeSelector={key: zone})
    assert world.step().grown == {"wide": 1}
    assert world.step().grown == {}


def test_a_late_zone_label_is_expected_to_name_the_zone_that_the_node_landed_in(world):
    across_zones(world, "abc")
    world.pods("db", cpu=3, nodeSelector={DISK_ZONE: "c"})
    world.step()
    world.join("wide", labels={"pool": "wide", ZONE: "c"})
    assert world.step().grown == {}


def test_a_group_that_is_sure_of_its_zone_goes_before_one_that_spans_zones(world):
    across_zones(world, "abc")
    world.group("sure", cpu=8, labels={ZONE: "c"})
    world.pods("db", cpu=3, nodeSelector={ZONE: "c"})
    assert world.step().grown == {"sure": 1}


def test_a_group_that_keeps_landing_in_another_zone_is_given_up(world):
    across_zones(world, "abc")
    world.pods("db", cpu=3, nodeSelector={ZONE: "c"})
    for _ in range(6):
        world.step()
        world.wait(120)
        world.join("wide")
    assert world.groups["wide"].target == 5


@pytest.mark.parametrize("preference", ["abc", "cba"])
def test_a_group_that_spans_zones_serves_a_whole_zone_spread(world, preference):
    zones = list("abc")
    across_zones(world, zones)
    world.pods("web", 6, cpu=3, **spread("web", ZONE))
    for _ in range(20):
        for verdict in world.step().plan.pods:
            for pod in verdict.pods if verdict.reason.why is ReasonCode.FITS_NODE else ():
                world.bind(pod.name, verdict.reason.subject)
        world.wait(60)
        for _ in world.launch("wide"):
            zones.append(min(preference, key=zones.count))
            world.join("wide", 1, labels={"pool": "wide", ZONE: zones[-1], DISK_ZONE: zones[-1]})
    assert (world.plan().plan.pods, len(zones)) == ((), 9)


def test_a_group_that_was_moved_to_another_zone_does_not_span_both(world):
    across_zones(world, "aa")
    world.plan()
    template = world.groups["wide"].template
    world.change("wide", template=replace(template, labels={**template.labels, ZONE: "b"}))
    world.plan()
    world.change("wide", target=3)
    world.join("wide", labels={"pool": "wide", ZONE: "b"})
    world.pods("db", cpu=3, nodeSelector={ZONE: "a"})
    assert world.step().grown == {}
