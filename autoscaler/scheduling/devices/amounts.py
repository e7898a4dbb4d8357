"""Claims and the devices of new nodes as plain numbers, for estimates and solvers.

The numbers may let through a placement that `Fit` refuses, and never rule out one that it allows. So they leave out
claims that pods share, and network devices.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.devices import ClaimSpec, DeviceRequest
from autoscaler.model.units import PODS
from autoscaler.scheduling.devices.allocator import Budget, count_copies
from autoscaler.scheduling.devices.matching import Matcher
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_nodes import SimulatedNode

Numbers = NDArray[np.float64]


def device_columns(pod_groups: Sequence[PodGroup], nodes: Sequence[SimulatedNode]) -> tuple[Numbers, Numbers]:
    """Devices as further resources: the need of one pod of each group, and the room of each node.

    There is a column for each set of devices that some request selects. A request counts in every column whose set
    contains its own, so that a pod which needs a large GPU also uses up one of "any GPU".
    """
    matcher = Matcher()

    def selected(request: DeviceRequest) -> frozenset[tuple[int, int]]:
        found = (matcher.select(request, node.devices).devices for node in nodes)
        return frozenset((row, id(device)) for row, devices in enumerate(found) for device in devices)

    shareable = {id(device) for node in nodes for device in node.devices if device.shareable}
    demands = []
    for row, pod_group in enumerate(pod_groups):
        for alternatives in (one for spec in pod_group.devices.own_claims for one in spec.requests):
            devices = frozenset().union(*map(selected, alternatives))
            if devices and not alternatives[0].admin_access and shareable.isdisjoint(one for _, one in devices):
                demands.append((row, devices, min(one.count or 1 for one in alternatives)))
    columns = list(dict.fromkeys(devices for _, devices, _ in demands))
    need, room = np.zeros((len(pod_groups), len(columns))), np.zeros((len(nodes), len(columns)))
    for column, devices in enumerate(columns):
        room[:, column] = np.bincount([row for row, _ in devices], minlength=len(nodes))
        for row, own, count in demands:
            need[row, column] += count * (own <= devices)
    return need, room


def device_seats(pod_groups: Sequence[PodGroup], nodes: Sequence[SimulatedNode]) -> Numbers:
    """By pod group and node: how many such pods the node's own devices serve. Infinite where they serve none."""
    matcher, seats = Matcher(), np.full((len(pod_groups), len(nodes)), np.inf)
    for row, pod_group in enumerate(pod_groups):
        if claims := pod_group.devices.own_claims:
            budget = Budget()
            for column, node in enumerate(nodes):
                seats[row, column] = _copies(matcher, claims, node, budget) or np.inf
    return seats


def _copies(matcher: Matcher, claims: Sequence[ClaimSpec], node: SimulatedNode, budget: Budget) -> int:
    return count_copies(
        claims, lambda request: matcher.select(request, node.devices).devices, {}, budget, node.room(PODS)
    )
