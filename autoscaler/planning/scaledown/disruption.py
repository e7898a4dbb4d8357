"""The two limits on all voluntary disruption: how many nodes at once, and at which hours."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.lifecycle import MAX_DISRUPTED_NODES
from autoscaler.model.memory import RemovalStep
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause
from autoscaler.planning.context import PlanningContext

DEFAULT_LIMIT = EvictionLimit(10, percent=True)
"""Bounds replacements where the operator has set no limit. Plain scale-down then has only its own parallelism."""
_FLAG = "--max-disrupted-nodes"


def why_closed(context: PlanningContext, state: GroupState, lead_time: float = 0.0) -> Reason | None:
    """Why no drain may begin in this group now, or `lead_time` seconds from now."""
    schedule = state.group.lifecycle.disruption_window or context.settings.disruption_window
    if schedule is None:
        return None
    opens, closes = schedule.next_period(context.now)
    # A window that is too short for a new node to boot in is used all the same, or nothing would ever be replaced.
    if opens <= context.now and closes < context.now + lead_time and schedule.is_open(closes - 2 * lead_time):
        opens = schedule.opens_at(closes)
    if opens <= context.now:
        return None
    return Reason(ReasonCode.WINDOW_CLOSED, str(schedule), until=opens if math.isfinite(opens) else 0.0)


class DisruptionLimits:
    """Counts disrupted nodes against `--max-disrupted-nodes`, and against the limits of their groups."""

    def __init__(self, context: PlanningContext, disrupted: Iterable[str]) -> None:
        self._context = context
        self._used: Counter[str] = Counter()
        """By group id, and under the flag's name for the cluster."""
        self.take(set(disrupted))

    @classmethod
    def for_drains(cls, context: PlanningContext) -> "DisruptionLimits":
        return cls(context, _draining(context))

    @classmethod
    def for_replacements(cls, context: PlanningContext) -> "DisruptionLimits":
        """A replacement counts from its start, so that the limit bounds the extra nodes too."""
        started = (name for one in context.memory.durable.replacements if not one.queued for name in one.nodes)
        return cls(context, (*_draining(context), *started))

    def take(self, nodes: Iterable[str]) -> None:
        self._used.update(scope for name in nodes for scope, _ in self._limits(name, DEFAULT_LIMIT))

    def why_not(self, nodes: Collection[str], is_replacement: bool) -> Reason | None:
        """The limit that these nodes would exceed. A set that is larger than a limit may have it to itself."""
        default = DEFAULT_LIMIT if is_replacement else None
        wanted = Counter(limit for name in nodes for limit in self._limits(name, default))
        for (scope, most), count in wanted.items():
            if self._used[scope] + min(count, max(1, most)) > most:
                subject = _FLAG if scope == _FLAG else f"{MAX_DISRUPTED_NODES} of {scope}"
                return Reason(ReasonCode.DISRUPTION_LIMIT, subject, have=most)
        return None

    def _limits(self, node: str, default: EvictionLimit | None) -> Iterator[tuple[str, int]]:
        """Each scope that the node counts in, with the most nodes that it allows."""
        context = self._context
        if not (state := context.group_of.get(node)):
            return
        own = state.group.lifecycle.max_disrupted_nodes
        if own:
            yield state.id, own.of(len(state.members))
        if overall := context.settings.max_disrupted_nodes or (None if own else default):
            yield _FLAG, overall.of(len(context.group_of))


def _draining(context: PlanningContext) -> Iterator[str]:
    for name, removal in context.memory.progress.removals.items():
        if removal.pods and removal.step is not RemovalStep.RELEASING and removal.cause != Cause.INTERRUPTED:
            yield name
