"""Every other cluster test takes the rig's word for what happened, so the rig is held to what it claims."""

import json

import pytest

from api.sandbox.admin import Admin, AdminError
from tests.rig import (
    CAPI,
    CAPI_VERSIONS,
    DELETE_MARK,
    USER,
    Request,
    crd,
    daemon_set,
    deployment,
    node,
    overshoot,
    pdb,
    pod,
    rule,
    stateful_set,
    stays,
    taint,
    wait_for,
)


def names(objects):
    return sorted(obj["metadata"]["name"] for obj in objects)


def mark(cluster, machine, key=DELETE_MARK, value="yes"):
    cluster.management.patch("Machine", machine, {"metadata": {"annotations": {key: value}}})


@pytest.mark.parametrize("capi_version", CAPI_VERSIONS)
def test_a_raised_group_gets_nodes_on_which_pods_run(cluster, capi_version):
    group = cluster.add_group("workers", cpu=4)
    cluster.create(deployment("web", 2, cpu=3, pool="workers"))
    wait_for(lambda: len(cluster.unschedulable("web")) == 2)
    cluster.capi.scale(group, 2)
    wait_for(lambda: len(cluster.running("web")) == 2)
    assert group.history == [0, 2]
    assert [v["version"] for v in cluster.admin.call("GET", f"/apis/{CAPI}")["versions"]] == [capi_version]
    wait_for(lambda: [m["status"]["phase"] for m in cluster.capi.machines(group)] == ["Running"] * 2)


@pytest.mark.parametrize("kind", ["MachineDeployment", "MachineSet", "MachinePool"])
def test_a_marked_machine_goes_first_and_any_other_loss_is_recorded(cluster, kind):
    group = cluster.add_group("workers", 3, kind=kind, delete_seconds=0)
    lost = cluster.add_pods("web", node="workers-000")
    mark(cluster, "workers-002")
    cluster.capi.scale(group, 1)
    wait_for(lambda: names(cluster.capi.machines(group)) == ["workers-001"])
    assert names(cluster.nodes()) == ["workers-001"]
    assert group.victims == ["workers-002", "workers-000"]
    assert (group.unmarked_victims, group.pods_lost) == (["workers-000"], lost)


def test_a_pool_without_machines_lists_its_instances(cluster):
    group = cluster.add_group("pool", 2, kind="MachinePool", pool_machines=False)
    cluster.capi.scale(group, 1)
    wait_for(lambda: len(cluster.admin.get("MachinePool", "pool")["spec"]["providerIDList"]) == 1)
    assert (names(cluster.nodes()), group.unmarked_victims) == (["pool-001"], ["pool-000"])
    assert not cluster.capi.machines(group)


def test_a_rollout_shrinks_the_old_set_whatever_is_marked(cluster):
    group = cluster.add_group("workers", 2)
    cluster.capi.begin_rollout(group)
    mark(cluster, "workers-002")
    cluster.capi.scale(group, 1)
    assert wait_for(lambda: group.unmarked_victims) == ["workers-000"]
    cluster.capi.finish_rollout(group)
    wait_for(lambda: names(cluster.nodes()) == ["workers-002"])


def test_a_paused_cluster_makes_no_machines(cluster):
    group = cluster.add_group("workers")
    cluster.capi.pause_cluster()
    cluster.capi.scale(group, 1)
    stays(lambda: not cluster.capi.machines(group), 0.3)
    cluster.capi.pause_cluster(False)
    wait_for(cluster.nodes)


def test_machines_go_wrong_as_they_are_told_to(cluster):
    empty = cluster.add_group("empty", out_of_stock=True)
    lost = cluster.add_group("lost", never_joins=True)
    late = {"startup_taint": taint("warming"), "startup_seconds": 0.2, "gpus": 1, "gpu_seconds": 0.2}
    slow = cluster.add_group("slow", real={"cpu": 2}, **late)
    cluster.create(pod("trainer", gpus=1))
    for group in (empty, lost, slow):
        cluster.capi.scale(group, 1)
    wait_for(lambda: cluster.running("trainer"))
    assert [each["status"]["capacity"]["cpu"] for each in cluster.nodes()] == ["2"]
    assert cluster.capi.machines(empty)[0]["status"]["conditions"][0]["reason"] == "InstanceProvisionFailed"
    assert cluster.capi.machines(lost)[0]["status"]["phase"] == "Provisioned"


def test_pods_are_slow_to_start_and_stop_on_request(cluster):
    quick, slow = pod("quick", node="a"), pod("slow", node="a", start_seconds=600)
    odd = pod("odd", node="a", annotations={"sandbox.nodetide.io/start-seconds": "soon"})
    cluster.create(node("a"), slow, odd, pod("lingering", node="a", stop_seconds=600), quick)
    wait_for(lambda: names(cluster.running()) == ["lingering", "odd", "quick"])
    cluster.admin.delete("Pod", "lingering")
    cluster.admin.delete("Pod", "quick")
    wait_for(lambda: names(cluster.admin.items("Pod")) == ["lingering", "odd", "slow"])


def test_the_service_user_has_upstreams_permissions_and_is_audited(cluster):
    cluster.create(node("a"))
    user = Admin(cluster.kubeconfig)
    user.get("Node", "a")
    with pytest.raises(AdminError, match="403"):
        user.patch("Node", "a", {})
    cluster.grant(rule("", "nodes", "patch"))
    cluster.revoke("nodes")
    user.patch("Node", "a", {})
    with pytest.raises(AdminError, match="403"):
        user.get("Node", "a")
    expected = [("get", 200), ("patch", 403), ("patch", 200), ("get", 403)]
    wait_for(lambda: [(r.verb, r.code) for r in cluster.audit.requests(resource="nodes", user=USER)] == expected)


def test_a_service_account_can_sign_in(cluster):
    cluster.create({"kind": "ServiceAccount", "metadata": {"name": "robot"}})
    robot = Admin(cluster.plane.service_account_kubeconfig("robot", "default"))
    review = robot.create({"kind": "SelfSubjectReview", "metadata": {}})
    assert review["status"]["userInfo"]["username"] == "system:serviceaccount:default:robot"


def test_a_reset_leaves_nothing_behind(cluster, shared_plane, capi_version):
    cluster.install_crd(crd("example.com", "Widget", "v1"))
    widget = {"kind": "Widget", "metadata": {"name": "stuck", "finalizers": ["example.com/never"]}}
    cluster.create(widget, node("a"), deployment("web", 3, "shop"), daemon_set("agent"), stateful_set("db"), pdb("db"))
    cluster.admin.patch("Namespace", "default", {"metadata": {"labels": {"changed": "yes"}}})
    wait_for(lambda: len(cluster.running()) == 5)
    shared_plane.reset(capi_version)
    wait_for(lambda: not any(map(cluster.admin.items, ("Pod", "Node", "ReplicaSet", "PodDisruptionBudget"))))
    wait_for(lambda: all(resource.kind != "Widget" for resource in cluster.admin.discover()))
    assert not cluster.admin.find("Namespace", "shop")
    assert "changed" not in cluster.admin.get("Namespace", "default")["metadata"]["labels"]


def test_a_watch_that_is_cut_during_a_reset_misses_no_deletion(cluster, shared_plane, capi_version):
    def events_after(obj):
        query = f"watch=true&timeoutSeconds=1&resourceVersion={obj['metadata']['resourceVersion']}"
        reply = cluster.admin.send("GET", f"/api/v1/namespaces/default/configmaps?{query}")
        return [json.loads(line)["object"] for line in reply.data.splitlines()]

    last = cluster.create(*({"kind": "ConfigMap", "metadata": {"name": name}} for name in "abc"))
    shared_plane.reset(capi_version)
    first = wait_for(lambda: events_after(last))[0]
    wait_for(lambda: names([first, *events_after(first)]) == ["a", "b", "c"])


def test_a_split_cluster_keeps_machines_and_nodes_apart(split_cluster):
    split_cluster.add_group("workers", 1)
    assert names(split_cluster.nodes()) == names(split_cluster.management.items("Machine")) == ["workers-000"]
    assert not split_cluster.management.items("Node")
    assert all(resource.kind != "Machine" for resource in split_cluster.admin.discover())


@pytest.mark.parametrize(
    ("times", "over"), [([], 0), ([0, 0, 1, 2, 3], 0), ([0, 0, 0], 1), ([0, 100, 100, 100, 100.5], 1.5)]
)
def test_overshoot_is_that_of_the_worst_window(times, over):
    requests = [Request(at, USER, "get", "pods", "", "", "", 200) for at in times]
    assert overshoot(requests, qps=1, burst=2) == over
