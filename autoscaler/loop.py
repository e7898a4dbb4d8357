"""The loop: observe, plan, act, report."""

import gc
import logging
import math
import time
from collections.abc import Sequence

from autoscaler import clock
from autoscaler.cluster.observer import Observer
from autoscaler.leadership import Leadership, Term
from autoscaler.model.health import Freshness
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import Planner
from autoscaler.provider import Provider
from autoscaler.reporting.reporter import Reporter, Stopwatch
from autoscaler.settings import Settings
from autoscaler.wakeup import Wakeup

log = logging.getLogger(__name__)

AFTER_FAULT = 2.0


class Loop:
    def __init__(
        self,
        settings: Settings,
        observer: Observer,
        provider: Provider,
        leadership: Leadership,
        reporter: Reporter,
        wakeup: Wakeup,
        own_pod: str,
    ) -> None:
        self._settings, self._observer, self._provider = settings, observer, provider
        self._leadership, self._reporter, self._wakeup = leadership, reporter, wakeup
        self._own_pod = own_pod
        self._draining = self._nominating = False

    def run(self) -> None:
        while not self._wakeup.stopping:
            began, watch = time.monotonic(), Stopwatch()
            try:
                pause = self._run_once(watch)
            except Exception:
                log.exception("the loop failed; it goes on")
                self._reporter.failed()
                pause = AFTER_FAULT
            # A planner has reference cycles and holds its snapshot. Uncollected, they grow memory with the loop rate.
            gc.collect(1)
            now = time.monotonic()
            eager = self._settings.frequent_loops_enabled or self._draining or not self._reporter.report.loops
            # The search for unneeded nodes does not count: wake-ups do not repeat it, and it must not delay scale-up.
            work = now - began - (0 if self._draining else watch.laps.get("scale_down", 0))
            until = min(began + self._settings.scan_interval, now + pause)
            self._wakeup.wait(until, work, self._absorb, eager, is_pressing=self._draining or self._nominating)

    def _run_once(self, watch: Stopwatch) -> float:
        """Run one iteration. Returns the seconds until a timer needs the next one."""
        caches = (*self._observer.freshness(), *self._provider.freshness())
        self._observer.absorb()
        synced = all(cache.synced for cache in caches)
        term = self._leadership.term() if synced else None
        problems = (*self._observer.problems(), *self._provider.problems(), *self._leadership.problems())
        if term is None:
            self._draining = self._nominating = False
            self._reporter.stood_by(caches, problems)
            return self._leadership.look_again if synced else math.inf

        snapshot = self._observe(term, caches)
        planner = Planner(snapshot, term.memory, self._settings, clock.now())
        watch.lap("observe")
        term.executor.carry_out(planner.scale_up())
        watch.lap("scale_up")
        actions = []
        if self._leadership.may_scale_down:
            actions = planner.scale_down(give_way=lambda: self._absorb() or self._wakeup.stopping)
        watch.lap("scale_down")
        plan, memory = planner.outcome()
        events = (*snapshot.activity.events, *term.remember(memory, plan.events))
        report = None
        try:
            term.executor.carry_out(actions)
            term.write(plan)
            self._draining = bool(term.memory.progress.removals)
            self._nominating = bool(term.memory.transient.nominations)
            if self._draining:
                self._leadership.confirm()
            watch.lap("act")
            report = self._reporter.planned(caches, problems, snapshot, plan, memory, events, watch)
        finally:
            term.save(report)
        return math.inf if plan.wake_at is None else plan.wake_at - clock.now()

    def _observe(self, term: Term, caches: Sequence[Freshness]) -> Snapshot:
        activity = term.activity()
        groups = tuple(self._provider.groups())
        self._observer.absorb()
        lagging, unlisted = self._observer.lagging()
        return Snapshot(
            self._observer.snapshot(),
            groups,
            activity,
            out_of_reach=next((cache.name for cache in caches if cache.error), ""),
            own_pod=self._own_pod,
            lagging=lagging,
            unlisted=unlisted,
            faulty=frozenset(one.subject for one in self._provider.problems()) - {cache.name for cache in caches},
            quotas_written=term.status_writer.quotas_written(),
        )

    def _absorb(self) -> bool:
        """Apply queued watch events, and wake the loop if they matter. Returns whether a pod became unschedulable."""
        seen, any_changes = self._observer.unschedulable_seen, self._observer.has_news
        if self._observer.absorb():
            self._wakeup.nudge()
        new_pods = self._observer.unschedulable_seen > seen
        # A drain waits for pods and disruption budgets, so every change matters while one is running.
        # The scheduler clears nominations as it goes, and they have to be back before their nodes turn ready.
        if new_pods or (any_changes and (self._draining or self._nominating)):
            self._wakeup.poke()
        return new_pods
