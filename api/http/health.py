"""Liveness and readiness. Liveness checks only our own loop, since a restart cannot bring an API server back."""

from autoscaler.model.units import format_duration
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings


def why_not_healthy(report: Report, settings: Settings, started_at: float, now: float) -> str:
    if report.crashed:
        return _crash_message(report)
    if report.succeeded_at:
        checks = [
            (report.at, settings.max_inactivity, "no loop has run", "max-inactivity"),
            (report.succeeded_at, settings.max_failing_time, "no loop has succeeded", "max-failing-time"),
        ]
    else:
        checks = [(started_at, settings.max_startup_time, "the first loop has not succeeded", "max-startup-time")]
    for since, allowed, fault, flag in checks:
        if now - since > allowed:
            return f"{fault} for {format_duration(now - since)}, which is over --{flag}"
    return ""


def why_not_ready(report: Report) -> str:
    if report.crashed:
        return _crash_message(report)
    if report.succeeded_at < report.at:
        return "the last loop failed; the log has the cause"
    if errors := [f"{cache.name}: {cache.error}" for cache in report.caches if cache.error]:
        return "; ".join(errors)
    if report.synced:
        return ""
    return f"waiting for {', '.join(cache.name for cache in report.caches if not cache.synced) or 'the first lists'}"


def _crash_message(report: Report) -> str:
    return f"a thread has died: {report.crashed}"
