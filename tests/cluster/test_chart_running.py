"""The service as a pod runs it: with a Deployment's arguments and a ServiceAccount, ours or the upstream chart's."""

import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.model.pods import DELETION_COST
from tests import batch
from tests.deploy.chart import CHART, helm
from tests.deploy.queries import PANELS, RULES
from tests.rig import crd, deployment, stays, taint, wait_for
from tests.rig.container import add_upstream_account, in_pod
from tests.rig.tools import on_path

# Given as variables, so that the arguments stay exactly the Deployment's.
HURRY = {
    "NODETIDE_SCALE_DOWN_UNNEEDED_TIME": "1s",
    "NODETIDE_SCALE_DOWN_DELAY_AFTER_ADD": "1s",
    "NODETIDE_NODE_DELETE_DELAY_AFTER_TAINT": "200ms",
    "NODETIDE_UNREMOVABLE_NODE_RECHECK_TIMEOUT": "1s",
    "NODETIDE_SCAN_INTERVAL": "1s",
}
UPSTREAM_ARGS = [
    "--cloud-provider=clusterapi",
    "--namespace=kube-system",
    "--node-group-auto-discovery=clusterapi:clusterName=workload",
    "--logtostderr=true",
    "--stderrthreshold=info",
    "--v=4",
]


def scale_up_drain_and_scale_down(cluster, group):
    cluster.create(deployment("web", 2, cpu=3, pool=group.name))
    wait_for(lambda: len(cluster.running("web")) == 2)
    # Only one of these fits beside each pod of web, so one of them has to be evicted later.
    cluster.create(deployment("small", 2, cpu="600m", pool=group.name))
    wait_for(lambda: len(cluster.running("small")) == 2)
    cluster.admin.delete("Deployment", "web")
    wait_for(lambda: len(cluster.nodes(group.name)) == 1 and len(cluster.running("small")) == 2)
    wait_for(lambda: cluster.events("TriggeredScaleUp") and cluster.events("ScaleDown"))
    assert (group.history[-2:], max(group.history), group.pods_lost, group.unmarked_victims) == ([2, 1], 2, [], [])
    assert cluster.audit.requests(resource="pods/eviction", code=201)


def install_chart(cluster, tmp_path, **values):
    cluster.admin.create({"kind": "Namespace", "metadata": {"name": "scaling"}})
    helm(
        *("install", "nodetide", CHART, "--namespace=scaling", f"--kubeconfig={cluster.plane.kubeconfig()}"),
        replicas=0,  # The process below stands for the pod.
        **values,
    )
    cluster.set_roles()  # It returns once the authorizer has caught up.
    spec = cluster.admin.get("Deployment", "nodetide", "scaling")["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    fields = {"metadata.name": "nodetide-0", "metadata.namespace": "scaling"}
    env = {e["name"]: e.get("value") or fields[e["valueFrom"]["fieldRef"]["fieldPath"]] for e in container["env"]}
    service = in_pod(cluster, tmp_path, spec["serviceAccountName"], "scaling", container["args"], env | HURRY).start()
    return service, container


def test_the_installed_chart_scales_up_and_down_and_is_never_refused(cluster, tmp_path):
    workers = cluster.add_group("workers", capacity_from="template")
    service, container = install_chart(cluster, tmp_path)

    scale_up_drain_and_scale_down(cluster, workers)

    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert service.get(container[probe]["httpGet"]["path"]).status == 200
    assert service.terminate() == 0
    assert {request.user for request in cluster.audit.requests()} == {"system:serviceaccount:scaling:nodetide"}
    assert not cluster.audit.requests(code=403)
    assert "WARNING" not in service.log


def test_the_charts_role_is_enough_for_nominations(cluster, tmp_path):
    cluster.add_group("workers", startup_taint=taint("node.cilium.io/agent-not-ready"))
    service, _ = install_chart(cluster, tmp_path)
    cluster.create(deployment("large", 2, cpu=2.5, pool="workers"), deployment("small", 2, cpu=1, pool="workers"))

    wait_for(lambda: cluster.audit.requests(resource="pods/status", code=200))
    assert not cluster.audit.requests(code=403)
    assert not service.status()["problems"]


@pytest.mark.parametrize("is_permitted", [True, False])
def test_consolidate_sets_deletion_costs_with_steer_scale_in_and_is_quiet_without(cluster, tmp_path, is_permitted):
    cluster.add_group("workers", size=2)
    for number, one in enumerate(cluster.nodes()):
        cluster.create(deployment(f"web-{number}", 1, node=one["metadata"]["name"]))
    flags = {"consolidate": True, "scale-down-unneeded-time": "1h"}
    service, _ = install_chart(cluster, tmp_path, steerScaleIn=is_permitted, extraArgs=flags)

    if is_permitted:
        wait_for(lambda: any(DELETION_COST in one["metadata"].get("annotations", {}) for one in cluster.pods()))
    else:
        wait_for(lambda: cluster.audit.requests(resource="pods", code=403))
    loops = service.status()["loop"]["count"]
    wait_for(lambda: service.status()["loop"]["count"] > loops + 1)
    assert len(cluster.audit.requests(code=403)) == (0 if is_permitted else 1)
    assert not service.status()["problems"]
    assert "WARNING" not in service.log


def test_the_charts_batch_roles_are_enough_for_quota_requests_and_buffers(cluster, tmp_path):
    kueue = (
        crd(batch.KUEUE, kind, "v1beta2", namespaced=False) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor")
    )
    cluster.install_crd(
        *kueue, crd(batch.AUTOSCALING, "ProvisioningRequest", "v1"), crd(batch.AUTOSCALING, "CapacityBuffer", "v1beta1")
    )
    cluster.add_group("work")
    cluster.create(batch.flavor("work"), batch.queue("team", "50%", "work"), batch.template("big", cpu=3))
    cluster.create(batch.queue("all", "10%", "work", kind="Cohort"), batch.request("gang", {"big": 1}))
    cluster.create(deployment("web", 0), batch.buffer("spare", deployment="web", replicas=1))
    service, _ = install_chart(cluster, tmp_path, kueueQuota=True, provisioningRequests=True, capacityBuffers=True)

    def is_written(resource):
        return any(one.verb in ("patch", "update") for one in cluster.audit.requests(resource=resource, code=200))

    written = ("clusterqueues", "cohorts", "provisioningrequests/status", "capacitybuffers/status")
    wait_for(lambda: all(map(is_written, written)))
    assert not cluster.audit.requests(code=403)
    assert not service.status()["problems"]


def test_upstreams_roles_and_arguments_are_enough_and_a_restart_keeps_the_state(cluster, tmp_path):
    workers, scarce = cluster.add_group("workers"), cluster.add_group("scarce", out_of_stock=True)
    user = add_upstream_account(cluster, "cluster-autoscaler")
    service = in_pod(cluster, tmp_path, "cluster-autoscaler", "kube-system", UPSTREAM_ARGS, HURRY).start()

    def backs_off():
        return any((group["id"], group["state"]) == (scarce.id, "backoff") for group in service.status()["groups"])

    scale_up_drain_and_scale_down(cluster, workers)
    assert len(re.findall("no permission to list and watch clusters", service.log)) == 1
    assert (len(service.status()["problems"]) > 0, service.metric("nodetide_problems")) == (True, 0)
    cluster.add_pods("unlucky", pool="scarce")
    wait_for(lambda: backs_off() and scarce.history == [0, 1, 0])
    assert service.terminate() == 0

    service.start()
    wait_for(backs_off)
    stays(lambda: scarce.history == [0, 1, 0])
    assert {request.user for request in cluster.audit.requests()} == {user}
    refused = {request.resource for request in cluster.audit.requests(code=403)}
    optional = {"clusters", "resourceclaimtemplates"}
    assert {resource for resource in refused if not resource.endswith("machinetemplates")} == optional


def metrics_after_a_scale_up(cluster, *flags):
    cluster.add_group("workers")
    service = cluster.run_service(*flags)
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: cluster.running("web"))
    return service.get("/metrics").data.decode()


def test_every_dashboard_and_alert_query_names_metrics_that_the_service_has(cluster):
    families = list(text_string_to_metric_families(metrics_after_a_scale_up(cluster)))
    # A counter with labels has no sample until it has counted something.
    served = {sample.name for family in families for sample in family.samples}
    served |= {family.name + "_total" * (family.type == "counter") for family in families}
    for query in (*RULES.values(), *(target["expr"] for panel in PANELS for target in panel["targets"])):
        bare = re.sub(r"\{.*?\}|\[.*?\]|\b(by|without|on|ignoring|group_left) ?\(.*?\)|\w+ ?\(", " ", query)
        named = {name.removeprefix("dry_run_") for name in re.findall(r"\b[a-z]+_\w+", bare)}
        assert named and named <= served, query


def test_promtool_objects_only_to_names_that_are_upstreams(cluster):
    promtool = on_path("promtool")
    text = metrics_after_a_scale_up(cluster, "--emit-per-nodegroup-metrics")
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    inherited = r'cluster_autoscaler_\w+_count .* should (not have "_count"|have "_total") suffix'
    assert [line for line in done.stderr.splitlines() if not re.fullmatch(inherited, line)] == []
    assert done.returncode in (0, 3), "1 means that it could not parse them"
