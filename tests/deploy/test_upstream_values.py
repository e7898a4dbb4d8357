"""Values that an operator brings from the Cluster Autoscaler's chart."""

import re

import pytest
import yaml

from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.settings import Settings
from tests.deploy.chart import CHART, DEPLOY, HelmError, only, pod_spec, render, settings_of

GUIDE = (DEPLOY.parent / "docs/helm-values.md").read_text()
EVERY_OBJECT = {
    "cloudConfig": "a",
    "expanderPriorities": {"1": ["a"]},
    "serviceMonitor": {"enabled": True},
    "networkPolicy": {"enabled": True},
}


def section(title):
    return GUIDE.partition(f"## {title}\n")[2].partition("\n## ")[0]


def test_a_suffix_repeats_a_flag_and_a_key_without_a_value_turns_it_on():
    extra = {
        "balancing-ignore-label_1": "a",
        "balancing-ignore-label_2": "b",
        "startup-taint": ["c"],
        "startup-taint_CNI": "d",
        "status_taint_1": "e",
        "balance-similar-node-groups": None,
    }
    assert settings_of(render(extraArgs=extra)) == Settings(
        balancing_ignore_label=("a", "b"),
        startup_taint=("c", "d"),
        status_taint=("e",),
        balance_similar_node_groups=True,
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"extraArgs": {"nodes_1": "1:2:a"}}, "extraArgs.nodes: this flag has a value of its own"),
        ({"extraArgs": {"leader-elect_1": False}}, "set replicas to 1"),
        ({"expanderPriorities": {"high": ["a"]}}, "high"),
        ({"expanderPriorities": "1: [a]", "workloadKubeconfig": {"secret": "a"}}, "create the ConfigMap there"),
        ({"fullnameOverride": "Not a name"}, "fullnameOverride"),
    ],
)
def test_values_that_cannot_work_are_refused(values, message):
    with pytest.raises(HelmError, match=message):
        render(**values)


@pytest.mark.parametrize("priorities", [{"10": [".*"], "50": ["*: #", "b"]}, "10: ['.*']\n50: ['*: #', b]"])
def test_priorities_go_where_the_service_reads_them(priorities):
    config_map = only(render(expanderPriorities=priorities, stateNamespace="state"), "ConfigMap")
    assert (config_map["metadata"]["namespace"], config_map["metadata"]["name"]) == ("state", PRIORITY_CONFIG_MAP)
    assert yaml.safe_load(config_map["data"]["priorities"]) == {10: [".*"], 50: ["*: #", "b"]}


def test_the_name_can_be_overridden():
    objects = render(fullnameOverride="scaler", **EVERY_OBJECT)
    assert {each["metadata"]["name"].partition(":")[0] for each in objects} == {"scaler", PRIORITY_CONFIG_MAP}
    assert pod_spec(objects)["serviceAccountName"] == "scaler"


def test_additional_labels_reach_every_object_and_change_no_selector():
    labels = {"team": "1", "app.kubernetes.io/name": "other"}
    plain, labelled = render(**EVERY_OBJECT), render(additionalLabels=labels, **EVERY_OBJECT)
    for each in (*labelled, only(labelled, "Deployment")["spec"]["template"]):
        assert each["metadata"]["labels"].pop("team") == "1"
    assert labelled == plain


def test_a_spread_constraint_without_a_selector_counts_the_releases_pods():
    zones = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    own = zones | {"labelSelector": {"matchLabels": {"a": "b"}}}
    objects = render(topologySpreadConstraints=[zones, own])
    selector = only(objects, "Deployment")["spec"]["selector"]
    assert pod_spec(objects)["topologySpreadConstraints"] == [zones | {"labelSelector": selector}, own]


def test_network_and_environment_values_reach_the_pod():
    network = {"hostNetwork": True, "dnsPolicy": "Default", "dnsConfig": {"searches": ["example.com"]}}
    spec = pod_spec(render(envFromSecret="keys", envFromConfigMap="proxy", **network))
    assert network.items() <= spec.items()
    assert spec["containers"][0]["envFrom"] == [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "proxy"}}]


def test_a_service_monitor_in_another_namespace_still_finds_the_service():
    rules = [{"action": "drop", "sourceLabels": ["a"]}]
    values = {"enabled": True, "namespace": "monitoring", "metricRelabelings": rules}
    monitor = only(render(serviceMonitor=values), "ServiceMonitor")
    assert monitor["metadata"]["namespace"] == "monitoring"
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["kube-system"]}
    assert monitor["spec"]["endpoints"][0]["metricRelabelings"] == rules


def test_the_values_that_the_guide_calls_the_same_exist():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    known = {*values, *values["serviceMonitor"], *(f"rbac.{name}" for name in values["rbac"])}
    named = set(re.findall("`(.+?)`", section("The same in both").partition("Some defaults")[0]))
    assert named and named <= known


@pytest.mark.parametrize("example", re.findall(r"\| `([^`]+: [^`]+)`[^|]*\|$", section("Written differently"), re.M))
def test_the_chart_takes_each_translation_in_the_guide(example):
    values = yaml.safe_load(example)
    assert settings_of(render(**values)).namespace == "kube-system"
