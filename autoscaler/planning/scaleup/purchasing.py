"""Builds estimators and turns their estimates into resizes, for both scale-up and consolidation."""

from collections import defaultdict
from collections.abc import Sequence, Set
from functools import cached_property

from autoscaler.model.health import Problem
from autoscaler.model.plan import GroupState, Grow, Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.groups import slow_deletions
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaleup.estimator import Estimate, Estimator
from autoscaler.planning.scaleup.expanders import Ranking, parse_ranking
from autoscaler.planning.scaleup.expansion_options import ExpansionOption, expansion_options
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps
from autoscaler.planning.scaleup.zones import with_expected_zones
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode


class Purchasing:
    def __init__(self, context: PlanningContext) -> None:
        self._context = context
        self.problems: list[Problem] = []
        """What is wrong with the expanders' settings."""
        self._ranking = self._read_ranking()

    @cached_property
    def options(self) -> list[ExpansionOption]:
        return expansion_options(self._context)

    def estimator(
        self, context: PlanningContext, pending: PendingPods, ineffective: IneffectiveScaleUps, vacated: Set[str]
    ) -> Estimator:
        options = with_expected_zones(context, self.options, pending.wanted, ineffective)
        return Estimator(context, options, self._ranking, pending.nominated, vacated, ineffective)

    def buy(self, estimate: Estimate, decisions: Decisions) -> None:
        """Add the resizes that an estimate calls for to `decisions`, and say what becomes of each pending pod."""
        outcomes: defaultdict[Reason, list[Pod]] = defaultdict(list)
        causes: defaultdict[str, list[Pod]] = defaultdict(list)
        for node, pods in estimate.placed:
            outcomes[_outcome_on(self._context, node, decisions.busy_groups)] += pods
            if node.role is Role.PLANNED:
                causes[node.group] += pods
        for verdict in (*(Verdict(tuple(pods), reason) for reason, pods in outcomes.items()), *estimate.unserved):
            if pods := _really_pending(verdict.pods):
                decisions.verdicts.append(Verdict(pods, verdict.reason, verdict.ruled_out))
        for group, count in sorted(estimate.added.items()):
            # A busy group is skipped. Its write wakes the loop when it ends, and the group is estimated again.
            if count and group not in decisions.busy_groups:
                self._grow(self._context.groups[group], count, _really_pending(causes[group]), decisions)

    def _grow(self, state: GroupState, count: int, pods: tuple[Pod, ...], decisions: Decisions) -> None:
        """Raise the target by `count` new nodes, and by the instances that are slow to delete and still count."""
        group, slow = state.group, self._context.slow_deletions[state.id]
        target = min(state.target + count + slow.over_target, group.max)
        before = decisions.recall(group.id).extra
        extra = slow_deletions.after_raise(before, slow, group.target, target, self._context.now)
        decisions.remember(group.id, extra=extra)
        decisions.act(Grow(group, target, pods))

    def _read_ranking(self) -> Ranking:
        context = self._context
        if "price" in context.settings.expander and all(state.price_is_estimate for state in context.groups.values()):
            self.problems.append(Problem("price expander", "no group has a price, so all groups pass it"))
        if "priority" not in context.settings.expander:
            return ()
        try:
            if context.cluster.priorities is None:
                raise ValueError("it does not exist")
            return parse_ranking(context.cluster.priorities)
        except ValueError as error:
            self.problems.append(Problem(PRIORITY_CONFIG_MAP, f"{error}; all groups pass the priority expander"))
            return ()


def _outcome_on(context: PlanningContext, node: SimulatedNode, busy_groups: Set[str]) -> Reason:
    if node.role is Role.OPEN:
        is_freeing = context.cluster.node_infos[node.name].ending
        return Reason(ReasonCode.FITS_NODE_SOON if is_freeing else ReasonCode.FITS_NODE, node.name)
    is_delayed = node.role is Role.PLANNED and node.group in busy_groups
    return Reason(ReasonCode.GROUP_BUSY if is_delayed else ReasonCode.GROWING, node.group)


def _really_pending(pods: Sequence[Pod]) -> tuple[Pod, ...]:
    """The pods that are pending in the cluster: neither those on draining nodes nor virtual ones."""
    return tuple(pod for pod in pods if not pod.node and pod.traits.rank is Rank.REAL)
