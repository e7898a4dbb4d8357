"""The scale-up step: every group that has to grow, for pending pods, ProvisioningRequests and buffers, in one pass."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from autoscaler.model.memory import RemovalStep
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.planning.capacity.admission import Admission
from autoscaler.planning.capacity.buffers import Buffers
from autoscaler.planning.capacity.gangs import Gangs
from autoscaler.planning.capacity.interruptions import explain_interruptions, interrupted_pods
from autoscaler.planning.capacity.minimums import to_reach_minimums
from autoscaler.planning.capacity.provisioning_requests import ProvisioningRequests
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.existing_nodes import movable_pods
from autoscaler.planning.placement.pending_pods import PendingPods, sort_pending
from autoscaler.planning.scaleup.demand_trend import follow_demand
from autoscaler.planning.scaleup.estimator import Estimate, Estimator
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps
from autoscaler.planning.scaleup.nominations import plan_nominations
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.planning.scaleup.spare_requests import withdraw_spare_requests
from autoscaler.planning.scaleup.stuck_pods import Triage, set_aside_stuck
from autoscaler.scheduling.simulated_nodes import Role


def plan_scale_up(context: PlanningContext, purchasing: Purchasing) -> tuple[Decisions, PendingPods]:
    """Returns the decisions, and the pods that scale-down must leave room for, including virtual pods."""
    decisions = Decisions(context)
    decisions.problems += purchasing.problems

    # 1. Gather the pods that need room. Requests that today's nodes can hold are settled first.
    pending = sort_pending(context)
    for verdict in pending.passed_over:
        decisions.wake_at(verdict.reason.until)
    requests, buffers = ProvisioningRequests(context, pending, decisions), Buffers(context)
    requests.settle()
    pending = pending.with_wanted(requests.crowded_out).with_room_held(requests.bookings)
    decisions.verdicts += pending.passed_over
    follow_demand(context, decisions)
    headroom = buffers.pods()
    decisions.wake_at(buffers.next_change)
    doomed = interrupted_pods(context)
    ineffective = IneffectiveScaleUps(context, decisions)
    ineffective.forget([*pending.wanted, *doomed, *(pods[0] for _, pods in requests.gangs), *headroom])
    if context.halted:
        if pending.wanted:
            decisions.verdicts.append(Verdict(tuple(pending.wanted), context.halted))
        decisions.writes += requests.conclude() + buffers.conclude(None)
        return decisions, pending

    # 2. Estimate the nodes that they need.
    gangs = Gangs(context, requests, decisions)
    minimums = to_reach_minimums(context, decisions)
    draining = _draining_nodes(context)
    estimator = cache(lambda: purchasing.estimator(context, pending, ineffective, {*draining, *context.interrupted}))

    def set_aside() -> Triage:
        return set_aside_stuck(context, estimator(), purchasing.options, pending.wanted, minimums)

    def about_nodes() -> tuple[object, ...]:
        """What a simulation of the nodes and groups depends on, as the key of a cached result."""
        misses = [decisions.recall(group).misses for group in context.groups]
        return context.cluster.revision, context.groups, context.memory.progress.removals, context.new_nodes, misses

    caches, triage = context.memory.caches, Triage()
    if pending.wanted:
        # The room of a terminating pod counts as free for a limited time, so with one the result cannot be kept.
        moment = context.now if any(info.ending for info in context.cluster.node_infos.values()) else None
        key = (about_nodes(), pending.wanted, pending.nominated, minimums, moment)
        triage = caches.triage.get(key, set_aside)
    else:
        caches.triage.clear()
    if not triage.stuck:
        caches.refusals.clear()

    def estimate_all() -> Estimate:
        # Pods on draining nodes need room elsewhere. They are included so that new pods do not count on that room.
        has_demand = triage.others or doomed or requests.gangs or headroom
        displaced = _displaced_pods(context, draining - context.interrupted.keys()) if has_demand else []
        real_pods = [*triage.others, *doomed, *displaced]
        return _estimate(context, estimator, real_pods, requests, gangs, headroom, minimums)

    if triage.others or requests.gangs or requests.bookings or not headroom:
        estimate = estimate_all()
    else:
        # A buffer exists for months, so its estimate is cached to keep an idle loop from simulating anything.
        estimate = caches.headroom.get((about_nodes(), headroom), estimate_all)

    # 3. Request the nodes, and write the status of each ProvisioningRequest and buffer.
    purchasing.buy(estimate, decisions)
    decisions.verdicts += triage.stuck
    for group in context.groups:
        if (loads := tuple(estimate.loads.get(group, ()))) != decisions.recall(group).loads:
            decisions.remember(group, loads=loads)
    plan_nominations(context, estimate, decisions)
    gangs.conclude(estimate)
    if not requests.gangs:
        withdraw_spare_requests(context, purchasing, pending, estimate, decisions)
    decisions.node_reasons |= explain_interruptions(context, estimate)
    decisions.writes += requests.conclude() + buffers.conclude(estimate.unserved)
    return decisions, _with_virtual_pods(context, pending, estimate)


def _estimate(
    context: PlanningContext,
    estimator: Callable[[], Estimator],
    real_pods: Sequence[Pod],
    requests: ProvisioningRequests,
    gangs: Gangs,
    headroom: Sequence[Pod],
    minimums: Mapping[str, int],
) -> Estimate:
    """Estimate for real pods, then gangs, then buffers. A later kind may not take room from an earlier one."""

    def size(pods: Sequence[Pod]) -> Estimate:
        return estimator().size(pods, minimums, learn=True) if pods else Estimate(minimums, (), ())

    needed = gangs.admit(Admission(size, real_pods), requests.gangs)
    if not headroom:
        return needed.estimate
    padded = needed.plus(headroom)
    if padded.displaces(needed) or gangs.must_wait(padded.estimate, gangs.admitted):
        return needed.estimate
    return padded.estimate


def _draining_nodes(context: PlanningContext) -> set[str]:
    removals, nodes = context.memory.progress.removals, context.cluster.node_infos
    return {name for name, removal in removals.items() if removal.step is RemovalStep.DRAINING and name in nodes}


def _displaced_pods(context: PlanningContext, nodes: set[str]) -> list[Pod]:
    pods = (pod for name in nodes for pod in movable_pods(context.cluster.node_infos[name].pods))
    return [pod for pod in pods if not pod.ends_at and not context.is_expendable(pod)]


def _with_virtual_pods(context: PlanningContext, pending: PendingPods, estimate: Estimate) -> PendingPods:
    """Add the placed virtual pods. One on an empty node is pinned there, or scale-down would repack and free it."""
    held: defaultdict[str, list[Pod]] = defaultdict(list)
    floating: list[Pod] = []
    for node, pods in estimate.placed:
        if pods[0].traits.rank:
            if node.role is Role.OPEN and not context.cluster.node_infos[node.name].occupied:
                held[node.name] += pods
            else:
                floating += pods
    return pending.with_room_held(held).with_floating(floating)
