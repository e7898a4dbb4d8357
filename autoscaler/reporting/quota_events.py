"""Tells the owner of a queue, by an event on it, why its quota is left alone."""

from collections.abc import Callable

from autoscaler.model.reasons import ReasonCode
from autoscaler.reporting.kubernetes_events import KubernetesEvent, Subject
from autoscaler.reporting.report import Report

_REASONS = {ReasonCode.OVERSHARED: "QuotaOvershared", ReasonCode.REVERTED: "QuotaReverted"}


class QuotaEvents:
    """Each trouble is told once, when it begins."""

    def __init__(self, send: Callable[[KubernetesEvent], None]) -> None:
        self._send = send
        self._told: set[KubernetesEvent] = set()

    def observe(self, report: Report) -> None:
        standing = set()
        for figures in report.plan.quotas:
            if trouble := figures.trouble:
                ref, message = figures.queue.ref, f"The quota is left alone: {trouble}. {trouble.remedy}"
                subject = Subject(ref.api_version, ref.kind, ref.namespace, ref.name, ref.uid)
                standing.add(
                    KubernetesEvent(
                        subject, _REASONS.get(trouble.why, "QuotaAnnotationInvalid"), message, True, message
                    )
                )
        for notice in standing - self._told:
            self._send(notice)
        self._told = standing
