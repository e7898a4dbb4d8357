"""What operators read, from the real service on a real control plane."""

import json
import subprocess

import pytest
import yaml

from tests.rig import builders, stays, tool, wait_for
from tests.rig.service import COMMAND, clean_environment

CA = "cluster_autoscaler_"


def run(home, *words):
    return subprocess.run(words, capture_output=True, text=True, check=True, env=clean_environment(home)).stdout


def status_config_map(cluster):
    found = cluster.admin.find("ConfigMap", "cluster-autoscaler-status", "kube-system") or {}
    return yaml.safe_load(found.get("data", {}).get("status", "{}"))


def test_a_scale_up_and_a_pod_that_fits_nowhere_show_in_every_view(cluster, tmp_path):
    workers = cluster.add_group("workers", cpu=4, max=5)
    service = cluster.run_service("--scan-interval=1s")
    cluster.add_pods("web", 1, cpu=3)
    [giant] = cluster.add_pods("giant", 1, cpu=12)
    [web] = wait_for(lambda: cluster.running("web"))

    def nodetide(*words):
        return run(tmp_path, COMMAND, *words, "--url", service.url)

    def describe(*words):
        return run(tmp_path, tool("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig()}", "describe", *words)

    [triggered] = wait_for(lambda: cluster.events("TriggeredScaleUp"))
    assert triggered["message"] == f"pod triggered scale-up: [{{{workers.id} 0->1 (max: 5)}}]"
    assert triggered["involvedObject"]["uid"] == web["metadata"]["uid"]
    assert triggered["source"] == {"component": "cluster-autoscaler"}
    wait_for(lambda: "pod didn't trigger scale-up: 1 Insufficient cpu: needs 12" in describe("pod", giant))
    assert "ScaledUpGroup" in describe("configmap", "cluster-autoscaler-status", "--namespace=kube-system")

    def written():
        return [
            (one["name"], one["health"]["nodeCounts"]["registered"]["ready"])
            for one in status_config_map(cluster).get("nodeGroups", ())
        ]

    wait_for(lambda: written() == [(workers.id, 1)])
    service.wait_for_loops()
    [shown] = service.status()["groups"]
    assert [shown[key] for key in ("id", "min", "max", "target", "ready")] == [workers.id, 0, 5, 1, 1]
    decisions = [one["text"] for loop in service.get("/loops").json()["loops"] for one in loop["decisions"]]
    assert decisions == [f"raised {workers.id} from 0 to 1"]
    assert not any(b"giant" in service.get(path).data for path in ("/status", "/loops", "/metrics"))

    assert service.metric(CA + "scaled_up_nodes_total") == service.metric("nodetide_unserved_pods") == 1
    assert service.metric(CA + "function_duration_seconds_count", function="main") >= 2
    assert service.metric(CA + "errors_total") == 0
    assert service.metric("rest_client_requests_total", method="PUT", code="200") >= 1

    assert [workers.id, "0", "5", "1", "1"] in [line.split()[:5] for line in nodetide("status").splitlines()]
    assert f"{workers.id}\n  Insufficient cpu: needs 12" in nodetide("explain", "pod", f"default/{giant}")
    assert json.loads(nodetide("explain", "node", web["spec"]["nodeName"], "-o", "json"))["node"]["group"] == workers.id

    assert 0 < service.status()["cost"]["unused_hourly"] < service.status()["cost"]["hourly"]
    assert service.metric("nodetide_hourly_cost") == pytest.approx(shown["hourly_price"])
    assert service.metric("nodetide_pod_wait_seconds_count") == 1
    assert "\ndefault " in nodetide("explain", "cost")

    sent = len(cluster.audit.requests(resource="events"))
    stays(lambda: len(cluster.audit.requests(resource="events")) == sent, 3)


def test_a_removal_shows_in_events_and_metrics(cluster):
    cluster.add_group("workers", 1)
    [node] = wait_for(lambda: cluster.nodes("workers"))
    service = cluster.run_service(
        "--scan-interval=1s",
        "--scale-down-unneeded-time=1s",
        "--scale-down-delay-after-add=0s",
        "--node-delete-delay-after-taint=0s",
    )
    wait_for(lambda: cluster.events("ScaleDownEmpty"))
    assert [event["involvedObject"]["uid"] for event in cluster.events("ScaleDown")] == [node["metadata"]["uid"]]
    assert service.metric(CA + "scaled_down_nodes_total", reason="empty") == 1
    assert service.terminate() == 0
    assert "ERROR" not in service.log


def test_kubectl_shows_every_obstacle_of_a_blocked_node(cluster, tmp_path):
    cluster.add_group("workers", 1)
    [node] = wait_for(lambda: cluster.nodes("workers"))
    name = node["metadata"]["name"]
    cluster.create(builders.pod("debug", node=name, volumes=[{"name": one, "emptyDir": {}} for one in ("tmp", "logs")]))
    service = cluster.run_service("--scan-interval=200ms")
    wait_for(lambda: cluster.events("ScaleDownBlocked"))
    service.wait_for_loops(8)
    assert len(cluster.events("ScaleDownBlocked")) == 1
    described = run(tmp_path, tool("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig()}", "describe", "node", name)
    assert "pod default/debug has no controller" in described
    assert "List tmp,logs in the pod's annotation" in described


def test_a_standby_names_the_leader_and_a_dry_run_says_what_it_would_do(cluster, tmp_path):
    workers = cluster.add_group("workers", cpu=4, max=5)
    [web] = cluster.add_pods("web", 1, cpu=3)
    dry = cluster.run_service("--dry-run", "--scan-interval=200ms")
    wait_for(lambda: dry.metric(f"dry_run_{CA}scaled_up_nodes_total"))
    dry.wait_for_loops()
    assert (dry.metric(f"dry_run_{CA}scaled_up_nodes_total"), dry.metric(CA + "scaled_up_nodes_total")) == (1, 0)
    said = run(tmp_path, COMMAND, "explain", "pod", f"default/{web}", "--url", dry.url)
    assert said.startswith("Dry run")
    assert "an hour (estimate)" in dry.log
    assert f"a new node of {workers.id}" in said

    leader = cluster.run_service("--scan-interval=1s")
    leader.wait_for_loops(1)
    standby = cluster.run_service("--scan-interval=1s")
    name = wait_for(lambda: standby.status()["leader"])
    assert name == leader.status()["leader"]
    assert f"{name}; this replica is a standby" in run(tmp_path, COMMAND, "status", "--url", standby.url)
    assert (leader.metric("nodetide_leader"), standby.metric("nodetide_leader")) == (1, 0)
