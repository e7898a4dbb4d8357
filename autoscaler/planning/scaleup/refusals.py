"""Explains why no group grows for some pods. Groups that share a reason are handled at once, to keep it cheap."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from autoscaler.model.plan import Verdict
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.planning.scaleup.ineffective import TOLERATED_MISSES
from autoscaler.scheduling.fit import Fit, ResourceRule
from autoscaler.scheduling.masks import Mask, members, union


class Refusals:
    """Valid until the limits change. The first nodes of the simulation must be the options' template nodes."""

    def __init__(
        self, context: PlanningContext, options: Sequence[ExpansionOption], limits: SizeLimits, avoided: Mask
    ) -> None:
        self._avoided = avoided
        self._template_nodes = (1 << len(options)) - 1
        self._names = cache(lambda groups: tuple(sorted(options[index].state.id for index in members(groups))))
        self._full: defaultdict[Reason, Mask] = defaultdict(int)
        for index, option in enumerate(options):
            if reason := limits.why_full(option.state):
                self._full[reason] |= 1 << index
        unknown = tuple(sorted(state.id for state in context.groups.values() if not state.template))
        self._unknown = ((Reason(ReasonCode.NO_TEMPLATE), unknown),) if unknown else ()

    @property
    def about_groups(self) -> Hashable:
        """What the verdicts depend on, apart from the pods and the nodes of the simulation."""
        return tuple(self._full.items()), self._unknown, self._avoided

    def verdict(self, fit: Fit, barred: Mask) -> Verdict:
        ruled_out: defaultdict[Reason, Mask] = defaultdict(int)
        unexplained = self._template_nodes
        for reason, groups in self._reasons(fit, barred):
            if groups := groups & unexplained:
                ruled_out[reason] |= groups
                unexplained ^= groups
        named = ((reason, self._names(groups)) for reason, groups in ruled_out.items())
        return Verdict(fit.left.pods, Reason(ReasonCode.NO_GROUP), (*named, *self._unknown))

    def _reasons(self, fit: Fit, barred: Mask) -> Iterator[tuple[Reason, Mask]]:
        """Each reason with the groups that it rules out, the most informative reason first."""
        yield from self._misfits(fit)
        yield from self._full.items()
        yield Reason(ReasonCode.EMPTY_ZONE), self._avoided
        yield Reason(ReasonCode.FRUITLESS, have=TOLERATED_MISSES + 1), barred
        yield Reason(ReasonCode.DISTURBS), self._template_nodes

    def _misfits(self, fit: Fit) -> Iterator[tuple[Reason, Mask]]:
        """Why the pod does not fit the groups' nodes.

        A toleration or another selector helps only if the node is large enough too, so such groups get both
        reasons. That work is saved for the groups that the selector passes over, if it selects any other.
        """
        found = list(fit.obstacles(self._template_nodes))
        unselected = union(groups for reason, groups in found if reason.why is ReasonCode.NODE_AFFINITY)
        unchecked = union(groups for reason, groups in found if reason.why is ReasonCode.TAINT)
        if unselected == self._template_nodes:
            unchecked = unselected
        rule = next(rule for rule in fit.rules if isinstance(rule, ResourceRule))
        too_small = unchecked & ~rule.allowed
        sizes = list(rule.explain(too_small)) if too_small else []
        for reason, groups in found:
            if large_enough := groups & ~too_small:
                yield reason, large_enough
            for size, part in sizes if groups & too_small else ():
                if part & groups:
                    # The size is harder to get past than a taint, so it leads.
                    first, other = (size, reason) if reason.why is ReasonCode.TAINT else (reason, size)
                    yield replace(first, others=(other,)), part & groups
