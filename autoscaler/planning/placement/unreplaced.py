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
    events = (event for event in context.snapshot.activity.events if event.kind is EventKind.EVICTED)
    new = ((replace(event.pods[0], node=""), event.at) for event in events)
    evicted = (*context.memory.progress.evicted_pods, *new)
    recent = tuple((pod, at) for pod, at in evicted if context.now < at + CONTROLLER_PATIENCE)
    decisions.progress = replace(decisions.progress, evicted_pods=recent)
    return decisions


def unreplaced_pods(context: PlanningContext, nodes: Sequence[str], evicted: Iterable[Pod] = ()) -> list[Pod]:
    """Of these nodes' terminating pods and the `evicted` ones, as many as their controllers are short of."""
    cluster = context.cluster
    terminating = (pod for name in nodes for pod in movable_pods(cluster.node_infos[name].pods) if pod.ends_at)
    counted: Counter[Owner] = Counter()
    pods = []
    for pod in {pod.uid: pod for pod in (*evicted, *terminating)}.values():
        if pod.owner and pod.owner in cluster.controllers and not (pod.stays_with_node or context.is_expendable(pod)):
            pod_count = cluster.pod_counts.get(pod.owner)
            counted[pod.owner] += 1
            if (pod_count.live if pod_count else 0) + counted[pod.owner] <= cluster.controllers[pod.owner].replicas:
                pods.append(replace(pod, ends_at=0.0))
    return pods
