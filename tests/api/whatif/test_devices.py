"""`plan` for manifests with resource claims."""

from tests.rig import builders, devices
from tests.rig.devices import DRIVER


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
