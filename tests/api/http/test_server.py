import socket
import time

import pytest
import schemathesis
from hypothesis import given, settings

from api.http.callers import Caller, classify
from api.http.health import why_not_healthy
from autoscaler.model.health import Freshness
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings
from tests.api.http.serving import Served
from tests.reports import HOST, busy, cut_off, grew, group, large, pods, refused, report, standby

PRIVATE = ("/explain", "/explain/pods/shop/web-0", "/explain/nodes/batch-0")
# How another pod's request looks once a sidecar has handed it to loopback.
FROM_AFAR = {"Host": "192.0.2.7:8085"}


@pytest.fixture(scope="module")
def served():
    with Served(busy(), kube_api_qps=5) as made:
        yield made


def test_status_shows_loop_limiter_groups_caches_and_problems(served):
    status = served.get("/status").json()
    assert (status["leader"], status["leading"], status["loop"]["count"]) == ("nodetide-0", True, 120)
    assert status["limiter"]["qps"] == 5
    assert status["limiter"]["hosts"][HOST] == {"requests": 1, "waited_seconds": 0.25}
    general, _, gpu, *_ = status["groups"]
    assert [general[key] for key in ("id", "min", "max", "target", "ready")] == ["general", 2, 20, 9, 6]
    assert [one["state"] for one in status["groups"]] == ["growing", "steady", "backoff", "shrinking", "paused"]
    assert (general["price_is_estimate"], gpu["price_is_estimate"]) == (False, True)
    assert (status["pending_pods"], status["unserved_pods"]) == ({"Growing": 24, "NoGroup": 2}, 2)
    assert all(cache["age_seconds"] >= 2 for cache in status["caches"])
    assert status["problems"][0]["subject"] == "arm"


@pytest.mark.parametrize("path", ["/status", "/loops", "/metrics", "/readyz", "/health-check", "/"])
def test_public_views_name_no_workload(served, path):
    reply = served.get(path, **FROM_AFAR)
    assert reply.status == 200
    assert b"shop" not in reply.data


def test_a_group_reason_that_may_name_a_workload_shows_only_its_code():
    with Served(report([group("a", cannot_grow=Reason(ReasonCode.WRITE_FAILED, "shop/web"))])) as served:
        assert served.get("/status").json()["groups"][0]["cannot_grow"]["text"] == "WriteFailed"


@pytest.mark.parametrize("path", PRIVATE)
def test_workloads_are_named_only_on_loopback_unless_exposed(served, path):
    assert served.get(path).status == 200
    assert served.get(path, **FROM_AFAR, **{"X-Forwarded-For": "127.0.0.1"}).status == 403
    with Served(busy(), expose_workloads=True) as exposed:
        assert exposed.get(path, **FROM_AFAR).status == 200
        assert exposed.get(path, Host="rebound.example").status == 403


@pytest.mark.parametrize(
    ("reached", "host", "caller"),
    [
        ("127.0.0.1", "localhost:8085", Caller.LOCAL),
        ("::ffff:127.0.0.1", "127.0.0.1", Caller.LOCAL),
        ("::1", "[::1]:8085", Caller.LOCAL),
        ("::1", "[::1]", Caller.LOCAL),
        ("192.0.2.7", "localhost", Caller.REMOTE),
        ("::ffff:192.0.2.7", "127.0.0.1:8085", Caller.REMOTE),
        ("192.0.2.7", "nodetide.kube-system.svc", Caller.REMOTE),
        ("127.0.0.1", "localhost.rebound.example", Caller.FOREIGN),
        ("127.0.0.1", "127.0.0.1.rebound.example:8085", Caller.FOREIGN),
        ("127.0.0.1", "nodetide.kube-system.svc.cluster.local.:8085", Caller.REMOTE),
        ("127.0.0.1", "nodetide.svc.rebound.example", Caller.FOREIGN),
        ("127.0.0.1", "", Caller.FOREIGN),
    ],
)
def test_a_caller_is_local_only_if_both_connection_and_host_are(reached, host, caller):
    assert classify(reached, host) is caller


def test_another_origin_cannot_read_through_a_forwarded_port(served):
    for path in ("/", "/status", "/loops", "/metrics", *PRIVATE):
        assert served.get(path, Host="rebound.example:8085").status == 403
        headers = served.get(path, Origin="http://other.example").headers
        assert "Access-Control-Allow-Origin" not in headers
        assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert served.get("/metrics", Host="nodetide.kube-system.svc").status == 200


def test_a_growing_pod_is_told_its_group_and_since_when(served):
    answer = served.get("/explain/pods/shop/web-3").json()
    assert (answer["reason"]["code"], answer["group"]) == ("Growing", "general")
    assert answer["now"] - answer["growing_since"] >= 30


def test_a_refused_pod_is_told_the_numbers_and_the_remedy_for_each_group(served):
    backed_off, too_big = served.get("/explain/pods/shop/train-0").json()["ruled_out"]
    assert too_big["groups"] == ["general", "small", "batch", "legacy"]
    assert too_big["reason"]["text"] == "Insufficient cpu: needs 12; a node has 7.4 left after DaemonSets"
    assert "Lower the request" in too_big["reason"]["remedy"]
    assert backed_off["reason"]["until"]


def test_a_bound_pod_names_its_node_and_an_unknown_object_is_not_found(served):
    assert served.get("/explain/pods/shop/db-0").json()["node"] == "batch-0"
    assert served.get("/explain/pods/other/web-0").status == 404
    assert served.get("/explain/nodes/absent").status == 404


def test_a_node_is_told_what_keeps_it_or_when_it_goes(served):
    kept, going = (served.get(f"/explain/nodes/batch-{n}").json()["node"] for n in (0, 1))
    assert (kept["state"], kept["group"]) == ("blocked", "batch")
    assert kept["reason"]["text"] == "disruption budget shop/db allows no disruption"
    assert going["reason"]["until"] - going["unneeded_since"] == pytest.approx(600)


def test_the_overview_is_bounded_and_says_what_it_leaves_out():
    with Served(large()) as served:
        overview = served.get("/explain").json()
        whole = served.get("/explain/pods/shop/job399-19").json()
    assert (len(overview["pending"]), overview["pending_left_out"]) == (200, 200)
    assert [(one["count"], len(one["groups"])) for one in overview["pending"][0]["ruled_out"]] == [(100, 8), (400, 8)]
    assert [len(one["groups"]) for one in whole["ruled_out"]] == [100, 400]


def test_a_standby_is_ready_and_names_the_leader():
    with Served(standby()) as served:
        assert served.get("/readyz").status == served.get("/health-check").status == 200
        reply = served.get("/explain/nodes/any")
    assert reply.status == 409
    assert "nodetide-1" in reply.json()["detail"]


def test_an_absent_api_server_fails_readiness_but_not_health():
    with Served() as served:
        assert (served.get("/readyz").status, served.get("/health-check").status) == (503, 200)
        served.publish(report(caches=(Freshness("pods", True, time.time() - 3600, "cannot reach the server"),)))
        reply = served.get("/readyz")
        assert (reply.status, reply.data) == (503, b"pods: cannot reach the server")
        assert served.get("/health-check").data == b"OK"
        served.publish(report(crashed="watch pods"))
        assert served.get("/health-check").status == 500


@pytest.mark.parametrize(
    ("at", "succeeded_at", "now", "flag"),
    [
        (0, 0, 1199, None),
        (0, 0, 1201, "--max-startup-time"),
        (1200, 0, 1201, "--max-startup-time"),
        (100, 100, 699, None),
        (100, 100, 701, "--max-inactivity"),
        (990, 100, 999, None),
        (990, 100, 1001, "--max-failing-time"),
    ],
)
def test_health_fails_only_past_the_limit_that_it_names(at, succeeded_at, now, flag):
    fault = why_not_healthy(Report(at, succeeded_at), Settings(), 0, now)
    assert flag in fault if flag else not fault


def test_a_report_from_before_the_clock_was_corrected_does_not_fail_the_health_check():
    yesterday = time.time() - 86_400
    with Served(report(at=yesterday, succeeded_at=yesterday)) as served:
        assert served.get("/health-check").status == 200


def test_every_view_of_a_dry_run_says_so():
    with Served(busy(), dry_run=True) as served:
        assert all(served.get(path).json()["dry_run"] for path in ("/status", "/loops", *PRIVATE))
        served.publish(report(events=[grew("a", 1, 3)], number=121))
        [decision] = served.get("/loops").json()["loops"][-1]["decisions"]
    assert decision["text"] == "dry run, not done: raised a from 1 to 3"


def test_a_taken_port_is_refused_and_closing_frees_it_despite_an_idle_client():
    with socket.socket() as idle:
        with Served() as served:
            with pytest.raises(OSError, match="in use"):
                Served(address=f"127.0.0.1:{served.server.port}")
            idle.connect(("127.0.0.1", served.server.port))
            assert served.get("/health-check").status == 200
        idle.settimeout(30)
        assert idle.recv(1) == b""


def test_generated_requests_get_the_answers_that_the_openapi_document_promises(served):
    operations = [one.ok() for one in schemathesis.openapi.from_url(f"{served.url}/openapi.json").get_all_operations()]
    assert len(operations) == 9
    for operation in operations:

        @settings(max_examples=15)
        @given(case=operation.as_strategy())
        def check(case):
            case.call_and_validate()

        check()
    by_path = {operation.path: operation for operation in operations}
    for name in ("web-0", "train-0", "db-0"):
        pod = {"namespace": "shop", "name": name}
        by_path["/explain/pods/{namespace}/{name}"].Case(path_parameters=pod).call_and_validate()
    by_path["/explain/nodes/{name}"].Case(path_parameters={"name": "batch-1"}).call_and_validate()


def test_costs_are_public_in_total_and_by_group_but_by_namespace_only_with_workloads(served):
    status = served.get("/status", **FROM_AFAR).json()
    assert status["groups"][0]["cost"] == {"hourly": 1.728, "unused_hourly": 1.728, "is_estimate": False}
    assert status["cost"]["hourly"] == pytest.approx(sum(one["cost"]["hourly"] for one in status["groups"]))
    [shop] = served.get("/explain").json()["namespaces"]
    assert shop["namespace"] == "shop"
    assert 0 < shop["hourly"] == pytest.approx(status["cost"]["hourly"] - status["cost"]["unused_hourly"], abs=1e-5)


def test_the_clouds_message_is_passed_on_only_where_workloads_are_named():
    failed = Reason(ReasonCode.BACKED_OFF, "Quota", detail="project shop has no cores left")
    with Served(report([group("a", cannot_grow=failed)], [refused(pods("web"), (failed, ("a",)))])) as served:
        assert b"no cores left" in served.get("/explain/pods/shop/web-0").data
        assert b"no cores left" not in served.get("/status").data


@pytest.mark.parametrize(
    ("query", "first", "left_out"),
    [
        ("web-2", ["shop/web-2", "shop/web-20"], 0),
        ("PO/shop web", ["shop/web-0", "shop/web-1"], 14),
        ("node/web", [], 0),
    ],
)
def test_a_search_is_bounded_and_private(served, query, first, left_out):
    path = f"/explain/search?q={query}"
    found = served.get(path).json()
    assert ([one["pod"] for one in found["pods"][:2]], found["pods_left_out"]) == (first, left_out)
    assert served.get(path, **FROM_AFAR).status == 403


def test_the_last_plan_outlasts_an_outage_until_another_replica_leads():
    with Served(busy()) as served:
        served.publish(cut_off())
        status = served.get("/status").json()
        assert (status["stale"], len(status["groups"])) == (True, 5)
        assert status["not_ready"] == f"pods and 12 more: {status['outage']['error']}"
        assert served.get("/explain/nodes/batch-0").json()["outage"] == status["outage"]
        served.publish(standby())
        served.publish(cut_off())
        assert served.get("/explain/nodes/batch-0").status == 409
