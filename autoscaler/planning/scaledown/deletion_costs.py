"""Makes a shrinking Deployment give up first the pods of the nodes that should empty, by their pod deletion cost.

A ReplicaSet deletes its pods in the order of this cost, lowest first. All pods of a node get the same cost, and each
node another, so that nodes empty one after the other. The pods themselves are the record of that order, so a restart
writes nothing again.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from autoscaler.model.plan import DeletionCost
from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.scaledown.steering import steers_scale_in

OUR_COSTS = range(-7_310_000, -7_309_000)
"""The deletion costs that we write. Any other value is the user's own."""
AVOIDED_COSTS, NEXT_IN_LINE_COSTS = OUR_COSTS[:500], OUR_COSTS[500:]
MOST_NODES = 250
"""Of each of the two kinds, only this many nodes get a cost. That leaves as many costs for later ones."""
MOST_COST_WRITES = 50


def plan_deletion_costs(context: PlanningContext) -> Decisions:
    decisions, progress = Decisions(context), context.memory.progress
    if steers_scale_in(context):
        inputs = (context.cluster.revision, progress.avoided, progress.next_in_line)
        decisions.hints += context.memory.caches.deletion_costs.get(inputs, lambda: _writes(context))
    return decisions


def _writes(context: PlanningContext) -> list[DeletionCost]:
    progress = context.memory.progress
    avoided, in_line = set(progress.avoided), {*progress.avoided, *progress.next_in_line}
    pods = list(_replica_set_pods(context, in_line))
    user_ranked = {pod.owner for pod in pods if _has_users_cost(pod)}
    steered: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.owner not in user_ranked:
            steered[pod.node].append(pod)
    next_in_line = [node for node in progress.next_in_line if node not in avoided]
    costs = _node_costs(progress.avoided, steered, AVOIDED_COSTS)
    costs |= _node_costs(next_in_line, steered, NEXT_IN_LINE_COSTS)
    writes = []
    for pod in pods:
        cost = None if pod.owner in user_ranked else costs.get(pod.node)
        if cost != pod.deletion_cost and not _has_users_cost(pod):
            writes.append(DeletionCost(pod, cost))
    writes.sort(key=lambda write: write.cost or 0)
    return writes[:MOST_COST_WRITES]


def _node_costs(nodes: Sequence[str], pods: Mapping[str, Sequence[Pod]], allowed: range) -> dict[str, int]:
    """A node keeps the cost that its pods have, if it is `allowed` and its own. The others queue up behind."""
    nodes = [node for node in nodes if node in pods][:MOST_NODES]
    kept: dict[str, int] = {}
    for node in nodes:
        present = [pod.deletion_cost for pod in pods[node] if pod.deletion_cost is not None]
        lowest = min((cost for cost in present if cost in allowed), default=None)
        if lowest is not None and lowest not in kept.values():
            kept[node] = lowest
    newcomers = [node for node in nodes if node not in kept]
    free = range(max(kept.values()) + 1, allowed.stop) if kept else allowed
    if len(free) < len(newcomers):
        # The queue has reached the end of the range, so all begin again at its start.
        return dict(zip(nodes, allowed, strict=False))
    return kept | dict(zip(newcomers, free, strict=False))


def _has_users_cost(pod: Pod) -> bool:
    return pod.deletion_cost is not None and pod.deletion_cost not in OUR_COSTS


def _replica_set_pods(context: PlanningContext, in_line: Container[str]) -> Iterator[Pod]:
    """Those that have a deletion cost or may need one. No other controller reads it.

    Pods on nodes outside the groups may have their cost from another installation.
    """
    for name, info in context.cluster.node_infos.items():
        pods = info.pods if name in in_line else info.with_deletion_cost
        for pod in pods if name in context.group_of else ():
            if pod.owner and pod.owner.kind == "ReplicaSet" and not pod.ends_at:
                yield pod
