"""The public views of a report, which anyone who reaches the port may read. They name no workloads."""

from collections import Counter
from typing import Literal

from msgspec.structs import asdict, replace

from api.http import schema
from api.http.health import why_not_ready
from api.http.quota import quota
from autoscaler.client.limiter import Limiter
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Pause
from autoscaler.model.plan import GroupState, Peak, Plan
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.costs import HourlyCost, group_cost, total_cost
from autoscaler.reporting.node_counts import count_cluster, count_group
from autoscaler.reporting.report import Report, dry_run_prefix
from autoscaler.settings import Settings

STALE_AFTER_SCANS = 3
# Reasons whose text never names a workload. For any other reason, public views show only the code.
_PUBLIC = frozenset(
    {
        ReasonCode.GROUP_AT_MAX,
        ReasonCode.SLOW_DELETION,
        ReasonCode.CONFLICTING,
        ReasonCode.BACKED_OFF,
        ReasonCode.GROUP_UNHEALTHY,
        ReasonCode.NO_TEMPLATE,
        ReasonCode.CLUSTER_LIMIT,
        ReasonCode.PAUSED,
        ReasonCode.OUT_OF_REACH,
        ReasonCode.CLUSTER_UNHEALTHY,
    }
)
_FAILURES = frozenset(
    {
        EventKind.GROW_FAILED,
        EventKind.LAUNCH_FAILED,
        EventKind.TIMED_OUT,
        EventKind.WITHDRAW_FAILED,
        EventKind.REMOVAL_ABORTED,
        EventKind.REPLACEMENT_ABANDONED,
        EventKind.REMOVE_FAILED,
        EventKind.MARK_FAILED,
        EventKind.EVICTION_FAILED,
    }
)


def status(
    report: Report,
    outage: schema.Outage | None,
    settings: Settings,
    limiter: schema.LimiterView,
    not_healthy: str,
    now: float,
) -> schema.Status:
    last = report.loops[-1] if report.loops else None
    pending: Counter[ReasonCode] = Counter()
    for verdict in report.plan.pods:
        pending[verdict.reason.why] += len(verdict.pods)
    is_overdue = bool(report.at) and now - report.at > STALE_AFTER_SCANS * max(settings.scan_interval, 10)
    return schema.Status(
        now=now,
        reported_at=report.at,
        stale=is_overdue or bool(outage and outage.planned_at),
        dry_run=settings.dry_run,
        leading=report.leading,
        leader=report.leader,
        not_ready=why_not_ready(report),
        not_healthy=not_healthy,
        pause=report.snapshot.cluster.pause.value,
        halted=_public_reason(report.plan.halted),
        loop=schema.LoopSummary(last.number, last.started_at, last.duration, dict(last.phases))
        if last
        else schema.LoopSummary(0, None, 0.0, {}),
        limiter=limiter,
        nodes=count_cluster(report),
        pending_pods={Reason(why).code: count for why, count in pending.most_common()},
        unserved_pods=unserved_pods(report.plan),
        groups=groups(report),
        caches=[
            schema.CacheView(one.name, one.synced, max(0.0, now - one.heard_at) if one.heard_at else None, one.error)
            for one in report.caches
        ],
        problems=[schema.ProblemView(problem.subject, problem.message) for problem in report.problems],
        quota=quota(report.plan.quotas, reason_view),
        cost=_cost_view(total_cost(report.plan.groups, report.snapshot.cluster)),
        outage=outage,
    )


def groups(report: Report) -> list[schema.GroupView]:
    return [
        schema.GroupView(
            id=state.id,
            min=state.group.min,
            max=state.group.max,
            target=state.target,
            state=_state_of(state),
            pause=state.group.pause.value,
            hourly_price=state.price,
            price_is_estimate=state.price_is_estimate,
            cost=_cost_view(group_cost(state, report.snapshot.cluster)),
            cannot_grow=_public_reason(state.cannot_grow),
            scheduled_min=_scheduled_minimum(state.peak),
            next_scheduled_min=_scheduled_minimum(state.next_peak),
            avoided_until=state.avoided_until or None,
            **asdict(count_group(state, report)),
        )
        for state in report.plan.groups
    ]


def limiter_view(limiter: Limiter, dropped: int) -> schema.LimiterView:
    total = limiter.usage.total
    return schema.LimiterView(
        qps=limiter.qps,
        burst=limiter.burst,
        provider_qps=limiter.provider_qps,
        provider_burst=limiter.provider_burst,
        requests=total.requests,
        waited_seconds=total.waited_seconds,
        hosts={host: schema.HostUsage(one.requests, one.waited_seconds) for host, one in limiter.usage.by_host.items()},
        dropped_writes=dropped,
    )


def loops(report: Report, dry_run: bool) -> schema.Loops:
    return schema.Loops(
        dry_run,
        [
            schema.LoopView(
                number=loop.number,
                started_at=loop.started_at,
                duration_seconds=loop.duration,
                phases=dict(loop.phases),
                requests=dict(loop.requests),
                limiter_wait_seconds=loop.limiter_wait,
                decisions=[decision(event, event.summary, dry_run) for event in loop.events],
            )
            for loop in report.loops
        ],
    )


def decision(event: Event, text: str, dry_run: bool) -> schema.Decision:
    text = dry_run_prefix(event) + text if dry_run else text
    return schema.Decision(event.at, event.kind.name.lower(), event.group, text, event.kind in _FAILURES)


def reason_view(reason: Reason) -> schema.ReasonView:
    return schema.ReasonView(reason.code, str(reason), reason.remedy, reason.until or None)


def unserved_pods(plan: Plan) -> int:
    return sum(len(verdict.pods) for verdict in plan.pods if verdict.reason.why is ReasonCode.NO_GROUP)


def _scheduled_minimum(peak: Peak | None) -> schema.ScheduledMinimum | None:
    return schema.ScheduledMinimum(peak.nodes, peak.window, peak.raised_at, peak.opens, peak.closes) if peak else None


def _cost_view(cost: HourlyCost) -> schema.CostView:
    return schema.CostView(round(cost.hourly, 6), round(cost.unused_hourly, 6), cost.is_estimate)


def _public_reason(reason: Reason | None) -> schema.ReasonView | None:
    if reason and reason.why not in _PUBLIC:
        return schema.ReasonView(reason.code, reason.code, reason.remedy, reason.until or None)
    return reason_view(replace(reason, detail="")) if reason else None


def _state_of(state: GroupState) -> Literal["unhealthy", "backoff", "paused", "growing", "shrinking", "steady"]:
    if not state.healthy:
        return "unhealthy"
    if state.backoff:
        return "backoff"
    if state.group.pause is not Pause.NONE:
        return "paused"
    if state.awaited or state.starting:
        return "growing"
    return "shrinking" if state.deleting else "steady"
