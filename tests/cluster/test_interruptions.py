"""Interruption notices and scheduled minimums, with the real API server and scheduler."""

import json

from providers.stub.config import SIMULATED
from providers.stub.state_configmap import NAME
from tests.rig import deployment, rule, taint, toleration, wait_for

NOTICE = "aws-node-termination-handler/spot-itn"


def test_a_notice_buys_one_node_of_another_group_across_a_restart_and_the_eviction(cluster):
    spot = cluster.add_group("spot", 1, labels={"eks.amazonaws.com/capacityType": "SPOT"})
    on_demand = cluster.add_group("on-demand", boot_seconds=8)
    cluster.create(deployment("web", 2, cpu=2))
    wait_for(lambda: len(cluster.running("web")) == 2)
    # With so long a scan interval, only the Node's watch event can wake the loop.
    service = cluster.run_service("--scan-interval=10m", "--scale-down-enabled=false")
    doomed = cluster.nodes()[0]["metadata"]["name"]

    cluster.admin.patch("Node", doomed, {"spec": {"taints": [taint(NOTICE)]}})
    wait_for(lambda: on_demand.replicas == 1)
    assert not cluster.pending()
    wait_for(lambda: "new nodes are coming for 2" in service.get(f"/explain/nodes/{doomed}").data.decode())
    wait_for(lambda: cluster.events("InterruptionNotice"))

    service.restart()
    for pod in cluster.running("web"):
        cluster.admin.delete("Pod", pod["metadata"]["name"], "default")
    wait_for(lambda: [pod["spec"]["nodeName"] != doomed for pod in cluster.running("web")] == [True, True])
    assert (spot.history, on_demand.history) == ([1], [0, 1])


def test_the_stub_sends_a_notice_and_a_scheduled_minimum_adds_nodes(cluster, tmp_path):
    cluster.grant(
        rule("", "nodes", "create delete"), rule("", "nodes/status", "patch"), rule("", "configmaps", "update", NAME)
    )
    machine = {"max": 5, "cpu": 4, "memory": "16Gi"}
    groups = [
        machine | {"name": "spot", "price": 1, "interruptEvery": 1, "interruptAfter": "3s", "noticePeriod": "10m"},
        machine | {"name": "on-demand", "price": 3},
        machine | {"name": "peak", "scheduledMin": "2 00:00-24:00", "taints": [{"key": "peak"}]},
    ]
    file = tmp_path / "stub.json"
    file.write_text(json.dumps({"groups": groups, "delays": {"boot": "0"}}))
    cluster.create(deployment("web", cpu=3, tolerations=[toleration(SIMULATED)]))
    service = cluster.run_service("--cloud-provider=stub", f"--cloud-config={file}", "--scale-down-enabled=false")

    def ready():
        return {group["id"]: group["ready"] for group in service.status()["groups"]}

    wait_for(lambda: ready() == {"spot": 1, "on-demand": 1, "peak": 2})
    assert service.metric("nodetide_interruptions_total", node_group="spot") == 1
