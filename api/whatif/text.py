"""Formats a plan summary for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from api.cli import text
from api.http import schema
from api.whatif.summary import Blocker, Cost, PlanSummary
from autoscaler.clock import rfc3339
from autoscaler.model.groups import PRICE_ANNOTATION

MOST_ROWS = 30


def describe(view: PlanSummary) -> Iterator[str]:
    when, pods = Counter(one.when for one in view.removed), view.pods
    if view.halted:
        yield f"Nothing is scaled: {view.halted.text}."
    elif not (view.added or view.removed):
        yield f"Nothing changes: {why_unchanged(view.blockers, bool(view.pending))}."
    added = sum(one.nodes for one in view.added)
    yield f"Nodes: {added} added, {when['now']} removed now, {when['later']} removed later"
    yield f"Pods:  {pods.with_room} get room, {pods.pending} stay pending"
    yield f"Cost:  {_cost(view.cost)}"
    yield from text.table(
        ("ADD TO", "NODES", "SIZE", "PER HOUR"),
        (
            (
                one.group,
                f"+{one.nodes}",
                f"{one.before} -> {one.after}",
                money(one.nodes * one.hourly_price, one.price_is_estimate),
            )
            for one in view.added
        ),
    )
    yield from text.table(
        ("REMOVE", "GROUP", "WHEN", "PER HOUR", "WHY"),
        (
            (one.node or "-", one.group, one.when, money(-one.hourly_price, one.price_is_estimate), one.why)
            for one in view.removed[:MOST_ROWS]
        ),
    )
    yield from _rest(len(view.removed))
    blocked = [node for node in view.kept if node.state in ("blocked", "leaving")]
    rows = ((one.name, one.state, _why_kept(one)) for one in blocked)
    yield from text.table(("NODE", "STATE", "WHY"), islice(rows, MOST_ROWS))
    yield from _rest(len(blocked))
    if not (view.added or view.removed):
        yield from blocker_table(view.blockers)
    yield from closing_lines(view.pending, view.problems, view.notes, view.cost.is_estimate)


def _why_kept(node: schema.NodeView) -> str:
    reasons = (node.reason, *node.others)
    why = "; ".join(f"{one.text}: the wait ends at {rfc3339(one.until)}" if one.until else one.text for one in reasons)
    return f"it is due for replacement {node.due.text}, but {why}" if node.due and node.state == "blocked" else why


def why_unchanged(blockers: Sequence[Blocker], has_pending: bool) -> str:
    pods = "the pending pods get no node" if has_pending else "no pod needs a new node"
    nodes = "each node stays for a reason below" if blockers else "no group has a node to remove"
    return f"{pods}, and {nodes}"


def blocker_table(blockers: Sequence[Blocker]) -> Iterator[str]:
    rows = []
    for one in blockers:
        rows.append((f"{one.unused_monthly:,.2f}", str(len(one.nodes)), f"{one.nodes[0]}: {one.reason.text}"))
        if one.reason.remedy:
            rows.append(("", "", f"  {one.reason.remedy}"))
    yield from text.table(("UNUSED A MONTH", "NODES", "WHY THEY STAY, FOR EXAMPLE"), rows)


def closing_lines(
    pending: Sequence[schema.PendingWorkload],
    problems: Sequence[schema.ProblemView],
    given_notes: Sequence[str],
    is_estimate: bool,
) -> Iterator[str]:
    for one in pending[:MOST_ROWS]:
        yield ""
        yield f"{one.workload}: {one.count} pod(s) stay pending: {one.reason.text}."
        yield from (f"  {line}" for line in text.ruled_out(one.ruled_out, float("inf")) if line)
    yield from _rest(len(pending))
    yield from text.table(("PROBLEM", "DETAIL"), ((one.subject, one.message) for one in problems))
    notes = list(given_notes)
    if is_estimate:
        notes.append(
            "An estimate goes by a node's size, at the other groups' rate or else at typical rates in US dollars. "
            f"A group states its price in {PRICE_ANNOTATION}."
        )
    if notes:
        yield ""
    yield from (f"Note: {note}" for note in notes[:MOST_ROWS])
    yield from _rest(len(notes))


def _cost(cost: Cost) -> str:
    later = f" now, {cost.later:.2f} later" if cost.later != cost.now else ""
    return f"{money(cost.change, cost.is_estimate)} an hour, from {cost.before:.2f} to {cost.now:.2f}{later}"


def money(amount: float, is_estimate: bool) -> str:
    return f"{amount:+,.2f} (estimate)" if is_estimate else f"{amount:+,.2f}"


def _rest(count: int) -> Iterator[str]:
    if count > MOST_ROWS:
        yield f"... and {count - MOST_ROWS} more, which --output json lists"
