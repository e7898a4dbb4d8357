"""Lets nodes empty by themselves, which frees them without an eviction.

The nodes that the cluster could do without get a soft taint, however full they are, so that new pods go elsewhere. With
`--steer-scale-in` their pods also get a low deletion cost, and so do those of the nodes that are next in line. A
shrinking Deployment gives those pods up first. Whether a node is drained is still for the threshold and the timers.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from autoscaler.model.plan import DeletionCost
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.prices import size_of
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.scheduling.devices.usage import requested_with_gpus

MOST_TRIED = 100
"""Nodes whose removal one search simulates, beside the unneeded ones."""
SEARCHES_PER_UNNEEDED_TIME = 10
OUR_COSTS = range(-7_310_000, -7_309_000)
"""The deletion costs that we write, in the order in which nodes should empty. Any other value is the user's own."""
MOST_COST_WRITES = 50
NEXT_IN_LINE_SHARE = 0.15
"""Needed nodes get deletion costs too, up to this share of their price, so that a scale-in finds them prepared."""


def steer(eligibility: Eligibility, give_way: Callable[[], bool]) -> Decisions:
    context = eligibility.context
    decisions, progress = Decisions(context), context.memory.progress
    pause = context.settings.scale_down_unneeded_time / SEARCHES_PER_UNNEEDED_TIME
    # A scan runs only when the cluster has changed, so an idle cluster is not searched either.
    is_due = progress.scan.complete and progress.scan.at > progress.steered_at + pause
    if is_due and (avoided := _dispensable_nodes(eligibility, give_way)) is not None:
        next_in_line = _next_in_line(eligibility, avoided) if _steers_scale_in(context) else ()
        decisions.progress = replace(progress, avoided=avoided, next_in_line=next_in_line, steered_at=context.now)
    return decisions


def stop(context: PlanningContext) -> Decisions:
    """While no node may go, none is avoided."""
    decisions = Decisions(context)
    decisions.progress = replace(decisions.progress, avoided=(), next_in_line=())
    return decisions


def plan_deletion_costs(context: PlanningContext) -> Decisions:
    decisions = Decisions(context)
    if _steers_scale_in(context):
        inputs = (context.cluster.revision, _turns(context))
        decisions.hints += context.memory.caches.deletion_costs.get(inputs, lambda: _deletion_costs(context))
    return decisions


def _steers_scale_in(context: PlanningContext) -> bool:
    return context.settings.steer_scale_in or context.settings.consolidate


def _turns(context: PlanningContext) -> dict[str, int]:
    """By node: its place in the order in which nodes should empty."""
    progress = context.memory.progress
    return {name: place for place, name in enumerate(dict.fromkeys((*progress.avoided, *progress.next_in_line)))}


def _ready_nodes_in_turn(
    context: PlanningContext, leave_out: Container[str], order: Callable[[NodeInfo], float]
) -> list[NodeInfo]:
    """Nodes that have a turn already keep it, so that the choice does not wander. The others follow in `order`."""
    turn, node_infos = _turns(context), context.cluster.node_infos
    ready = [node_infos[name] for state in context.groups.values() for name in state.ready if name not in leave_out]
    return sorted(ready, key=lambda info: (turn.get(info.node.name, len(turn)), order(info), info.node.name))


def _next_in_line(eligibility: Eligibility, avoided: Sequence[str]) -> tuple[str, ...]:
    """The needed nodes that should empty first if demand falls: the newest, which hold the pods of the last rise."""
    context = eligibility.context
    needed = _ready_nodes_in_turn(context, set(avoided), lambda info: -info.node.created)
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
    others = _ready_nodes_in_turn(context, set(unneeded), partial(_fill_for_price, context))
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


def _deletion_costs(context: PlanningContext) -> list[DeletionCost]:
    """A pod keeps the cost that we first gave it, so each is written at most twice: once set, and once removed."""
    turn = _turns(context)
    pods = list(_replica_set_pods(context, turn))
    user_ranked = {pod.owner for pod in pods if pod.deletion_cost is not None and pod.deletion_cost not in OUR_COSTS}
    writes = []
    for pod in pods:
        should_go = pod.node in turn and pod.owner not in user_ranked
        if should_go and pod.deletion_cost is None:
            writes.append(DeletionCost(pod, OUR_COSTS[min(turn[pod.node], len(OUR_COSTS) - 1)]))
        elif not should_go and pod.deletion_cost is not None and pod.deletion_cost in OUR_COSTS:
            writes.append(DeletionCost(pod, None))
    writes.sort(key=lambda write: write.cost or 0)
    return writes[:MOST_COST_WRITES]


def _replica_set_pods(context: PlanningContext, turn: Container[str]) -> Iterator[Pod]:
    """Those that have a deletion cost or may need one. No other controller reads it.

    Pods on nodes outside the groups may have their cost from another installation.
    """
    for name, info in context.cluster.node_infos.items():
        pods = info.pods if name in turn else info.with_deletion_cost
        for pod in pods if name in context.group_of else ():
            if pod.owner and pod.owner.kind == "ReplicaSet" and not pod.ends_at:
                yield pod
