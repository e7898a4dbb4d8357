"""Finds the unneeded nodes: a set of nodes that could all be removed together."""

import math
from collections.abc import Callable, Mapping
from itertools import takewhile

from msgspec.structs import replace

from autoscaler.model.memory import UnneededScan
from autoscaler.model.nodes import CANDIDATE_TAINT, UNNEEDED_SINCE
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.existing_nodes import movable_pods
from autoscaler.planning.placement.relocation import has_gpus
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.obstacles import with_other_obstacles
from autoscaler.planning.scaledown.taint_updates import parse_timestamp

MAX_INTERRUPTED_SCANS = 2
MIN_DRAINS = 20
"""After that many interrupted scans, the next simulates at least this many drains, so scale-ups cannot starve it."""
AFTERMATH = 300.0
"""Seconds after a removal or scale-up in which a passing obstacle is put down to it, and resets no unneeded timer."""
_NOT_EXAMINED = Reason(ReasonCode.NOT_EXAMINED)


def scan_if_due(eligibility: Eligibility, give_way: Callable[[], bool]) -> Decisions:
    decisions = Decisions(eligibility.context)
    if _is_due(eligibility.context):
        decisions.progress = replace(decisions.progress, scan=_scan(eligibility, give_way))
    return decisions


def keep_all(context: PlanningContext, reason: Reason) -> Decisions:
    """No node is unneeded while `reason` holds."""
    decisions = Decisions(context)
    # A stale cache says nothing about the nodes, so it resets no timer.
    if reason.why is not ReasonCode.OUT_OF_REACH:
        empty_scan = UnneededScan(context.now - context.settings.scan_interval)
        decisions.progress = replace(decisions.progress, scan=empty_scan)
    decisions.node_reasons = dict.fromkeys(context.cluster.node_infos, reason)
    return decisions


def _is_due(context: PlanningContext) -> bool:
    last, settings = context.memory.progress.scan, context.settings
    age = context.now - last.at
    inputs = context.cluster.revision, context.snapshot.groups, _under_way(context)
    changed = not last.complete or (last.revision, last.groups, last.under_way) != inputs
    # Loops come a little early or late, and one that is just early should not skip a whole interval.
    return age >= 0.9 * settings.scan_interval and (changed or age >= settings.unremovable_node_recheck_timeout)


def _scan(eligibility: Eligibility, give_way: Callable[[], bool]) -> UnneededScan:
    context = eligibility.context
    last, now = context.memory.progress.scan, context.now
    timers = last.unneeded if last.at else _timers_on_nodes(context)
    kept: dict[str, Reason] = {}
    candidates, replaced = [], eligibility.being_replaced | context.interrupted.keys()
    for name, info in context.cluster.node_infos.items():
        if reason := eligibility.exclusion(info) or eligibility.in_use(info, context.group_of[name]):
            kept[name] = reason
        elif eligibility.is_marked_for_removal(info):
            kept[name] = Reason(ReasonCode.LEAVING, "it has the deletion taint")
        elif name in replaced:
            kept[name] = _NOT_EXAMINED
        else:
            candidates.append(info)
    found = UnneededScan(
        now, context.cluster.revision, context.snapshot.groups, {}, kept, {}, True, _under_way(context)
    )
    if not candidates:
        return found

    rank = {name: position for position, name in enumerate(timers)}

    def scan_order(info: NodeInfo) -> tuple[bool, bool, int, float, float, float, str]:
        """Idle GPU nodes go first, even at the cost of keeping an empty node for their pods.

        Then come empty nodes, the longest unneeded, the longest unchecked, and those that save most for each eviction.
        """
        name, state = info.node.name, context.group_of[info.node.name]
        share = eligibility.utilization(info, state)[0]
        is_idle_gpu_node = not share and has_gpus(info.node)
        saving = state.price / max(1, len(movable_pods(info.pods)))
        examined_at = last.examined_at.get(name, 0)
        return not is_idle_gpu_node, info.occupied, rank.get(name, len(rank)), examined_at, -saving, share, name

    candidates.sort(key=scan_order)
    least = MIN_DRAINS if last.put_off >= MAX_INTERRUPTED_SCANS else 0
    verdicts, drains = _simulate_removals(eligibility, timers, candidates, lambda tried: tried >= least and give_way())
    names = [info.node.name for info in candidates]
    unneeded = {}
    for name in names:
        as_before = None if name in timers else last.kept.get(name, _NOT_EXAMINED)
        if reason := verdicts.get(name, as_before):
            kept[name] = reason
        else:
            unneeded[name] = timers.get(name, now)
    if len(verdicts) == len(candidates):
        return replace(found, unneeded=unneeded)
    examined_at = {name: now if name in verdicts else last.examined_at.get(name, 0.0) for name in names}
    put_off = 0 if drains >= MIN_DRAINS else last.put_off + 1
    return replace(found, unneeded=unneeded, examined_at=examined_at, complete=False, put_off=put_off)


def _under_way(context: PlanningContext) -> frozenset[str]:
    replaced = (name for one in context.memory.durable.replacements if not one.queued for name in one.nodes)
    return frozenset((*context.memory.progress.removals, *replaced))


def _simulate_removals(
    eligibility: Eligibility,
    timers: Mapping[str, float],
    node_infos: list[NodeInfo],
    stops_after: Callable[[int], bool],
) -> tuple[dict[str, Reason | None], int]:
    """Simulates removing the nodes in turn. Returns why each must stay (None if unneeded), and the drains simulated.

    `stops_after` may end this early. Only drains count as progress: empty nodes come first each time, and may never go.
    """
    context, floors = eligibility.context, eligibility.floors()
    started = (one for one in reversed(context.memory.durable.replacements) if not one.queued)
    first_added = {group: one.since // 1 for one in started for group in one.groups}
    excused = timers if context.memory.progress.removals or context.now - context.last_removal < AFTERMATH else {}

    def held(info: NodeInfo) -> Reason | None:
        name, state = info.node.name, context.group_of[info.node.name]
        if not info.occupied and info.node.created >= first_added.get(state.id, math.inf):
            return Reason(ReasonCode.REPLACEMENT)
        reason = floors.why_needed(state, info.node) or eligibility.blocker(info)
        if reason or name in excused:
            return reason
        growing = state.id in context.busy_groups or context.now - context.recall(state.id).grown_at < AFTERMATH
        if growing and name in timers:
            return eligibility.rules.obstacle(eligibility.rules.pods_to_drain(info))
        return eligibility.obstacle(info, state)

    holds = {
        info.node.name: with_other_obstacles(held(info), info, eligibility)
        for info in takewhile(lambda _: not stops_after(0), node_infos)
    }
    if len(holds) < len(node_infos):
        return {}, 0
    if all(holds.values()):
        return holds, 0
    relocation = eligibility.relocation
    relocation.spare([name for name, reason in holds.items() if not reason])
    verdicts: dict[str, Reason | None] = {}
    drains = 0
    with relocation.simulation.trial():
        for info in node_infos:
            if stops_after(drains):
                break
            name, state = info.node.name, context.group_of[info.node.name]
            reason = holds[name] or floors.why_needed(state, info.node)
            if info.occupied and not reason:
                drains += 1
            verdicts[name] = reason or relocation.move(name)
            if verdicts[name]:
                relocation.prefer(name)
            else:
                floors.take(state, info.node)
    return verdicts, drains


def _timers_on_nodes(context: PlanningContext) -> dict[str, float]:
    """Reads the unneeded timers after a restart. With a candidate TTL, the Cluster Autoscaler's taints count too."""
    ttl = context.settings.node_deletion_candidate_ttl
    timers = {}
    for name, info in context.cluster.node_infos.items():
        taint = info.node.taint(CANDIDATE_TAINT) if ttl else None
        since = parse_timestamp(info.node.annotations.get(UNNEEDED_SINCE, taint.value if taint else ""))
        if since and since <= context.now and not (ttl and context.now - since > ttl):
            timers[name] = since
    return dict(sorted(timers.items(), key=lambda timer: timer[::-1]))
