"""Parsers for the values in a group's annotations, tags or file. Each raises ValueError."""

import math
import re
from collections.abc import Callable, Mapping

from autoscaler.model.units import parse_duration, parse_quantity

_LONGEST_SHOWN = 80
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def not_a(what: str, text: str) -> ValueError:
    return ValueError(f"{text[:_LONGEST_SHOWN]!r} is not {what}")


def number(text: str) -> float:
    if len(text) > _LONGEST_SHOWN or not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise not_a("a number such as 0.25, and not negative", text)
    return float(text)


def quantity(resource: str, text: str) -> int:
    if (amount := parse_quantity(resource, text)) < 0:
        raise not_a("a quantity of 0 or more", text)
    return amount


def _fraction(text: str) -> float:
    if number(text) > 1:
        raise not_a("a number from 0 to 1", text)
    return float(text)


def duration(text: str) -> float:
    if (seconds := parse_duration(text.lower())) < 0:
        raise not_a("a duration of 0 or more", text)
    return seconds


OPTIONS: Mapping[str, Callable[[str], float]] = {
    "scale_down_utilization_threshold": _fraction,
    "scale_down_gpu_utilization_threshold": _fraction,
    "scale_down_unneeded_time": duration,
    "scale_down_unready_time": duration,
    "max_node_provision_time": duration,
    "max_node_startup_time": duration,
}
"""The parser for each field of `GroupOptions`. Annotations and tags spell the names without underscores."""
