"""What went through the limiter: plain totals for /status and /loops, and client-go's metrics for /metrics."""

import threading
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram

from autoscaler.model.value import Value

NO_ANSWER = "<error>"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)


class Totals(Value, frozen=True):
    """Totals since the process started. Requests that wait concurrently each add their own time."""

    requests: int = 0
    waited_seconds: float = 0.0


class Usage:
    """Counts requests. Reading `total` or `by_host` needs no lock, because they are replaced and never mutated."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.total = Totals()
        self.by_host: Mapping[str, Totals] = {}
        self._lock = threading.Lock()
        self._requests = Counter(
            "rest_client_requests_total", "Requests, by outcome.", ("code", "method", "host"), registry=registry
        )
        self._retries = Counter(
            "rest_client_request_retries_total", "Repeated requests.", ("code", "verb", "host"), registry=registry
        )
        self._waits, self._durations = (
            Histogram(
                f"rest_client_{name}_duration_seconds", text, ("verb", "host"), registry=registry, buckets=_SECONDS
            )
            for name, text in (("rate_limiter", "Time waited for a token."), ("request", "Time from send to answer."))
        )

    def sent(self, host: str, method: str, waited: float) -> None:
        self._waits.labels(method, host).observe(waited)
        with self._lock:
            self.total = _one_more(self.total, waited)
            self.by_host = {**self.by_host, host: _one_more(self.by_host.get(host, Totals()), waited)}

    def ended(self, host: str, method: str, code: int | str, seconds: float) -> None:
        self._requests.labels(code, method, host).inc()
        self._durations.labels(method, host).observe(seconds)

    def retried(self, host: str, method: str, code: int | str) -> None:
        self._retries.labels(code, method, host).inc()


def _one_more(totals: Totals, waited: float) -> Totals:
    return Totals(totals.requests + 1, totals.waited_seconds + waited)
