"""`plan --until-settled`: simulated loops until nothing changes. These are the JSON output, so no field may go."""

import dataclasses
import math
from collections.abc import Iterator

from msgspec import Struct

from api.cli import text
from api.http import schema
from api.whatif.planner_input import PlannerInput
from api.whatif.simulation import budgets
from api.whatif.simulation.demand import Change, Timings
from api.whatif.simulation.run import Simulation
from api.whatif.summary import Blocker, summarize
from api.whatif.text import blocker_table, closing_lines, money, why_unchanged
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.units import format_duration
from autoscaler.reporting.costs import HOURS_PER_MONTH

QUIET_FOR = 3600.0
"""The cluster has settled once no node has come or gone for this long, and none is waiting for a timer."""
LONGEST = 7 * 86400.0
_STEP = 300.0


class Bill(Struct):
    nodes: int
    hourly: float
    monthly: float


class GroupChange(Struct):
    group: str
    before: int
    after: int
    hourly_price: float
    """Of one node."""


class SettledSummary(Struct):
    settled: bool
    """False if it was still changing after a simulated week."""
    seconds: float
    """Until the last node was ready or removed."""
    before: Bill
    after: Bill
    is_estimate: bool
    evictions: int
    nodes_added: int
    nodes_removed: int
    groups: list[GroupChange]
    """Those whose size changes."""
    blockers: list[Blocker]
    halted: schema.ReasonView | None
    pending: list[schema.PendingWorkload]
    problems: list[schema.ProblemView]
    notes: list[str]


def settle(given: PlannerInput, timings: Timings) -> SettledSummary:
    limits = {key: budgets.budget_of(manifest) for key, manifest in given.budgets.items()}
    changes = [Change(given.now, budgets.KIND, key, limit) for key, limit in limits.items() if limit]
    # A cloud that keeps taking machines back would never let the cluster settle.
    simulation = Simulation(dataclasses.replace(given, interrupted={}), changes, timings)
    meter, loop, clock = simulation.meter, simulation.loop, simulation.clock

    def bill() -> Bill:
        hourly = round(meter.hourly_cost.value, 6) + 0.0
        return Bill(int(meter.nodes.value), hourly, round(hourly * HOURS_PER_MONTH, 2))

    def sizes() -> dict[str, int]:
        return {group: int(nodes.value) for group, nodes in meter.nodes_in.items()}

    before, sizes_before = bill(), sizes()
    settled = False
    waited_after, wait_until = None, 0.0
    while not settled and clock.now < given.now + LONGEST:
        simulation.run_until(clock.now + _STEP)
        is_leaving = loop.plan.unneeded or loop.memory.progress.removals or loop.memory.durable.replacements
        is_waiting = is_leaving or any(state.awaited for state in loop.plan.groups)
        if is_waiting or clock.now <= meter.resized_at + QUIET_FOR:
            continue
        # Once after each change, wait for what holds nodes only for a time. A closed window comes back every day.
        if waited_after != meter.resized_at:
            timed = (one.until for one in loop.passing_reasons() if one.why is not ReasonCode.SCHEDULED_MIN)
            waited_after, wait_until = meter.resized_at, max(timed, default=-math.inf) + QUIET_FOR
        settled = clock.now > wait_until
    last = summarize(loop.plan, loop.memory, loop.snapshot, given)
    return SettledSummary(
        settled=settled,
        seconds=round(meter.resized_at - given.now),
        before=before,
        after=bill(),
        is_estimate=any(simulation.groups[name].price_is_estimate for name, one in meter.nodes_in.items() if one.peak),
        evictions=simulation.executor.evictions.total(),
        nodes_added=meter.added.total(),
        nodes_removed=meter.removed.total(),
        groups=[
            GroupChange(group, sizes_before[group], size, simulation.groups[group].price)
            for group, size in sizes().items()
            if size != sizes_before[group]
        ],
        blockers=last.blockers,
        halted=last.halted,
        pending=last.pending,
        problems=last.problems,
        notes=[note for note in last.notes if not note.startswith(budgets.KIND)],
    )


def describe(view: SettledSummary) -> Iterator[str]:
    before, after = view.before, view.after
    if view.halted:
        yield f"Nothing is scaled: {view.halted.text}."
    if not view.settled:
        yield "It has not settled after a simulated week. These are the figures by then."
    elif view.nodes_added or view.nodes_removed:
        yield f"It settles after {format_duration(view.seconds)} of simulated time."
    else:
        yield f"Nothing changes: {why_unchanged(view.blockers, bool(view.pending))}."
    yield f"Nodes:     {before.nodes} -> {after.nodes} ({view.nodes_added} added, {view.nodes_removed} removed)"
    for label, old, new in (("An hour: ", before.hourly, after.hourly), ("A month: ", before.monthly, after.monthly)):
        yield f"{label}  {old:,.2f} -> {new:,.2f}, a change of {money(new - old, view.is_estimate)}"
    yield f"Evictions: {view.evictions}"
    changes = (
        (one.group, f"{one.before} -> {one.after}", money((one.after - one.before) * one.hourly_price, False))
        for one in view.groups
    )
    yield from text.table(("GROUP", "SIZE", "PER HOUR"), changes)
    yield from blocker_table(view.blockers)
    yield from closing_lines(view.pending, view.problems, view.notes, view.is_estimate)
