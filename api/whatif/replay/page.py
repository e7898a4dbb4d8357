"""A replay as one HTML file, with its charts as inline SVG. It has no scripts and loads nothing."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from html import escape
from typing import NamedTuple

from api.whatif.replay import text
from api.whatif.replay.figures import Replay

WIDTH, HEIGHT = 520, 190
LEFT, RIGHT, TOP, BOTTOM = 48, 30, 8, 22
COLOURS = ("#1f6fd0", "#d9730d", "#1a9160", "#a347ba", "#c9374c")
DEMAND_COLOUR = "#8a94a3"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 1100px; margin: 0 auto; padding: 16px 24px }
h1 { font-size: 1.5em; margin: 0 }
h2 { font-size: 1em; margin: 20px 0 4px; overflow-wrap: anywhere } p { margin: 4px 0 }
table { border-collapse: collapse; margin: 12px 0; font-variant-numeric: tabular-nums }
th, td { padding: 3px 0 3px 28px; text-align: right; border-bottom: 1px solid #8883 }
th { overflow-wrap: break-word } tr > :first-child { text-align: left; padding-left: 0; overflow-wrap: anywhere }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); gap: 0 24px }
svg { width: 100% } svg text { font-size: 11px; fill: currentColor; opacity: .75 } svg line { stroke: #8883 }
svg polyline { fill: none; stroke-linejoin: round }
.legend { font-size: .85em; overflow-wrap: anywhere } .legend span { margin-right: 14px }
"""


class Line(NamedTuple):
    label: str
    values: Sequence[float]
    colour: str


def render(replay: Replay) -> str:
    runs = [replay, *replay.compared]

    def of_runs(field: str) -> list[Line]:
        return [
            Line(text.title_of(run), getattr(run.series, field), COLOURS[number % len(COLOURS)])
            for number, run in enumerate(runs)
        ]

    demand, floor = replay.series.cores_requested, replay.series.hourly_floor
    charts = {
        "Capacity and demand, in CPU cores": [Line("requested", demand, DEMAND_COLOUR), *of_runs("cores")],
        "Cost per hour": [Line("the requests' own", floor, DEMAND_COLOUR), *of_runs("hourly_cost")],
        "Nodes": of_runs("nodes"),
        "Pods waiting for a node, on average": of_runs("pods_waiting"),
    }
    groups = (
        f"<h2>By group, {escape(text.title_of(run))}</h2>{_table(text.GROUP_HEADINGS, text.group_rows(run))}"
        for run in runs
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Nodetide replay</title>
<style>{_STYLE}</style>
<h1>Nodetide replay</h1>
<p>{escape(text.span_of(replay))}</p>
{_table(("", *map(text.title_of, runs)), text.figure_rows(replay))}
<div class="charts">{"".join(_chart(title, lines, replay) for title, lines in charts.items())}</div>
{"".join(groups)}
{"".join(f"<p>Note: {escape(note)}</p>" for note in text.notes_of(replay))}
</html>
"""


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row('th', headings)}{''.join(row('td', cells) for cells in rows)}</table>"


def _chart(title: str, lines: Sequence[Line], replay: Replay) -> str:
    step = _round_step(max(max(line.values) for line in lines) / 4)

    def x(share: float) -> str:
        return f"{LEFT + share * (WIDTH - LEFT - RIGHT):.1f}"

    def y(value: float) -> str:
        return f"{HEIGHT - BOTTOM - value / (4 * step) * (HEIGHT - TOP - BOTTOM):.1f}"

    start, end = datetime.fromisoformat(replay.start), datetime.fromisoformat(replay.end)
    pattern = "%b %d" if replay.hours > 120 else "%a %H:%M" if replay.hours > 24 else "%H:%M"
    parts = []
    for tick in range(5):
        level = y(tick * step)
        parts.append(f'<line x1="{x(0)}" x2="{x(1)}" y1="{level}" y2="{level}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{level}" dy="4" text-anchor="end">{tick * step:,g}</text>')
        moment = start + (end - start) * tick / 4
        parts.append(f'<text x="{x(tick / 4)}" y="{HEIGHT - 5}" text-anchor="middle">{moment:{pattern}}</text>')
    for number, line in enumerate(lines):
        count = len(line.values)
        points = " ".join(f"{x((index + 0.5) / count)},{y(value)}" for index, value in enumerate(line.values))
        if line.colour == DEMAND_COLOUR:
            corners = f"{x(1 - 0.5 / count)},{y(0)} {x(0.5 / count)},{y(0)}"
            parts.append(f'<polygon points="{points} {corners}" fill="{line.colour}" opacity=".35"/>')
        else:
            # Runs often agree, so a line that others are drawn over is wider.
            width = 1.5 if number == len(lines) - 1 else 3.5
            parts.append(f'<polyline points="{points}" stroke="{line.colour}" stroke-width="{width}"/>')
    legend = "".join(f'<span><b style="color:{line.colour}">&#9632;</b> {escape(line.label)}</span>' for line in lines)
    return (
        f'<section><h2>{escape(title)}</h2><p class="legend">{legend}</p>'
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></section>'
    )


def _round_step(least: float) -> float:
    """The smallest round number that is no less than `least`."""
    if least <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 1.5, 2, 3, 4, 5, 8, 10, 20) if unit * factor >= least)
