"""The Cluster API provider: its contract, what it reads, and how it grows a group."""

import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.conformance import ProviderSuite
from autoscaler.model.groups import Pause
from autoscaler.model.nodes import ARCH
from autoscaler.provider import BadConfig, Conflict, ProviderContext
from autoscaler.settings import Settings
from providers.clusterapi import cache, create
from tests.cluster.clusterapi_bench import Bench, both_versions, meanwhile, only
from tests.rig import CAPI, INFRASTRUCTURE, PAUSED, rule, stays, wait_for

TEMPLATES = rule(INFRASTRUCTURE, "simulatedmachinetemplates")


@pytest.fixture
def bench(cluster):
    with Bench(cluster) as made:
        yield made


class TestClusterApi(ProviderSuite):
    @pytest.fixture
    def harness(self, bench):
        return bench


@both_versions
def test_a_readable_template_and_cluster_count_from_the_first_answer(cluster, bench):
    cluster.grant(TEMPLATES, rule(CAPI, "clusters"))
    cluster.add_group("arm", cpu=8, arch="arm64", capacity_from="template")
    cluster.capi.pause_cluster()
    started = bench.start()
    group = only(started)
    assert (group.template.capacity["cpu"], group.template.labels[ARCH], group.pause) == (8000, "arm64", Pause.ALL)
    assert (started.problems(), bench.requests()) == ((), 15)
    with pytest.raises(Conflict, match="paused"):
        started.grow(group, 1)


def test_refused_optional_kinds_are_named_and_an_idle_provider_is_silent(cluster, bench):
    group, changes = cluster.add_group("w", 1), []
    started = bench.start(lambda: changes.append(1))
    messages = " ".join(problem.message for problem in started.problems())
    assert f"clusters.{CAPI}" in messages
    assert f"simulatedmachinetemplates.{INFRASTRUCTURE}" in messages
    wait_for(lambda: len(changes) >= len(started.freshness()))  # Each watch tells of its start.
    before = bench.requests(), len(changes), started.groups()
    cluster.management.patch("MachineDeployment", group.name, {"status": {"phase": "Running"}}, subresource="status")
    cluster.management.patch("Machine", "w-000", {"metadata": {"labels": {"any": "thing"}}})
    started.recover()
    stays(lambda: (bench.requests(), len(changes)) == before[:2] and started.groups() is before[2], 0.5)


def test_a_template_kind_that_keeps_failing_stops_nothing(cluster, bench, monkeypatch):
    monkeypatch.setattr(cache, "GIVE_UP_AFTER", 0.3)
    cluster.add_group("w")
    with bench.intercept(lambda call: call.answer(500, b"webhook is down"), "GET", "machinetemplates"):
        started = bench.start()
        assert only(started).template
        assert any("webhook is down" in problem.message for problem in started.problems())
        assert not any(one.error for one in started.freshness())


def test_every_namespace_that_a_flag_names_is_watched_and_no_other(cluster, bench):
    for namespace in "xyz":
        cluster.add_group("w", namespace=namespace)
    started = bench.start(node_group_auto_discovery=("clusterapi:namespace=x", "clusterapi:namespace=y"))
    assert [group.id for group in started.groups()] == ["MachineDeployment/x/w", "MachineDeployment/y/w"]
    assert {one.namespace for one in cluster.audit.requests() if one.resource not in ("", "nodes")} == {"x", "y"}


def test_the_first_node_to_join_says_which_of_several_clusters_is_ours(cluster, bench):
    ours, _ = cluster.add_group("ours"), cluster.add_group("theirs", cluster="other")
    started = bench.start()
    assert [group.pause for group in started.groups()] == [Pause.ALL] * 2
    cluster.capi.scale(ours, 1)
    wait_for(lambda: [(group.id, group.pause) for group in started.groups()] == [(ours.id, Pause.NONE)])
    assert only(bench.start()).id == ours.id


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"node_group_auto_discovery": ("asg:tag=x",)}, "--node-group-auto-discovery"),
        ({"cloud_config": "missing.kubeconfig"}, "missing.kubeconfig"),
        ({"kubeconfig": "any", "clusterapi_cloud_config_authoritative": True}, "in-cluster"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    client = ApiClient.connect(Limiter(), url="http://127.0.0.1:1")
    with pytest.raises(BadConfig, match=cause):
        create(ProviderContext(Settings(**settings), client.limiter, client, lambda: None))


def test_a_conflict_with_a_status_update_is_retried_but_one_with_a_pause_is_not(cluster, bench):
    group = cluster.add_group("w")
    bench.freeze()
    started, status = bench.start(), {"status": {"phase": "Running"}}
    with meanwhile(bench, lambda: cluster.management.patch(group.kind, "w", status, subresource="status")):
        started.grow(only(started), 1)
    pause = {"metadata": {"annotations": {PAUSED: ""}}}
    with meanwhile(bench, lambda: cluster.capi.patch(group, pause)), pytest.raises(Conflict, match="paused"):
        started.grow(only(started), 2)
    wait_for(lambda: group.history == [0, 1])
