"""The eviction limits. Planning uses the limiter to reserve evictions, and the executor to check each one."""

from collections import Counter
from collections.abc import Iterable, Sequence

from autoscaler.model.plan import Evict
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.settings import Settings


class EvictionLimiter:
    def __init__(self, records: Iterable[EvictionRecord], settings: Settings, now: float) -> None:
        self._per_namespace, self._window = settings.max_evictions_per_namespace, settings.eviction_window
        self.eviction_records = [record for record in records if now < record.at + settings.eviction_window]
        self._spent: Counter[str] = Counter()
        self._oldest: dict[str, float] = {}
        for one in self.eviction_records:
            for key in (one.workload, _scope(one.namespace)):
                self._spent[key] += 1
                self._oldest[key] = min(one.at, self._oldest.get(key, one.at))

    def applies(self, eviction: Evict) -> bool:
        return eviction.workload_limit is not None or self._per_namespace is not None

    def shortfall(self, evictions: Sequence[Evict]) -> Reason | None:
        """Why these evictions cannot all be made now. A limit that not even a fresh window would meet comes first."""
        needs = Counter(limit for eviction in evictions for limit in self._limits(eviction))
        for (key, most), need in needs.items():
            if need > most:
                return Reason(ReasonCode.OVER_ALLOWANCE, key, need, most)
        for (key, most), need in needs.items():
            if need > most - self._spent[key]:
                until = self._oldest[key] + self._window if key in self._oldest else 0.0
                return Reason(ReasonCode.ALLOWANCE_SPENT, key, need, max(0, most - self._spent[key]), until)
        return None

    def reserve(self, evictions: Iterable[Evict]) -> None:
        self._spent.update(key for one in evictions for key in (one.workload, _scope(one.pod.namespace)))

    def _limits(self, eviction: Evict) -> Iterable[tuple[str, int]]:
        if eviction.workload_limit is not None:
            yield eviction.workload, eviction.workload_limit
        if self._per_namespace is not None:
            yield _scope(eviction.pod.namespace), self._per_namespace


def _scope(namespace: str) -> str:
    return f"namespace {namespace}"
