"""Gauges, computed from the latest report at each scrape, so that a deleted group leaves no series behind."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from prometheus_client.core import GaugeMetricFamily, Metric

from api.http.views import unserved_pods
from autoscaler.model.groups import Pause
from autoscaler.model.nodes import AVOID_TAINT, CANDIDATE_TAINT, CORDON_TAINT, DELETION_TAINT, Taint
from autoscaler.model.pods import SchedulingStage
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.units import CPU, GIB, MEMORY
from autoscaler.planning.groups.taints import is_startup
from autoscaler.reporting.costs import group_cost
from autoscaler.reporting.node_counts import count_cluster
from autoscaler.reporting.node_states import state_of
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

LabelValues = TypeVar("LabelValues", bound=tuple[str, ...])

UPSTREAM = "cluster_autoscaler_"
_STATUS_TAINTS = "status-taint.cluster-autoscaler.kubernetes.io/"
_KUBERNETES_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(name, text, value)


def gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    return _gauges_by(name, text, (label,), {(key,): value for key, value in values.items()})


def _gauges_by(name: str, text: str, labels: tuple[str, ...], values: Mapping[LabelValues, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def of_replica(report: Report, settings: Settings, now: float) -> Iterator[Metric]:
    """The gauges that every replica exports, including a standby."""
    ages = {cache.name: max(0.0, now - cache.heard_at) for cache in report.caches if cache.heard_at}
    yield gauge("nodetide_leader", "1 on the replica that acts.", report.leading)
    yield gauges("nodetide_cache_age_seconds", "Time since a cache was last known to be current.", "cache", ages)
    faults = sum(not problem.expected for problem in report.problems)
    yield gauge("nodetide_problems", "Problems that /status lists, less the kinds that upstream's roles lack.", faults)
    paused = report.snapshot.cluster.pause is not Pause.NONE
    yield gauge("nodetide_paused", "1 while an operator has paused the cluster's scaling or scale-down.", paused)
    yield gauge(UPSTREAM + "max_nodes_count", "The value of --max-nodes-total.", settings.max_nodes_total)
    for name, flag, (least, most), unit in (
        ("cpu_limits_cores", "cores-total", settings.cores_total, 1),
        ("memory_limits_bytes", "memory-total", settings.memory_total, GIB),
    ):
        bounds = {"minimum": least * unit, "maximum": most * unit}
        yield gauges(UPSTREAM + name, f"The bounds of --{flag}.", "direction", bounds)


def of_cluster(report: Report, settings: Settings) -> Iterator[Metric]:
    plan, cluster, counts = report.plan, report.snapshot.cluster, count_cluster(report)
    nodes = [info.node for info in cluster.node_infos.values()]
    safe = not plan.halted or plan.halted.why is ReasonCode.PAUSED
    for name, text, value in (
        ("cluster_safe_to_autoscale", "0 while the cluster is unhealthy or out of reach.", safe),
        ("cluster_cpu_current_cores", "Cores of all nodes.", sum(n.capacity.get(CPU, 0) for n in nodes) / 1000),
        ("cluster_memory_current_bytes", "Memory of all nodes.", sum(n.capacity.get(MEMORY, 0) for n in nodes)),
        ("unneeded_nodes_count", "Nodes that could go.", counts.unneeded),
        ("scale_down_in_cooldown", "1 while a delay holds scale-down.", plan.in_cooldown),
        ("pending_node_deletions", "Nodes being removed.", len(report.memory.progress.removals)),
        ("overflowing_controllers_count", "Always 0: any number of pod shapes per controller is grouped.", 0),
    ):
        yield gauge(UPSTREAM + name, text, value)

    states = {
        "ready": counts.ready,
        "unready": counts.unready,
        "notStarted": counts.starting,
        "suspended": counts.suspended,
        "unregistered": counts.awaited,
        "longUnregistered": counts.given_up,
    }
    yield gauges(UPSTREAM + "nodes_count", "Nodes, by state.", "state", states)
    kinds = {"autoscaled": len(plan.groups), "autoprovisioned": 0}
    yield gauges(UPSTREAM + "node_groups_count", "Node groups.", "node_group_type", kinds)
    stages = Counter(
        pod.stage
        for pod in cluster.pending.values()
        if pod.stage is not SchedulingStage.UNSEEN or pod.traits.scheduler in settings.bypassed_scheduler_names
    )
    pending = {
        "unschedulable": stages[SchedulingStage.UNSCHEDULABLE],
        "scheduler_unprocessed": stages[SchedulingStage.UNSEEN],
    }
    yield gauges(UPSTREAM + "unschedulable_pods_count", "Pods without a node.", "type", pending)
    taints = Counter(_taint_type(taint, settings) for node in nodes for taint in node.taints)
    yield gauges(UPSTREAM + "node_taints_count", "Taints on nodes.", "type", taints)
    kept = Counter(
        reason.code
        for name, reason in plan.nodes.items()
        if name not in plan.unneeded and state_of(reason) != "leaving"
    )
    yield gauges(UPSTREAM + "unremovable_nodes_count", "Nodes that stay, by what keeps them.", "reason", kept)
    yield gauge("nodetide_unserved_pods", "Pending pods that no node group can take.", unserved_pods(plan))
    planned = {pod.key for verdict in plan.pods for pod in verdict.pods}
    skipped = {"filter-out-pod-list-processor": len(cluster.pending.keys() - planned)}
    yield gauges(
        UPSTREAM + "skipped_pods_count", "Pending pods that the last plan did not cover.", "requestor", skipped
    )
    if settings.capacity_buffer_controller_enabled:
        # Every loop reconciles every buffer, so the oldest reconciliation is the start of the last loop.
        yield gauges(
            UPSTREAM + "capacity_buffer_oldest_reconciliation_timestamp_seconds",
            "When all CapacityBuffers were last worked out, in Unix seconds.",
            "new_buffer",
            dict.fromkeys(("true", "false"), report.loops[-1].started_at),
        )


def of_groups(report: Report, settings: Settings) -> Iterator[Metric]:
    groups = report.plan.groups
    sizes = {
        "min": {state.id: state.group.min for state in groups},
        "max": {state.id: state.group.max for state in groups},
        "target": {state.id: state.target for state in groups},
        "ready": {state.id: len(state.ready) for state in groups},
    }
    yield _gauges_by(
        "nodetide_group_size",
        "A group's bounds, target and ready nodes.",
        ("node_group", "kind"),
        {(group, kind): size for kind, by_group in sizes.items() for group, size in by_group.items()},
    )
    backoffs = {state.id: state.backoff is not None for state in groups}
    yield gauges("nodetide_group_backoff", "1 while a group is passed over after a failure.", "node_group", backoffs)
    scheduled = {state.id: state.peak.nodes if state.peak else 0 for state in groups if state.peak or state.next_peak}
    yield gauges("nodetide_scheduled_min_nodes", "The scheduled minimum that holds now, or 0.", "node_group", scheduled)
    if not settings.emit_per_nodegroup_metrics:
        return
    for kind in ("min", "max", "target"):
        yield gauges(f"{UPSTREAM}node_group_{kind}_count", f"A group's {kind} size.", "node_group", sizes[kind])
    healthy = {state.id: state.healthy for state in groups}
    yield gauges(UPSTREAM + "node_group_healthiness", "1 while a group is healthy.", "node_group", healthy)
    yield _gauges_by(
        UPSTREAM + "node_group_backoff_status",
        "1 while a group is passed over, with the failure's code.",
        ("node_group", "reason"),
        {(state.id, state.backoff.failure.code if state.backoff else ""): backoffs[state.id] for state in groups},
    )


def of_replacements(report: Report) -> Iterator[Metric]:
    progress, reasons, now = report.memory.progress, report.plan.nodes, report.at
    due = Counter(
        (one.cause.value, reasons[name].code) for name, one in progress.due.items() if name in reasons and one.at <= now
    )
    text = "Nodes that are due for replacement, by cause and by what they wait for."
    yield _gauges_by("nodetide_nodes_due_for_replacement", text, ("cause", "reason"), due)
    if next_expiry := min((at for at in progress.expires_at.values() if at > now), default=None):
        text = "When the next node reaches its maximum age, in Unix seconds."
        yield gauge("nodetide_next_node_expiry_timestamp_seconds", text, next_expiry)


def of_costs(report: Report) -> Iterator[Metric]:
    costs = {
        (state.id, str(state.price_is_estimate).lower()): group_cost(state, report.snapshot.cluster)
        for state in report.plan.groups
    }
    labels = "node_group", "estimate"
    hourly = {key: cost.hourly for key, cost in costs.items()}
    unused = {key: cost.unused_hourly for key, cost in costs.items()}
    yield _gauges_by("nodetide_hourly_cost", "What a group's nodes cost for an hour.", labels, hourly)
    yield _gauges_by("nodetide_unused_hourly_cost", "The part of that cost which no pod requests.", labels, unused)


def _taint_type(taint: Taint, settings: Settings) -> str:
    key = taint.key
    if key in (DELETION_TAINT, CANDIDATE_TAINT, AVOID_TAINT, CORDON_TAINT) or key.startswith(_KUBERNETES_TAINTS):
        return key
    if is_startup(taint, settings):
        return "startup-taint"
    return "status-taint" if key in settings.status_taint or key.startswith(_STATUS_TAINTS) else "other"
