"""Turns each iteration of the loop into log lines, and into the report that all other readers use."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from autoscaler import clock
from autoscaler.client.limiter import Limiter
from autoscaler.client.usage import Totals
from autoscaler.leadership import Leadership
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import ClusterSnapshot, Snapshot
from autoscaler.reporting.dry_run_costs import CostSummary, price_tag
from autoscaler.reporting.report import LoopRecord, Report, dry_run_prefix
from autoscaler.settings import Settings

log = logging.getLogger(__name__)

KEPT_LOOPS = 360
KEPT_EVENTS = 200
LONG_WAIT = 2.0
"""Seconds that the average request may wait on the limiter before the log says so."""
WARN_EVERY = 60.0
MOST_WORKLOADS_NAMED = 50
_ROUTINE = (EventKind.CONFLICT, EventKind.EVICTED)


class Stopwatch:
    def __init__(self) -> None:
        self.started_at = clock.now()
        self.laps: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, phase: str) -> None:
        now = time.perf_counter()
        self.laps[phase], self._last = now - self._last, now


class Reporter:
    def __init__(
        self,
        settings: Settings,
        limiter: Limiter,
        leadership: Leadership,
        listeners: Sequence[Callable[[Report], None]],
    ) -> None:
        self._settings, self._usage, self._leadership, self._listeners = settings, limiter.usage, leadership, listeners
        self._sent = self._usage.by_host
        self._warned_at = -WARN_EVERY
        self._cost_summary = CostSummary()
        self._notify_lock = threading.Lock()
        self.report = Report()

    def stood_by(self, caches: Sequence[Freshness], problems: Sequence[Problem]) -> None:
        self._publish(replace(self.report, snapshot=Snapshot(), plan=Plan(), memory=Memory()), caches, problems)

    def planned(
        self,
        caches: Sequence[Freshness],
        problems: Sequence[Problem],
        snapshot: Snapshot,
        plan: Plan,
        memory: Memory,
        events: tuple[Event, ...],
        watch: Stopwatch,
    ) -> Report:
        last = self.report
        events = tuple(_with_workloads(event, snapshot.cluster) for event in events)
        for event in events:
            level = logging.WARNING if event.failure else logging.INFO
            line = f"{dry_run_prefix(event)}{event}{price_tag(event, plan)}" if self._settings.dry_run else event
            log.log(logging.DEBUG if event.kind in _ROUTINE else level, "%s", line)
        if self._settings.dry_run:
            self._cost_summary.observe(snapshot, plan, memory, watch.started_at)
        if plan.halted and (not last.plan.halted or plan.halted.why is not last.plan.halted.why):
            log.warning("not scaling: %s", plan.halted)
        elif last.plan.halted and not plan.halted:
            log.info("scaling again")
        requests, waited = self._traffic()
        number = last.loops[-1].number + 1 if last.loops else 1
        record = LoopRecord(number, watch.started_at, sum(watch.laps.values()), watch.laps, requests, waited, events)
        record = replace(record, scanned=memory.progress.scan.at >= watch.started_at)
        # Only the newest record needs an event's pods, of which there can be thousands.
        older = (
            *last.loops[-KEPT_LOOPS + 1 : -1],
            *(replace(one, events=_slim(one.events)) for one in last.loops[-1:]),
        )
        recent = (*last.events, *_slim(events))[-KEPT_EVENTS:]
        report = replace(last, snapshot=snapshot, plan=plan, memory=memory, loops=(*older, record), events=recent)
        return self._publish(report, caches, (*problems, *plan.problems))

    def failed(self) -> None:
        self._notify(replace(self.report, at=clock.now()))

    def crashed(self, thread: str) -> None:
        """Called on the thread that is dying."""
        self._notify(self.report, thread)

    def _traffic(self) -> tuple[dict[str, int], float]:
        before, self._sent = self._sent, self._usage.by_host
        pairs = {host: (before.get(host, Totals()), now) for host, now in self._sent.items()}
        requests = {host: now.requests - then.requests for host, (then, now) in pairs.items() if now != then}
        waited = sum((now.waited_seconds - then.waited_seconds for then, now in pairs.values()), 0.0)
        count = sum(requests.values())
        if waited > LONG_WAIT * count and time.monotonic() - self._warned_at >= WARN_EVERY:
            self._warned_at = time.monotonic()
            flags = "--kube-api-qps" + ("" if self._settings.cluster_api_qps is None else " or --cluster-api-qps")
            log.warning("requests waited %.1fs each on the limiter; raise %s to be quicker", waited / count, flags)
        return requests, waited

    def _publish(self, report: Report, caches: Sequence[Freshness], problems: Sequence[Problem]) -> Report:
        for problem in set(problems) - set(self.report.problems):
            if not problem.logged:
                log.warning("%s: %s", problem.subject, problem.message)
        now, leadership = clock.now(), self._leadership
        # Obstacles count as unsynced caches, so that the replica is not ready and a rollout stops.
        unread = (Freshness(one.subject, False, 0.0, one.message) for one in leadership.obstacles())
        return self._notify(
            replace(
                report,
                at=now,
                succeeded_at=now,
                leading=leadership.leading,
                leader=leadership.holder,
                synced=all(cache.synced for cache in caches),
                caches=(*caches, *unread),
                problems=tuple(dict.fromkeys(problems)),
            )
        )

    def _notify(self, report: Report, crashed: str = "") -> Report:
        # The lock keeps a report that was begun before a crash from overwriting the `crashed` field.
        with self._notify_lock:
            report = self.report = replace(report, crashed=self.report.crashed or crashed)
            for listener in self._listeners:
                listener(report)
        return report


def _with_workloads(event: Event, cluster: ClusterSnapshot) -> Event:
    """Names the workloads of the event's pods, if there are several."""
    if len(event.pods) < 2:
        return event
    counts = Counter(map(cluster.workload_of, event.pods))
    return replace(event, workloads=tuple(counts.most_common(MOST_WORKLOADS_NAMED))) if len(counts) > 1 else event


def _slim(events: Sequence[Event]) -> tuple[Event, ...]:
    return tuple(event.slim() for event in events)
