"""Replicas come and go, servers go away and CPU runs short. One replica acts, and nothing is lost or done twice."""

import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.autoscaler.client.servers import Proxy, kubeconfig_through
from tests.rig import DELETE_MARK, LONG_HOLD, OTHER_USER, SLOW_HANDOVER, USER, overshoot, stays, taint, wait_for
from tests.rig.container import add_upstream_account, cpu_limit
from tests.rig.service import COMMAND, clean_environment

LEASE = "cluster-autoscaler"
SHORT_LEASE = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
)
EAGER_REMOVAL = (
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0",
    "--node-delete-delay-after-taint=200ms",
    "--unremovable-node-recheck-timeout=1s",
    "--scan-interval=1s",
)


def lease_of(cluster):
    return cluster.admin.get("Lease", LEASE, "kube-system")["spec"]


def leads(service):
    status = service.status()
    return status["leading"] and status["loop"]["count"] > 0


def two_replicas(cluster, *flags):
    leader = cluster.run_service(*flags)
    wait_for(lambda: leads(leader))
    return leader, cluster.run_service(*flags, user=OTHER_USER)


def writes(audit, **wanted):
    return [one for one in audit.requests(**wanted) if one.verb not in ("get", "list", "watch")]


def renew_as_upstream(cluster, seconds):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "cluster-autoscaler-5d8f-x2x7k", "leaseDurationSeconds": seconds, "renewTime": now}
    lease = {"kind": "Lease", "metadata": {"name": LEASE, "namespace": "kube-system"}, "spec": spec}
    if cluster.admin.find("Lease", LEASE, "kube-system"):
        return cluster.admin.patch("Lease", LEASE, {"spec": spec}, "kube-system")
    return cluster.admin.create(lease | {"spec": spec | {"acquireTime": now, "leaseTransitions": 7}})


@pytest.mark.parametrize(
    ("end", "flags"),
    # The long Lease cannot run out during the test, so it has to be handed over.
    [("terminate", ["--leader-elect-lease-duration=10m"]), ("kill", SHORT_LEASE)],
    ids=["SIGTERM", "SIGKILL"],
)
def test_a_leader_that_ends_during_a_scale_up_loses_nothing_and_nothing_is_bought_twice(
    cluster, end, flags, record_property
):
    groups = [cluster.add_group(f"pool-{index}", boot_seconds=6) for index in range(6)]
    # The limit stretches the scale-up, so that the end comes when some groups are raised and others are not.
    leader = cluster.service("--cluster-api-qps=3", "--cluster-api-burst=1", *flags, constants=SLOW_HANDOVER).start()
    wait_for(lambda: leads(leader))
    standby = cluster.run_service(*flags, user=OTHER_USER)
    for group in groups:
        cluster.add_pods(group.name, 2, cpu=3, pool=group.name)
    wait_for(lambda: any(group.replicas for group in groups), step=0.01)

    ended = time.time()
    getattr(leader, end)()
    wait_for(lambda: leads(standby))
    record_property("seconds_to_take_over", time.time() - ended)

    wait_for(lambda: len(cluster.running()) == 12)
    assert [(max(group.history), group.replicas) for group in groups] == [(2, 2)] * 6
    assert leader.wait() == (0 if end == "terminate" else -9)
    assert not cluster.audit.requests(ended, user=OTHER_USER, verb="list"), "a standby is warm"


def test_a_standby_writes_nothing_and_names_the_leader(cluster, tmp_path):
    cluster.add_group("workers")
    _, standby = two_replicas(cluster)
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: cluster.running("web") and standby.status()["leader"])
    command = [COMMAND, "status", f"--url={standby.url}"]
    shown = subprocess.run(command, env=clean_environment(tmp_path), capture_output=True, text=True, check=True).stdout
    assert f"{lease_of(cluster)['holderIdentity']}; this replica is a standby" in shown
    assert all(cache["synced"] for cache in standby.status()["caches"])
    assert not writes(cluster.audit, user=OTHER_USER)


def test_nothing_is_done_while_upstream_renews_the_lease(cluster):
    workers = cluster.add_group("workers")
    cluster.add_pods("web", pool="workers")
    renew_as_upstream(cluster, 600)
    service = cluster.run_service("--leader-elect-retry-period=500ms")
    stays(lambda: renew_as_upstream(cluster, 10) and not writes(cluster.audit), 11)
    assert service.status()["leader"] == "cluster-autoscaler-5d8f-x2x7k"

    renew_as_upstream(cluster, 1)
    wait_for(lambda: workers.replicas == 1)
    assert lease_of(cluster)["leaseTransitions"] == 8


def test_a_leader_cut_off_from_the_lease_stops_writing_where_it_still_could(split_cluster, tmp_path):
    cluster = split_cluster
    workers = cluster.add_group("workers")
    with Proxy(cluster.kubeconfig) as proxy:
        kubeconfig = kubeconfig_through(proxy, cluster.kubeconfig, cluster.plane, tmp_path)
        leader = cluster.run_service(f"--kubeconfig={kubeconfig}", *SHORT_LEASE)
        wait_for(lambda: leads(leader))
        # Its open watches go on, so it still sees the pods; and it still reaches the management cluster.
        proxy.respond = lambda _: proxy.closed.wait()
        wait_for(lambda: not leader.status()["leading"])
        cluster.add_pods("web", pool="workers")
        wait_for(lambda: cluster.unschedulable("web"))
        stays(lambda: workers.replicas == 0)
        assert leader.get("/health-check").status == 200

        cluster.run_service(*SHORT_LEASE, user=OTHER_USER)
        wait_for(lambda: cluster.running("web"))
        assert not writes(cluster.management_audit, user=USER)


def test_the_lease_and_the_health_check_hold_while_the_management_cluster_is_away(split_cluster, tmp_path):
    cluster = split_cluster
    workers = cluster.add_group("workers")
    with Proxy(cluster.management_kubeconfig) as proxy:
        kubeconfig = kubeconfig_through(proxy, cluster.management_kubeconfig, cluster.management_plane, tmp_path)
        service = cluster.run_service(
            f"--cloud-config={kubeconfig}",
            "--leader-elect-retry-period=500ms",
            "--scan-interval=1s",
            "--max-failing-time=10s",
        )
        wait_for(lambda: leads(service))
        proxy.respond = lambda _: None
        proxy.cut_watches()
        cluster.add_pods("web", pool="workers")
        wait_for(lambda: proxy.url.removeprefix("http://") in service.status()["not_ready"])
        # Longer than the renew deadline and the failing time.
        stays(lambda: service.status()["leading"] and service.get("/health-check").status == 200, 11)
        assert all(cache["age_seconds"] is not None for cache in service.status()["caches"])

        proxy.respond = proxy.forward
        wait_for(lambda: cluster.running("web") and service.ready())
        assert workers.history == [0, 1]
        assert "no longer leading" not in service.log


def test_the_lease_and_the_probes_hold_on_a_tenth_of_a_core(cluster, record_property):
    groups = [cluster.add_group(f"pool-{index}") for index in range(5)]
    service, waits = cluster.run_service(), []
    wait_for(lambda: leads(service))

    def well():
        began = time.monotonic()
        assert service.get("/health-check").status == 200
        waits.append(time.monotonic() - began)
        return service.ready() and service.status()["leading"]

    with cpu_limit(service, 0.1):
        for group in groups:
            cluster.add_pods(group.name, 40, cpu="200m", pool=group.name)
        stays(well, 11, step=0.5)  # Longer than the renew deadline.
        wait_for(lambda: well() and len(cluster.running()) == 200, step=0.5)
    record_property("slowest_probe_seconds", max(waits))
    assert [group.replicas for group in groups] == [2] * 5
    assert "no longer leading" not in service.log


def test_a_burst_of_removals_and_events_costs_neither_the_lease_nor_a_scale_up(cluster, record_property):
    spare, workers = cluster.add_group("spare", 100, max=100), cluster.add_group("workers")
    flags = ("--kube-api-qps=5", *EAGER_REMOVAL)
    replicas = [cluster.service(*flags, user=user, constants=LONG_HOLD) for user in (USER, OTHER_USER)]
    replicas[0].start(wait=False)
    wait_for(lambda: cluster.admin.find("Lease", LEASE, "kube-system"))
    replicas[1].start(wait=False)
    cluster.add_pods("giant", 500, cpu=64)
    wait_for(lambda: len(cluster.unschedulable("giant")) == 500, 120, step=1)
    wait_for(lambda: all(service.ready() for service in replicas))
    holder, waits = lease_of(cluster)["holderIdentity"], []

    def well():
        for service in replicas:
            began = time.monotonic()
            assert service.get("/health-check").status == 200
            waits.append(time.monotonic() - began)
        assert lease_of(cluster)["holderIdentity"] == holder
        return True

    began = time.monotonic()
    wait_for(lambda: well() and spare.victims, step=0.3)
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: well() and workers.replicas == 1, 120, step=0.3)
    assert spare.replicas > 0 and len(cluster.events("NotTriggerScaleUp")) < 500, "it did not wait for the rest"
    stays(well, 11 - (time.monotonic() - began), step=0.3)  # Longer than the renew deadline, in all.
    record_property("slowest_probe_seconds", max(waits))
    assert "no longer leading" not in replicas[0].log
    assert overshoot(cluster.audit.requests(user=USER), 5, 10, jitter=0.05) == 0


def test_a_rotated_kubeconfig_is_picked_up_and_no_node_goes_while_the_old_one_is_refused(split_cluster, tmp_path):
    cluster, kubeconfig = split_cluster, tmp_path / "kubeconfig"
    spare, workers = cluster.add_group("emptying", 1), cluster.add_group("workers")
    (tenant,) = cluster.add_pods("tenant", cpu=3, node=cluster.nodes("emptying")[0]["metadata"]["name"])
    wait_for(lambda: cluster.running("tenant"))
    for account in ("old", "new"):
        add_upstream_account(cluster, account)
    kubeconfig.write_text(cluster.plane.service_account_kubeconfig("old", "kube-system").read_text())
    service = cluster.run_service(f"--kubeconfig={kubeconfig}", *EAGER_REMOVAL)

    cluster.admin.delete("ServiceAccount", "old", "kube-system")
    wait_for(lambda: service.metric("rest_client_requests_total", code="401"), step=0.3)
    assert cluster.running("tenant") and spare.history == [1]
    cluster.admin.delete("Pod", tenant)
    stays(lambda: not writes(cluster.management_audit), 3)

    kubeconfig.write_text(cluster.plane.service_account_kubeconfig("new", "kube-system").read_text())
    cluster.add_pods("web", cpu=3, pool="workers")
    wait_for(lambda: cluster.running("web"))
    assert (workers.history, spare.unmarked_victims, service.running) == ([0, 1], [], True)


def test_beside_another_autoscaler_it_touches_none_of_the_others_things(cluster):
    ours = cluster.add_group("ours", 1, object_labels={"autoscaler": "nodetide"})
    theirs = cluster.add_group("theirs", 3, object_labels={"autoscaler": "upstream"})
    # The other is in the middle of its work: one node is a candidate, one is being removed, one is merely empty.
    candidate, leaving, _ = (node["metadata"]["name"] for node in cluster.nodes("theirs"))
    soft = taint("DeletionCandidateOfClusterAutoscaler", "1", "PreferNoSchedule")
    cluster.admin.patch("Node", candidate, {"spec": {"taints": [soft]}})
    hard = taint("ToBeDeletedByClusterAutoscaler", "1")
    cluster.admin.patch("Node", leaving, {"spec": {"taints": [hard], "unschedulable": True}})
    cluster.management.patch("Machine", leaving, {"metadata": {"annotations": {DELETE_MARK: "yes"}}})
    renew_as_upstream(cluster, 600)
    cluster.set_roles(lease="nodetide", status_config_map="nodetide-status")
    service = cluster.run_service(
        "--node-group-auto-discovery=clusterapi:autoscaler=nodetide",
        "--leader-elect-resource-name=nodetide",
        "--status-config-map-name=nodetide-status",
        *EAGER_REMOVAL,
    )

    wait_for(lambda: ours.replicas == 0)
    cluster.add_pods("for-them", 4, cpu=3, pool="theirs")
    cluster.add_pods("for-us", cpu=3, pool="ours")
    wait_for(lambda: cluster.running("for-us"))
    assert service.terminate() == 0
    written = {one.name for one in writes(cluster.audit) if one.resource != "events"} - {""}
    assert {name for name in written if not name.startswith("ours")} == {"nodetide", "nodetide-status"}
    assert theirs.history == [3]
