"""Withdraws nodes that we have just requested for pods, once those pods no longer need them.

The pods may have gone or found other room. Or a large node was chosen for a stream of pods that then stopped, and
demand is not rising: its few pods get smaller nodes in the next loop.

Only the first half of a boot is open to this, so that the machine cannot join and take pods while its provider acts on
the withdrawal. Later, an unneeded node is left to scale-down.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.memory import RecentRequest
from autoscaler.model.plan import GroupState, Grow
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import total_requests
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.upcoming_nodes import withdrawal_of_booting
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaleup.estimator import Estimate
from autoscaler.planning.scaleup.expansion_options import least_price
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.planning.scaleup.streams import pause_after_stream, stream_ends_at
from autoscaler.scheduling.simulated_nodes import Role

OPEN_SHARE_OF_BOOT = 0.5
OVERSIZED = 0.6
"""A node is too large if its pods need less than this share of its price."""
_SOON_WANTED = {ReasonCode.NOT_MARKED, ReasonCode.TOO_NEW}


def withdraw_spare_requests(
    context: PlanningContext, purchasing: Purchasing, pending: PendingPods, estimate: Estimate, decisions: Decisions
) -> None:
    """Call this after the estimate's scale-ups have been added to `decisions`."""
    recent = {
        group: request
        for group, request in context.memory.transient.recent_requests.items()
        if group in context.groups and _is_open(context, context.groups[group], request)
    }
    if recent and _may_withdraw(context, pending, estimate):
        pods_by_node = _pods_on_upcoming_nodes(context, estimate)
        for group in recent.keys() - decisions.busy_groups:
            state, loads = context.groups[group], list(pods_by_node[group].values())
            recent[group] = _withdraw_idle(context, state, recent[group], state.awaited - len(loads), decisions)
            if recent[group].for_stream and group not in decisions.busy_groups and len(loads) == state.awaited:
                ends_at = stream_ends_at(context, pending.wanted)
                decisions.wake_at(ends_at)
                has_stopped = context.now >= ends_at and not context.memory.transient.demand_trend.expected
                if has_stopped and _has_oversized_node(context, purchasing, state, loads):
                    recent[group] = _withdraw(context, state, recent[group], 1, decisions)
    else:
        recent = {group: replace(request, idle_since=0.0) for group, request in recent.items()}
    for grow in (action for action in decisions.actions if isinstance(action, Grow)):
        earlier = recent.get(grow.group.id)
        nodes = estimate.added[grow.group.id] + (earlier.nodes if earlier else 0)
        recent[grow.group.id] = RecentRequest(context.now, nodes, grow.target, estimate.for_stream)
    decisions.transient = replace(decisions.transient, recent_requests=recent)


def _is_open(context: PlanningContext, state: GroupState, request: RecentRequest) -> bool:
    """Once anyone else has changed the target, the group's upcoming nodes may be theirs."""
    is_ours = state.target == request.target or state.id in context.busy_groups
    return is_ours and request.nodes > 0 and request.at >= _earliest(context, state)


def _earliest(context: PlanningContext, state: GroupState) -> float:
    return context.now - OPEN_SHARE_OF_BOOT * context.boot_time(state.id)


def _may_withdraw(context: PlanningContext, pending: PendingPods, estimate: Estimate) -> bool:
    """Not while an upcoming node may be meant for something that the estimate does not place on it."""
    durable = context.memory.durable
    others_wait = durable.replacements or durable.gangs or durable.rollbacks or context.snapshot.unlisted
    pods_follow = any(verdict.reason.why in _SOON_WANTED for verdict in pending.passed_over) or any(
        verdict.reason.why is not ReasonCode.NO_GROUP for verdict in estimate.unserved
    )
    return context.settings.scale_down_enabled and not (others_wait or pods_follow)


def _pods_on_upcoming_nodes(context: PlanningContext, estimate: Estimate) -> dict[str, dict[str, list[Pod]]]:
    """By group and by node, for the nodes that have not registered."""
    found: dict[str, dict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for node, pods in estimate.placed:
        if node.role is Role.UPCOMING and node.name not in context.cluster.node_infos:
            found[node.group][node.name] += pods
    return found


def _withdraw_idle(
    context: PlanningContext, state: GroupState, request: RecentRequest, idle: int, decisions: Decisions
) -> RecentRequest:
    """Waits a little first, because a controller may be about to create the pods again."""
    if idle <= 0:
        return replace(request, idle_since=0.0)
    request = replace(request, idle_since=request.idle_since or context.now)
    due = request.idle_since + pause_after_stream(context)
    decisions.wake_at(due)
    return _withdraw(context, state, request, idle, decisions) if context.now >= due else request


def _has_oversized_node(
    context: PlanningContext, purchasing: Purchasing, state: GroupState, loads: Sequence[Sequence[Pod]]
) -> bool:
    """Its pods are only moved if the group's boot time is known, so that it is sure not to be about to join."""
    needed = min((least_price(purchasing.options, total_requests(pods)) for pods in loads), default=state.price)
    return context.has_seen_a_boot and needed < OVERSIZED * state.price


def _withdraw(
    context: PlanningContext, state: GroupState, request: RecentRequest, count: int, decisions: Decisions
) -> RecentRequest:
    known = decisions.recall(state.id)
    count = min(count, request.nodes, state.target - state.given_up - state.group.min)
    if count <= 0 or context.pause_of(state.group) or context.now < known.withdraw_after:
        return request
    # A request without a machine stays. One is about to appear, and a lower target could then end a busy one instead.
    if not (withdrawal := withdrawal_of_booting(state, known, count, _earliest(context, state))):
        return request
    decisions.act(withdrawal)
    count = len(withdrawal.instances)
    return replace(request, nodes=request.nodes - count, target=request.target - count, for_stream=False)
