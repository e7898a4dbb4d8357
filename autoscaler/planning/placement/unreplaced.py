"""Finds the terminating and evicted pods that a controller has yet to make again, and that need room until then.

A StatefulSet makes the new pod only once the old one is gone, and any controller can be behind.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from autoscaler.model.events import EventKind
from autoscaler.model.pods import Owner, Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.existing_nodes import movable_pods

CONTROLLER_PATIENCE = 600.0
"""Seconds for which an evicted pod keeps room. Its controller may never get to make it again, as under a quota."""


def remember_evicted(context: PlanningContext) -> Decisions:
    """An evicted pod can be gone, and its node too, before there is any trace of its replacement."""
    decisions = Decisions(context)
    latest = {pod.uid: (pod, at) for pod, at in context.memory.progress.evicted_pods}
    for event in context.snapshot.activity.events:
        # An eviction that failed may have taken effect all the same, with only its answer lost.
        if event.kind in (EventKind.EVICTED, EventKind.EVICTION_FAILED):
            pod = event.pods[0]
            # A Job that is short of pods cannot be told from one that has finished.
            if pod.owner and pod.owner.kind != "Job":
                latest[pod.uid] = pod, event.at
    evicted = tuple(
        (pod, at)
        for pod, at in sorted(latest.values(), key=lambda one: -one[1])
        if context.now < at + CONTROLLER_PATIENCE and (_missing(context, pod) > 0 or _still_runs(context, pod))
    )
    decisions.progress = replace(decisions.progress, evicted_pods=evicted)
    return decisions


def unreplaced_pods(context: PlanningContext, nodes: Sequence[str], evicted: Iterable[Pod] = ()) -> list[Pod]:
    """Of these nodes' terminating pods and then the `evicted` ones, as many as their controllers are short of."""
    node_infos = context.cluster.node_infos
    candidates = {pod.uid: pod for name in nodes for pod in movable_pods(node_infos[name].pods) if pod.ends_at}
    for pod in evicted:
        if not _still_runs(context, pod):
            candidates.setdefault(pod.uid, replace(pod, node=""))
    counted: Counter[Owner | None] = Counter()
    pods = []
    for pod in candidates.values():
        if counted[pod.owner] < _missing(context, pod) and not (pod.stays_with_node or context.is_expendable(pod)):
            counted[pod.owner] += 1
            pods.append(replace(pod, ends_at=0.0))
    return pods


def _missing(context: PlanningContext, pod: Pod) -> int:
    """How many pods this pod's controller has yet to make."""
    if not (pod.owner and (controller := context.cluster.controllers.get(pod.owner))):
        return 0
    pod_count = context.cluster.pod_counts.get(pod.owner)
    return controller.replicas - (pod_count.live if pod_count else 0)


def _still_runs(context: PlanningContext, pod: Pod) -> bool:
    """The answer to an eviction can come before the watch shows it."""
    info = context.cluster.node_infos.get(pod.node)
    return info is not None and any(one.uid == pod.uid and not one.ends_at for one in info.pods)
