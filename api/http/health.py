"""Liveness and readiness. Liveness checks only our own loop, since a restart cannot bring an API server back."""

from collections import defaultdict

from autoscaler.model.health import Freshness
from autoscaler.model.units import format_duration
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

_ESSENTIAL_CACHES = ("pods", "nodes")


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
    failing: defaultdict[str, list[str]] = defaultdict(list)
    for cache in report.caches:
        if cache.error:
            failing[_cause(cache)].append(cache.name)
    if failing:
        return "; ".join(f"{_first_of(names)}: {cause}" for cause, names in failing.items())
    if report.synced:
        return ""
    return f"waiting for {', '.join(cache.name for cache in report.caches if not cache.synced) or 'the first lists'}"


def api_server_error(report: Report) -> str:
    """Why neither pods nor nodes can be read, which means that the API server as a whole is away. Empty otherwise."""
    errors = [_cause(cache) for cache in report.caches if cache.name in _ESSENTIAL_CACHES and cache.error]
    return errors[0] if len(errors) == len(_ESSENTIAL_CACHES) else ""


def _cause(cache: Freshness) -> str:
    return cache.error.removeprefix(f"cannot read {cache.name}: ")


def _first_of(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _crash_message(report: Report) -> str:
    return f"a thread has died: {report.crashed}"
