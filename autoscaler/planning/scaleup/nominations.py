"""Tells the scheduler which new node each pending pod was planned for, by the pod's `status.nominatedNodeName`.

The scheduler tries a pod's nominated node first, and keeps that room from other pods of no higher priority. It clears a
nomination whenever it fails to place the pod, so a node that never turns ready holds nothing, and neither does a
process of ours that has died. While the node is starting, a cleared nomination is set again.
"""

from msgspec.structs import replace

from autoscaler.model.plan import Nomination
from autoscaler.model.pods import Pod, SchedulingStage, Traits
from autoscaler.model.selectors import NODE_NAME
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.readiness import SETTLING_TIME
from autoscaler.planning.scaleup.estimator import Estimate
from autoscaler.scheduling.simulated_nodes import Role

_KUBE_SCHEDULER = Traits().scheduler


def plan_nominations(context: PlanningContext, estimate: Estimate, decisions: Decisions) -> None:
    before = context.memory.transient.nominations
    planned = _planned_nodes(context, estimate) if context.settings.nominate_pods else {}
    if not (planned or before):
        return
    ours: dict[str, str] = {}
    for pod in context.cluster.pending.values():
        node, may_set = planned.get(pod.uid, ("", False))
        if not pod.nominated:
            if may_set:
                ours[pod.uid] = node
                decisions.hints.append(Nomination(pod, node))
        elif pod.nominated == node:
            ours[pod.uid] = node
        elif pod.nominated == before.get(pod.uid) and not _may_be_preempting(context, pod):
            # It is only cleared here, and set in a later loop. So no write ever replaces one nomination by another.
            ours[pod.uid] = pod.nominated
            decisions.hints.append(Nomination(pod, ""))
    decisions.transient = replace(decisions.transient, nominations=ours)


def _planned_nodes(context: PlanningContext, estimate: Estimate) -> dict[str, tuple[str, bool]]:
    """By pod UID: its registered node, and whether a nomination to that node may still be set."""
    # Where only one kind of pod fits a group, every placement is as good as the plan's, so no write is spent on it.
    contested = {load.node for group in estimate.contested for load in estimate.loads.get(group, ()) if load.node}
    if not (contested or context.memory.transient.nominations):
        return {}
    loaded = {load.node for loads in estimate.loads.values() for load in loads if load.node}
    loaded -= {node for pod in context.cluster.pending.values() for node in _node_refusing(pod)}
    planned: dict[str, tuple[str, bool]] = {}
    for node, pods in estimate.placed:
        if node.name in loaded:
            age = context.now - context.cluster.node_infos[node.name].node.created
            may_set = node.name in contested and (node.role is Role.UPCOMING or age < SETTLING_TIME)
            planned |= {pod.uid: (node.name, may_set) for pod in pods if _can_be_nominated(pod)}
    return planned


def _can_be_nominated(pod: Pod) -> bool:
    """Only a pod whose nomination would be cleared without us.

    The kube-scheduler clears one when it finds no node even by preemption, which it does not try for a pod with
    `preemptionPolicy: Never`. Of other schedulers we know nothing.
    """
    is_marked = pod.stage is SchedulingStage.UNSCHEDULABLE and not pod.traits.rank
    return is_marked and pod.shape.preempts and pod.traits.scheduler == _KUBE_SCHEDULER


def _may_be_preempting(context: PlanningContext, pod: Pod) -> bool:
    """Whether pods of lower priority are ending on its nominated node. The scheduler may have chosen that node too."""
    info, priority = context.cluster.node_infos.get(pod.nominated), pod.shape.priority or 0
    return info is not None and any(one.ends_at and (one.shape.priority or 0) < priority for one in info.pods)


def _node_refusing(pod: Pod) -> list[str]:
    """The node of a DaemonSet pod that cannot be scheduled. Our nominations there may be the reason, so they go."""
    if not (pod.traits.daemon and pod.stage is SchedulingStage.UNSCHEDULABLE):
        return []
    return [name for term in pod.shape.node_terms for rule in term if rule.key == NODE_NAME for name in rule.values]
