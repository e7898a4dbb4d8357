"""A quick estimate of the room for a refused request. It tells when a full attempt is worth making early."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaleup.expansion_options import expansion_options
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, to_flags
from autoscaler.scheduling.pod_groups import group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster

ESTIMATE_EVERY = 3.0
"""The least time between two estimates of the room for refused requests, however busy the cluster is."""


def start_estimate_if_due(context: PlanningContext, decisions: Decisions) -> bool:
    """Whether an estimate is due: something has changed, and the last one is old enough. If so, records this one."""
    inputs = (context.cluster.revision, context.groups, context.memory.progress.removals, context.new_nodes)
    made_at, made_from = context.memory.transient.room_estimated
    if inputs == made_from:
        return False
    if context.now < made_at + ESTIMATE_EVERY:
        decisions.wake_at(made_at + ESTIMATE_EVERY)
        return False
    decisions.transient = replace(decisions.transient, room_estimated=(context.now, inputs))
    return True


class RoomEstimate:
    """Counts the copies of a pod that could fit, without placing any. The count may be too high."""

    def __init__(self, context: PlanningContext, ready_nodes: SimulatedCluster) -> None:
        self._context, self._ready_nodes = context, ready_nodes

    def on_ready_nodes(self, pod: Pod) -> int:
        return sum(_copies_by_node(self._ready_nodes, pod, self._ready_nodes.destinations))

    def on_new_nodes(self, pod: Pod) -> int:
        """The copies that fit on all the nodes that the groups could still add."""
        templates, headroom = self._groups
        copies = _copies_by_node(templates, pod, templates.nodes.everything)
        return sum(each * nodes for each, nodes in zip(copies, headroom, strict=True))

    @cached_property
    def _groups(self) -> tuple[SimulatedCluster, Sequence[int]]:
        """A simulated cluster with one template node for each group, and how many nodes each group may add."""
        options, limits = expansion_options(self._context), SizeLimits(self._context)
        simulation = SimulatedCluster(self._context.cluster, [option.template_node for option in options])
        return simulation, [limits.headroom(option.state) for option in options]


def _copies_by_node(simulation: SimulatedCluster, pod: Pod, candidates: Mask) -> list[int]:
    # Affinity and spread rule out nodes that become usable once other pods of the request are placed.
    (pod_group,) = group_pods(simulation, [replace(pod, shape=replace(pod.shape, affinity=(), spread=()))])
    size = len(simulation.nodes)
    allowed = to_flags(Fit(simulation, pod_group).allowed & candidates, size)
    copies = np.min([simulation.free(resource)[:size] // need for resource, need in pod.shape.requests], axis=0)
    return [int(count) for count in np.where(allowed, copies, 0)]
