"""Nodes that their cloud is about to end: their pods get room elsewhere before they are evicted.

Nothing records what was bought for such a node. Its pods are estimated in every loop, like pending ones, and find their
room on the nodes that are already coming. So a restart buys nothing twice, and neither does their eviction.
"""

from collections import Counter

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.existing_nodes import movable_pods
from autoscaler.planning.placement.unreplaced import unreplaced_pods
from autoscaler.planning.scaleup.estimator import Estimate
from autoscaler.scheduling.simulated_nodes import Role


def interrupted_pods(context: PlanningContext) -> list[Pod]:
    """The pods on interrupted nodes that will come back elsewhere. Nothing makes a pod without a controller again."""
    nodes = sorted(context.interrupted)
    pods = (pod for name in nodes for pod in movable_pods(context.cluster.node_infos[name].pods))
    running = [pod for pod in pods if pod.owner and not pod.ends_at and not context.is_expendable(pod)]
    return [*running, *unreplaced_pods(context, nodes)]


def explain_interruptions(context: PlanningContext, estimate: Estimate) -> dict[str, Reason]:
    """For each interrupted node: whether its pods have room, will have it, or can get none."""
    if not context.interrupted:
        return {}
    refused = Counter(pod.node for verdict in estimate.unserved for pod in verdict.pods)
    waiting = Counter(pod.node for node, pods in estimate.placed if node.role is not Role.OPEN for pod in pods)
    reasons = {}
    for name, notice in context.interrupted.items():
        if refused[name]:
            reasons[name] = Reason(ReasonCode.INTERRUPTED_NO_ROOM, notice, have=refused[name])
        elif waiting[name]:
            reasons[name] = Reason(ReasonCode.INTERRUPTED_ROOM_COMING, notice, have=waiting[name])
        else:
            reasons[name] = Reason(ReasonCode.INTERRUPTED, notice)
    return reasons
