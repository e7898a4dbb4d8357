"""Reads a group's annotations. A bad value is noted and counts as not given, unless the caller decides otherwise."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from autoscaler.model.groups import GroupOptions
from autoscaler.model.units import parse_duration
from providers.clusterapi.scope import Scope

T = TypeVar("T")

_LONGEST_SHOWN = 80
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Annotations:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.mistakes: list[str] = []

    def read(self, key: str, parse: Callable[[str], T]) -> T | None:
        return self._parse(key, self._values.get(key, ""), parse)

    def read_each(self, key: str, parse: Callable[[str], T]) -> list[T]:
        """The good entries of a comma-separated list."""
        entries = (self._parse(key, entry, parse) for entry in self._values.get(key, "").split(","))
        return [entry for entry in entries if entry is not None]

    def _parse(self, key: str, text: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(text.strip()) if text.strip() else None
        except ValueError as error:
            self.mistakes.append(f"annotation {key}: {error}")
            return None


def not_a(what: str, text: str) -> ValueError:
    return ValueError(f"{text[:_LONGEST_SHOWN]!r} is not {what}")


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text) or int(text) >= 2**31:
        raise not_a("a whole number from 0 to 2147483647", text)
    return int(text)


def amount(text: str) -> float:
    if len(text) > _LONGEST_SHOWN or not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise not_a("a number such as 0.25, and not negative", text)
    return float(text)


def _share(text: str) -> float:
    if amount(text) > 1:
        raise not_a("a number from 0 to 1", text)
    return float(text)


def _duration(text: str) -> float:
    if (seconds := parse_duration(text.lower())) < 0:
        raise not_a("a duration of 0 or more", text)
    return seconds


def read_options(annotations: Annotations, scope: Scope) -> GroupOptions:
    def option(name: str, parse: Callable[[str], float]) -> float | None:
        return annotations.read(scope.key(f"autoscaling-options-{name}"), parse)

    return GroupOptions(
        scale_down_utilization_threshold=option("scaledownutilizationthreshold", _share),
        scale_down_gpu_utilization_threshold=option("scaledowngpuutilizationthreshold", _share),
        scale_down_unneeded_time=option("scaledownunneededtime", _duration),
        scale_down_unready_time=option("scaledownunreadytime", _duration),
        max_node_provision_time=option("maxnodeprovisiontime", _duration),
        max_node_startup_time=option("maxnodestartuptime", _duration),
    )
