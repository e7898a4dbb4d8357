"""What the groups' nodes cost by the hour, and how much of that no pod requests.

A node's price is divided among its CPU, memory and GPUs by the weights that price estimates use. Each pod is charged
for what it requests, DaemonSet pods included, and the rest is unused. Nodes outside every group have no price.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Shape
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.value import Value
from autoscaler.planning.groups.prices import size_of

HOURS_PER_MONTH = 730


class HourlyCost(Value, frozen=True):
    hourly: float = 0.0
    unused_hourly: float = 0.0
    is_estimate: bool = False
    """Whether any part of `hourly` comes from an estimated price."""


def requested_share(info: NodeInfo) -> float:
    """The part of a node's price that its pods' requests account for, from 0 to 1."""
    allocatable = info.node.allocatable
    whole = size_of(allocatable)
    requested = {name: min(amount, allocatable.get(name, 0)) for name, amount in info.requested.items()}
    return size_of(requested) / whole if whole else 0.0


def group_cost(state: GroupState, node_infos: Mapping[str, NodeInfo]) -> HourlyCost:
    """A machine is paid for from its launch until it is gone, so upcoming and leaving nodes count."""
    machines = len(state.members) + state.awaited
    used = sum(requested_share(node_infos[name]) for name in state.members)
    return HourlyCost(state.price * machines, state.price * (machines - used), state.price_is_estimate and machines > 0)


def total_cost(costs: Iterable[HourlyCost]) -> HourlyCost:
    costs = list(costs)
    return HourlyCost(
        sum((cost.hourly for cost in costs), 0.0),
        sum((cost.unused_hourly for cost in costs), 0.0),
        any(cost.is_estimate for cost in costs),
    )


def cluster_cost(groups: Iterable[GroupState], node_infos: Mapping[str, NodeInfo]) -> HourlyCost:
    return total_cost(group_cost(state, node_infos) for state in groups)


def cost_by_namespace(groups: Iterable[GroupState], node_infos: Mapping[str, NodeInfo]) -> dict[str, HourlyCost]:
    """Each namespace's charge for its requests. With the unused part, the charges add up to the cluster's cost."""

    @cache
    def size_of_pod(shape: Shape) -> float:
        return size_of(dict(shape.requests))

    hourly: defaultdict[str, float] = defaultdict(float)
    estimated = set()
    for state in groups:
        for name in state.members:
            info = node_infos[name]
            requested = size_of(info.requested)
            rate = state.price * requested_share(info) / requested if requested else 0.0
            for pod in info.pods:
                hourly[pod.identity.namespace] += rate * size_of_pod(pod.shape)
            if state.price_is_estimate:
                estimated.update(pod.identity.namespace for pod in info.pods)
    return {namespace: HourlyCost(cost, 0.0, namespace in estimated) for namespace, cost in hourly.items()}
