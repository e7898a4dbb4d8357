import subprocess
import tomllib
from itertools import product

import pytest
import yaml

from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.settings import Settings
from providers.stub.state_configmap import NAME as STUB_LEDGER
from tests.deploy.chart import CHART, DEPLOY, HelmError, only, pod_spec, render, settings_of
from tests.rig import tool

FEATURES = {"kueueQuota": True, "provisioningRequests": True, "capacityBuffers": True, "steerScaleIn": True}


def grants(objects):
    """Each as (verb, resource, name, namespace), with None for any name or namespace."""
    return {
        grant
        for role in objects
        for rule in role.get("rules", ())
        for grant in product(
            rule["verbs"], rule["resources"], rule.get("resourceNames", [None]), [role["metadata"].get("namespace")]
        )
    }


def writes(objects):
    return {" ".join(filter(None, grant)) for grant in grants(objects) if grant[0] not in ("get", "list", "watch")}


def test_the_charts_defaults_are_the_services():
    assert settings_of(render()) == Settings()


def test_values_become_flags():
    objects = render(
        kubeAPI={"qps": "2.5", "burst": 4},
        clusterAPI={"qps": 0, "burst": 3},
        autoDiscovery=["clusterapi:clusterName=a,team=b", "clusterapi:namespace=c"],
        extraArgs={"max-nodes-total": 2_000_000, "startup-taint": ["a", "b: #c"], "scale_down_enabled": False, "v": 0},
        port=9000,
        nominatePods=False,
        **FEATURES,
    )
    assert settings_of(objects) == Settings(
        kube_api_qps=2.5,
        kube_api_burst=4,
        cluster_api_qps=0,
        cluster_api_burst=3,
        node_group_auto_discovery=("clusterapi:clusterName=a,team=b", "clusterapi:namespace=c"),
        max_nodes_total=2_000_000,
        startup_taint=("a", "b: #c"),
        scale_down_enabled=False,
        address=":9000",
        nominate_pods=False,
        steer_scale_in=True,
        kueue_quota=True,
        enable_provisioning_requests=True,
        capacity_buffer_controller_enabled=True,
        capacity_buffer_pod_injection_enabled=True,
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "image.repository is required"),
        ({"dryrun": True}, "dryrun"),
        ({"kubeAPI": {"qps": "fast"}}, "qps"),
        ({"extraArgs": {"dry_run": True}}, "extraArgs.dry-run: this flag has a value of its own"),
        ({"extraArgs": {"steer-scale-in": True}}, "extraArgs.steer-scale-in: this flag has a value of its own"),
        ({"extraArgs": {"leader-elect": False}}, "set replicas to 1"),
        ({"cloudConfig": "a", "managementKubeconfig": {"secret": "b"}}, "give one"),
    ],
)
def test_values_that_cannot_work_are_refused(values, message):
    with pytest.raises(HelmError, match=message):
        render(**values)


def test_by_default_it_may_write_only_what_scaling_needs():
    assert writes(render()) == {
        "update nodes",
        "create events",
        "create pods/eviction",
        "patch pods/status",
        "create configmaps kube-system",
        "update configmaps cluster-autoscaler-status kube-system",
        "create leases kube-system",
        "update leases cluster-autoscaler kube-system",
        "update machines",
        "update machinedeployments/scale",
        "update machinesets/scale",
        "update machinepools/scale",
    }


@pytest.mark.parametrize("name", [Settings.status_config_map_name, PRIORITY_CONFIG_MAP])
def test_it_may_read_each_config_map_that_gets_events(name):
    assert ("get", "configmaps", name, "kube-system") in grants(render())


@pytest.mark.parametrize(
    ("values", "added"),
    [
        ({"kueueQuota": True}, {"patch clusterqueues", "patch cohorts"}),
        ({"provisioningRequests": True}, {"update provisioningrequests/status", "delete provisioningrequests"}),
        ({"capacityBuffers": True}, {"update capacitybuffers/status"}),
        (
            {"cloudProvider": "stub"},
            {
                "create nodes",
                "create resourceslices",
                "delete nodes",
                "patch nodes/status",
                f"update configmaps {STUB_LEDGER} kube-system",
            },
        ),
        ({"steerScaleIn": True}, {"patch pods"}),
        ({"extraArgs": {"consolidate": True}}, set()),
        ({"cloudProvider": "aws"}, set()),
        (
            {"leaseName": "ours", "statusConfigMapName": "our-status"},
            {"update leases ours kube-system", "update configmaps our-status kube-system"},
        ),
    ],
)
def test_a_feature_brings_its_own_permissions(values, added):
    assert writes(render(**values)) - writes(render()) == added


def test_without_nominations_it_may_not_write_a_pods_status():
    assert writes(render()) - writes(render(nominatePods=False)) == {"patch pods/status"}


@pytest.mark.parametrize("provider", ["clusterapi", "stub"])
def test_a_dry_run_is_one_replica_that_may_write_nothing(provider):
    objects = render(dryRun=True, cloudProvider=provider, **FEATURES)
    assert grants(objects) and not writes(objects)
    assert settings_of(objects).dry_run
    assert only(objects, "Deployment")["spec"]["replicas"] == 1
    assert "priorityClassName" not in pod_spec(objects)


def test_cluster_api_permissions_can_be_kept_to_namespaces():
    found = grants(render(clusterAPI={"namespaces": ["a", "b"]}))
    assert {namespace for _, resource, _, namespace in found if resource in ("machines", "*")} == {"a", "b"}


@pytest.mark.parametrize(
    ("value", "field", "granted"),
    [("managementKubeconfig", "cloud_config", "nodes"), ("workloadKubeconfig", "kubeconfig", "machines")],
)
def test_a_kubeconfig_is_mounted_where_its_flag_points_and_replaces_the_local_permissions(value, field, granted):
    objects = render(**{value: {"secret": "other"}})
    spec = pod_spec(objects)
    (volume,) = (each for each in spec["volumes"] if "secret" in each)
    (mount,) = (each for each in spec["containers"][0]["volumeMounts"] if each["name"] == volume["name"])
    assert getattr(settings_of(objects), field) == f"{mount['mountPath']}/{volume['secret']['items'][0]['path']}"
    assert {resource for _, resource, _, _ in grants(objects)} & {"nodes", "machines"} == {granted}


def test_the_provider_file_is_stored_as_given_and_a_change_restarts_the_pods():
    text = "  # {{ not a template }}\ngroups: []\n"
    before, after = render(cloudConfig=text), render(cloudConfig="groups: []")
    assert only(before, "ConfigMap")["data"] == {"config": text}
    assert only(before, "Deployment") != only(after, "Deployment")


def test_the_service_monitor_selects_the_service():
    objects = render(serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}})
    monitor, service = only(objects, "ServiceMonitor"), only(objects, "Service")
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_the_plain_manifests_are_the_charts_defaults():
    built = subprocess.run([tool("kustomize"), "build", DEPLOY / "manifests"], capture_output=True, check=True).stdout
    expected = render(image={"repository": "registry.example/nodetide"})

    def by_name(objects):
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    assert by_name(yaml.safe_load_all(built)) == by_name(expected), "kustomization.yaml says how to make them again"


def test_the_chart_has_the_projects_version():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
