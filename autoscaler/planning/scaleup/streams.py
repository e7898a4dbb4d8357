"""Nodes for a stream of pods, which is when more are expected than are pending.

The cheapest nodes for the few pods of this moment would be small ones, each with a gap that no later pod fits. So the
nodes are chosen for the expected pods too. None is bought for those alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from autoscaler.model.pods import Pod
from autoscaler.planning.context import PlanningContext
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
    booting = {id(pod) for node, pods in placed if node.role is Role.UPCOMING for pod in pods}
    is_flowing = context.now < stream_ends_at(context, (one.pods[-1] for one in pod_groups))
    share = EXPECTED_SHARE if is_flowing else 0.0
    expected = [stand_ins(shape, count) for shape, count in context.memory.transient.demand_trend.expected.items()]
    carried, owners = 0.0, set()
    for pod_group in real:
        pod = pod_group.pods[0]
        # Fractions of a pod are carried over, so that many small workloads add up.
        count, carried = divmod(carried + share * sum(id(one) in booting for one in pod_group.pods), 1)
        if pod.owner and pod.owner not in owners and pod.owner.kind != "Job":
            owners.add(pod.owner)
            controller, made = context.cluster.controllers.get(pod.owner), context.cluster.pod_counts.get(pod.owner)
            count += min(max(0, controller.replicas - made.live), MOST_OWED) if controller and made else 0
        if count:
            expected.append(replace(pod_group, pods=(pod,) * int(count)))
    return expected


def is_stream(matrix: FitMatrix, pending: Numbers) -> bool:
    """`pending` counts each row's pods that exist. The others are expected."""
    return bool(pending.sum() <= MOST_PENDING and 2 * pending @ matrix.sizes <= matrix.counts @ matrix.sizes)


def nodes_for_stream(matrix: FitMatrix, pending: Numbers) -> list[Purchase]:
    """Chooses one node after another: the one that holds most for its price once the expected pods have come too."""
    # Each array of this block has a row for each option, and counts only the expected pods that may run there.
    expected = matrix.fits.T * (matrix.counts - pending)
    requests, size = expected @ matrix.need, expected @ matrix.sizes
    typical_pod = (expected * matrix.sizes) @ matrix.need / size.clip(min=1e-9)[:, None]

    left, headroom, purchases = pending.astype(np.intp), matrix.headroom.copy(), []
    while (loads := _greedy_loads(matrix, left) * (headroom >= 1)[:, None]).any():
        free = matrix.room - loads @ matrix.need - UNFILLED * typical_pod
        share_held = np.divide(free, requests, out=np.ones_like(free), where=requests > 0).min(axis=1).clip(0, 1)
        held = (loads @ matrix.sizes + CONFIDENCE * share_held * size) * loads.any(axis=1)
        column = int((held / matrix.prices.clip(min=1e-9)).argmax())
        purchases.append(Purchase([column], loads[column], 1))
        left = left - loads[column]
        headroom[column] -= 1
    return purchases


def _greedy_loads(matrix: FitMatrix, counts: Indexes) -> Indexes:
    """By option and row: as many of these pods as one node holds, largest first."""
    free, loads = matrix.room.copy(), np.zeros((len(matrix.room), len(counts)), np.intp)
    for row in sorted(np.flatnonzero(counts).tolist(), key=lambda row: -matrix.sizes[row]):
        need = matrix.need[row]
        fitting = (free[:, need > 0] // need[need > 0]).min(axis=1, initial=counts[row])
        loads[:, row] = np.minimum(fitting, matrix.per_node[row]).clip(min=0) * matrix.fits[row]
        free -= np.outer(loads[:, row], need)
    return loads
