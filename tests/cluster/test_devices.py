"""Pods with ResourceClaims, under the real scheduler and claim controller, and with upstream's permissions."""

import json

from providers.stub.config import GROUP_LABEL, SIMULATED
from tests.cluster.test_what_if import decisions, nodetide
from tests.rig import deployment, devices, rule, stays, toleration, wait_for
from tests.rig.devices import DRIVER

QUICK = ("--scan-interval=300ms", "--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=1s")


def test_claims_buy_exactly_the_nodes_with_large_devices_from_zero_and_those_go_with_the_pods(cluster, tmp_path):
    machine = {"max": 9, "cpu": 16, "memory": "64Gi"}
    groups = [
        {"name": "small", "price": 1, "devices": f"{DRIVER}=2 capacity:memory=16Gi", **machine},
        {"name": "large", "price": 4, "devices": f"{DRIVER}=2 capacity:memory=80Gi", **machine},
    ]
    (file := tmp_path / "cloud.json").write_text(json.dumps({"groups": groups, "delays": {"boot": "500ms"}}))
    stub = ("--cloud-provider=stub", f"--cloud-config={file}")
    cluster.grant(
        rule("", "nodes", "create delete"),
        rule("", "nodes/status", "patch"),
        rule("", "configmaps", "get create update"),
        rule("resource.k8s.io", "resourceslices", "create"),
    )
    options = {"tolerations": [toleration(SIMULATED)], **devices.from_template("large")}
    cluster.create(
        devices.device_class(),
        devices.claim_template("large", devices.wanted(1, devices.memory_over("40Gi"))),
        deployment("train", 5, **options),
    )
    wait_for(lambda: len(cluster.unschedulable("train")) == 5)
    nodetide(tmp_path, "snapshot", snapshot := tmp_path / "snapshot.json", f"--kubeconfig={cluster.kubeconfig}", *stub)
    assert decisions(tmp_path, snapshot)[0] == {"large": 3}

    service = cluster.run_service(*stub, *QUICK, "--node-delete-delay-after-taint=0s")
    targets = set()

    def sizes():
        targets.update((one["id"], one["target"]) for one in service.get("/status").json()["groups"])
        return sorted(one["metadata"]["labels"][GROUP_LABEL] for one in cluster.admin.items("Node"))

    wait_for(lambda: sizes() and len(cluster.running("train")) == 5)
    stays(lambda: sizes() == ["large"] * 3, 3)
    assert targets - {("large", 0)} == {("small", 0), ("large", 3)}
    assert service.get("/status").json()["problems"] == []

    cluster.admin.delete("Deployment", "train", "default")
    wait_for(lambda: not sizes())
