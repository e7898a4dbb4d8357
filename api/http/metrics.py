"""/metrics, under the Cluster Autoscaler's names. Counters are fed once per loop; gauges come from the last report."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric, UnknownMetricFamily

from api.http.durations import FUNCTIONS, Durations
from api.http.gauges import UPSTREAM, gauge, gauges, of_cluster, of_costs, of_groups, of_replacements, of_replica
from api.http.pod_waits import PodWaits
from autoscaler import clock
from autoscaler.client.limiter import Limiter
from autoscaler.model.events import Event, EventKind
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.replacement import Cause
from autoscaler.model.units import GPU_RESOURCES
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

DRY_RUN_PREFIX = "dry_run_"
_LIMITS = {"cores-total": "CpuResourceLimit", "memory-total": "MemoryResourceLimit"}
_ERRORS = {
    EventKind.GROW_FAILED: "cloudProviderError",
    EventKind.WITHDRAW_FAILED: "cloudProviderError",
    EventKind.REMOVE_FAILED: "cloudProviderError",
    EventKind.MARK_FAILED: "apiCallError",
}
_GPU = ("gpu_resource_name", "gpu_name")
_NO_GPU = ("", "")
_REMOVAL_CAUSES = ("empty", "underutilized", "unready", *(cause.value for cause in Cause))
_UPSTREAM_CAUSES = {"suspended": "unready"}
_REPLACEMENT_OUTCOMES = {EventKind.REPLACING: "started", EventKind.REPLACEMENT_ABANDONED: "abandoned"}
_CALL_FAILURES = ("cloudProviderError", "apiCallError")
_SCALE_UP_FAILURES = (*_CALL_FAILURES, "timeout")


class Metrics:
    """The Prometheus collector. The loop's thread calls `publish`; any thread may call `collect`."""

    def __init__(self, settings: Settings, limiter: Limiter, dropped: Callable[[], int]) -> None:
        self._settings, self._limiter, self._dropped = settings, limiter, dropped
        self._report = Report()
        self._number = -1
        self._activity: dict[str, float] = {}
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)

        def counter(name: str, text: str, *labels: str, known: Sequence[str] = ()) -> Counter:
            made = Counter(UPSTREAM + name, text, labels, registry=self._registry)
            # A series that first appears at 1 shows no increase.
            for value in known:
                made.labels(value)
            return made

        self._up = counter("scaled_up_nodes_total", "Nodes added.", *_GPU)
        self._down = counter("scaled_down_nodes_total", "Nodes removed.", "reason", *_GPU)
        self._failed = counter("failed_scale_ups_total", "Failed scale-ups.", "reason", *_GPU)
        self._start_at_zero(_NO_GPU)
        self._failed_nodes = counter(
            "failed_node_creations_total",
            "Nodes that failed scale-ups did not add.",
            "reason",
            known=_SCALE_UP_FAILURES,
        )
        self._gpu_up = counter("scaled_up_gpu_nodes_total", "GPU nodes added.", *_GPU)
        self._gpu_down = counter("scaled_down_gpu_nodes_total", "GPU nodes removed.", "reason", *_GPU)
        self._gpu_failed = counter("failed_gpu_scale_ups_total", "Failed scale-ups of GPU nodes.", "reason", *_GPU)
        self._evicted = counter("evicted_pods_total", "Evictions.", "eviction_result", known=("succeeded", "failed"))
        self._errors = counter("errors_total", "Errors.", "type", known=(*_CALL_FAILURES, "internalError"))
        self._interruptions = Counter(
            "nodetide_interruptions", "Nodes that got an interruption notice.", ("node_group",), registry=self._registry
        )
        self._replacements = Counter(
            "nodetide_replacements",
            "Nodes whose replacement was started or abandoned.",
            ("cause", "outcome"),
            registry=self._registry,
        )
        for cause, outcome in product(Cause, _REPLACEMENT_OUTCOMES.values()):
            self._replacements.labels(cause.value, outcome)
        self._groups_seen: set[str] = set()
        self._withdrawn = 0
        self._skipped = {(direction, reason): 0 for direction in ("up", "down") for reason in _LIMITS.values()}
        self._durations = Durations()
        self._pod_waits = PodWaits(self._registry)

    def publish(self, report: Report) -> None:
        before, self._report = self._report, report
        if report.at != before.at and report.succeeded_at < report.at and report.succeeded_at == before.succeeded_at:
            self._errors.labels("internalError").inc()
        # A standby's snapshot is empty, so it forgets the pods that the next leader will count.
        self._pod_waits.observe(report.snapshot.cluster, report.at)
        if not report.loops or report.loops[-1].number == self._number:
            return
        loop = report.loops[-1]
        self._number = loop.number
        self._durations.observe_newest(report.loops)
        ran = [FUNCTIONS[phase] for phase in ("scale_up", "scale_down") if phase in loop.phases]
        self._activity = self._activity | dict.fromkeys(("autoscaling", *ran), loop.started_at)
        self._follow_groups({state.id for state in report.plan.groups})
        if loop.events:
            groups = {state.id: state for state in report.plan.groups}
            for event in loop.events:
                self._count(event, _gpu_of(groups.get(event.group)))
        self._count_skips(report)

    def collect(self) -> Iterator[Metric]:
        prefix = DRY_RUN_PREFIX if self._settings.dry_run else ""
        for family in self._families():
            renamed = Metric(prefix + family.name, family.documentation, family.type)
            samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
            renamed.samples = [one._replace(name=prefix + one.name) for one in samples] if prefix else samples
            yield renamed

    def _families(self) -> Iterator[Metric]:
        report, settings = self._report, self._settings
        for gpu in {_gpu_of(state) for state in report.plan.groups}:
            self._start_at_zero(gpu)
        yield from self._registry.collect()
        yield from self._limiter.registry.collect()
        yield from self._durations.collect(report.loops)
        # The Cluster Autoscaler's names for these counters lack _total, which prometheus_client would append.
        text = "Failed or overdue nodes withdrawn."
        yield UnknownMetricFamily(UPSTREAM + "old_unregistered_nodes_removed_count", text, self._withdrawn)
        text = "Loops in which a cluster limit held scaling back."
        skipped = UnknownMetricFamily(UPSTREAM + "skipped_scale_events_count", text, labels=("direction", "reason"))
        for labels, count in self._skipped.items():
            skipped.add_metric(labels, count)
        yield skipped
        yield CounterMetricFamily("nodetide_dropped_writes", "Events and status writes given up.", self._dropped())
        yield gauge("nodetide_limiter_qps", "The value of --kube-api-qps; 0 or less is unlimited.", self._limiter.qps)
        yield from of_replica(report, settings, clock.now())
        if report.leading and report.loops:
            activity = {"main": report.at, "mainSuccessful": report.succeeded_at, **self._activity}
            yield gauges(UPSTREAM + "last_activity", "When each part last ran, in Unix seconds.", "activity", activity)
            yield from of_cluster(report, settings)
            yield from of_groups(report, settings)
            yield from of_costs(report)
            yield from of_replacements(report)

    def _follow_groups(self, groups: set[str]) -> None:
        """Starts a new group's counters at zero, and drops those of a group that is gone."""
        for group in groups - self._groups_seen:
            self._interruptions.labels(group)
        for group in self._groups_seen - groups:
            self._interruptions.remove(group)
        self._groups_seen = groups

    def _start_at_zero(self, gpu: tuple[str, str]) -> None:
        """Makes the series for one kind of GPU, so that its first scale-up shows as an increase."""
        self._up.labels(*gpu)
        for cause in _REMOVAL_CAUSES:
            self._down.labels(cause, *gpu)
        for reason in _SCALE_UP_FAILURES:
            self._failed.labels(reason, *gpu)

    def _count(self, event: Event, gpu: tuple[str, str]) -> None:
        def add(of_all: Counter, of_gpus: Counter, amount: int, *labels: str) -> None:
            of_all.labels(*labels, *gpu).inc(amount)
            if gpu != _NO_GPU:
                of_gpus.labels(*labels, *gpu).inc(amount)

        match event.kind:
            case EventKind.GREW:
                add(self._up, self._gpu_up, max(0, event.after - event.before))
            case EventKind.REMOVED | EventKind.REMOVAL_STARTED if self._settings.dry_run == (
                event.kind is EventKind.REMOVAL_STARTED
            ):
                # In a dry run a removal gets no further than its start.
                add(self._down, self._gpu_down, len(event.nodes), _UPSTREAM_CAUSES.get(event.cause, event.cause))
            case EventKind.GROW_FAILED | EventKind.LAUNCH_FAILED | EventKind.TIMED_OUT:
                code = event.failure.code if event.failure else "cloudProviderError"
                reason = "timeout" if event.kind is EventKind.TIMED_OUT else code
                add(self._failed, self._gpu_failed, 1, reason)
                self._failed_nodes.labels(reason).inc(event.count)
            case EventKind.EVICTED | EventKind.EVICTION_FAILED:
                self._evicted.labels("succeeded" if event.kind is EventKind.EVICTED else "failed").inc()
            case EventKind.INTERRUPTED:
                self._interruptions.labels(event.group).inc()
            case EventKind.REPLACING | EventKind.REPLACEMENT_ABANDONED:
                self._replacements.labels(event.cause, _REPLACEMENT_OUTCOMES[event.kind]).inc(len(event.nodes))
            case EventKind.WITHDREW:
                self._withdrawn += event.count
        if event.kind in _ERRORS:
            self._errors.labels(_ERRORS[event.kind]).inc()

    def _count_skips(self, report: Report) -> None:
        plan, settings = report.plan, self._settings
        up = {flag for verdict in plan.pods for why, flag in verdict.obstacle_kinds if why is ReasonCode.CLUSTER_LIMIT}
        reasons = plan.nodes.values() if settings.cores_total[0] or settings.memory_total[0] else ()
        down = {reason.subject for reason in reasons if reason.why is ReasonCode.CLUSTER_MINIMUM}
        for direction, flags in (("up", up), ("down", down)):
            for flag in flags & _LIMITS.keys():
                self._skipped[direction, _LIMITS[flag]] += 1


def _gpu_of(state: GroupState | None) -> tuple[str, str]:
    if state and state.template:
        for resource in GPU_RESOURCES:
            if state.template.capacity.get(resource):
                return resource, state.template.labels.get(state.group.gpu_label, "generic")
    return _NO_GPU
