"""Label selectors and node selector terms, in one form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from autoscaler.model.units import LARGEST
from autoscaler.model.value import Value

T = TypeVar("T")

NODE_NAME = "field metadata.name"
"""The selector key for a node's name. No label key can clash with it, because it contains a space."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_SIGNS = {"Gt": ">", "Lt": "<", "In": "=", "NotIn": "!="}

_Heading = tuple[str, str] | str | None
"""What a pod must have: a label with this value, a label with this key, or nothing."""


class Requirement(Value, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        """Whether a label value (None if it is missing) meets the requirement. An unknown operator admits nothing."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and len(self.values) == 1:
                if _INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0]):
                    ours, bound = int(value), int(self.values[0])
                    in_range = max(ours, bound) <= LARGEST
                    return in_range and (ours > bound if self.operator == "Gt" else ours < bound)
        return False

    def __str__(self) -> str:
        if self.operator in _SIGNS:
            return f"{self.key}{_SIGNS[self.operator]}{'|'.join(self.values)}"
        return self.key if self.operator == "Exists" else f"!{self.key}"


Selector = tuple[Requirement, ...]
"""All requirements must hold, so the empty selector matches everything. None in its place matches nothing."""

NodeTerms = tuple[Selector, ...]
"""At least one term must hold, so an empty tuple matches nothing."""

EVERYWHERE: NodeTerms = ((),)


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    for rule in selector or ():
        if not rule.admits(labels.get(rule.key)):
            return False
    return selector is not None


class SelectorIndex(Generic[T]):
    """An index of objects that select pods, by a namespace and a label that a pod must have to be selected.

    Each object is filed under the rule that the fewest others are filed under. Many selectors share a rule, such as
    Helm's `component`, and a pod with that label would otherwise have to be matched against them all.
    """

    def __init__(self) -> None:
        self._index: dict[str | None, dict[_Heading, list[T]]] = {}

    def add(self, item: T, selector: Selector | None, namespaces: Iterable[str] | None) -> None:
        rules = selector or ()
        choices: list[set[_Heading]] = [
            {(rule.key, value) for value in rule.values} for rule in rules if rule.operator == "In"
        ]
        choices = choices or [{rule.key} for rule in rules if rule.operator == "Exists"] or [{None}]
        for namespace in [None] if namespaces is None else set(namespaces):
            filed = self._index.setdefault(namespace, {})
            crowding = [sum(len(filed.get(heading, ())) for heading in headings) for headings in choices]
            for heading in choices[crowding.index(min(crowding))]:
                filed.setdefault(heading, []).append(item)

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[T]:
        """Every object that selects such a pod, and perhaps others. The caller still has to match each one."""
        for filed in filter(None, (self._index.get(namespace), self._index.get(None))):
            for heading in (None, *labels, *labels.items()):
                yield from filed.get(heading, ())


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def describe_terms(terms: NodeTerms) -> str:
    return " or ".join(",".join(map(str, term)) for term in terms) or "nothing"
