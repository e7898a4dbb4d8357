"""Hands the latest report from the loop's thread to the HTTP server, without a lock."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from api.http import schema, views
from api.http.health import api_server_error, why_not_healthy
from api.http.metrics import Metrics
from autoscaler import clock
from autoscaler.client.limiter import Limiter
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings


class LatestReport:
    def __init__(self, settings: Settings, limiter: Limiter, dropped: Callable[[], int]) -> None:
        self.settings = settings
        self.metrics = Metrics(settings, limiter, dropped)
        self._limiter, self._dropped = limiter, dropped
        self._started_at = clock.now()
        self._latest = Report(), time.monotonic()
        self._last_planned: Report | None = None
        """The last report that was planned from current caches, unless another replica has led since."""

    @property
    def report(self) -> Report:
        return self._latest[0]

    def shown(self) -> tuple[Report, schema.Outage | None]:
        """The latest report. While the API server is away, it holds the last plan from before that."""
        report, last = self.report, self._last_planned
        if not (error := api_server_error(report)):
            return report, None
        if last:
            plan = replace(last.plan, halted=report.plan.halted)
            report = replace(report, snapshot=last.snapshot, plan=plan, memory=last.memory)
        return report, schema.Outage(error, last.succeeded_at if last else None)

    def publish(self, report: Report) -> None:
        if report.plan.groups and not report.snapshot.out_of_reach:
            self._last_planned = report
        elif report.leader and not report.leading:
            self._last_planned = None
        try:
            self.metrics.publish(report)
        finally:
            self._latest = report, time.monotonic()

    def why_not_healthy(self) -> str:
        # Measure from the report's own time: the clock may have jumped to the API server's time since then.
        report, since = self._latest
        now = (report.at or self._started_at) + time.monotonic() - since
        return why_not_healthy(report, self.settings, self._started_at, now)

    def status(self) -> schema.Status:
        limiter = views.limiter_view(self._limiter, self._dropped())
        report, outage = self.shown()
        return views.status(report, outage, self.settings, limiter, self.why_not_healthy(), clock.now())
