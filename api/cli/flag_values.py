"""Flag values to and from text, in the notation that Go programs accept."""

import os
import re
from collections.abc import Callable
from typing import Any

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.units import LARGEST, format_duration, parse_duration
from autoscaler.model.windows import Schedule
from autoscaler.settings import ValueType

APPENDING = frozenset({ValueType.REPEATED, ValueType.NAMES, ValueType.TYPED_BOUNDS})
"""The value types whose repeated flags accumulate. For the others the last flag wins."""

SEVERITIES = ("INFO", "WARNING", "ERROR", "FATAL")
BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_LONGEST = 100


def parse_value(kind: ValueType, text: str) -> Any:
    """Raises ValueError, with a message that quotes the text."""
    if kind is ValueType.DURATION:
        return parse_duration(text)
    if kind is ValueType.ALLOWANCE:
        return EvictionLimit.parse(text)
    if kind is ValueType.WINDOWS:
        return Schedule.parse(text) if text else None
    read, expected = _READERS[kind]
    try:
        return read(text)
    except (ValueError, KeyError):
        raise ValueError(f"{text[:_LONGEST]!r} is not {expected}") from None


def format_value(kind: ValueType, value: Any) -> str:
    """The value as a user would type it. Repeated values are separated by spaces."""
    if value is None:
        return ""
    match kind:
        case ValueType.BOOL:
            return str(value).lower()
        case ValueType.DURATION:
            return format_duration(value)
        case ValueType.NUMBER | ValueType.SHARE:
            return str(value).removesuffix(".0")
        case ValueType.REPEATED:
            return " ".join(value)
        case ValueType.NAMES | ValueType.CHAIN:
            return ",".join(value)
        case ValueType.BOUNDS:
            return ":".join(map(str, value))
        case ValueType.TYPED_BOUNDS | ValueType.STAGES:
            return ("," if kind is ValueType.STAGES else " ").join(":".join(map(str, entry)) for entry in value)
    return str(value)


def _whole(text: str, base: int = 10) -> int:
    # Python's int() also takes spaces and the digits of other scripts.
    if not re.fullmatch(r"[+-]?\w{1,70}", text, re.ASCII) or abs(number := int(text, base)) > LARGEST:
        raise ValueError(text)
    return number


def _go_integer(text: str) -> int:
    return _whole(text, 8 if re.match(r"[+-]?0[0-9_]", text) else 0)


def _number(text: str) -> float:
    if not re.fullmatch(r"[0-9eE.+-]+", text):
        raise ValueError(text)
    return float(text)


def _pair(text: str) -> tuple[int, int]:
    first, second = text.split(":")
    return _whole(first), _whole(second)


def _typed_bounds(text: str) -> tuple[tuple[str, int, int]]:
    name, bounds = text.split(":", 1)
    return ((name, *_pair(bounds)),)


def _comma_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _severity(text: str) -> int:
    return SEVERITIES.index(text.upper()) if text.isalpha() else _whole(text)


_READERS: dict[ValueType, tuple[Callable[[str], Any], str]] = {
    ValueType.BOOL: (BOOLEANS.__getitem__, "true or false"),
    ValueType.INT: (_go_integer, "a whole number"),
    ValueType.COUNT: (_go_integer, "a whole number"),
    ValueType.NUMBER: (_number, "a number"),
    ValueType.SHARE: (_number, "a share such as 0.5"),
    ValueType.TEXT: (str, "text"),
    # A shell leaves the tilde of --kubeconfig=~/.kube/config as it is.
    ValueType.PATH: (os.path.expanduser, "a path"),
    ValueType.REPEATED: (lambda text: (text,), "text"),
    ValueType.NAMES: (_comma_list, "a list of names"),
    ValueType.CHAIN: (_comma_list, "a list of expanders"),
    ValueType.BOUNDS: (_pair, "MIN:MAX, such as 0:400"),
    ValueType.TYPED_BOUNDS: (_typed_bounds, "TYPE:MIN:MAX, such as nvidia-l4:0:16"),
    ValueType.STAGES: (
        lambda text: tuple(map(_pair, _comma_list(text))),
        "PRIORITY:SECONDS pairs, such as 1000:120,0:30",
    ),
    ValueType.SEVERITY: (_severity, "info, warning, error, fatal or a number"),
}
