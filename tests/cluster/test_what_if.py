"""`snapshot`, `plan` and `--dry-run`, against what the live service does."""

import json
import subprocess

from api.whatif.inputs import WITHOUT_NAMESPACE
from autoscaler.cluster.kinds import sources
from autoscaler.settings import Settings
from tests.rig import LONG_HOLD, deployment, overshoot, rbac, stays, tool, wait_for
from tests.rig.constants import with_constants
from tests.rig.service import COMMAND, clean_environment

READS = {"get", "list", "watch"}
AT_ONCE = ("--scan-interval=300ms", "--scale-down-unneeded-time=0s", "--scale-down-delay-after-add=0s")


def nodetide(home, *words, constants=None):
    command = [*with_constants(constants), COMMAND, *words]
    done = subprocess.run(command, env=clean_environment(home), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def decisions(home, *words):
    answer = json.loads(nodetide(home, "plan", "-o", "json", *words))
    return (
        {one["group"]: one["after"] for one in answer["added"]},
        {one["node"] for one in answer["removed"] if one["when"] == "now"},
        {one["workload"]: one["ruled_out"] for one in answer["pending"]},
    )


def test_a_plan_from_a_snapshot_or_from_kubectl_is_what_the_service_then_does(cluster, tmp_path):
    small, large = cluster.add_group("small", size=1), cluster.add_group("large", cpu=16, max=3)
    idle = cluster.add_group("idle", size=2, min=1)
    cluster.create(
        web := deployment("web", 4, cpu=3, pool="small"),
        deployment("db", 5, cpu=7, pool="large"),
        deployment("giant", 1, cpu=99),
    )
    wait_for(lambda: len(cluster.unschedulable()) == 9 and len(cluster.running()) == 1)
    snapshot, listing, manifest = tmp_path / "snapshot.json", tmp_path / "get.yaml", tmp_path / "web.json"
    nodetide(tmp_path, "snapshot", snapshot, f"--kubeconfig={cluster.kubeconfig}")
    kinds = "nodes,all,machinedeployments,machinesets,machines"
    command = [tool("kubectl"), f"--kubeconfig={cluster.plane.kubeconfig()}", "get", kinds, "-A", "-o", "yaml"]
    listing.write_bytes(subprocess.check_output(command, env=clean_environment(tmp_path)))
    manifest.write_text(json.dumps(web))

    added, removed, pending = planned = decisions(tmp_path, snapshot, *AT_ONCE)
    assert decisions(tmp_path, listing, *AT_ONCE) == planned
    assert decisions(tmp_path, snapshot, manifest, *AT_ONCE) == planned
    assert (added, len(removed), list(pending)) == ({small.id: 4, large.id: 3}, 1, ["Deployment/default/giant"])

    service = cluster.run_service(*AT_ONCE, "--node-delete-delay-after-taint=0s")
    wait_for(lambda: len(cluster.running()) == 9 and idle.victims)
    assert {group.id: group.history[1] for group in (small, large)} == added
    assert set(idle.victims) == removed
    [giant] = cluster.pending("giant")
    explained = service.get(f"/explain/pods/default/{giant['metadata']['name']}").json()
    assert explained["ruled_out"] == pending["Deployment/default/giant"]


def test_a_snapshot_only_reads_at_the_limit_and_keeps_memory_but_no_secret(cluster, tmp_path):
    spot = cluster.add_group("spot", out_of_stock=True)
    secret = {"env": [{"name": "TOKEN", "value": "s3cret"}], "command": ["s3cret"], "args": ["s3cret"]}
    notes = {"example.com/note": "s3cret", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    cluster.create(deployment("web", container=secret, annotations=notes))
    cluster.create({**deployment("agent", container=secret, annotations=notes), "kind": "DaemonSet"})
    for name in ("cluster-autoscaler-priority-expander", "other"):
        meta = {"name": name, "namespace": "kube-system", "annotations": notes}
        cluster.create({"kind": "ConfigMap", "metadata": meta, "data": {"key": "s3cret", "priorities": f"1: [{name}]"}})
    service = cluster.run_service()
    wait_for(lambda: spot.history[-2:] == [1, 0])
    service.terminate()

    flags = (f"--kubeconfig={cluster.plane.kubeconfig(rbac.OTHER_USER)}", "--kube-api-qps=40", "--kube-api-burst=2")
    text = nodetide(tmp_path, "snapshot", *flags, constants=LONG_HOLD)

    requests = cluster.audit.requests(user=rbac.OTHER_USER)
    assert {request.verb for request in requests} <= READS
    assert overshoot(requests, 40, 2, jitter=0.3) == 0
    assert "s3cret" not in text and "[other]" not in text
    assert "safe-to-evict" in text and "1: [cluster-autoscaler-priority-expander]" in text
    (tmp_path / "saved").write_text(text)
    added, _, pending = decisions(tmp_path, tmp_path / "saved")
    assert (added, [one["reason"]["code"] for one in pending["Deployment/default/web"]]) == ({}, ["BackedOff"])


def test_a_snapshot_without_a_permission_names_it_and_writes_no_file(cluster, tmp_path):
    cluster.revoke("pods")
    command = [COMMAND, "snapshot", tmp_path / "saved", f"--kubeconfig={cluster.kubeconfig}"]
    done = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "no permission to list and watch pods" in done.stderr
    assert not (tmp_path / "saved").exists()


def test_files_give_a_namespace_to_the_kinds_that_the_server_does(cluster):
    served = {one.kind: one.namespaced for one in cluster.admin.discover()}
    kinds = {source.kind for source in sources(Settings())} & served.keys()
    assert {kind for kind in kinds if not served[kind]} == kinds & WITHOUT_NAMESPACE


def test_a_dry_run_with_read_only_roles_shows_each_decision_once_and_only_reads(cluster):
    def reading(rules):
        return [rule | {"verbs": verbs} for rule in rules if (verbs := sorted(READS & set(rule["verbs"])))]

    rbac.set_role(cluster.admin, "upstream", reading(rbac.workload_rules("cluster-autoscaler")))
    rbac.set_role(cluster.admin, "upstream", [], "kube-system")
    rbac.set_role(cluster.admin, "upstream-cluster-api", reading(rbac.management_rules()))
    workers, idle = cluster.add_group("workers"), cluster.add_group("idle", size=2)
    busy, empty = sorted(one["metadata"]["name"] for one in cluster.nodes("idle"))
    cluster.add_pods("keeper", node=busy, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    cluster.create(deployment("web", 2, cpu=3, pool="workers"))
    wait_for(lambda: len(cluster.unschedulable()) == 2)
    service = cluster.run_service("--dry-run", *AT_ONCE, "--max-node-provision-time=500ms")

    def told():
        return [one["text"].removeprefix("dry run, not done: ") for one in service.get("/explain").json()["decisions"]]

    def reason(node):
        return service.get(f"/explain/nodes/{node}").json()["node"]["reason"]

    wait_for(lambda: len(told()) == 2)
    cluster.admin.patch("Deployment", "web", {"spec": {"replicas": 3}})
    wait_for(lambda: len(told()) == 3)
    service.wait_for_loops(5)
    stays(lambda: len(told()) == 3, 1)
    assert sorted(text.partition(" (")[0] for text in told()) == [
        f"raised {workers.id} from 0 to 2",
        f"raised {workers.id} from 2 to 3",
        f"removing empty node {empty} from {idle.id}",
    ]
    assert service.log.count("dry run, not done") == 3
    assert (reason(empty)["text"], reason(busy)["code"]) == (
        "it would be removed now, but this is a dry run",
        "NotSafeToEvict",
    )
    status = service.status()
    assert ({group["state"] for group in status["groups"]}, status["pending_pods"]) == ({"steady"}, {"Growing": 3})
    assert service.metric("dry_run_cluster_autoscaler_scaled_up_nodes_total") == 3
    assert service.metric("dry_run_cluster_autoscaler_failed_scale_ups_total") == 0
    samples = [line for line in service.get("/metrics").data.decode().splitlines() if not line.startswith("#")]
    assert all(line.startswith("dry_run_") for line in samples)

    assert service.terminate() == 0
    assert {request.verb for request in cluster.audit.requests()} <= READS
    assert (workers.history, idle.history) == ([0], [2])
