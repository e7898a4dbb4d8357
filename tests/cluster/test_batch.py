"""Kueue's quota, ProvisioningRequests and CapacityBuffers, with the real API server and scheduler."""

import socket
import time

import pytest

from api.sandbox.admin import AdminError
from autoscaler.actions.patches import call_for
from tests.batch import (
    AUTOSCALING,
    CONSUMES,
    KUEUE,
    BatchWorld,
    buffer,
    conditions_of,
    flavor,
    queue,
    quotas_of,
    request,
    reservation,
    resource_group,
    resource_quota,
    template,
)
from tests.rig import CAPI, LONG_HOLD, crd, daemon_set, deployment, job, overshoot, rule, stays, wait_for
from tests.rig.builders import condition

QUOTA = "--kueue-quota"
REQUESTS = "--enable-provisioning-requests"
BUFFERS = ("--capacity-buffer-controller-enabled", "--capacity-buffer-pod-injection-enabled")
ALONE = "--leader-elect=false"
QUICK = ("--scan-interval=300ms", "--node-delete-delay-after-taint=0s")
EVENTS_ONLY = "--scan-interval=5m"


def install_kueue(cluster, version="v1beta2", verbs="list watch patch"):
    kinds = ("ClusterQueue", "Cohort", "ResourceFlavor")
    cluster.install_crd(*(crd(KUEUE, kind, version, namespaced=False) for kind in kinds))
    cluster.grant(rule(KUEUE, "clusterqueues cohorts resourceflavors", verbs))


def install_autoscaling(cluster):
    cluster.install_crd(crd(AUTOSCALING, "ProvisioningRequest", "v1"), crd(AUTOSCALING, "CapacityBuffer", "v1beta1"))
    cluster.grant(
        rule(AUTOSCALING, "provisioningrequests capacitybuffers", "list watch"),
        rule(AUTOSCALING, "provisioningrequests/status capacitybuffers/status", "update"),
        rule("", "podtemplates", "list watch"),
        rule("apps", "deployments", "list watch"),
    )


def set_max(cluster, group, most):
    annotations = {f"{CAPI}/cluster-api-autoscaler-node-group-max-size": str(most)}
    cluster.capi.patch(group, {"metadata": {"annotations": annotations}})


def cpu(cluster, name="team", kind="ClusterQueue", field="nominalQuota"):
    return quotas_of(cluster.admin.get(kind, name), "cpu", field)["work"]


def provisioned(cluster, name, holds):
    return conditions_of(cluster.admin.get("ProvisioningRequest", name)).get(f"Provisioned={holds}")


def told(cluster, reason):
    return sorted(event["involvedObject"]["name"] for event in cluster.events(reason))


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_the_quota_follows_a_group_from_zero_nodes(cluster, version):
    install_kueue(cluster, version)
    work = cluster.add_group("work", cpu=8, max=10)
    cluster.create(daemon_set("agent", cpu=1), flavor("work", version), queue("team", "50%", "work", version=version))
    cluster.create(queue("all", "10%", "work", kind="Cohort", version=version))
    cluster.create(queue("by-hand", None, "work", version=version))
    service = cluster.run_service(QUOTA, ALONE, EVENTS_ONLY)
    wait_for(lambda: (cpu(cluster), cpu(cluster, "all", "Cohort")) == ("35", "7"))
    set_max(cluster, work, 20)
    wait_for(lambda: (cpu(cluster), cpu(cluster, "all", "Cohort")) == ("70", "14"))
    cluster.admin.delete("DaemonSet", "agent")
    wait_for(lambda: cpu(cluster) == "80")
    assert len(cluster.audit.requests(verb="patch", resource="clusterqueues")) == 3

    # A loop reports after it has handed out its writes.
    wait_for(lambda: service.status()["quota"]["queues"][0]["flavors"][0]["resources"][0]["quota"] == "160")
    shown = service.status()["quota"]
    by_hand = shown["queues"][0]
    (figure,) = by_hand["flavors"][0]["resources"]
    assert (by_hand["name"], by_hand["managed"], figure["quota"], figure["nominal"]) == ("by-hand", False, "160", "1")
    assert shown["supplies"][by_hand["flavors"][0]["supply"]]["groups"] == [work.id]
    assert (shown["groups"][0]["nodes"], shown["groups"][0]["allocatable"]["cpu"]) == (20, "8")


def test_a_job_as_large_as_the_whole_quota_is_scheduled_in_full(cluster):
    install_kueue(cluster)
    work = cluster.add_group("work", cpu=8, max=4)
    cluster.create(daemon_set("agent", cpu=1), flavor("work"), queue("team", "100%", "work"))
    cluster.run_service(QUOTA, ALONE)
    wait_for(lambda: cpu(cluster) != "1")
    count = int(int(cpu(cluster)) / 3.5)
    cluster.create(job("train", count, cpu="3500m", pool="work"))
    wait_for(lambda: len(cluster.running("train")) == count and len(cluster.running("agent")) == 4)
    assert (count, work.replicas) == (8, 4)


def test_200_queues_become_current_and_then_cost_no_requests(cluster):
    install_kueue(cluster)
    install_autoscaling(cluster)
    names = [f"pool-{number}" for number in range(8)]
    for name in names:
        cluster.add_group(name, cpu=20, max=10)
    queues = (queue(f"team-{number}", "0.5%", resource_group(names, ["cpu", "memory"], "0")) for number in range(200))
    cluster.create(*map(flavor, names), *queues, template("none"), buffer("spare", "none", replicas=0))
    service = cluster.run_service(QUOTA, REQUESTS, *BUFFERS, ALONE, *QUICK, "--write-status-configmap=false")
    wait_for(lambda: len(cluster.audit.requests(verb="patch", code=200)) == 200, step=0.5)
    assert all(quotas_of(one) == dict.fromkeys(names, "1") for one in cluster.admin.items("ClusterQueue"))
    service.wait_for_loops(5)
    since = time.time()
    cluster.admin.patch("ClusterQueue", "team-0", {"status": {"pendingWorkloads": 3}}, subresource="status")
    service.wait_for_loops(6)
    assert [request for request in cluster.audit.requests(since) if not request.is_probe] == []
    assert len(cluster.audit.requests(verb="patch")) == 200


def test_quota_writes_pay_the_limiter_keep_other_edits_and_respect_reservations(cluster):
    install_kueue(cluster)
    work = cluster.add_group("work", cpu=8, max=10)
    lending = resource_group(["work"], nominal="100", lendingLimit="60", borrowingLimit="5")
    cluster.create(flavor("work"), queue("team", "50%", lending, cohortName="all"))
    cluster.admin.patch("ClusterQueue", "team", reservation("work", 55, 5), subresource="status")
    cluster.create(*(queue(f"small-{number}", "1%", "work") for number in range(40)))
    cluster.run_service(QUOTA, ALONE, EVENTS_ONLY, "--kube-api-qps=30", "--kube-api-burst=3", constants=LONG_HOLD)
    for weight in range(20):
        cluster.admin.patch("ClusterQueue", "team", {"spec": {"fairSharing": {"weight": weight}}})
    wait_for(lambda: (cpu(cluster), cpu(cluster, field="lendingLimit")) == ("50", "50"))
    set_max(cluster, work, 5)
    cluster.admin.patch("ClusterQueue", "team", reservation("work", 0), subresource="status")
    wait_for(
        lambda: (cpu(cluster), cpu(cluster, field="lendingLimit"), cpu(cluster, "small-9")) == ("20", "20", "400m")
    )
    assert cluster.admin.get("ClusterQueue", "team")["spec"]["fairSharing"] == {"weight": 19}
    assert cpu(cluster, field="borrowingLimit") == "5"
    assert overshoot(cluster.audit.requests(), 30, 3, jitter=0.5) == 0


def test_the_server_refuses_a_patch_that_was_planned_before_an_edit_that_matters(cluster):
    install_kueue(cluster)
    edits = [
        ({"spec": {"resourceGroups": [resource_group(["other", "work"])]}}, ""),
        ({"metadata": {"annotations": {"nodetide.io/quota-share": None}}}, ""),
        (reservation("work", 90), "status"),
    ]
    for number, (edit, subresource) in enumerate(edits):
        world, name = BatchWorld(), f"team-{number}"
        world.group("work")
        world.add(flavor("work"))
        # Unlike the test world's own `add`, this keeps the server's versions.
        super(BatchWorld, world).add(cluster.create(queue(name, "50%", resource_group(["work"], nominal="100"))))
        call = call_for(*world.plan().plan.writes)
        edited = cluster.admin.patch("ClusterQueue", name, edit, subresource=subresource)
        with pytest.raises(AdminError):
            cluster.admin.call(call.method, call.path, call.body, {"Content-Type": call.content_type})
        assert cluster.admin.get("ClusterQueue", name) == edited


def test_refused_writes_bad_shares_and_a_reverting_tool_are_reported(cluster):
    install_kueue(cluster, verbs="list watch")
    cluster.add_group("work", cpu=8)
    memory = resource_group(["work"], ["memory"])
    cluster.create(flavor("work"), queue("team", "50%", "work"), queue("typo", "half", "work"))
    cluster.create(queue("one", "60%", memory), queue("two", "60%", memory))
    service = cluster.run_service(QUOTA, ALONE)
    wait_for(lambda: any("cannot write its quota" in one["message"] for one in service.status()["problems"]))
    cluster.grant(rule(KUEUE, "clusterqueues", "patch"))
    for _ in range(3):
        wait_for(lambda: cpu(cluster) == "40")
        cluster.admin.patch("ClusterQueue", "team", {"spec": queue("team", "50%", "work")["spec"]})
    reasons = ("QuotaReverted", "QuotaAnnotationInvalid", "QuotaOvershared")
    wait_for(lambda: [told(cluster, reason) for reason in reasons] == [["team"], ["typo"], ["one", "two"]])
    assert [one.name for one in cluster.audit.requests(verb="patch", code=200)] == ["team"] * 3
    assert sum("left alone" in problem["message"] for problem in service.status()["problems"]) == 4


def test_pods_get_nodes_while_the_batch_kinds_are_missing_refused_or_failing(cluster):
    broken = crd(KUEUE, "ClusterQueue", "v1beta1", "v1beta2", namespaced=False)
    cluster.install_crd(broken)
    cluster.grant(rule(KUEUE, "clusterqueues"))
    cluster.create(queue("team", "50%", "work", version="v1beta1"))
    # As while Kueue is down: its conversion webhook has an address, but nothing listens there.
    silent = cluster.enter_context(socket.socket())
    silent.bind(("127.0.0.1", 0))
    address = {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"}
    webhook = {"clientConfig": address, "conversionReviewVersions": ["v1"]}
    conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    cluster.admin.patch("CustomResourceDefinition", broken["metadata"]["name"], conversion)
    cluster.add_group("work")
    service = cluster.run_service(QUOTA, REQUESTS, *BUFFERS, ALONE)
    cluster.add_pods("web", cpu=3)
    wait_for(lambda: cluster.running("web"))
    wait_for(lambda: any("cannot read clusterqueues" in one["message"] for one in service.status()["problems"]))
    assert service.ready()


def test_a_dry_run_shows_figures_and_writes_nothing(cluster):
    install_kueue(cluster)
    install_autoscaling(cluster)
    cluster.add_group("work")
    cluster.create(flavor("work"), queue("team", "50%", "work"), queue("typo", "half", "work"), template("big", cpu=3))
    cluster.create(request("gang", {"big": 2}), buffer("spare", "big", replicas=1))
    service = cluster.run_service(QUOTA, REQUESTS, *BUFFERS, *QUICK, "--dry-run")
    wait_for(lambda: "from 0 to 3" in service.log)
    service.wait_for_loops(4)
    assert service.status()["quota"]["queues"][0]["flavors"][0]["resources"][0]["quota"] == "20"
    assert {one.verb for one in cluster.audit.requests()} <= {"get", "list", "watch"}


def test_gangs_get_all_their_nodes_or_none_also_across_a_crash(cluster):
    install_autoscaling(cluster)
    quick, slow = cluster.add_group("quick", max=5), cluster.add_group("slow", max=5, boot_seconds=5)
    cluster.create(template("quick", cpu=3, pool="quick"), template("slow", cpu=3, pool="slow"))
    cluster.create(request("excess", {"quick": 1, "slow": 6}), request("gang", {"quick": 3, "slow": 2}))
    cluster.create(request("second", {"quick": 1}))
    service = cluster.run_service(REQUESTS, ALONE, EVENTS_ONLY)
    wait_for(lambda: provisioned(cluster, "gang", False) and provisioned(cluster, "excess", False) and slow.replicas)
    service.restart()
    wait_for(lambda: provisioned(cluster, "gang", True))
    assert (len(cluster.nodes("quick")), len(cluster.nodes("slow"))) == (4, 2)
    wait_for(lambda: provisioned(cluster, "second", True))
    assert provisioned(cluster, "excess", False) == "CapacityIsNotFound"

    for pool, count in (("quick", 3), ("slow", 2)):
        cluster.add_pods("train", count, cpu=3, pool=pool, annotations={CONSUMES: "gang"})
    wait_for(lambda: len(cluster.running("train")) == 5)
    service.restart()
    wait_for(lambda: "BookingExpired=True" in conditions_of(cluster.admin.get("ProvisioningRequest", "gang")))
    assert (quick.history, slow.history) == ([0, 4], [0, 2])


def test_a_gang_that_fails_in_one_group_is_withdrawn_from_all(cluster):
    install_autoscaling(cluster)
    joined, booting = cluster.add_group("joined"), cluster.add_group("booting", never_joins=True)
    scarce = cluster.add_group("scarce", out_of_stock=True, boot_seconds=2)
    groups = joined, booting, scarce
    cluster.create(*(template(group.name, cpu=3, pool=group.name) for group in groups))
    cluster.run_service(REQUESTS, ALONE, *QUICK)
    cluster.create(request("gang", {group.name: 2 for group in groups}))
    wait_for(lambda: all(max(group.history) == 2 and group.replicas == 0 for group in groups))
    wait_for(lambda: provisioned(cluster, "gang", False) == "CapacityIsNotFound")
    assert not joined.unmarked_victims


def test_a_buffer_refills_behind_real_pods_and_its_nodes_stay_until_it_is_deleted(cluster):
    install_autoscaling(cluster)
    work = cluster.add_group("work")
    cluster.create(deployment("web", 0, cpu=3), buffer("spare", deployment="web", replicas=2))
    impatient = ("--scale-down-unneeded-time=500ms", "--scale-down-delay-after-add=0s")
    cluster.run_service(*BUFFERS, ALONE, *QUICK, *impatient)
    wait_for(lambda: len(cluster.nodes()) == 2)
    assert not cluster.pods()
    wait_for(lambda: cluster.admin.get("CapacityBuffer", "spare").get("status", {}).get("replicas") == 2)
    cluster.admin.patch("Deployment", "web", {"spec": {"replicas": 1}})
    wait_for(lambda: cluster.running("web") and len(cluster.nodes()) == 3)
    stays(lambda: work.history == [0, 2, 3], 3)
    assert len(cluster.audit.requests(resource="capacitybuffers/status")) == 1
    cluster.admin.delete("CapacityBuffer", "spare")
    wait_for(lambda: work.replicas == 1)
    assert not work.pods_lost


def test_a_buffer_follows_the_resource_quota_of_its_namespace(cluster):
    install_autoscaling(cluster)
    cluster.grant(rule("", "resourcequotas", "list watch"))
    work = cluster.add_group("work")
    (hog,) = cluster.add_pods("hog", cpu=6, pool="elsewhere")
    cluster.create(template("chunk", cpu=3), buffer("spare", "chunk", replicas=5), resource_quota("team", {"cpu": "7"}))
    wait_for(lambda: cluster.admin.get("ResourceQuota", "team")["status"].get("used") == {"cpu": "6"})
    cluster.run_service(*BUFFERS, ALONE, *QUICK)
    wait_for(lambda: "LimitedByQuotas=True" in conditions_of(cluster.admin.get("CapacityBuffer", "spare")))
    assert cluster.admin.get("CapacityBuffer", "spare")["status"]["replicas"] == 0
    cluster.admin.delete("Pod", hog)
    wait_for(lambda: work.history == [0, 2])
    cluster.admin.delete("ResourceQuota", "team")
    wait_for(lambda: work.history == [0, 2, 5])


@pytest.mark.parametrize("allowed", [True, False])
def test_a_request_that_ended_long_ago_is_deleted_and_a_refusal_is_not_repeated(cluster, allowed):
    install_autoscaling(cluster)
    if allowed:
        cluster.grant(rule(AUTOSCALING, "provisioningrequests", "delete"))
    for name, days in (("old", 8), ("recent", 6)):
        cluster.create(request(name, {"gone": 1}))
        status = {"conditions": [condition("Failed", True, age=days * 86400)]}
        cluster.admin.patch("ProvisioningRequest", name, {"status": status}, subresource="status")
    cluster.run_service(REQUESTS, ALONE, *QUICK)

    def tried_once():
        return len(cluster.audit.requests(resource="provisioningrequests", verb="delete")) == 1

    wait_for(tried_once)
    stays(tried_once, 2)
    assert [bool(cluster.admin.find("ProvisioningRequest", name)) for name in ("old", "recent")] == [not allowed, True]
