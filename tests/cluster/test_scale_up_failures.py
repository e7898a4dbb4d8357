"""Nodes that do not come, writes that do not go through, and a service that is killed meanwhile."""

import json

import pytest

from providers.clusterapi.writer import ATTEMPTS
from tests.autoscaler.client.servers import kubeconfig_through
from tests.cluster.clusterapi_bench import Bench, meanwhile
from tests.rig import CAPI_VERSIONS, stays, wait_for

QUICK = ("--scan-interval=300ms", "--leader-elect=false")
both_versions = pytest.mark.parametrize("capi_version", CAPI_VERSIONS)


def two_choices(cluster, **first):
    """The priority expander prefers the first, and three pods are waiting."""
    groups = cluster.add_group("spot", **first), cluster.add_group("steady")
    meta = {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"}
    cluster.create({"kind": "ConfigMap", "metadata": meta, "data": {"priorities": "50: [spot]\n10: ['.*']\n"}})
    cluster.add_pods("web", 3, cpu=3)
    wait_for(lambda: len(cluster.unschedulable()) == 3)
    return groups


def shown(service, group):
    return next(one for one in service.status()["groups"] if one["id"] == group.id)


def stored(cluster, group):
    found = cluster.admin.find("ConfigMap", "cluster-autoscaler-status", "kube-system") or {}
    return json.loads(found.get("data", {}).get("nodetide-state", "{}")).get("groups", {}).get(group.id, {})


@both_versions
def test_machines_that_never_launch_are_given_up_and_the_next_group_takes_over(cluster):
    spot, steady = two_choices(cluster, boot_seconds=3600)
    patience = "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime"
    cluster.capi.patch(spot, {"metadata": {"annotations": {patience: "2s"}}})
    service = cluster.run_service(*QUICK, "--expander=priority")
    wait_for(lambda: len(cluster.running("web")) == 3 and spot.replicas == 0)
    assert (max(spot.history), steady.history) == (3, [0, 3])
    assert shown(service, spot)["state"] == "backoff"


@both_versions
def test_a_stock_out_falls_back_at_once_and_the_back_off_survives_a_kill(cluster):
    spot, steady = two_choices(cluster, out_of_stock=True)
    service = cluster.run_service(*QUICK, "--expander=priority")
    wait_for(lambda: len(cluster.running("web")) == 3 and spot.replicas == 0 and "backoff" in stored(cluster, spot))
    history, until = list(spot.history), shown(service, spot)["cannot_grow"]["until"]
    service.restart()
    cluster.add_pods("web", cpu=3)
    wait_for(lambda: len(cluster.running("web")) == 4)
    assert (spot.history, steady.replicas, max(steady.history)) == (history, 4, 4)
    assert shown(service, spot)["cannot_grow"]["until"] == until


def test_an_open_request_is_neither_repeated_nor_given_more_time_after_a_kill(cluster):
    spot, steady = two_choices(cluster, never_joins=True)
    service = cluster.run_service(*QUICK, "--expander=priority")
    since = wait_for(lambda: len(awaited := stored(cluster, spot).get("awaited", {})) == 3 and awaited)
    service.restart().wait_for_loops(3)
    assert (spot.history, steady.history, stored(cluster, spot)["awaited"]) == ([0, 3], [0], since)
    service.flags.append("--max-node-provision-time=2s")
    service.restart()
    wait_for(lambda: steady.replicas == 3 and "backoff" in stored(cluster, spot))


@both_versions
def test_a_stuck_machine_goes_while_its_busy_sibling_stays_and_other_groups_grow(cluster):
    sick = cluster.add_group("sick", 1, never_joins=True, delete_order="Oldest")
    well = cluster.add_group("well")
    cluster.add_pods("busy", cpu=4, node="sick-000")
    cluster.capi.scale(sick, 2)
    patience = "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime"
    cluster.capi.patch(sick, {"metadata": {"annotations": {patience: "1s"}}})
    service = cluster.run_service(*QUICK)
    wait_for(lambda: shown(service, sick)["state"] == "backoff")
    cluster.add_pods("web", pool="well")
    wait_for(lambda: cluster.running("web") and sick.victims)
    assert (sick.history, sick.victims, sick.pods_lost, well.history) == ([1, 2, 1], ["sick-001"], [], [0, 1])


def test_a_write_conflict_is_not_a_failure(cluster, tmp_path):
    """The group is edited just before each write, until the provider gives up and the resize is planned again."""
    group, bench, edits = cluster.add_group("workers"), cluster.enter_context(Bench(cluster)), iter(range(ATTEMPTS))
    kubeconfig = kubeconfig_through(bench.proxy, cluster.kubeconfig, cluster.plane, tmp_path)
    service = cluster.run_service(*QUICK, f"--cloud-config={kubeconfig}")

    def edit():
        cluster.capi.patch(group, {"metadata": {"labels": {"edit": str(next(edits))}}})

    with meanwhile(bench, edit, times=ATTEMPTS):
        cluster.add_pods("web", cpu=3)
        wait_for(lambda: cluster.running("web"))
    assert len(cluster.audit.requests(resource="machinedeployments/scale", code=409)) >= ATTEMPTS
    stays(lambda: group.history == [0, 1], 1)
    assert not any(one["cannot_grow"] for one in service.status()["groups"])
    assert service.metric("cluster_autoscaler_failed_scale_ups_total") == 0
