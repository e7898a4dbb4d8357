"""Plays a timeline and sums it up. These are the JSON output, so no field may be removed."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec import Struct

from api.whatif.replay.timeline import Timeline
from api.whatif.replay.troubles import Troubles
from api.whatif.simulation.demand import Timings
from api.whatif.simulation.run import Simulation
from autoscaler.clock import rfc3339
from autoscaler.reporting.costs import total_cost

INTERVALS = 240
HOUR = 3600.0


class Waits(Struct):
    """The seconds from a pod's creation until it has a node, over all pods."""

    p50: float
    p95: float
    mean: float
    max: float


class GroupFigures(Struct):
    id: str
    hourly_price: float
    cost: float
    node_hours: float
    nodes_added: int
    nodes_removed: int
    peak_nodes: int
    final_nodes: int
    evictions: int


class Series(Struct):
    """Means over consecutive intervals of equal length, from `start` to `end`."""

    cores_requested: list[float]
    cores: list[float]
    hourly_cost: list[float]
    hourly_floor: list[float]
    nodes: list[float]
    pods_waiting: list[float]


class Final(Struct):
    """The cluster at the end."""

    nodes: int
    hourly_cost: float
    cost_over_floor: float | None
    pods_pending: int


class Replay(Struct):
    flags: str
    """What `--compare` added. Empty for the first run."""
    start: str
    """Of the counted span, after any warm-up."""
    end: str
    hours: float
    cost: float
    cost_is_estimate: bool
    unused_cost: float
    """The part of the cost that no bound pod requests, as `/status` counts it, sampled once in each interval."""
    floor: float
    """What the wanted pods' requests alone would cost, at the lowest price per size of any group."""
    cost_over_floor: float | None
    pending_percent: float
    """The share of the wanted pods' time that was spent without a node."""
    wait_seconds: Waits
    pods: int
    """How many pods the waits are of."""
    evictions: int
    nodes_added: int
    nodes_removed: int
    peak_nodes: int
    loops: int
    final: Final
    groups: list[GroupFigures]
    notes: list[str]
    series: Series
    compared: list["Replay"] = []


def play(
    timeline: Timeline, timings: Timings, warm_up: float, seed: int, flags: str, progress: Callable[[float], None]
) -> Replay:
    """`progress` is called from time to time with the share that is done."""
    simulation = Simulation(timeline.start, timeline.changes, timings, seed)
    meter, start, end = simulation.meter, timeline.start.now + warm_up, timeline.end
    simulation.run_until(start)
    meter.reset()
    simulation.executor.evictions.clear()
    gauges = (
        *(meter.cores_wanted, meter.cores_bought, meter.hourly_cost, meter.hourly_floor),
        *(meter.nodes, meter.pods_waiting),
    )
    columns: list[list[float]] = [[] for _ in gauges]
    interval, unused = (end - start) / INTERVALS, 0.0
    troubles = Troubles(timeline.start.problems)
    for number in range(1, INTERVALS + 1):
        before = [gauge.integral for gauge in gauges]
        simulation.run_until(start + number * interval)
        for column, gauge, earlier in zip(columns, gauges, before, strict=True):
            column.append(_rounded((gauge.integral - earlier) / interval))
        loop = simulation.loop
        unused += total_cost(loop.plan.groups, loop.snapshot.cluster).unused_hourly * interval / HOUR
        troubles.observe(loop.plan, loop.snapshot.cluster)
        progress(number / INTERVALS)
    groups, waits = _groups(simulation), sorted(meter.waits)
    return Replay(
        flags=flags,
        start=rfc3339(start),
        end=rfc3339(end),
        hours=_rounded((end - start) / HOUR),
        cost=_rounded(meter.hourly_cost.integral / HOUR),
        cost_is_estimate=any(simulation.groups[one.id].price_is_estimate for one in groups if one.peak_nodes),
        unused_cost=_rounded(unused),
        floor=_rounded(meter.hourly_floor.integral / HOUR),
        cost_over_floor=_ratio(meter.hourly_cost.integral, meter.hourly_floor.integral),
        pending_percent=_ratio(100 * meter.pods_waiting.integral, meter.pods_wanted.integral) or 0.0,
        wait_seconds=Waits(
            _quantile(waits, 0.5), _quantile(waits, 0.95), round(fmean(waits or [0]), 2), _quantile(waits, 1)
        ),
        pods=len(waits),
        evictions=simulation.executor.evictions.total(),
        nodes_added=meter.added.total(),
        nodes_removed=meter.removed.total(),
        peak_nodes=int(meter.nodes.peak),
        loops=simulation.loop.count,
        final=Final(
            int(meter.nodes.value),
            _rounded(meter.hourly_cost.value),
            _ratio(meter.hourly_cost.value, meter.hourly_floor.value),
            int(meter.pods_waiting.value),
        ),
        groups=groups,
        notes=[*_note_on_delays(simulation), *troubles.notes, *timeline.start.notes],
        series=Series(*columns),
    )


def _groups(simulation: Simulation) -> list[GroupFigures]:
    meter = simulation.meter
    return [
        GroupFigures(
            id=name,
            hourly_price=_rounded(simulation.groups[name].price),
            cost=_rounded(simulation.groups[name].price * nodes.integral / HOUR),
            node_hours=_rounded(nodes.integral / HOUR),
            nodes_added=meter.added[name],
            nodes_removed=meter.removed[name],
            peak_nodes=int(nodes.peak),
            final_nodes=int(nodes.value),
            evictions=simulation.executor.evictions[name],
        )
        for name, nodes in meter.nodes_in.items()
    ]


def _note_on_delays(simulation: Simulation) -> list[str]:
    loop = simulation.loop
    note = (
        f"To finish soon, {loop.delayed:,} of {loop.count:,} loops ran late, up to {loop.longest_gap:.0f}s apart, "
        "so waits and drains come out longer than they would be. --every-loop runs them all."
    )
    return [note] if loop.delayed else []


def _quantile(ordered: Sequence[float], share: float) -> float:
    return round(ordered[math.ceil(share * len(ordered)) - 1], 2) if ordered else 0.0


def _ratio(amount: float, whole: float) -> float | None:
    return _rounded(amount / whole) if _rounded(whole) else None


def _rounded(amount: float) -> float:
    """Adding zero turns a rounded -0.0 into 0.0."""
    return round(amount, 6) + 0.0
