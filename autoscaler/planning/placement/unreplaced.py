"""Finds the terminating pods that a controller has yet to make again."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.pods import Owner, Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.existing_nodes import movable_pods


def unreplaced_pods(context: PlanningContext, nodes: Sequence[str]) -> list[Pod]:
    """Terminating pods on these nodes whose replacements do not exist yet, and for which room must be kept.

    A StatefulSet makes the new pod only once the old one is gone, and any controller can be behind.
    """
    cluster = context.cluster
    counted: Counter[Owner] = Counter()
    pods = []
    for pod in (pod for name in nodes for pod in movable_pods(cluster.node_infos[name].pods)):
        if pod.ends_at and pod.owner and pod.owner in cluster.controllers and not context.is_expendable(pod):
            pod_count = cluster.pod_counts.get(pod.owner)
            counted[pod.owner] += 1
            if (pod_count.live if pod_count else 0) + counted[pod.owner] <= cluster.controllers[pod.owner].replicas:
                pods.append(replace(pod, ends_at=0.0))
    return pods
