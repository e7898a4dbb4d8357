"""Parses a node group's annotations. A bad value is recorded in `mistakes` and treated as unset."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from autoscaler.model.groups import GroupOptions
from providers.clusterapi.scope import Scope
from providers.values import OPTIONS, not_a

T = TypeVar("T")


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


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text) or int(text) >= 2**31:
        raise not_a("a whole number from 0 to 2147483647", text)
    return int(text)


def read_options(annotations: Annotations, scope: Scope) -> GroupOptions:
    options: dict[str, Any] = {
        name: annotations.read(scope.key(f"autoscaling-options-{name.replace('_', '')}"), parse)
        for name, parse in OPTIONS.items()
    }
    return GroupOptions(**options)
