import re
from pathlib import Path

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.nodes import AVOID_TAINT, UPSTREAM, Node, NodeTemplate, Taint
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import SchedulingStage
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo, Snapshot
from tests.api.http.serving import Served
from tests.reports import HOST, busy, grew, group, pods, report, standby

CA = "cluster_autoscaler_"
ROOT = Path(__file__).parents[3]


def test_gauges_describe_the_latest_report():
    with Served(busy(), kube_api_qps=5, emit_per_nodegroup_metrics=True) as served:
        found = served.metrics()
    expected = {
        (CA + "nodes_count", "ready"): 22,
        (CA + "nodes_count", "unregistered"): 3,
        (CA + "cluster_cpu_current_cores",): 23 * 8,
        (CA + "unschedulable_pods_count", "unschedulable"): 26,
        (CA + "unremovable_nodes_count", "Budget"): 1,
        (CA + "unneeded_nodes_count",): 1,
        (CA + "node_group_target_count", "general"): 9,
        (CA + "node_group_backoff_status", "gpu", "OutOfStock"): 1,
        ("nodetide_group_size", "max", "general"): 20,
        ("nodetide_group_backoff", "gpu"): 1,
        ("nodetide_unserved_pods",): 2,
        ("nodetide_hourly_cost", "true", "gpu"): 3.06,
        ("nodetide_unused_hourly_cost", "false", "general"): 9 * 0.192,
        ("nodetide_problems",): 1,
        ("nodetide_limiter_qps",): 5,
        ("nodetide_dropped_writes_total",): 7,
        ("rest_client_requests_total", "200", HOST, "GET"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_a_loop_is_counted_once_however_often_it_is_published():
    size = {"nvidia.com/gpu": 1}
    events = (
        grew("gpu", 1, 4),
        Event(EventKind.REMOVAL_STARTED, 0, "a", ("a-0",), cause="empty"),
        Event(EventKind.REMOVED, 0, "a", ("a-0", "a-1"), cause="empty"),
        Event(EventKind.GROW_FAILED, 0, "a", count=5, failure=Failure("OutOfStock")),
        Event(EventKind.LAUNCH_FAILED, 0, "gpu", count=3, failure=Failure("OutOfStock")),
        Event(EventKind.TIMED_OUT, 0, "a", count=2),
        Event(EventKind.WITHDREW, 0, "a", count=2),
    )
    once = report([group("gpu", template=NodeTemplate(size, size))], events=events)
    with Served(once) as served:
        served.publish(once)
        served.publish(report(number=2))
        found = served.metrics()
    expected = {
        (CA + "function_duration_seconds_count", "main"): 2,
        (CA + "function_duration_quantile_seconds_count", "main"): 2,
        (CA + "scaled_up_nodes_total",): 0,
        (CA + "scaled_up_nodes_total", "generic", "nvidia.com/gpu"): 3,
        (CA + "scaled_up_gpu_nodes_total", "generic", "nvidia.com/gpu"): 3,
        (CA + "scaled_down_nodes_total", "empty"): 2,
        (CA + "failed_scale_ups_total", "OutOfStock"): 1,
        (CA + "failed_scale_ups_total", "timeout"): 1,
        (CA + "failed_scale_ups_total", "generic", "nvidia.com/gpu", "OutOfStock"): 1,
        (CA + "failed_node_creations_total", "OutOfStock"): 8,
        (CA + "failed_node_creations_total", "timeout"): 2,
        (CA + "failed_node_creations_total", "cloudProviderError"): 0,
        (CA + "old_unregistered_nodes_removed_count",): 2,
        (CA + "errors_total", "internalError"): 0,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_suspended_nodes_count_as_neither_ready_nor_unready():
    before = report([group("a", ready=2, unready=2)], bound={"unmanaged": ()})
    hosts = dict(before.snapshot.cluster.node_infos)
    for name in (before.plan.groups[0].unready[0], "unmanaged"):
        hosts[name] = NodeInfo.of(replace(hosts[name].node, suspended=True), ())
    with Served(replace(before, snapshot=Snapshot(ClusterSnapshot(hosts)))) as served:
        found = served.metrics()
    assert [found[CA + "nodes_count", state] for state in ("ready", "unready", "suspended")] == [2, 1, 2]


def test_a_group_that_is_gone_leaves_no_series():
    with Served(report([group("old")]), emit_per_nodegroup_metrics=True) as served:
        assert any("old" in key for key in served.metrics())
        served.publish(report([group("new")], number=2))
        assert not any("old" in key for key in served.metrics())


def test_a_standby_reports_its_caches_but_no_loops_or_nodes():
    with Served(standby()) as served:
        found = served.metrics()
    assert found["nodetide_leader",] == 0
    assert found["nodetide_cache_age_seconds", "pods"] >= 2
    assert not any(name.startswith((CA + "function_duration", CA + "nodes_count")) for name, *_ in found)


def test_a_dry_run_shares_no_name_with_a_live_autoscaler():
    would = report(events=[grew("a", 0, 2), Event(EventKind.REMOVAL_STARTED, 0, "b", ("b-0",), cause="empty")])
    with Served(would, dry_run=True) as served:
        found = served.metrics()
    assert all(name.startswith("dry_run_") for name, *_ in found)
    assert found[f"dry_run_{CA}scaled_up_nodes_total",] == 2
    assert found[f"dry_run_{CA}scaled_down_nodes_total", "empty"] == 1


def all_names():
    with Served(busy(), emit_per_nodegroup_metrics=True, capacity_buffer_controller_enabled=True) as served:
        return re.findall(r"^# TYPE (\w+)", served.get("/metrics").data.decode(), re.MULTILINE)


def test_each_of_upstreams_metrics_is_served_or_named_as_left_out():
    upstream = set(re.findall(r"^\w+$", Path(__file__).with_name("upstream-metrics.txt").read_text(), re.MULTILINE))
    (row,) = re.findall(r"^\| Series \|.*", (ROOT / "docs/migrating.md").read_text(), re.MULTILINE)
    left_out = set(re.findall(r"`(\w+)`", row))
    assert upstream - {name.removeprefix(CA) for name in all_names()} == left_out


def test_a_gpu_groups_counters_exist_before_it_first_scales():
    size = {"nvidia.com/gpu": 1}
    with Served(report([group("gpu", template=NodeTemplate(size, size))])) as served:
        found = served.metrics()
    assert found[CA + "scaled_up_nodes_total", "generic", "nvidia.com/gpu"] == 0
    assert found[CA + "scaled_down_nodes_total", "generic", "nvidia.com/gpu", "empty"] == 0


def test_pending_pods_without_a_verdict_count_as_skipped():
    before = busy()
    first, *others = before.plan.pods
    after = replace(before, plan=replace(before.plan, pods=tuple(others)))
    key = CA + "skipped_pods_count", "filter-out-pod-list-processor"
    with Served(before) as served:
        assert served.metrics()[key] == 0
        served.publish(after)
        assert served.metrics()[key] == len(first.pods) > 0


def test_buffers_were_last_reconciled_by_the_last_loop():
    latest = report()
    with Served(latest, capacity_buffer_controller_enabled=True) as served:
        found = served.metrics()
    assert found[CA + "capacity_buffer_oldest_reconciliation_timestamp_seconds", "false"] == latest.loops[-1].started_at


def test_the_reference_page_lists_every_metric():
    names = all_names()
    page = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in names if f"`{name.removeprefix(CA)}" not in page and "process_" not in name] == []


def test_the_search_for_unneeded_nodes_is_timed_only_in_loops_that_make_one():
    (loop,) = report().loops
    with Served(report(loops=(replace(loop, scanned=True),))) as served:
        served.publish(report(number=2))
        found = served.metrics()
    assert [found[CA + "function_duration_seconds_count", name] for name in ("findUnneeded", "scaleDown")] == [1, 2]


def test_taints_count_as_startup_or_status_by_upstreams_prefixes_too():
    taints = tuple(Taint(f"{kind}-taint.{UPSTREAM}agent") for kind in ("startup", "status"))
    cluster = ClusterSnapshot({"a": NodeInfo.of(Node("a", {}, {}, taints=taints), ())})
    with Served(report(snapshot=Snapshot(cluster))) as served:
        found = served.metrics()
    assert [found[CA + "node_taints_count", kind] for kind in ("startup-taint", "status-taint")] == [1, 1]


def test_the_avoid_taint_counts_under_its_own_key():
    avoided = Node("a", {}, {}, taints=(Taint(AVOID_TAINT, effect="PreferNoSchedule"),))
    with Served(report(snapshot=Snapshot(ClusterSnapshot({"a": NodeInfo.of(avoided, ())})))) as served:
        assert served.metrics()[CA + "node_taints_count", AVOID_TAINT] == 1


def test_a_wait_counts_once_when_the_pod_is_bound_and_leaves_out_gates_and_deleted_pods():
    (web,), (deleted,), (job,) = (pods(app, created=1000.0) for app in ("web", "deleted", "job"))

    def at(moment, pending=(), bound=()):
        return report(verdicts=[Verdict(pending, Reason(ReasonCode.GROWING))], bound={"a-0": bound}, at=moment)

    with Served(at(1010, (web, deleted, replace(job, stage=SchedulingStage.GATED)))) as served:
        for later in (
            at(1020, (web, job)),
            at(1050, (job,), (web,)),
            at(1110, (), (web, job)),
            at(1200, (), (web, job)),
        ):
            served.publish(later)
        found = served.metrics()
    assert (found["nodetide_pod_wait_seconds_count",], found["nodetide_pod_wait_seconds_sum",]) == (2, 50 + 100)
