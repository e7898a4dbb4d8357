"""What a group says about its nodes' lifecycle: when they are replaced, and how many it needs at known peaks."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.units import parse_duration
from autoscaler.model.value import Value
from autoscaler.model.windows import Schedule, parse_windows, split_windows

MAX_NODE_AGE = "nodetide.io/max-node-age"
MAX_DISRUPTED_NODES = "nodetide.io/max-disrupted-nodes"
DISRUPTION_WINDOW = "nodetide.io/disruption-window"
SCHEDULED_MIN = "nodetide.io/scheduled-min"

_COUNTED_WINDOW = re.compile(r"(?:([0-9]{1,9}) )?(.*)")


class ScheduledMinimum(Value, frozen=True):
    nodes: int
    schedule: Schedule


class Lifecycle(Value, frozen=True):
    """Where one of the first three is None, the group does not set it, and the flag of the same name applies."""

    max_node_age: float | None = None
    """In seconds. Zero turns replacement by age off for the group."""
    max_disrupted_nodes: EvictionLimit | None = None
    disruption_window: Schedule | None = None
    """When a drain may begin. A window that could not be read never opens."""
    scheduled_min: tuple[ScheduledMinimum, ...] | None = ()
    """None if it could not be read. Any node may then be one that a peak needs."""


def read_lifecycle(values: Mapping[str, str]) -> tuple[Lifecycle, dict[str, str]]:
    """Reads a group's annotations or tags. Also returns what is wrong with each bad value, by its key.

    A bad value gets the meaning that disrupts no node, and does not fall back to the flag.
    """
    fields: dict[str, Any] = {}
    mistakes: dict[str, str] = {}
    for key, (field, parse, fallback, consequence) in _SETTINGS.items():
        if text := values.get(key, "").strip():
            try:
                fields[field] = parse(text)
            except ValueError as error:
                fields[field], mistakes[key] = fallback, f"{error} ({consequence})"
    return Lifecycle(**fields), mistakes


def _age(text: str) -> float:
    if (seconds := parse_duration(text.lower())) < 0:
        raise ValueError(f"{text[:80]!r} is not a duration of 0 or more")
    return seconds


def _scheduled_minimums(text: str) -> tuple[ScheduledMinimum, ...]:
    """Each window follows a number of nodes. One without a number takes that of the window before it."""
    counts: list[int] = []
    texts: list[str] = []
    for part in split_windows(text):
        count, window = _COUNTED_WINDOW.findall(part)[0]
        if not count and not counts:
            raise ValueError(f"{part[:80]!r} does not begin with a number of nodes, as in 5 Mon-Fri 08:00-18:00 UTC")
        counts.append(int(count) if count else counts[-1])
        texts.append(window)
    entries = zip(counts, parse_windows(texts), texts, strict=True)
    return tuple(ScheduledMinimum(count, Schedule((window,), written)) for count, window, written in entries)


_NEVER = Schedule(text=f"an unreadable {DISRUPTION_WINDOW}")
_SETTINGS: Mapping[str, tuple[str, Callable[[str], object], object, str]] = {
    MAX_NODE_AGE: ("max_node_age", _age, 0.0, "no node is replaced for its age"),
    MAX_DISRUPTED_NODES: ("max_disrupted_nodes", EvictionLimit.parse, EvictionLimit(0), "no node is replaced"),
    DISRUPTION_WINDOW: ("disruption_window", Schedule.parse, _NEVER, "no drain begins"),
    SCHEDULED_MIN: ("scheduled_min", _scheduled_minimums, None, "the minimum is not raised, and no node is removed"),
}
"""By key: the field, its parser, the value that stands in for a bad one, and what that value leads to."""
