"""Replaces nodes with cheaper ones. It only adds the new nodes; ordinary scale-down then removes the old ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from msgspec.structs import replace

from autoscaler.model.backoff import next_backoff
from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.memory import Backoff, Replacement
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.prices import size_of
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaleup.estimator import Estimate, Estimator
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps
from autoscaler.planning.scaleup.purchasing import Purchasing

SET_SIZES = (8, 4, 3, 2)
SINGLES = 4
WEIGH_EVERY = 60.0
FIRST_REST = 3600.0
LONGEST_REST = 7 * 86400.0
"""The back-off after a replacement that did not remove all its nodes. It doubles, as we may not see the cause."""
_INCOMPLETE = Failure("replacementIncomplete")


def follow_replacement(eligibility: Eligibility) -> Decisions:
    context, decisions = eligibility.context, Decisions(eligibility.context)
    replacement, progress = context.memory.durable.replacement, context.memory.progress
    if replacement is None:
        return decisions
    remaining = [
        name for name in replacement.nodes if (state := context.group_of.get(name)) and name not in state.deleting
    ]
    # A drain that failed would be tried again and again, with the new nodes paid for meanwhile.
    failed = any(context.recall(context.group_of[name].id).removal_failed_at > replacement.since for name in remaining)
    if remaining and context.settings.consolidate and not failed:
        states = [context.groups[group] for group in replacement.groups if group in context.groups]
        if any(state.awaited or state.starting or state.id in context.busy_groups for state in states):
            decisions.durable = replace(decisions.durable, replacement=replace(replacement, since=context.now))
            return decisions
        undecided = not progress.scan.complete or progress.scan.at <= replacement.since
        if undecided or any(name in progress.scan.unneeded or name in progress.removals for name in remaining):
            return decisions
    rest, backoff = context.settings.scale_down_unneeded_time, context.memory.durable.replace_backoff
    if remaining:
        is_repeat = backoff and context.now < backoff.until + LONGEST_REST
        rest = next_backoff(backoff.duration if backoff and is_repeat else None, FIRST_REST, LONGEST_REST)
        backoff = Backoff(_INCOMPLETE, context.now, context.now + rest, rest)
    decisions.durable = replace(
        decisions.durable, replacement=None, replace_after=context.now + rest, replace_backoff=backoff
    )
    return decisions


def consolidate(
    eligibility: Eligibility, purchasing: Purchasing, pending: PendingPods, give_way: Callable[[], bool]
) -> Decisions:
    """Starts the replacement that saves most, but only while no other scale-up or scale-down is under way."""
    context = eligibility.context
    durable, progress = context.memory.durable, context.memory.progress
    decisions = Decisions(context)
    every = min(WEIGH_EVERY, context.settings.scale_down_unneeded_time)
    if durable.replacement or context.now < max(durable.replace_after, progress.replacements_weighed_at + every):
        return decisions
    moving = any(state.awaited or state.starting or state.deleting for state in context.groups.values())
    if moving or not progress.scan.complete or context.busy_groups or progress.removals or progress.scan.unneeded:
        return decisions
    decisions.progress = replace(decisions.progress, replacements_weighed_at=context.now)
    best: tuple[float, Sequence[NodeInfo], Estimate] | None = None
    estimator = cache(
        lambda: purchasing.estimator(context, pending, IneffectiveScaleUps(context, decisions), frozenset())
    )
    for node_infos in _sets(eligibility):
        if give_way():
            return decisions
        found = _weigh(eligibility, estimator(), node_infos, pending.floating)
        if found and (best is None or found[0] > best[0]):
            best = (found[0], node_infos, found[1])
    if best:
        nodes = tuple(info.node.name for info in best[1])
        purchasing.buy(best[2], decisions)
        decisions.durable = replace(
            decisions.durable, replacement=Replacement(nodes, tuple(best[2].added), context.now)
        )
        decisions.record(Event(EventKind.REPLACING, context.now, nodes=nodes))
    return decisions


def _sets(eligibility: Eligibility) -> Iterator[Sequence[NodeInfo]]:
    """The sets of nodes to try replacing: those that waste most money together, then a few single nodes in rotation."""
    context = eligibility.context
    rates = [
        one.price / size for one in context.groups.values() if one.template and (size := size_of(one.template.capacity))
    ]
    best_rate = min(rates, default=0.0)
    node_infos = [
        info
        for state in context.groups.values()
        for name in state.ready
        if context.now - (info := context.cluster.node_infos[name]).node.created
        >= context.option(state.group, "scale_down_unneeded_time")
    ]
    node_infos.sort(
        key=lambda info: (best_rate * size_of(info.requested) - context.group_of[info.node.name].price, info.node.name)
    )
    may_go = partial(_may_go, eligibility)
    free = list(islice(filter(may_go, node_infos), max(SET_SIZES)))
    yield from (free[:size] for size in sorted({min(size, len(free)) for size in SET_SIZES}) if size > 1)
    if free:
        first = int(context.now // WEIGH_EVERY) * SINGLES % len(node_infos)
        yield from ([info] for info in islice(filter(may_go, node_infos[first:] + node_infos[:first]), SINGLES))


def _may_go(eligibility: Eligibility, info: NodeInfo) -> bool:
    state = eligibility.context.group_of[info.node.name]
    held = eligibility.exclusion(info) or eligibility.blocker(info) or eligibility.obstacle(info, state)
    return info.occupied and not held and state.target > state.group.min and not eligibility.is_marked_for_removal(info)


def _weigh(
    eligibility: Eligibility, estimator: Estimator, node_infos: Sequence[NodeInfo], floating: Sequence[Pod]
) -> tuple[float, Estimate] | None:
    """The saving from replacing these nodes, and the scale-up that it needs. None if it is not worth doing."""
    context, floors = eligibility.context, eligibility.floors()
    old = [context.group_of[info.node.name] for info in node_infos]
    for info, state in zip(node_infos, old, strict=True):
        if floors.why_needed(state, info.node):
            return None
        floors.take(state, info.node)
    pods_to_drain = [pod for info in node_infos for pod in eligibility.rules.pods_to_drain(info)]
    if eligibility.shortfall(pods_to_drain):
        return None
    with estimator.simulation.trial():
        estimator.vacate({info.node.name for info in node_infos})
        estimate = estimator.size([*(pod for pod in pods_to_drain if not pod.ends_at), *floating], {})
    new = [context.groups[group] for group, count in estimate.added.items() for _ in range(count)]
    # An estimated price cannot be compared with a real one, and pods are not evicted on a guess.
    if estimate.unserved or not new or len({state.price_is_estimate for state in (*old, *new)}) > 1:
        return None
    price = sum(state.price for state in old)
    saving = price - sum(state.price for state in new)
    return (saving, estimate) if saving > 0 and saving >= context.settings.consolidate_min_saving * price else None
