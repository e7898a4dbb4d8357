"""Expects more pods while demand rises steadily, so that the nodes that are added now can be chosen to suit them too.

Demand is the number of pods of each shape. It is sampled twice in each boot time. Growth counts as steady if most of
the intervals of the last three boot times had some, which a burst, a rollout or noise does not bring about.
"""

from itertools import pairwise
from statistics import fmean, median_low

from msgspec.structs import replace

from autoscaler.model.memory import DemandSample, DemandTrend
from autoscaler.model.pods import Pod, Shape, identity_of
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.prices import size_of
from autoscaler.scheduling.pod_groups import PodGroup

INTERVALS = 6
RECENT_INTERVALS = 2
SHORTEST_INTERVAL = 5.0
BOOT_TIMES_AHEAD = 5
MOST_AHEAD = 0.25
"""The expected pods are never more than this share of present demand. It bounds what a wrong guess costs."""
MOST_SHAPES = 30
"""Only the shapes that have grown most are expected. They are enough to tell what kind of node is wanted."""


def follow_demand(context: PlanningContext, decisions: Decisions) -> None:
    """Takes a sample if one is due, and works out from the samples which pods are likely to come."""
    if not context.settings.scale_up_ahead or context.halted:
        return
    trend = context.memory.transient.demand_trend
    interval = max(SHORTEST_INTERVAL, context.typical_boot_time / 2)
    if not trend.samples or context.now >= trend.samples[-1].at + interval:
        samples = (*trend.samples[-INTERVALS:], DemandSample(context.now, context.cluster.shape_counts))
        trend = DemandTrend(samples, _expected(context, samples))
        decisions.transient = replace(decisions.transient, demand_trend=trend)


def stand_ins(shape: Shape, count: int = 1) -> PodGroup:
    """Pods of this shape that do not exist yet."""
    return PodGroup((Pod("", identity_of("", {}), shape),) * count)


def _expected(context: PlanningContext, samples: tuple[DemandSample, ...]) -> dict[Shape, int]:
    first, last = samples[0].counts, samples[-1].counts
    if len(samples) <= INTERVALS or first is last:
        return {}
    seen = dict.fromkeys(shape for sample in samples for shape in sample.counts)
    shapes = {shape for shape in seen if _can_be_expected(context, shape)}
    sizes = {shape: size_of(dict(shape.requests)) for shape in shapes}
    steps = {
        shape: [new.counts.get(shape, 0) - old.counts.get(shape, 0) for old, new in pairwise(samples)]
        for shape in shapes
    }
    rates = [
        sum(sizes[shape] * steps[shape][number] for shape in shapes) / (new.at - old.at)
        for number, (old, new) in enumerate(pairwise(samples))
    ]
    # A rise that is slowing is near its peak, where a node too many would stay for longest.
    rate = min(median_low(rates), fmean(rates[-RECENT_INTERVALS:]))
    # A shape's largest step may have been a burst, which says nothing of what comes next.
    growth = {shape: sum(counts) - max(counts) for shape, counts in steps.items() if sum(counts) > max(counts)}
    leading = sorted((shape for shape in last if shape in growth), key=lambda shape: -sizes[shape] * growth[shape])
    grown = sum(sizes[shape] * growth[shape] for shape in leading[:MOST_SHAPES])
    if rate <= 0 or not grown:
        return {}
    present = sum(sizes[shape] * last.get(shape, 0) for shape in shapes)
    ahead = min(rate * BOOT_TIMES_AHEAD * context.typical_boot_time, MOST_AHEAD * present)
    return {shape: count for shape in leading[:MOST_SHAPES] if (count := round(growth[shape] * ahead / grown))}


def _can_be_expected(context: PlanningContext, shape: Shape) -> bool:
    """A stand-in has no labels, so only pods that need nothing but room and a kind of node can have one."""
    pod_group = stand_ins(shape)
    return pod_group.plain and not (shape.unmodelled or context.is_expendable(pod_group.pods[0]))
