"""How long the loop and its parts take, under the names of the Cluster Autoscaler's functions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client import Histogram
from prometheus_client.core import Metric

from api.http.gauges import UPSTREAM
from autoscaler.reporting.report import LoopRecord

FUNCTIONS = {"observe": "updateClusterState", "scale_up": "scaleUp", "scale_down": "scaleDown"}


class Durations:
    """The duration histogram and quantiles. `loops` is always a report's list of loops, oldest first."""

    def __init__(self) -> None:
        self._histogram = Histogram(
            UPSTREAM + "function_duration_seconds",
            "Time taken by a loop and by its parts.",
            ("function",),
            registry=None,
            buckets=[0.01 * 1.5**step for step in range(30)],
        )

    def observe_newest(self, loops: Sequence[LoopRecord]) -> None:
        for function, seconds in _by_function(loops[-2:])[-1].items():
            self._histogram.labels(function).observe(seconds)

    def collect(self, loops: Sequence[LoopRecord]) -> Iterator[Metric]:
        for histogram in self._histogram.collect():
            yield histogram
            yield _quantiles(loops, histogram)


def _by_function(loops: Sequence[LoopRecord]) -> list[dict[str, float]]:
    """For each loop, the seconds spent in each phase, by the Cluster Autoscaler's function name."""
    found = [
        {"main": loop.duration} | {FUNCTIONS[phase]: s for phase, s in loop.phases.items() if phase in FUNCTIONS}
        for loop in loops
    ]
    for loop, functions in zip(loops, found, strict=True):
        if loop.scanned:
            functions["findUnneeded"] = loop.phases["scale_down"]
    for before, loop, functions in zip(loops, loops[1:], found[1:], strict=False):
        functions["loopWait"] = max(0.0, loop.started_at - before.started_at - before.duration)
    return found


def _quantiles(loops: Sequence[LoopRecord], histogram: Metric) -> Metric:
    name = UPSTREAM + "function_duration_quantile_seconds"
    family = Metric(name, "Time taken by a loop and by its parts, with quantiles over the recent loops.", "summary")
    recent = defaultdict(list)
    for functions in _by_function(loops):
        for function, seconds in functions.items():
            recent[function].append(seconds)
    for function, values in recent.items():
        values.sort()
        for share in (0.5, 0.9, 0.99):
            family.add_sample(name, {"function": function, "quantile": str(share)}, values[int(share * len(values))])
    for sample in histogram.samples:
        if (suffix := sample.name.removeprefix(histogram.name)) in ("_sum", "_count"):
            family.add_sample(name + suffix, sample.labels, sample.value)
    return family
