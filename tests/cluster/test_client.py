import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import GateClosed
from autoscaler.client.lease import LeaderElection
from autoscaler.client.lease_times import LeaseTimes, qps_too_low
from autoscaler.client.limiter import Limiter, Priority
from autoscaler.client.watch import Kind, Pace, Watch
from autoscaler.provider import ProviderContext
from autoscaler.settings import Settings
from providers.clusterapi import create
from tests.autoscaler.client.servers import Mirror, Proxy, slow_relay
from tests.rig import LONG_HOLD, crd, node, overshoot, rule, stays, wait_for

LEASE = "cluster-autoscaler"
QUICK = Pace(page_size=2, longest_backoff=0.2, look_again=0.5, grace=0)
DEFAULT_TIMES = LeaseTimes()


@pytest.fixture
def stack():
    earlier = set(threading.enumerate())
    with contextlib.ExitStack() as made:
        yield made
    # A stopped watch that is waiting for a token still sends its request, which the next test would count.
    wait_for(lambda: not any(one.name.startswith("watch ") for one in set(threading.enumerate()) - earlier))


@pytest.fixture
def long_hold(monkeypatch):
    for path, value in LONG_HOLD.items():
        monkeypatch.setattr(path, value)


def connect(cluster, *limit):
    return ApiClient.connect(Limiter(*limit), str(cluster.kubeconfig))


def follow(stack, client, kind):
    mirror = Mirror()
    watch = Watch(client, kind, Json, lambda found: found["metadata"].get("labels", {}), mirror, pace=QUICK)
    stack.callback(watch.stop)
    watch.start()
    return watch, mirror


def stand(stack, client, identity, times=DEFAULT_TIMES):
    election = LeaderElection(client, "kube-system", LEASE, times, identity=identity)
    stack.callback(election.stop)
    election.start()
    return election


def provider_of(stack, client, **settings):
    provider = create(ProviderContext(Settings(**settings), client.limiter, client, lambda: None))
    stack.callback(provider.close)
    provider.start()
    return provider


def grow_the_only_group(provider):
    wait_for(lambda: all(cache.synced for cache in provider.freshness()) and provider.problems(), 120)
    provider.grow(*provider.groups(), 1)


def lease_of(cluster):
    return cluster.admin.get("Lease", LEASE, "kube-system")["spec"]


def test_one_qps_holds_across_kinds_verbs_and_two_servers_while_the_lease_is_kept(split_cluster, stack, long_hold):
    cluster = split_cluster
    group = cluster.add_group("workers")
    client = connect(cluster, 1, 1)
    election = stand(stack, client, "a")
    provider = provider_of(stack, client, cloud_config=str(cluster.management_kubeconfig))
    watch, _ = follow(stack, client, Kind("nodes"))
    grow_the_only_group(provider)
    wait_for(lambda: group.replicas == 1 and watch.freshness().synced)
    assert (election.leading, election.term) == (True, 1)
    requests = cluster.audit.requests() + cluster.management_audit.requests()
    assert {"", "leases", "nodes", "machines", "machinedeployments/scale"} <= {one.resource for one in requests}
    assert overshoot(requests, 1, 1, jitter=0.01) == 0


def test_a_bucket_of_its_own_bounds_the_management_cluster_alone(split_cluster, stack, long_hold):
    cluster = split_cluster
    cluster.add_group("workers")
    client = connect(cluster, -1, 1, 8, 1)
    provider = provider_of(stack, client, cloud_config=str(cluster.management_kubeconfig))
    for _ in range(10):
        client.request("GET", "/api/v1/nodes", Priority.REFRESH)
    grow_the_only_group(provider)
    assert overshoot(cluster.management_audit.requests(), 8, 1, jitter=0.01) == 0
    assert client.limiter.usage.by_host[client.host].waited_seconds == 0


def test_a_provider_on_the_workload_server_cannot_exceed_that_servers_limit(cluster, stack, long_hold):
    cluster.add_group("workers")
    client = connect(cluster, 8, 1, 1000, 100)
    provider = provider_of(stack, client, cloud_config=str(cluster.kubeconfig))
    follow(stack, client, Kind("pods"))
    grow_the_only_group(provider)
    assert overshoot(cluster.audit.requests(), 8, 1, jitter=0.01) == 0


def test_slow_handshakes_and_slow_requests_do_not_bunch_up_at_the_server(cluster, long_hold):
    def delay(connection, piece):
        return 0.4 if (connection, piece) in ((0, 0), (1, 1), (2, 0), (2, 2), (3, 2)) else 0

    with slow_relay(cluster.kubeconfig, cluster.kubeconfig.with_name("relayed"), delay) as kubeconfig:
        client = ApiClient.connect(Limiter(5, 1), kubeconfig)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: client.request("GET", "/api/v1/nodes", Priority.ACTION), range(10)))
        client.close()
    assert len(cluster.audit.requests()) == 10
    assert overshoot(cluster.audit.requests(), 5, 1, jitter=0.01) == 0


@pytest.mark.parametrize("qps", [0, -1])
def test_without_a_limit_no_request_waits(cluster, qps):
    client = connect(cluster, qps, 1)
    for _ in range(40):
        client.request("GET", "/api/v1/nodes", Priority.BACKGROUND)
    assert len(cluster.audit.requests()) == client.limiter.usage.total.requests == 40
    assert client.limiter.usage.total.waited_seconds == 0


def test_a_watch_lists_in_pages_and_then_follows_changes(cluster, stack):
    cluster.create(*(node(f"n{index}") for index in range(6)))
    watch, mirror = follow(stack, connect(cluster), Kind("nodes", field_selector="metadata.name!=n5"))
    wait_for(lambda: watch.freshness().synced)
    assert sorted(mirror.items) == ["n0", "n1", "n2", "n3", "n4"]
    cluster.admin.delete("Node", "n0")
    cluster.admin.patch("Node", "n1", {"metadata": {"labels": {"colour": "red"}}})
    wait_for(lambda: mirror.items["n1"].get("colour") == "red")
    assert "n0" not in mirror.items
    assert [one.verb for one in cluster.audit.requests()] == ["list"] * 3 + ["watch"]


def test_an_outage_is_named_and_what_happened_meanwhile_is_caught_up(cluster, stack):
    proxy = stack.enter_context(Proxy(cluster.kubeconfig))
    client = ApiClient.connect(Limiter(), url=proxy.url)
    watch, mirror = follow(stack, client, Kind("nodes"))
    wait_for(lambda: watch.freshness().synced)
    proxy.respond = lambda _: None
    proxy.cut_watches()
    wait_for(lambda: client.host in watch.freshness().error)
    cluster.create(node("late"))
    proxy.respond = proxy.forward
    wait_for(lambda: "late" in mirror.items and not watch.freshness().error)


def test_a_refused_optional_kind_costs_only_watch_openings_until_it_is_granted(cluster, stack):
    cluster.create({"kind": "LimitRange", "metadata": {"name": "range", "namespace": "default"}})
    watch, mirror = follow(stack, connect(cluster), Kind("limitranges", namespace="default", optional=True))
    wait_for(lambda: len(cluster.audit.requests(verb="watch")) >= 2)
    assert (watch.freshness().synced, watch.freshness().error, mirror.items) == (True, "", {})
    assert "no permission to list and watch limitranges in default" in watch.problem().message
    assert len(cluster.audit.requests(verb="list")) == 1
    cluster.grant(rule("", "limitranges"))
    wait_for(lambda: "default/range" in mirror.items and not watch.problem())


def test_a_crd_may_come_and_go(cluster, stack):
    cluster.grant(rule("toys.example", "boxes"))
    watch, mirror = follow(stack, connect(cluster), Kind("Box", "toys.example", "", optional=True))
    wait_for(lambda: watch.freshness().synced)
    assert (watch.absent, watch.problem()) == (True, None)
    cluster.install_crd(crd("toys.example", "Box", "v2", "v1", plural="boxes"))
    cluster.create({"kind": "Box", "metadata": {"name": "first", "namespace": "default"}})
    wait_for(lambda: "default/first" in mirror.items)
    assert watch.api_version == "toys.example/v2"
    cluster.admin.delete("CustomResourceDefinition", "boxes.toys.example")
    wait_for(lambda: watch.absent and not mirror.items and not watch.freshness().error)


def test_absent_kinds_share_one_discovery_request(cluster, stack):
    client = connect(cluster)
    watches = [
        Watch(client, Kind(name, "none.example", "", optional=True), Json, dict, Mirror())
        for name in ("as", "bs", "cs")
    ]
    for watch in watches:
        stack.callback(watch.stop)
        watch.start()
    wait_for(lambda: all(watch.absent for watch in watches))
    stays(lambda: len(cluster.audit.requests()) == 1, 1)


def test_edit_survives_other_writers(cluster):
    cluster.create(node("shared"))
    client, path = connect(cluster), resource_path("v1", "nodes", name="shared")

    def label(name):
        client.edit(path, Priority.ACTION, lambda found: not found["metadata"]["labels"].update({name: "yes"}))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(label, "abcd"))
    assert set("abcd") <= cluster.admin.get("Node", "shared")["metadata"]["labels"].keys()


def test_a_standby_cannot_write_until_the_leader_hands_over(cluster, stack, monkeypatch):
    monkeypatch.setattr("autoscaler.client.lease.RELEASE_WITHIN", 60)
    times, second_client = LeaseTimes(600, 300, 0.2), connect(cluster)
    first = stand(stack, connect(cluster), "a", times)
    wait_for(lambda: first.leading)
    second = stand(stack, second_client, "b", times)
    wait_for(lambda: second.holder == "a" and len(cluster.audit.requests(verb="update")) >= 3)
    with pytest.raises(GateClosed):
        second_client.request("PUT", "/api/v1/nodes/any", Priority.SCALE_UP, {})
    first.stop()
    wait_for(lambda: second.leading)
    assert (first.leading, second_client.limiter.gate.is_open) == (False, True)
    assert lease_of(cluster).items() >= {"holderIdentity": "b", "leaseTransitions": 1}.items()


def test_a_renewal_is_one_put(cluster, stack):
    stand(stack, connect(cluster), "a", LeaseTimes(600, 300, 0.1))
    wait_for(lambda: len(cluster.audit.requests()) >= 6)
    assert [one.verb for one in cluster.audit.requests()][:6] == ["get", "create", *["update"] * 4]


def test_anothers_lease_runs_out_by_our_clock_and_not_by_its_timestamps(cluster, stack):
    spec = {"holderIdentity": "upstream", "leaseDurationSeconds": 600, "renewTime": "2001-01-01T00:00:00.000000Z"}
    cluster.create({"kind": "Lease", "metadata": {"name": LEASE, "namespace": "kube-system"}, "spec": spec})
    election = stand(stack, connect(cluster), "a", LeaseTimes(60, 30, 0.1))
    wait_for(lambda: election.holder == "upstream")
    stays(lambda: not election.leading, 0.5)
    change = {"leaseDurationSeconds": 1, "renewTime": "2999-01-01T00:00:00.000000Z"}
    cluster.admin.patch("Lease", LEASE, {"spec": change}, "kube-system")
    wait_for(lambda: election.leading)


def test_a_leader_whose_renewals_hang_stops_writing_before_the_standby_starts(cluster, stack):
    times, proxy = LeaseTimes(3, 2, 0.2), stack.enter_context(Proxy(cluster.kubeconfig))
    client = ApiClient.connect(Limiter(), url=proxy.url)
    first = stand(stack, client, "a", times)
    wait_for(lambda: first.leading)
    proxy.respond = lambda _: proxy.closed.wait()
    second = stand(stack, connect(cluster), "b", times)
    wait_for(lambda: second.leading, step=0.005)
    assert (first.leading, client.limiter.gate.is_open) == (False, False)
    wait_for(lambda: "no answer" in first.error)
    proxy.respond, term = proxy.forward, first.term
    second.stop()
    wait_for(lambda: first.leading and first.term > term)


def test_a_leader_steps_down_when_its_lease_is_taken(cluster, stack):
    election = stand(stack, connect(cluster), "a", LeaseTimes(600, 300, 0.1))
    wait_for(lambda: election.leading)
    cluster.admin.patch("Lease", LEASE, {"spec": {"holderIdentity": "other"}}, "kube-system")
    wait_for(lambda: not election.leading)
    election.stop()
    assert lease_of(cluster)["holderIdentity"] == "other"


@pytest.mark.parametrize(("qps", "too_low"), [(-1, False), (0, False), (0.5, True), (0.75, False), (1, False)])
def test_a_qps_that_the_lease_would_use_up_is_too_low(qps, too_low):
    assert qps_too_low(qps, DEFAULT_TIMES) == too_low
