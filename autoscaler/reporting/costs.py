"""What the groups' nodes cost by the hour, and how much of that no pod requests.

A node's price is divided among its CPU, memory and GPUs by the weights that price estimates use. Each pod is charged
for what it requests, DaemonSet pods included, and the rest is unused. Nodes outside every group have no price.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from autoscaler.model.devices import DynamicResources
from autoscaler.model.nodes import allocatable_with_gpus
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Shape
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo
from autoscaler.model.value import Value
from autoscaler.planning.groups.prices import size_of
from autoscaler.scheduling.devices.usage import requested_with_gpus

HOURS_PER_MONTH = 730


class HourlyCost(Value, frozen=True):
    hourly: float = 0.0
    unused_hourly: float = 0.0
    is_estimate: bool = False
    """Whether any part of `hourly` comes from an estimated price."""


def requested_share(info: NodeInfo, devices: DynamicResources) -> float:
    """The part of a node's price that its pods' requests account for, from 0 to 1."""
    allocatable, asked = allocatable_with_gpus(info.node), requested_with_gpus(info, devices)
    whole = size_of(allocatable)
    requested = {name: min(amount, allocatable.get(name, 0)) for name, amount in asked.items()}
    return size_of(requested) / whole if whole else 0.0


def group_cost(state: GroupState, cluster: ClusterSnapshot) -> HourlyCost:
    """A machine is paid for from its launch until it is gone, so upcoming and leaving nodes count."""
    machines = len(state.members) + state.awaited
    used = sum(requested_share(cluster.node_infos[name], cluster.dynamic_resources) for name in state.members)
    return HourlyCost(state.price * machines, state.price * (machines - used), state.price_is_estimate and machines > 0)


def total_cost(groups: Iterable[GroupState], cluster: ClusterSnapshot) -> HourlyCost:
    costs = [group_cost(state, cluster) for state in groups]
    return HourlyCost(
        sum((cost.hourly for cost in costs), 0.0),
        sum((cost.unused_hourly for cost in costs), 0.0),
        any(cost.is_estimate for cost in costs),
    )


def cost_by_namespace(groups: Iterable[GroupState], cluster: ClusterSnapshot) -> dict[str, HourlyCost]:
    """Each namespace's charge for its requests. With the unused part, the charges add up to the cluster's cost."""

    @cache
    def size_of_pod(shape: Shape) -> float:
        return size_of(dict(shape.requests))

    hourly: defaultdict[str, float] = defaultdict(float)
    estimated: set[str] = set()
    for state in groups:
        for name in state.members:
            info = cluster.node_infos[name]
            requested = size_of(requested_with_gpus(info, cluster.dynamic_resources))
            rate = state.price * requested_share(info, cluster.dynamic_resources) / requested if requested else 0.0
            for pod in info.pods:
                hourly[pod.namespace] += rate * size_of_pod(pod.shape)
            if claimed := requested - size_of(info.requested):
                # The GPUs that ResourceClaims hold are shared out evenly among the pods that have claims.
                claimants = [pod for pod in info.pods if pod.resource_claims]
                for pod in claimants:
                    hourly[pod.namespace] += rate * claimed / len(claimants)
            if state.price_is_estimate:
                estimated.update(pod.namespace for pod in info.pods)
    return {namespace: HourlyCost(cost, 0.0, namespace in estimated) for namespace, cost in hourly.items()}
