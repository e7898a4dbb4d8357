"""Hands the latest report from the loop's thread to the HTTP server, without a lock."""

import time
from collections.abc import Callable

from api.http import schema, views
from api.http.health import why_not_healthy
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

    @property
    def report(self) -> Report:
        return self._latest[0]

    def publish(self, report: Report) -> None:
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
        return views.status(self.report, self.settings, limiter, self.why_not_healthy(), clock.now())
