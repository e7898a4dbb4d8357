"""Lets nodes empty by themselves, which frees them without an eviction.

The nodes that the cluster could do without get a soft taint, however full they are, so that new pods go elsewhere. With
`--steer-scale-in` their pods also get a low deletion cost, and so do those of the nodes that are next in line. Whether
a node is drained is still for the threshold and the timers.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.prices import size_of
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.scheduling.devices.usage import requested_with_gpus

MOST_TRIED = 100
"""Nodes whose removal one search simulates, beside the unneeded ones."""
SEARCHES_PER_UNNEEDED_TIME = 10
HEAD_START = 0.15
"""A node keeps its place in line until another holds this share less for its price, so the choice does not wander."""
NEXT_IN_LINE_SHARE = 0.15
"""Needed nodes get deletion costs too, up to this share of their price, so that a scale-in finds them prepared."""
_NOT_SIMULATED = (ReasonCode.UTILIZED, ReasonCode.NOT_EXAMINED)


def steer(eligibility: Eligibility, give_way: Callable[[], bool]) -> Decisions:
    context = eligibility.context
    decisions, progress = Decisions(context), context.memory.progress
    # Each search follows a scan for unneeded nodes, so an idle cluster is searched as rarely as it is scanned.
    if progress.scan.complete and progress.scan.at > progress.steered_at:
        due_at = progress.steered_at + context.settings.scale_down_unneeded_time / SEARCHES_PER_UNNEEDED_TIME
        if context.now < due_at:
            decisions.wake_at(due_at)
        elif (avoided := _dispensable_nodes(eligibility, give_way)) is not None:
            progress = replace(
                progress,
                avoided=avoided,
                next_in_line=_next_in_line(eligibility, avoided) if steers_scale_in(context) else (),
                dispensable_since=_timers(eligibility, avoided) if context.settings.consolidate else {},
                steered_at=context.now,
            )
    # Scans are more frequent than searches. One that keeps a node for more than being full stops its timer.
    kept = progress.scan.kept
    timers = progress.dispensable_since.items()
    running = {name: since for name, since in timers if name not in kept or kept[name].why in _NOT_SIMULATED}
    decisions.progress = replace(progress, dispensable_since=running)
    return decisions


def stop(context: PlanningContext) -> Decisions:
    """While no node may go, none is avoided."""
    decisions = Decisions(context)
    decisions.progress = replace(decisions.progress, avoided=(), next_in_line=(), dispensable_since={})
    return decisions


def steers_scale_in(context: PlanningContext) -> bool:
    return context.settings.steer_scale_in or context.settings.consolidate


def timer_start(context: PlanningContext, node: str, chosen_at: float) -> float:
    """When the unneeded time began for a node that was chosen for removal at `chosen_at`.

    Consolidation has no utilization threshold. With it, a node is unneeded as soon as its pods fit on the others.
    """
    if not context.cluster.node_infos[node].node.ready:
        return chosen_at
    return min(chosen_at, context.memory.progress.dispensable_since.get(node, chosen_at))


def _timers(eligibility: Eligibility, dispensable: Sequence[str]) -> dict[str, float]:
    """None runs for a node whose pods may not be evicted just now."""
    context, rules = eligibility.context, eligibility.rules
    known, node_infos = context.memory.progress.dispensable_since, context.cluster.node_infos
    drainable = (name for name in dispensable if not rules.obstacle(rules.pods_to_drain(node_infos[name])))
    return {name: known.get(name, context.now) for name in drainable}


def _most_wasteful_first(context: PlanningContext, leave_out: Container[str], chosen: Container[str]) -> list[NodeInfo]:
    """The ready nodes, with a head start for those that were `chosen` last time.

    Of equally full nodes the newest comes first, since it holds the pods of the last rise.
    """
    node_infos = context.cluster.node_infos

    def order(info: NodeInfo) -> tuple[float, float, str]:
        fill = _fill_for_price(context, info)
        return fill * (1 - HEAD_START) if info.node.name in chosen else fill, -info.node.created, info.node.name

    ready = (name for state in context.groups.values() for name in state.ready)
    return sorted((node_infos[name] for name in ready if name not in leave_out), key=order)


def _next_in_line(eligibility: Eligibility, avoided: Sequence[str]) -> tuple[str, ...]:
    """The needed nodes that should empty first if demand falls."""
    context, before = eligibility.context, eligibility.context.memory.progress
    needed = _most_wasteful_first(context, set(avoided), {*before.avoided, *before.next_in_line})
    price_left = NEXT_IN_LINE_SHARE * sum(context.group_of[info.node.name].price for info in needed)
    floors, chosen = eligibility.floors(), []
    for info in _first_that_may_go(eligibility, needed) if len(needed) > 1 else ():
        if price_left <= 0:
            break
        state = context.group_of[info.node.name]
        if not floors.why_needed(state, info.node):
            floors.take(state, info.node)
            chosen.append(info.node.name)
            price_left -= state.price
    return tuple(chosen)


def _dispensable_nodes(eligibility: Eligibility, give_way: Callable[[], bool]) -> tuple[str, ...] | None:
    """The nodes whose pods would all fit on the others, in the order in which they should go. None if it gave way."""
    context, progress = eligibility.context, eligibility.context.memory.progress
    node_infos = context.cluster.node_infos
    unneeded = [name for name in progress.scan.unneeded if name in node_infos]
    others = _most_wasteful_first(context, set(unneeded), set(progress.avoided))
    candidates = [*(node_infos[name] for name in unneeded), *_first_that_may_go(eligibility, others)]
    if len(candidates) == len(unneeded):
        return tuple(unneeded)
    floors, relocation = eligibility.floors(), eligibility.relocation
    chosen = []
    with relocation.simulation.trial():
        spared = {*progress.avoided, *unneeded}
        relocation.spare([info.node.name for info in candidates if info.node.name in spared])
        for info in candidates:
            if give_way():
                return None
            name, state = info.node.name, context.group_of[info.node.name]
            if not (floors.why_needed(state, info.node) or relocation.move(name)):
                floors.take(state, info.node)
                chosen.append(name)
    return tuple(chosen)


def _first_that_may_go(eligibility: Eligibility, node_infos: Sequence[NodeInfo]) -> Iterator[NodeInfo]:
    def may_go(info: NodeInfo) -> bool:
        state = eligibility.context.group_of[info.node.name]
        held = eligibility.exclusion(info) or eligibility.hold(info, state) or eligibility.blocker(info)
        return not (held or eligibility.is_marked_for_removal(info))

    return islice(filter(may_go, node_infos[: 10 * MOST_TRIED]), MOST_TRIED)


def _fill_for_price(context: PlanningContext, info: NodeInfo) -> float:
    """What is requested of the node, for each unit of its price. The node with the least wastes the most."""
    requested = requested_with_gpus(info, context.cluster.dynamic_resources)
    return size_of(requested) / max(context.group_of[info.node.name].price, 1e-9)
