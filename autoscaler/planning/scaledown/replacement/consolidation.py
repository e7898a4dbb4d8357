"""Chooses the nodes that are replaced to save money.

One search plans many replacements, and they then take turns. All their nodes are due from the start, so the pods of an
early replacement are not put on the nodes of a later one.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.nodes import capacity_with_gpus
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause, Due, Replacement, Review
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups.prices import size_of
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaledown.disruption import DisruptionLimits
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.removal_selection import cooldowns
from autoscaler.planning.scaledown.replacement import steadiness
from autoscaler.planning.scaledown.replacement.moved_pods import why_resting
from autoscaler.planning.scaledown.replacement.room import Room
from autoscaler.planning.scaledown.replacement.savings import Saving, Savings
from autoscaler.planning.scaledown.replacement.starting import why_cannot_start
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.scheduling.devices.usage import requested_with_gpus
from autoscaler.scheduling.masks import Mask
from autoscaler.scheduling.simulated_nodes import Role

SET_SIZES = (8, 4, 3, 2, 1)
MAX_CANDIDATES = 100
MAX_ESTIMATES = 20
"""Bounds on one search, the second on each of its passes. The next search begins with the nodes that were left out."""
SEARCHES_PER_UNNEEDED_TIME = 10
"""In a cluster that keeps changing. By default that is one search a minute."""


def consolidate(
    eligibility: Eligibility, purchasing: Purchasing, pending: PendingPods, give_way: Callable[[], bool]
) -> Decisions:
    """Queues the replacements that pay, and gives the reason for each node that was examined and stays."""
    context, decisions = eligibility.context, Decisions(eligibility.context)
    if not context.settings.consolidate:
        return decisions
    if _is_due(context) and not give_way():
        churn = steadiness.observe(context)
        weights = steadiness.eviction_weights(context, churn)
        with eligibility.relocation.simulation.trial():
            search = _Search(eligibility, Room(eligibility, purchasing.options), pending, weights, give_way)
            savings = search.run()
        queued = [Replacement(one.nodes, tuple(sorted(one.added)), context.now, queued=True) for one in savings]
        due = {name: Due(Cause.CONSOLIDATED) for one in queued for name in one.nodes}
        decisions.durable = replace(decisions.durable, replacements=(*decisions.durable.replacements, *queued))
        decisions.progress = replace(
            decisions.progress,
            due={**decisions.progress.due, **due},
            consolidation=search.review(),
            churn=churn,
            eviction_weights=search.eviction_weights,
        )
    # Where plain scale-down stops at the threshold, it is this search that knows why the node stays.
    kept = context.memory.progress.scan.kept
    for name, reason in decisions.progress.consolidation.reasons.items():
        if name in kept and kept[name].why is ReasonCode.UTILIZED:
            decisions.node_reasons[name] = reason
    return decisions


def _inputs(context: PlanningContext) -> object:
    growable = frozenset(state.id for state in context.groups.values() if not state.cannot_grow)
    return context.cluster.revision, context.snapshot.groups, growable, context.avoided_groups


def _is_due(context: PlanningContext) -> bool:
    """No search runs until the consolidations that add nodes have ended, since their pods' places are unknown."""
    progress, settings = context.memory.progress, context.settings
    if any(one.cause is Cause.CONSOLIDATED and one.groups for one in context.memory.durable.replacements):
        return False
    last, age = progress.consolidation, context.now - progress.consolidation.at
    pause = max(settings.scale_down_unneeded_time / SEARCHES_PER_UNNEEDED_TIME, 0.9 * settings.scan_interval)
    if age < pause or not progress.scan.complete:
        return False
    has_lapsed = any(last.at < reason.until <= context.now for reason in last.reasons.values())
    return has_lapsed or last.inputs != _inputs(context) or age >= settings.unremovable_node_recheck_timeout


class _Search:
    def __init__(
        self,
        eligibility: Eligibility,
        room: Room,
        pending: PendingPods,
        eviction_weights: Mapping[str, int],
        give_way: Callable[[], bool],
    ) -> None:
        self._eligibility, self._context, self._give_way = eligibility, eligibility.context, give_way
        self._overpriced = {state.id for state in self._context.groups.values() if self._is_overpriced(state)}
        # A lower price saves money however the pods change.
        group_of = self._context.group_of
        self.eviction_weights = {
            name: weight for name, weight in eviction_weights.items() if group_of[name].id not in self._overpriced
        }
        self._relocation, self._savings = room.relocation, Savings(eligibility, room, pending, self.eviction_weights)
        self._found: list[Saving] = []
        self._chosen: set[str] = set()
        self._reasons: dict[str, Reason] = {}
        self._is_complete, self._gave_way = True, False

    def run(self) -> list[Saving]:
        context, relocation = self._context, self._relocation
        candidates = self._candidates()
        # Plain scale-down and the queue have the first claim on spare room, and scale-up on upcoming nodes.
        unneeded = [name for name in context.memory.progress.scan.unneeded if name in relocation.index]
        unneeded += (name for one in context.memory.durable.replacements if one.queued for name in one.nodes)
        for name in unneeded if candidates else ():
            if self._gives_way():
                return []
            relocation.move(name)
        closed = relocation.due | relocation.mask(unneeded) | relocation.simulation.nodes.roles[Role.UPCOMING]

        # 1. Nodes that cost too much even when full. No pod moves to one, or it would soon have to move again.
        overpriced = [name for name in candidates if context.group_of[name].id in self._overpriced]
        closed |= relocation.mask(self._try_sets(overpriced, closed | relocation.mask(overpriced), takes_first=True))
        # 2. Nodes whose pods fit on the others, those first that save most for each eviction.
        # The nodes that new pods are steered away from come before all, so that the two choices agree.
        avoided = set(context.memory.progress.avoided)
        relocation.spare(avoided)
        for name in sorted(
            set(candidates) - self._chosen, key=lambda one: (one not in avoided, -relocation.index[one])
        ):
            if not self._gives_way():
                self._take(self._savings.weigh([name], closed, may_add=False, keep=True))
        # 3. Nodes whose pods would fit on fewer or smaller new ones.
        self._try_sets([name for name in candidates if name not in self._chosen], closed, takes_first=False)
        return self._found

    def review(self) -> Review:
        """This search's refusals, on top of earlier ones for the nodes that it did not get to."""
        context, last = self._context, self._context.memory.progress.consolidation
        reasons = {**last.reasons, **self._reasons}
        reasons = {name: one for name, one in reasons.items() if name in context.group_of and name not in self._chosen}
        refused_at = {name: context.now if name in self._reasons else last.refused_at[name] for name in reasons}
        return Review(context.now, _inputs(context) if self._is_complete else None, reasons, refused_at)

    def _candidates(self) -> list[str]:
        """The nodes that may be replaced: first those that have waited longest for a search, then the most wasteful."""
        context, progress = self._context, self._context.memory.progress
        ready = (context.cluster.node_infos[name] for state in context.groups.values() for name in state.ready)
        taken = {*progress.due, *progress.removals, *progress.scan.unneeded}
        node_infos = [info for info in ready if info.occupied and info.node.name not in taken]
        refused_at = progress.consolidation.refused_at
        node_infos.sort(key=lambda info: (refused_at.get(info.node.name, 0.0), -self._waste(info), info.node.name))
        cooling, no_disruption = cooldowns(context), DisruptionLimits(context, ())
        candidates: list[NodeInfo] = []
        for info in node_infos:
            if len(candidates) == MAX_CANDIDATES:
                self._is_complete = False
                break
            name, state = info.node.name, context.group_of[info.node.name]
            if reason := (
                no_disruption.why_not([name], is_replacement=True)
                or self._why_too_soon(info, state, cooling.get(state.id))
                or why_cannot_start(self._eligibility, info)
                or why_resting(context, self._eligibility.rules.pods_to_drain(info))
            ):
                self._reasons[name] = reason
            else:
                candidates.append(info)
        return [info.node.name for info in candidates]

    def _why_too_soon(self, info: NodeInfo, state: GroupState, cooldown: Reason | None) -> Reason | None:
        wait = self._context.option(state.group, "scale_down_unneeded_time")
        until = max(info.node.created + wait, cooldown.until if cooldown else 0.0)
        return Reason(ReasonCode.NOT_SETTLED, until=until) if self._context.now < until else None

    def _try_sets(self, candidates: Sequence[str], closed: Mask, takes_first: bool) -> list[str]:
        """Takes the best of the sets that begin with the first node, or gives that node up, and so on down the list.

        With `takes_first`, a set is of one group, and the largest that pays is good enough. Returns the nodes that
        there was no time for.
        """
        if any(map(self._context.is_growing, self._context.groups)):
            # While demand is rising, the room that new nodes would save is about to be used.
            return list(candidates)
        most = self._savings.estimates_made + MAX_ESTIMATES
        left = [name for name in candidates if not self._receives(name)]
        while left and not self._gives_way():
            if self._savings.estimates_made >= most:
                self._is_complete = False
                break
            verdicts = []
            group_of = self._context.group_of
            peers = [name for name in left if not takes_first or group_of[name].id == group_of[left[0]].id]
            for size in sorted({min(size, len(peers)) for size in SET_SIZES}, reverse=True):
                verdicts.append(self._savings.weigh(peers[:size], closed))
                if takes_first and isinstance(verdicts[-1], Saving):
                    break
            if savings := [one for one in verdicts if isinstance(one, Saving)]:
                best = max(savings, key=lambda one: one.surplus)
                self._take(self._savings.weigh(best.nodes, closed, keep=True))
            if left[0] not in self._chosen and isinstance(verdicts[-1], Reason):
                self._reasons[left[0]] = self._explain(left[0], verdicts[-1])
            left = [name for name in left[1:] if name not in self._chosen and not self._receives(name)]
        return left

    def _take(self, verdict: Saving | Reason) -> None:
        if isinstance(verdict, Saving):
            self._found.append(verdict)
            self._chosen.update(verdict.nodes)

    def _receives(self, node: str) -> bool:
        guest = self._relocation.guest(node)
        if guest and guest.node:
            self._reasons[node] = Reason(ReasonCode.RECEIVES, guest.key)
        return bool(guest and guest.node)

    def _gives_way(self) -> bool:
        if not self._gave_way and self._give_way():
            self._gave_way, self._is_complete = True, False
        return self._gave_way

    def _explain(self, node: str, refusal: Reason) -> Reason:
        """If a cheaper group cannot grow just now, such as a sold-out spot group, that is the reason to give."""
        context, state = self._context, self._context.group_of[node]
        if refusal.why not in (ReasonCode.NOTHING_CHEAPER, ReasonCode.NO_ROOM, ReasonCode.SMALL_SAVING):
            return refusal
        for other in self._cheaper_than(state):
            if other.cannot_grow or other.id in context.avoided_groups:
                until = other.cannot_grow.until if other.cannot_grow else other.avoided_until
                detail = str(other.cannot_grow or "its nodes were interrupted a short while ago")
                return Reason(ReasonCode.CHEAPER_UNAVAILABLE, other.id, until=until, detail=detail)
        return Reason(ReasonCode.NOTHING_CHEAPER) if refusal.why is ReasonCode.NO_ROOM else refusal

    def _is_overpriced(self, state: GroupState) -> bool:
        """A cheaper group that is at its maximum, as reserved machines often are, makes no other too dear."""
        return any(not other.cannot_grow and other.target < other.group.max for other in self._cheaper_than(state))

    def _cheaper_than(self, state: GroupState) -> list[GroupState]:
        """The groups whose price for a unit of size is lower by at least the least saving."""
        bar = self._rates.get(state.id, 0.0) * (1 - self._context.settings.consolidate_min_saving)
        return [self._context.groups[group] for group, rate in self._rates.items() if rate < bar]

    def _waste(self, info: NodeInfo) -> float:
        """How much more the node costs than its pods would at the best price."""
        used = size_of(requested_with_gpus(info, self._context.cluster.dynamic_resources))
        return self._context.group_of[info.node.name].price - self._best_rate * used

    @cached_property
    def _best_rate(self) -> float:
        return min(self._rates.values(), default=0.0)

    @cached_property
    def _rates(self) -> dict[str, float]:
        """By group: the price of one unit of size."""
        states = self._context.groups.values()
        sizes = ((state, size_of(capacity_with_gpus(state.template))) for state in states if state.template)
        return {state.id: state.price / size for state, size in sizes if size}
