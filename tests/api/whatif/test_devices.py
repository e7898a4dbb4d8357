"""`plan` and `replay` for manifests with resource claims."""

import pytest

from tests.api.whatif.timelines import group, replay, workload
from tests.rig import builders, devices
from tests.rig.devices import DRIVER

CLAIMS = [devices.device_class(), devices.claim_template("large", devices.wanted(1, devices.memory_over("40Gi")))]
LARGE = devices.from_template("large")


def gpu_groups(**large):
    return [
        group("large", 32, 4.0, devices=f"{DRIVER}=2 capacity:memory=80Gi", **large),
        group("small", 32, 1.0, devices=f"{DRIVER}=2 capacity:memory=16Gi"),
    ]


def nodes_added(result):
    return {one.id: one.nodes_added for one in result.groups if one.nodes_added}


def test_a_deployment_with_a_claim_template_buys_the_group_whose_declared_devices_match(plan):
    machine = {"max": 9, "cpu": 16, "memory": "64Gi"}
    sizes = {"small": "16Gi", "large": "80Gi"}
    groups = [
        {"name": name, "devices": f"{DRIVER}=2 capacity:memory={size}", **machine} for name, size in sizes.items()
    ]
    view = plan(
        {"groups": groups},
        devices.device_class(),
        devices.claim_template("large", devices.wanted(1, devices.memory_over("40Gi"))),
        builders.deployment("train", 5, tolerations=[{"operator": "Exists"}], **devices.from_template("large")),
    )
    assert ({one.group: one.after for one in view.added}, view.notes) == ({"large": 3}, [])


def test_the_nodes_that_a_group_is_assumed_to_begin_with_have_its_devices(plan):
    view = plan({"groups": gpu_groups(size=2)}, *CLAIMS, workload("train", 5, **LARGE))
    assert [(one.group, one.before, one.after) for one in view.added] == [("large", 2, 3)]


@pytest.mark.parametrize(("size", "added"), [(0, 3), (2, 1)])
def test_a_replay_buys_only_the_devices_that_claims_need_and_removes_them_afterwards(size, added):
    result = replay(gpu_groups(size=size), [*CLAIMS, workload("train", 5, ends=1800, **LARGE)])
    assert nodes_added(result) == {"large": added}
    assert (result.pods, result.evictions, result.final.nodes) == (5, 0, 0)
    assert result.wait_seconds.max == pytest.approx(60, abs=1)


def test_a_rising_number_of_claims_buys_no_node_ahead_that_lacks_their_devices():
    rising = [workload("train", count, 20 * count, cpu=15, **LARGE) for count in range(1, 90)]
    assert nodes_added(replay(gpu_groups(), [*CLAIMS, *rising], duration=2000)) == {"large": 45}
