"""Nodes for a stream of pods, which is when more are expected than are pending.

The cheapest nodes for the few pods of this moment would be small ones, each with a gap that no later pod fits. So the
nodes are chosen for the expected pods too. None is bought for those alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.packing import count_pods, needs_gpus
from autoscaler.planning.scaleup.bin_packing import Indexes
from autoscaler.planning.scaleup.demand_trend import stand_ins
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Numbers
from autoscaler.planning.scaleup.mix import Purchase
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

SHORTEST_PAUSE = 6.0
EXPECTED_SHARE = 0.25
"""While pods wait for booting nodes and more keep coming, this share of their number is expected to follow soon."""
MOST_OWED = 100
"""Of the pods that one controller has yet to create, at most this many are expected."""
MOST_PENDING = 100
"""More pending pods than this fill nodes by themselves, and the cheapest mix packs them better."""
CONFIDENCE = 0.9
"""Room that expected pods would fill counts for this share of room that pending pods do fill."""
UNFILLED = 0.25
"""Pods come whole, so on a full node about this share of a typical pod's requests stays free."""


def pause_after_stream(context: PlanningContext) -> float:
    """Seconds without a new pod after which no more are expected."""
    return max(SHORTEST_PAUSE, context.typical_boot_time / 6)


def stream_ends_at(context: PlanningContext, pending: Iterable[Pod]) -> float:
    """When these pods will no longer count as a stream, unless another comes."""
    return max((pod.created for pod in pending), default=0.0) + pause_after_stream(context)


def expected_pods(
    context: PlanningContext, pod_groups: Sequence[PodGroup], placed: Sequence[tuple[SimulatedNode, Sequence[Pod]]]
) -> list[PodGroup]:
    """The pods that are likely to follow these, of which some are `placed` already.

    They are a share of those that wait for booting nodes, those that controllers still owe, and those of the trend.
    """
    real = [one for one in pod_groups if one.plain and not (one.pods[0].traits.rank or one.pods[0].claims)]
    if not context.settings.scale_up_ahead or all(one.pods[0].node for one in real):
        return []
    expected = [stand_ins(shape, count) for shape, count in context.memory.transient.demand_trend.expected.items()]
    if context.now >= stream_ends_at(context, (one.pods[-1] for one in pod_groups)):
        return expected
    booting = {id(pod) for node, pods in placed if node.role is Role.UPCOMING for pod in pods}
    carried, owners = 0.0, set()
    for pod_group in real:
        pod = pod_group.pods[-1]
        # Fractions of a pod are carried over, so that many small workloads add up.
        count, carried = divmod(carried + EXPECTED_SHARE * sum(id(one) in booting for one in pod_group.pods), 1)
        # A controller that has stopped making pods, as under a quota, may never make those that it owes.
        is_creating = context.now < stream_ends_at(context, pod_group.pods[-1:])
        if is_creating and pod.owner and pod.owner not in owners and pod.owner.kind != "Job":
            owners.add(pod.owner)
            controller, made = context.cluster.controllers.get(pod.owner), context.cluster.pod_counts.get(pod.owner)
            count += min(max(0, controller.replicas - made.live), MOST_OWED) if controller and made else 0
        if count:
            expected.append(replace(pod_group, pods=(pod,) * int(count)))
    return expected


def may_be_stream(pending: Sequence[PodGroup]) -> bool:
    """GPU nodes cost too much to be chosen on a guess, and their pods need the cheapest mix."""
    return count_pods(pending) <= MOST_PENDING and not any(map(needs_gpus, pending))


def nodes_for_stream(matrix: FitMatrix, pending: Numbers) -> list[Purchase]:
    """Chooses one node after another: the one that holds most for its price once the expected pods have come too.

    `pending` counts each row's pods that exist, and the others are expected. The result is empty if fewer are expected
    than are pending, or if a pending pod would be left out.
    """
    expected = matrix.counts - pending
    if expected @ matrix.sizes < pending @ matrix.sizes:
        return []
    hardest_first = np.lexsort((-matrix.sizes, matrix.fits.sum(axis=1))).tolist()
    left, headroom, purchases = pending.astype(np.intp), matrix.headroom.copy(), []
    while rows := [row for row in hardest_first if left[row]]:
        loads = _greedy_loads(matrix, rows, left)
        to_come = _expected_loads(matrix, expected, matrix.room - loads @ matrix.need)
        merit = (loads + CONFIDENCE * to_come) @ matrix.sizes / matrix.prices.clip(min=1e-9)
        # The hardest pod is served first. Other pods could use up its few options, or get a node beside its larger one.
        merit *= (loads[:, rows[0]] > 0) & (headroom >= 1)
        if not merit[column := int(merit.argmax())]:
            return []
        purchases.append(Purchase([column], loads[column], 1))
        left, expected = left - loads[column], expected - to_come[column]
        headroom[column] -= 1
    return purchases


def _greedy_loads(matrix: FitMatrix, rows: Sequence[int], counts: Indexes) -> Indexes:
    """By option and row: as many of these pods as one node holds, when it takes the `rows` in their order."""
    free, loads = matrix.room.copy(), np.zeros((len(matrix.room), len(counts)), np.intp)
    for row in rows:
        need = matrix.need[row]
        fitting = (free[:, need > 0] // need[need > 0]).min(axis=1, initial=counts[row])
        loads[:, row] = np.minimum(fitting, matrix.per_node[row]).clip(min=0) * matrix.fits[row]
        free -= np.outer(loads[:, row], need)
    return loads


def _expected_loads(matrix: FitMatrix, expected: Numbers, free: Numbers) -> Numbers:
    """By option and row: the expected pods that its `free` room holds, if they come well mixed. Fractions count."""
    allowed = matrix.fits.T * expected
    requests, size = allowed @ matrix.need, allowed @ matrix.sizes
    typical_pod = (allowed * matrix.sizes) @ matrix.need / size.clip(min=1e-9)[:, None]
    shares = np.divide(free - UNFILLED * typical_pod, requests, out=np.ones_like(free), where=requests > 0)
    loads: Numbers = allowed * shares.min(axis=1, keepdims=True).clip(0, 1)
    return loads
