"""Recognises the pods that took the place of evicted ones, so that consolidation does not move them again."""

from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.model.events import EventKind
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions

REST = 6
"""A pod that was moved is left alone for this many times `--scale-down-unneeded-time`: an hour by default."""
SLACK = 5.0
"""A controller makes the new pod within this many seconds of the eviction, or of the old pod's end."""


def note_evictions(context: PlanningContext) -> Decisions:
    decisions = Decisions(context)
    known = context.memory.progress.evicted_at
    evicted_at = {name: times for name, times in known.items() if max(times) + _rest(context) > context.now}
    for event in context.snapshot.activity.events:
        if event.kind is EventKind.EVICTED and context.settings.consolidate:
            workload = context.cluster.workload_of(event.pods[0])
            recent = (at for at in evicted_at.get(workload, ()) if at + _rest(context) > context.now)
            evicted_at[workload] = frozenset((*recent, event.at // 1))
    decisions.progress = replace(decisions.progress, evicted_at=evicted_at)
    return decisions


def why_resting(context: PlanningContext, pods: Iterable[Pod]) -> Reason | None:
    """Names a pod that was created just as another of its workload was evicted, if that was recently."""
    evicted_at = context.memory.progress.evicted_at
    for pod in pods if evicted_at else ():
        # A StatefulSet waits until the old pod is gone.
        delay = pod.traits.grace_seconds if pod.owner and pod.owner.kind == "StatefulSet" else 0
        times = evicted_at.get(context.cluster.workload_of(pod), ())
        until = pod.created + _rest(context)
        if context.now < until and any(-SLACK <= pod.created - at <= delay + SLACK for at in times):
            return Reason(ReasonCode.MOVED_RECENTLY, pod.key, until=until)
    return None


def _rest(context: PlanningContext) -> float:
    return REST * context.settings.scale_down_unneeded_time
