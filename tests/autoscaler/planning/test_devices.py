"""Scale-up and scale-down for pods with ResourceClaims."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from autoscaler.model.reasons import ReasonCode
from providers.declared_devices import parse_devices
from tests import batch
from tests.rig import builders, devices
from tests.rig.devices import DRIVER, from_template, sharing, wanted

LARGE = devices.memory_over("40Gi")


class DeviceWorld(batch.BatchWorld):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.add(
            devices.device_class(), devices.claim_template("any"), devices.claim_template("large", wanted(1, LARGE))
        )

    def gpu_group(self, name, count=2, memory="80Gi", size=0, declared=True, **fields):
        nodes = self.group(name, size, cpu=32, memory="128Gi", **fields)
        if declared:
            listed = parse_devices(f"{DRIVER}={count} capacity:memory={memory}")
            self.change(name, template=replace(self.groups[name].template, devices=listed))
        self.publish(nodes, count, memory)

    def publish(self, nodes, count=2, memory="80Gi"):
        for node in nodes:
            self.add(devices.resource_slice(node, devices.gpus(count, memory)))

    def running(self, app, node, device, *requests, **options):
        """A pod whose claim was generated from a template that cannot be read, as under upstream's role."""
        [name] = self.pods(app, node=node, **from_template("unreadable"), **options)
        statuses = [{"name": "devices", "resourceClaimName": name}]
        pod = self.edit("Pod", f"default/{name}", lambda obj: obj["status"].update(resourceClaimStatuses=statuses))
        self.add(devices.claim(name, *requests) | devices.allocated(node, [device], [pod]))


@pytest.fixture
def world():
    return DeviceWorld()


def test_claims_buy_what_they_need_once_while_the_nodes_join_and_publish(world):
    world.gpu_group("small", memory="16Gi", price=1)
    world.gpu_group("large", price=4)
    world.pods("train", 5, **from_template("large"))
    assert world.step().grown == {"large": 3}
    nodes = world.join("large")
    world.wait(300)
    outcome = world.step()
    assert (outcome.grown, list(outcome.group("large").starting)) == ({}, nodes)
    world.publish(nodes)
    outcome = world.step()
    assert (outcome.grown, list(outcome.group("large").ready)) == ({}, nodes)


def test_pods_that_take_any_device_fill_up_the_nodes_that_others_need(world):
    world.gpu_group("small", memory="16Gi", price=1)
    world.gpu_group("large", count=4, price=8)
    world.pods("train", 3, **from_template("large"))
    world.pods("serve", 5, **from_template("any"))
    assert world.step().grown == {"large": 1, "small": 2}


def test_a_pod_without_claims_buys_no_gpu_node_for_lack_of_prices(world):
    world.gpu_group("a-gpu")
    world.group("plain", cpu=48, memory="192Gi")
    world.pods("web", cpu=2)
    assert world.step().grown == {"plain": 1}


def test_a_full_new_node_does_not_count_as_a_purchase_that_missed(world):
    world.gpu_group("large")
    world.pods("train", 2, **from_template("large"))
    for size in range(1, 5):
        assert world.step().grown == {"large": 1}, size
        [node] = world.join("large")
        world.publish([node])
        world.running("other", node, "gpu-0")
        world.running("other", node, "gpu-1")
        world.wait(100)


def test_devices_are_learned_and_kept_at_zero_and_over_a_restart(world):
    world.gpu_group("large", size=1, declared=False)
    world.run(1800, every=60)
    assert world.groups["large"].target == 0
    world.delete("ResourceSlice", "large-0")
    world.restart()
    world.pods("train", 3, **from_template("large"))
    assert world.step().grown == {"large": 2}


def test_no_new_node_has_the_uuid_of_an_old_one(world):
    world.gpu_group("large", size=1, declared=False)
    world.add(devices.resource_slice("large-0", [devices.device("gpu-0", attributes={"uuid": "GPU-1"})]))
    world.add(devices.claim_template("that", wanted(1, f"device.attributes['{DRIVER}'].uuid == 'GPU-1'")))
    world.running("holder", "large-0", "gpu-0")
    world.pods("picky", **from_template("that"))
    world.pods("easy", **from_template("any"))
    outcome = world.step()
    assert (outcome.grown, outcome.verdict("picky-0").reason.why) == ({"large": 1}, ReasonCode.NO_GROUP)


def test_the_explanation_names_the_class_the_selector_and_both_counts(world):
    world.gpu_group("single", count=1)
    world.add(devices.claim_template("pair", wanted(2, LARGE)))
    world.pods("train", **from_template("pair"))
    assert str(world.step().ruled_out("train-0")["single"]).endswith(
        "needs 2 device(s) of class gpu with memory.isGreaterThan(quantity('40Gi')); a node has 1"
    )


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        (wanted(1, f"device.attributes['{DRIVER}'].absent == 1"), ReasonCode.DEVICE_SELECTOR),
        (wanted(1, "nonsense("), ReasonCode.DEVICE_SELECTOR),
        (wanted(1, of="absent"), ReasonCode.RESOURCE_CLAIM_UNUSABLE),
        (wanted(1, allocationMode="Some"), ReasonCode.UNMODELLED),
    ],
)
def test_a_bad_claim_buys_nothing_and_stops_no_other_pod(world, request_, why):
    world.gpu_group("large")
    world.add(devices.claim_template("bad", request_))
    world.pods("bad", 9, **from_template("bad"))
    world.pods("good", **from_template("any"))
    outcome = world.step()
    assert (outcome.grown, outcome.ruled_out("bad-0")["large"].why) == ({"large": 1}, why)


def test_pods_that_share_a_claim_get_one_node_even_if_some_do_not_fit_on_it(world):
    world.gpu_group("large", count=1)
    world.add(devices.claim("shared"))
    world.pods("train", 5, cpu=10, **sharing("shared"))
    outcome = world.step()
    assert outcome.grown == {"large": 1}
    assert sum(len(one.pods) for one in outcome.plan.pods if one.reason.why is ReasonCode.GROWING) == 3


def test_network_devices_are_not_multiplied_by_new_nodes(world):
    world.group("plain")
    world.add(devices.resource_slice("fabric", devices.gpus(3), allNodes=True))
    world.pods("train", 8, cpu=3, **from_template("any"))
    assert world.step().grown == {"plain": 3}


def test_an_extended_resource_that_a_class_provides_buys_by_devices(world):
    world.gpu_group("large")
    world.add(devices.device_class(extendedResourceName=builders.GPU))
    world.pods("train", 5, gpus=1)
    assert world.step().grown == {"large": 3}


@pytest.mark.parametrize(("admin_access", "nodes"), [(True, 2), (False, 4)])
def test_a_daemon_set_takes_a_device_of_each_new_node_unless_it_has_admin_access(world, admin_access, nodes):
    world.gpu_group("large")
    world.add(devices.claim_template("agent", wanted(adminAccess=admin_access)))
    world.add(builders.daemon_set("agent", **from_template("agent")))
    world.pods("train", 4, **from_template("any"))
    assert world.step().grown == {"large": nodes}


def test_requests_and_buffers_buy_devices(world):
    world.gpu_group("large")
    world.add(batch.template("train", **from_template("large")), batch.request("gang", {"train": 4}))
    world.add(batch.buffer("spare", template="train", replicas=2))
    world.run(30)
    assert world.targets == {"large": 3}


@pytest.mark.parametrize(("memory", "evicted"), [("80Gi", ["train-0"]), ("16Gi", [])])
def test_a_pod_moves_only_where_its_claim_can_be_allocated_again(world, memory, evicted):
    world.gpu_group("large", count=4, size=1)
    world.gpu_group("other", memory=memory, size=1, min=1)
    world.running("train", "large-0", "gpu-0", wanted(1, LARGE))
    world.run(1800, every=60)
    assert [name for name in ["train-0"] if ("Pod", f"default/{name}") not in world.objects] == evicted


def test_of_the_pods_with_preferences_those_that_need_devices_move_first(world):
    world.gpu_group("leaving", count=4, size=1)
    world.gpu_group("a-gpu", size=1, min=1)
    world.group("b-plain", 1, min=1, cpu=32, memory="128Gi")
    world.pods("busy", node="a-gpu-0", cpu=29)
    world.pods("quiet", node="b-plain-0", cpu=20)
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    world.running("train", "leaving-0", "gpu-0", cpu=1, affinity={"nodeAffinity": preferred})
    world.pods("web", node="leaving-0", cpu=3, affinity={"nodeAffinity": preferred})
    assert "leaving-0" in world.step().plan.unneeded


def test_a_node_whose_devices_are_in_use_stays_however_idle_its_cpus(world):
    world.gpu_group("large", size=2, min=1)
    world.running("train", "large-0", "gpu-0")
    world.running("train", "large-0", "gpu-1")
    world.run(1800, every=60)
    assert [one.id for one in world.groups["large"].instances] == ["large-0"]


@pytest.mark.parametrize(("outsider", "stays"), [(False, False), (True, True)])
def test_a_shared_claim_moves_only_if_all_its_consumers_do(world, outsider, stays):
    world.gpu_group("large", count=4, size=1)
    world.gpu_group("other", count=1, size=1, min=1)
    pods = [world.objects["Pod", f"default/{one}"] for one in world.pods("pair", 2, "large-0", **sharing("shared"))]
    consumers = pods + [{"metadata": {"name": "outsider", "uid": "outsider"}}] * outsider
    world.add(devices.claim("shared") | devices.allocated("large-0", ["gpu-0"], consumers))
    assert ("large-0" not in world.step().plan.unneeded) == stays


def test_without_the_permission_claims_buy_nothing_and_new_nodes_wait_for_no_slices(world):
    world.gpu_group("large")
    world._state.set_unreadable_devices("resourceslices")
    world.pods("train", **from_template("any"))
    outcome = world.step()
    assert (outcome.grown, outcome.ruled_out("train-0")["large"].why) == ({}, ReasonCode.DEVICES_UNREADABLE)
    world.change("large", target=1)
    nodes = world.join("large")
    assert list(world.step().group("large").ready) == nodes


def test_a_cluster_without_claims_does_not_load_the_cel_library():
    code = (
        "import sys; from tests.world import World; world = World(); world.group('a'); world.pods('web');"
        "assert world.step().grown and 'cel_expr_python' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
