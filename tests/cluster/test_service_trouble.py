"""What an operator sees of bad input, a server that is away, a missing permission and a tight limit."""

import socket
import time

import pytest

from api.sandbox.processes import LOOPBACK
from tests.autoscaler.client.servers import Server
from tests.rig import Service, rule, stays, wait_for


@pytest.fixture
def alone(tmp_path):
    """A service with no cluster behind it."""
    service = Service(tmp_path)
    yield service
    service.kill()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        yield f"{LOOPBACK}:{held.getsockname()[1]}"


@pytest.fixture
def stops_cleanly(record_property):
    def check(service):
        began = time.monotonic()
        assert service.terminate() == 0
        record_property("seconds_to_stop", time.monotonic() - began)
        assert "Traceback" not in service.log

    return check


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kube-api-qsp=5", "did you mean --kube-api-qps"),
        ("--kube-api-qps=0.5", "too low to keep the Lease"),
        ("", "give --kubeconfig"),
        ("--kubeconfig=missing", "missing: cannot be read"),
        ("--kubeconfig=broken", "broken: "),
        ("--kubernetes={url} --cloud-config=broken", "--cloud-config"),
        ("--kubernetes={url} --cloud-provider=stub --cloud-config=broken", "broken: "),
        ("--kubernetes={url} --cloud-provider=gce", "gce"),
        ("--kubernetes={url} --node-group-auto-discovery=prod", "--node-group-auto-discovery"),
        ("--kubernetes={url} --address={taken}", "cannot be used"),
    ],
)
def test_bad_input_ends_the_start_with_one_line_before_any_request(alone, tmp_path, flags, cause):
    (tmp_path / "broken").write_text("clusters: [")
    with Server() as server:
        alone.flags = flags.format(url=server.url, taken=server.url.removeprefix("http://")).split()
        assert alone.start(wait=False).wait() == 2
    (line,) = alone.log.splitlines()
    assert cause in line
    assert not server.seen


def test_an_unreachable_server_is_named_and_retried(alone, closed_port, stops_cleanly):
    alone.flags = [f"--kubernetes=http://{closed_port}"]
    alone.start(wait=False)
    wait_for(lambda: f"cannot reach {closed_port}" in alone.log)
    wait_for(lambda: closed_port in alone.status()["not_ready"])
    attempts = alone.metric("rest_client_requests_total")
    wait_for(lambda: alone.metric("rest_client_requests_total") > attempts + 30)
    assert (alone.get("/readyz").status, alone.get("/health-check").status) == (503, 200)
    lines = [line.partition(" ")[2] for line in alone.log.splitlines()]
    assert len(lines) == len(set(lines)), "a retry adds no line"
    assert sum("cannot read" in line for line in lines) == 1
    assert sum("Lease" in line and "cannot reach" in line for line in lines) == 1
    stops_cleanly(alone)


def test_a_server_that_never_answers_does_not_hold_up_the_exit(alone, stops_cleanly):
    with Server(lambda call: call.server.closed.wait()) as server:
        alone.flags = [f"--kubernetes={server.url}"]
        alone.start(wait=False)
        wait_for(lambda: len(server.seen) > 3)
        assert not alone.ready()
        stops_cleanly(alone)


def test_a_missing_permission_is_named_and_nothing_is_decided_until_it_is_granted(cluster, stops_cleanly):
    workers = cluster.add_group("workers")
    cluster.add_pods("web", pool="workers")
    cluster.revoke("poddisruptionbudgets")
    service = cluster.service().start(wait=False)
    lack = "no permission to list and watch poddisruptionbudgets"
    wait_for(lambda: lack in service.log and lack in service.get("/readyz").data.decode())
    wait_for(lambda: len(cluster.audit.requests(resource="poddisruptionbudgets", code=403)) > 3)
    assert (service.ready(), workers.replicas, service.log.count(lack)) == (False, 0, 1)
    stops_cleanly(service)

    service.start(wait=False)
    wait_for(lambda: service.log.count(lack) == 2)
    cluster.grant(rule("policy", "poddisruptionbudgets"))
    wait_for(lambda: service.ready() and workers.replicas == 1)


def test_a_replica_that_may_not_use_the_lease_says_so_and_is_not_ready(cluster, stops_cleanly):
    cluster.revoke("leases")
    service = cluster.service().start(wait=False)
    wait_for(lambda: "cannot use the Lease" in service.log)
    wait_for(lambda: [cache["name"] for cache in service.status()["caches"] if not cache["synced"]] == ["Lease"])
    assert not service.ready()
    assert "Lease" in service.status()["not_ready"]
    stops_cleanly(service)


def test_the_log_states_the_limit_at_start_and_is_then_quiet(cluster, stops_cleanly):
    cluster.add_group("workers", 1, min=1)
    service = cluster.run_service("--v=4", "--kube-client-qps=0", "--scan-interval=200ms")
    service.wait_for_loops()
    before = service.log
    assert "requests: unlimited (--kube-api-qps)" in before.splitlines()[0]
    service.wait_for_loops(10)
    stays(lambda: service.log == before, 1)
    stops_cleanly(service)


def test_long_waits_on_the_limiter_name_the_flag(cluster, stops_cleanly):
    groups = [cluster.add_group(f"pool-{index}") for index in range(16)]
    for group in groups:
        cluster.add_pods(group.name, pool=group.name)
    service = cluster.run_service("--kube-api-qps=2", "--kube-api-burst=45")
    assert "requests: 2 a second, burst 45 (--kube-api-qps)" in service.log
    wait_for(lambda: "raise --kube-api-qps" in service.log)
    stops_cleanly(service)
