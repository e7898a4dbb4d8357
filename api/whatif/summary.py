"""The output of `nodetide plan`: the nodes to add and remove, and the cost. JSON fields are never removed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from api.http import explain, schema, views
from api.whatif.planner_input import PlannerInput
from autoscaler.model.events import EventKind
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Grow, Plan, Withdraw
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import ClusterSnapshot, Snapshot
from autoscaler.planning.planner import plan
from autoscaler.reporting.costs import HOURS_PER_MONTH, requested_share
from autoscaler.reporting.report import Report

_SERVED = (ReasonCode.GROWING, ReasonCode.FITS_NODE)


class Addition(Struct):
    group: str
    nodes: int
    before: int
    after: int
    hourly_price: float
    """The price of one node."""
    price_is_estimate: bool


class RemovedNode(Struct):
    node: str | None
    """None for a node that was requested and never registered."""
    group: str
    when: Literal["now", "later"]
    why: str
    hourly_price: float
    price_is_estimate: bool


class Cost(Struct):
    """The hourly cost of all the groups' nodes."""

    before: float
    now: float
    later: float
    change: float
    """`later` minus `before`."""
    is_estimate: bool


class Pods(Struct):
    """What becomes of the pods that have no node."""

    with_room: int
    pending: int


class Blocker(Struct):
    """The nodes whose first obstacle has one reason code."""

    reason: schema.ReasonView
    """As it reads for the node with the most unused cost."""
    nodes: list[str]
    """Those with the most unused cost first."""
    hourly: float
    unused_hourly: float
    unused_monthly: float


class PlanSummary(Struct):
    halted: schema.ReasonView | None
    added: list[Addition]
    removed: list[RemovedNode]
    cost: Cost
    pods: Pods
    pending: list[schema.PendingWorkload]
    kept: list[schema.NodeView]
    """The groups' nodes that stay, each with its reason."""
    blockers: list[Blocker]
    problems: list[schema.ProblemView]
    notes: list[str]


def summarize_plan(given: PlannerInput) -> PlanSummary:
    made, memory = plan(given.snapshot, given.memory, given.settings, given.now)
    return summarize(made, memory, given.snapshot, given)


def summarize(made: Plan, memory: Memory, snapshot: Snapshot, given: PlannerInput) -> PlanSummary:
    """`made` is the plan for `snapshot`. The notes and problems of the files come from `given`."""
    unserved = tuple(verdict for verdict in made.pods if verdict.reason.why not in _SERVED)
    shown = Plan(made.groups, pods=unserved, nodes=made.nodes, halted=made.halted)
    overview = explain.overview(Report(snapshot=snapshot, plan=shown, memory=memory), dry_run=False)
    added, removed = list(_additions(made)), list(_removals(made, memory))
    going = {one.node for one in removed}
    kept = [node for node in overview.nodes if node.name not in going]
    waiting, pending = (sum(len(verdict.pods) for verdict in verdicts) for verdicts in (made.pods, unserved))
    return PlanSummary(
        halted=views.reason_view(made.halted) if made.halted else None,
        added=added,
        removed=removed,
        cost=_cost(made, added, removed),
        pods=Pods(waiting - pending, pending),
        pending=overview.pending,
        kept=kept,
        blockers=_blockers(kept, made, snapshot.cluster),
        problems=[schema.ProblemView(one.subject, one.message) for one in (*given.problems, *made.problems)],
        notes=list(given.notes),
    )


def _additions(made: Plan) -> Iterator[Addition]:
    states = {state.id: state for state in made.groups}
    for action in made.actions:
        if isinstance(action, Grow):
            state, target = states[action.group.id], action.target
            price = state.price, state.price_is_estimate
            yield Addition(state.id, target - state.target, state.target, target, *price)


def _removals(made: Plan, memory: Memory) -> Iterator[RemovedNode]:
    states = {state.id: state for state in made.groups}
    group_of = {name: state.id for state in made.groups for name in state.members}

    def removal(node: str | None, group: str, when: Literal["now", "later"], why: str) -> RemovedNode:
        return RemovedNode(node, group, when, why, states[group].price, states[group].price_is_estimate)

    for action in made.actions:
        if isinstance(action, Withdraw):
            for _ in range(len(action.instances) or action.unfilled):
                yield removal(None, action.group.id, "now", "it failed to launch, or is overdue")
    for event in made.events:
        if event.kind is EventKind.REMOVAL_STARTED:
            yield removal(event.nodes[0], event.group, "now", f"it is {event.cause}")
    replaced = memory.durable.replaced_nodes.keys() - memory.progress.removals.keys()
    later: Mapping[str, str] = {
        **{name: f"it is replaced {memory.progress.due.get(name, 'later')}" for name in sorted(replaced)},
        **{name: str(made.nodes[name]) for name in made.unneeded},
    }
    yield from (removal(name, group_of[name], "later", why) for name, why in later.items() if name in group_of)


def _cost(made: Plan, added: list[Addition], removed: list[RemovedNode]) -> Cost:
    before = sum(state.price * state.target for state in made.groups)
    now = before + sum(one.hourly_price * one.nodes for one in added)
    now -= sum(one.hourly_price for one in removed if one.when == "now")
    later = now - sum(one.hourly_price for one in removed if one.when == "later")
    grown = {one.group for one in added}
    guessed = any(state.price_is_estimate for state in made.groups if state.target or state.id in grown)
    # Adding zero turns a rounded -0.0 into 0.0.
    before, now, later, change = (round(amount, 6) + 0.0 for amount in (before, now, later, later - before))
    return Cost(before, now, later, change, guessed)


def _blockers(kept: Sequence[schema.NodeView], made: Plan, cluster: ClusterSnapshot) -> list[Blocker]:
    """What keeps the nodes that stay. The largest unused cost comes first: lifting that obstacle could save most."""
    prices = {state.id: state.price for state in made.groups}
    unused = {
        node.name: prices[node.group] * (1 - requested_share(cluster.node_infos[node.name], cluster.dynamic_resources))
        for node in kept
    }
    by_code = defaultdict(list)
    for node in sorted(kept, key=lambda node: -unused[node.name]):
        by_code[node.reason.code].append(node)
    found = []
    for nodes in by_code.values():
        hourly, wasted = sum(prices[node.group] for node in nodes), sum(unused[node.name] for node in nodes)
        amounts = (round(amount, 6) for amount in (hourly, wasted, wasted * HOURS_PER_MONTH))
        found.append(Blocker(nodes[0].reason, [node.name for node in nodes], *amounts))
    return sorted(found, key=lambda blocker: -blocker.unused_hourly)
