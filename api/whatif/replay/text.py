"""A replay's figures as tables, for a terminal and for the HTML report."""

from collections.abc import Iterator

from api.cli import text
from api.whatif.replay.figures import Replay
from autoscaler.model.units import format_duration

MOST_NOTES = 10
GROUP_HEADINGS = ("Group", "Cost", "Node hours", "Peak", "Added", "Removed", "Evictions")


def describe(replay: Replay) -> Iterator[str]:
    runs = [replay, *replay.compared]
    yield span_of(replay)
    table = text.table(("", *(title_of(run) if replay.compared else "" for run in runs)), figure_rows(replay))
    yield from (line for number, line in enumerate(table) if number == 0 or line.strip())
    for run in runs:
        headings = [heading.upper() for heading in GROUP_HEADINGS]
        headings[0] += f" ({title_of(run)})" if replay.compared else ""
        yield from text.table(headings, group_rows(run))
    if notes := notes_of(replay):
        yield ""
        yield from (f"Note: {note}" for note in notes)


def span_of(replay: Replay) -> str:
    length = f"{replay.hours / 24:.1f} days" if replay.hours > 48 else format_duration(replay.hours * 3600)
    return f"Simulated {length}, from {replay.start} to {replay.end}."


def title_of(run: Replay) -> str:
    return run.flags or "as given"


def figure_rows(replay: Replay) -> list[tuple[str, ...]]:
    """Each figure's name, and its value in each run."""
    columns = [_figures(run, replay) for run in (replay, *replay.compared)]
    return [(name, *(column[name] for column in columns)) for name in columns[0]]


def group_rows(run: Replay) -> list[tuple[object, ...]]:
    used = sorted((one for one in run.groups if one.peak_nodes), key=lambda one: -one.cost)
    return [
        (
            one.id,
            f"{one.cost:,.2f}",
            f"{one.node_hours:,.1f}",
            one.peak_nodes,
            one.nodes_added,
            one.nodes_removed,
            one.evictions,
        )
        for one in used
    ]


def notes_of(replay: Replay) -> list[str]:
    compared = (
        f"With {run.flags}: {note}" for run in replay.compared for note in run.notes if note not in replay.notes
    )
    every = [*replay.notes, *compared]
    notes, more = every[:MOST_NOTES], len(every) - MOST_NOTES
    return [*notes, f"{more} more notes are in --output json."] if more > 0 else notes


def _figures(run: Replay, first: Replay) -> dict[str, str]:
    change = f" ({run.cost / first.cost - 1:+.1%})" if run is not first and first.cost else ""
    waits = run.wait_seconds
    return {
        "Cost": f"{run.cost:,.2f}{' (estimate)' if run.cost_is_estimate else ''}{change}",
        "Unused part": f"{run.unused_cost:,.2f}",
        "Cost over the requests' own": "-" if run.cost_over_floor is None else f"{run.cost_over_floor:.2f}x",
        "Pod wait, p50 and p95": f"{format_duration(round(waits.p50))}, {format_duration(round(waits.p95))}",
        "Pod time spent pending": f"{run.pending_percent:.2f}%",
        "Pods pending at the end": str(run.final.pods_pending),
        "Evictions": str(run.evictions),
        "Nodes added, and peak": f"{run.nodes_added}, {run.peak_nodes}",
    }
