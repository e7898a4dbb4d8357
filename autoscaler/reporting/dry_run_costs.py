"""The money in a dry run's log: what each decision would cost or save, and what the cluster costs."""

import logging
import math

from autoscaler.model.events import Event, EventKind
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Grow, Plan
from autoscaler.model.snapshot import Snapshot
from autoscaler.reporting.costs import HOURS_PER_MONTH, total_cost

log = logging.getLogger(__name__)

SUMMARY_EVERY = 300.0


def price_tag(event: Event, plan: Plan) -> str:
    """What to append to a decision's log line. Empty for a decision that neither adds nor removes nodes."""
    if event.kind is EventKind.GREW:
        changes = [(state, event.after - event.before) for state in plan.groups if state.id == event.group]
    elif event.kind in (EventKind.REMOVAL_STARTED, EventKind.REPLACING):
        changes = [(state, -1) for state in plan.groups for name in event.nodes if name in state.members]
    else:
        return ""
    amount = sum(state.price * count for state, count in changes)
    return f"; {amount:+.3f} an hour{_label(any(state.price_is_estimate for state, _ in changes))}" if changes else ""


class CostSummary:
    """Logs the cluster's cost and what the plan would change, when those differ from the last line."""

    def __init__(self) -> None:
        self._line = ""
        self._logged_at = -math.inf
        self._has_logged_change = False

    def observe(self, snapshot: Snapshot, plan: Plan, memory: Memory, now: float) -> None:
        if plan.halted or not plan.groups:
            return
        states = {state.id: state for state in plan.groups}
        grown = [(states[action.group.id], action.target) for action in plan.actions if isinstance(action, Grow)]
        going = {*plan.unneeded, *memory.progress.removals, *memory.durable.replaced_nodes}
        added = sum((state.price * (target - state.target) for state, target in grown), 0.0)
        saved = sum((state.price * len(going.intersection(state.members)) for state in plan.groups), 0.0)
        # The unused part moves with every pod, so only the first saving or scale-up may cut the interval short.
        is_first_change = bool(added or saved) and not self._has_logged_change
        if now - self._logged_at < SUMMARY_EVERY and not is_first_change:
            return
        self._logged_at = now
        self._has_logged_change |= is_first_change
        cost = total_cost(plan.groups, snapshot.cluster)
        line = (
            f"dry run: the groups' nodes cost {cost.hourly:.2f} an hour, of which {cost.unused_hourly:.2f} is unused; "
            f"Nodetide would add {added:.2f} and remove {saved:.2f} an hour, "
            f"{(added - saved) * HOURS_PER_MONTH:+.0f} a month"
            f"{_label(cost.is_estimate or any(state.price_is_estimate for state, _ in grown))}"
        )
        if line != self._line:
            self._line = line
            log.info("%s", line)


def _label(is_estimate: bool) -> str:
    return " (estimate)" if is_estimate else ""
