"""`record` on a real control plane, and the replay of what it wrote."""

import json
import subprocess

import pytest

from tests.rig import daemon_set, deployment, pdb, rule, wait_for
from tests.rig.service import COMMAND, clean_environment

SECRET = {"env": [{"name": "TOKEN", "value": "s3cret"}], "command": ["s3cret"]}


@pytest.mark.parametrize("workload_kind", ["Deployment", "ReplicaSet"])
def test_a_recording_only_reads_and_holds_demand_but_no_secret_and_no_controllers_pod(cluster, tmp_path, workload_kind):
    if workload_kind == "Deployment":
        cluster.grant(rule("apps", "deployments", "list watch"))
    cluster.add_group("workers", size=1, cpu=4)
    cluster.create(deployment("web", 2, cpu=1, container=SECRET), daemon_set("agent"), pdb("web", maxUnavailable=1))
    wait_for(lambda: len(cluster.running("web")) == 2)
    path, environment = tmp_path / "recording.jsonl", clean_environment(tmp_path)

    def entries(kind):
        lines = path.read_text().split("\n")[1:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry.get("kind") == kind]

    def replicas():
        return [entry["object"]["spec"]["replicas"] for entry in entries(workload_kind) if "object" in entry]

    command = [COMMAND, "record", path, f"--kubeconfig={cluster.kubeconfig}"]
    with subprocess.Popen(command, env=environment) as recorder:
        try:
            wait_for(lambda: replicas() == [2] and entries("Pod") and entries("DaemonSet"))
            cluster.admin.patch("Deployment", "web", {"spec": {"replicas": 3}}, "default")
            wait_for(lambda: replicas() == [2, 3] and len(cluster.running("web")) == 3)
            notes = {"example.com/release": "s3cret"}
            cluster.admin.patch(
                "Deployment", "web", {"spec": {"template": {"metadata": {"annotations": notes}}}}, "default"
            )
            cluster.add_pods("task", cpu=3, container=SECRET)
            wait_for(lambda: len(replicas()) > 2 and len(entries("Pod")) > 1)
        finally:
            recorder.terminate()
    assert recorder.returncode == 0
    assert {request.verb for request in cluster.audit.requests()} <= {"get", "list", "watch"}
    assert "s3cret" not in path.read_text()
    assert [entry["key"].partition("-")[0] for entry in entries("Pod") if "key" in entry] == ["default/task"]
    assert sum("rollout" in entry for entry in entries("Deployment")) == (workload_kind == "Deployment")

    replay = [COMMAND, "replay", path, "--duration=5m", "--output=json"]
    result = json.loads(subprocess.check_output(replay, env=environment))
    assert result["nodes_added"] >= 1
    assert result["final"]["pods_pending"] == 0
