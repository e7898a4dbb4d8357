"""The stub provider on the real control plane, with upstream's roles and what docs/providers/stub.md adds to them."""

import contextlib
import json

import msgspec
import pytest

from api.sandbox.admin import STRATEGIC_PATCH, AdminError
from autoscaler.client.access import Access, Credentials, Route
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.conformance import ProviderSuite
from autoscaler.provider import ProviderContext, Refused
from autoscaler.settings import Settings
from providers.stub import create, node_simulator
from providers.stub.cloud_state import VERSION, CloudState, provider_id, reconcile, resize
from providers.stub.config import SIMULATED, load_cloud
from providers.stub.state_configmap import KEY, NAME
from tests.providers.faulty_server import FaultyServer
from tests.rig import deployment, node, rule, stays, toleration, wait_for

GROUP = {"name": "web", "max": 9, "cpu": 4, "memory": "16Gi"}
AT_ONCE = {"call": "0", "boot": "0", "failure": "0", "shutdown": "0"}


def stub(file, limiter, client, changed=lambda: None):
    return create(ProviderContext(Settings(cloud_config=str(file)), limiter, client, changed))


class StubHarness(FaultyServer):
    """A proxy in front of the API server. The cloud is the ledger, so what machines do to their Nodes is no write."""

    def __init__(self, admin, file):
        super().__init__()
        self._admin, self._file, self._groups = admin, file, []

    def answer(self, method, path, body, headers):
        try:
            return 200, self._admin.call(method, path, body, {"Content-Type": headers.get("Content-Type", "")})
        except AdminError as error:
            return error.status, {"message": str(error)}

    def is_write(self, method, path):
        return method != "GET" and "/configmaps" in path

    def add_group(self, min, max, running):
        name = f"group-{len(self._groups)}"
        self._groups.append(GROUP | {"name": name, "min": min, "max": max, "size": running, "stock": running})
        return name

    def create(self, limiter, changed):
        self._file.write_text(json.dumps({"groups": self._groups, "delays": {"shutdown": "1h"}}))
        self._cloud = load_cloud(self._file)
        meta = {"name": NAME, "namespace": "kube-system"}
        self._admin.create(
            {"kind": "ConfigMap", "metadata": meta} | _data(reconcile(self._cloud, CloudState(VERSION), 0))
        )
        client = ApiClient(limiter, Credentials("proxy", lambda _: Access(Route(self.url))))
        return stub(self._file, limiter, client, changed)

    def target(self, group):
        return self._ledger().holdings[group].target

    def instances(self, group):
        spec = self._cloud.specs[group]
        return {provider_id(self._cloud, spec, machine) for machine in self._ledger().record(spec).counted}

    def set_target(self, group, target):
        state = resize(self._cloud, self._ledger(), self._cloud.specs[group], target, 0)
        self._admin.patch("ConfigMap", NAME, _data(state), "kube-system")

    def _ledger(self):
        return msgspec.json.decode(self._admin.get("ConfigMap", NAME, "kube-system")["data"][KEY], type=CloudState)


def _data(state):
    return {"data": {KEY: msgspec.json.encode(state).decode()}}


class TestStub(ProviderSuite):
    @pytest.fixture
    def harness(self, shared_plane, capi_version, tmp_path):
        shared_plane.reset(capi_version)
        with StubHarness(shared_plane.plane.admin, tmp_path / "stub.json") as harness:
            yield harness


@pytest.fixture
def start(cluster, tmp_path):
    cluster.grant(
        rule("", "nodes", "create delete"), rule("", "nodes/status", "patch"), rule("", "configmaps", "update", NAME)
    )
    with contextlib.ExitStack() as stack:

        def start(limiter=None, group=None, synced=True, **top):
            file = tmp_path / "stub.json"
            file.write_text(json.dumps({"groups": [GROUP | (group or {})], "delays": AT_ONCE, **top}))
            limiter = limiter or Limiter()
            provider = stub(file, limiter, ApiClient.connect(limiter, str(cluster.kubeconfig)))
            stack.callback(provider.close)
            provider.start()
            wait_for(lambda: provider.freshness()[0].synced or not synced)
            return provider

        yield start


def names(cluster):
    return sorted(each["metadata"]["name"] for each in cluster.nodes())


def test_machines_join_take_only_pods_that_tolerate_them_and_go(cluster, start):
    provider = start(flavour="aws")
    cluster.create(deployment("real"), deployment("rehearsal", 2, cpu=3, tolerations=[toleration(SIMULATED)]))
    provider.grow(provider.groups()[0], 2)
    wait_for(lambda: len(cluster.running("rehearsal")) == 2 and cluster.unschedulable("real"))
    [group] = wait_for(lambda: [group for group in provider.groups() if group.instances])
    assert [each["spec"]["providerID"] for each in cluster.nodes()] == [one.provider_id for one in group.instances]
    assert cluster.nodes()[0]["metadata"]["labels"].items() >= group.template.labels.items()
    provider.remove(group, {group.instances[0].id})
    wait_for(lambda: names(cluster) == ["sim-web-2"] and len(provider.groups()[0].instances) == 1)
    assert provider.problems() == ()


def test_a_standby_writes_nothing_and_carries_on_where_the_leader_stopped(cluster, start):
    waiting = Limiter()
    waiting.gate.close()
    standby = start(waiting, {"min": 1})
    dry_run = start(Limiter(dry_run=True), {"min": 1})
    stays(lambda: {request.verb for request in cluster.audit.requests()} == {"get"}, 1)
    dry_run.close()
    leader = start(group={"min": 1})
    wait_for(lambda: names(cluster) == ["sim-web-1"])
    leader.close()
    leader.grow(leader.groups()[0], 3)
    [first] = cluster.nodes()
    waiting.gate.open_until(float("inf"))
    wait_for(lambda: len(names(cluster)) == 3 and standby.groups()[0].target == 3)
    assert cluster.nodes()[0]["metadata"]["uid"] == first["metadata"]["uid"]


def test_a_node_is_kept_ready_and_comes_back_if_it_is_deleted(cluster, start, monkeypatch):
    monkeypatch.setattr(node_simulator, "HEARTBEAT", 0.2)
    start(group={"min": 1})
    [name] = wait_for(lambda: names(cluster))
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    cluster.admin.patch("Node", name, silent, subresource="status", style=STRATEGIC_PATCH)
    wait_for(lambda: cluster.nodes()[0]["status"]["conditions"][0]["status"] == "True")
    cluster.admin.delete("Node", name)
    wait_for(lambda: names(cluster) == [name])


def test_no_node_joins_a_cluster_with_real_nodes_unless_the_file_allows_it(cluster, start):
    real = node("real")
    real["status"]["nodeInfo"] = {"containerRuntimeVersion": "containerd://2.1.0"}
    cluster.create(real)
    provider = start(group={"min": 1})
    with pytest.raises(Refused, match="such as real; for a throwaway cluster, set allowRealNodes"):
        provider.grow(provider.groups()[0], 2)
    assert "allowRealNodes" in wait_for(provider.problems)[0].message
    assert names(cluster) == ["real"]
    provider.close()
    start(group={"min": 1}, allowRealNodes=True)
    wait_for(lambda: names(cluster) == ["real", "sim-web-1"])


def test_a_foreign_node_of_the_same_name_is_left_alone_and_stops_no_other(cluster, start):
    cluster.create(node("sim-web-1"))
    [foreign] = cluster.nodes()
    provider = start(group={"size": 2})
    assert "sim-web-1" in wait_for(provider.problems)[0].message
    [group] = wait_for(lambda: [group for group in provider.groups() if group.instances])
    wait_for(lambda: names(cluster) == ["sim-web-1", "sim-web-2"])
    provider.remove(group, {instance.id for instance in group.instances})
    wait_for(lambda: cluster.nodes() == [foreign] and not provider.problems())


def test_the_nodes_of_a_group_that_left_the_file_go(cluster, start):
    provider = start(group={"min": 1})
    wait_for(lambda: names(cluster))
    provider.close()
    start(group={"name": "batch", "min": 1})
    wait_for(lambda: names(cluster) == ["sim-batch-2"])


def test_a_ledger_of_a_later_release_is_reported_and_not_overwritten(cluster, start):
    meta = {"name": NAME, "namespace": "kube-system"}
    cluster.create({"kind": "ConfigMap", "metadata": meta} | _data({"version": VERSION + 1}))
    provider = start(group={"min": 1}, synced=False)
    assert "later release" in wait_for(lambda: provider.freshness()[0].error)
    stays(lambda: {request.verb for request in cluster.audit.requests()} == {"get"}, 0.5)
