"""Label selectors and node selector terms, in one form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from autoscaler.model.units import LARGEST
from autoscaler.model.value import Value

T = TypeVar("T")

NODE_NAME = "field metadata.name"
"""The key that stands for a node's name. The space keeps it apart from every label."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_SIGNS = {"Gt": ">", "Lt": "<", "In": "=", "NotIn": "!="}


class Requirement(Value, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        """Whether a label with this value, or none, meets it. An operator that we do not know admits nothing."""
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
"""All must hold, so the empty selector matches everything. Where a selector may be None, that matches nothing."""

NodeTerms = tuple[Selector, ...]
"""Any may hold, so no terms match nothing."""

EVERYWHERE: NodeTerms = ((),)


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(rule.admits(labels.get(rule.key)) for rule in selector)


class SelectorIndex(Generic[T]):
    """Things that select pods, each filed under a label and a namespace that a pod must have to be selected."""

    def __init__(self) -> None:
        self._filed: dict[str | None, dict[tuple[str, str] | None, list[T]]] = {}

    def add(self, thing: T, selector: Selector | None, namespaces: Iterable[str] | None) -> None:
        needed = next((rule for rule in selector or () if rule.operator == "In"), None)
        for namespace in [None] if namespaces is None else set(namespaces):
            for label in {(needed.key, value) for value in needed.values} if needed else [None]:
                self._filed.setdefault(namespace, {}).setdefault(label, []).append(thing)

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[T]:
        """A few, among which is each that selects such a pod."""
        for filed in filter(None, (self._filed.get(namespace), self._filed.get(None))):
            for label in (None, *labels.items()):
                yield from filed.get(label, ())


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def describe_terms(terms: NodeTerms) -> str:
    return " or ".join(",".join(map(str, term)) for term in terms) or "nothing"
