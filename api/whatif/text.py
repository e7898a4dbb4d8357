"""Formats a plan summary for a terminal."""

from collections import Counter
from collections.abc import Iterator

from api.cli import text
from api.whatif.summary import Cost, PlanSummary
from autoscaler.model.groups import PRICE_ANNOTATION

MOST_ROWS = 30


def describe(view: PlanSummary) -> Iterator[str]:
    when, pods = Counter(one.when for one in view.removed), view.pods
    if view.halted:
        yield f"Nothing is scaled: {view.halted.text}."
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
                _price(one.nodes * one.hourly_price, one.price_is_estimate),
            )
            for one in view.added
        ),
    )
    yield from text.table(
        ("REMOVE", "GROUP", "WHEN", "PER HOUR", "WHY"),
        (
            (one.node or "-", one.group, one.when, _price(-one.hourly_price, one.price_is_estimate), one.why)
            for one in view.removed[:MOST_ROWS]
        ),
    )
    yield from _rest(len(view.removed))
    blocked = [node for node in view.kept if node.state in ("blocked", "leaving")]
    yield from text.table(
        ("NODE", "STATE", "WHY"), ((one.name, one.state, one.reason.text) for one in blocked[:MOST_ROWS])
    )
    yield from _rest(len(blocked))
    for one in view.pending[:MOST_ROWS]:
        yield ""
        yield f"{one.workload}: {one.count} pod(s) stay pending: {one.reason.text}."
        yield from (f"  {line}" for line in text.ruled_out(one.ruled_out, float("inf")) if line)
    yield from _rest(len(view.pending))
    yield from text.table(("PROBLEM", "DETAIL"), ((one.subject, one.message) for one in view.problems))
    notes = list(view.notes)
    if view.cost.is_estimate:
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
    return f"{_price(cost.change, cost.is_estimate)} an hour, from {cost.before:.2f} to {cost.now:.2f}{later}"


def _price(amount: float, is_estimate: bool) -> str:
    return f"{amount:+.2f} (estimate)" if is_estimate else f"{amount:+.2f}"


def _rest(count: int) -> Iterator[str]:
    if count > MOST_ROWS:
        yield f"... and {count - MOST_ROWS} more, which --output json lists"
