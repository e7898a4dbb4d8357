"""Finds mistakes in a manifest that would give a plausible but wrong plan: misspelt keys and impossible values.

Planning decodes only the fields that it needs, and Kubernetes keeps adding others, so most unknown keys are fine. An
unknown key is a mistake only if it nearly matches a field that planning reads there, or is a field of another object.
"""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from api.whatif import manifests
from api.whatif.documents import Document
from autoscaler.cluster import wire
from autoscaler.files import BadFile, type_info
from autoscaler.model.nodes import TAINT_EFFECTS, Taint
from autoscaler.model.pods import Toleration
from autoscaler.model.units import parse_thousandths

# Where the fields that decide a plan belong. A line that is indented wrongly puts one into a neighbouring object.
_POD_FIELDS = ("containers", "initContainers", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_HOMES = {
    **dict.fromkeys((*_POD_FIELDS, "priorityClassName"), "in the pod's spec"),
    **dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), "under affinity"),
    **dict.fromkeys(("requests", "limits"), "under a container's resources"),
    **dict.fromkeys(("cpu", "memory"), "under a container's resources.requests"),
    **dict.fromkeys(("replicas", "parallelism", "volumeClaimTemplates"), "in the workload's own spec"),
    "resources": "in a container",
    "matchLabels": "in a label selector",
    "matchExpressions": "in a label selector, or in an item of nodeSelectorTerms",
}
_UNREAD_FIELDS: dict[type, tuple[str, ...]] = {
    wire.Requests: ("limits",),
}
"""Real fields that planning does not decode, and that would otherwise be reported as mistakes."""
_CHOICES: dict[tuple[type, str], tuple[str, ...]] = {
    (Toleration, "operator"): ("Equal", "Exists", "Gt", "Lt"),
    (Toleration, "effect"): TAINT_EFFECTS,
    (Taint, "effect"): TAINT_EFFECTS,
    (wire.Expression, "operator"): ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"),
    (wire.SpreadConstraint, "whenUnsatisfiable"): ("DoNotSchedule", "ScheduleAnyway"),
    (wire.SpreadConstraint, "nodeAffinityPolicy"): ("Honor", "Ignore"),
    (wire.SpreadConstraint, "nodeTaintsPolicy"): ("Honor", "Ignore"),
    (wire.Port, "protocol"): ("TCP", "UDP", "SCTP"),
}
_LARGEST_INT32 = 2**31 - 1
_RANGES: dict[tuple[type, str], tuple[int, int]] = {
    (wire.SpreadConstraint, "maxSkew"): (1, _LARGEST_INT32),
    (wire.SpreadConstraint, "minDomains"): (1, _LARGEST_INT32),
    (wire.Port, "hostPort"): (0, 65535),
    (wire.Port, "containerPort"): (0, 65535),
}
_POD_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+|.+/.+")
_QUANTITIES = type_info(wire.Quantities)


class _Mistake(NamedTuple):
    path: str
    cause: str
    may_be_newer: bool = False
    """Whether a later Kubernetes version could make the value valid."""


def check(document: Document, kind: type) -> list[str]:
    """Raises `BadFile` for a mistake. In an object that an API server accepted, unknown names only give notes."""
    body = document.read(dict[str, Any])
    is_from_server = bool(document.read(wire.Object).metadata.uid)
    # A Node's status is the only one that users write by hand and that decides the plan.
    written = {key: value for key, value in body.items() if key != "status" or document.kind == "Node"}
    notes = []
    for mistake in chain(_mistakes(written, type_info(kind), ""), _count_of_other_kind(document.kind, body)):
        if mistake.may_be_newer and is_from_server:
            notes.append(f"{document.place}: {mistake.path}: {mistake.cause}")
        else:
            raise BadFile(document.place, f"{mistake.path}: {mistake.cause}")
    return notes


def _count_of_other_kind(kind: str, body: Mapping[str, Any]) -> Iterator[_Mistake]:
    """A Job counts its pods by parallelism, and the other workloads by replicas."""
    right, wrong = ("parallelism", "replicas") if kind == "Job" else ("replicas", "parallelism")
    spec = body.get("spec")
    if kind in manifests.WORKLOADS and kind != "DaemonSet" and isinstance(spec, dict) and wrong in spec:
        yield _Mistake(f"spec.{wrong}", f"a {kind} has no such field; did you mean {right}?", may_be_newer=True)


def _mistakes(value: Any, wanted: inspect.Type, path: str) -> Iterator[_Mistake]:
    """The mistakes in a value. Values of the wrong type are skipped, because decoding reports those."""
    if isinstance(wanted, inspect.UnionType):
        for choice in wanted.types:
            yield from _mistakes(value, choice, path)
    elif isinstance(wanted, inspect.CollectionType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _mistakes(item, wanted.item_type, f"{path}[{index}]")
    elif isinstance(wanted, inspect.StructType) and isinstance(value, dict):
        yield from _mistakes_in_object(value, wanted, f"{path}." if path else "")
    elif isinstance(wanted, inspect.DictType) and wanted == _QUANTITIES and isinstance(value, dict):
        yield from _mistakes_in_quantities(value, path)


def _mistakes_in_object(given: dict[str, Any], wanted: inspect.StructType, prefix: str) -> Iterator[_Mistake]:
    fields = {field.encode_name: field.type for field in wanted.fields}
    for key, value in given.items():
        path = prefix + key
        if key not in fields:
            meant = _field_meant(key, wanted.cls)
            if meant and meant not in given:
                yield _Mistake(path, f"there is no such field; did you mean {meant}?", may_be_newer=True)
            elif key in _HOMES and key not in _UNREAD_FIELDS.get(wanted.cls, ()):
                yield _Mistake(path, f"there is no such field here; it belongs {_HOMES[key]}.", may_be_newer=True)
            continue
        if (choices := _CHOICES.get((wanted.cls, key))) and value and value not in choices:
            yield _Mistake(path, f"{value!r} is none of {', '.join(choices)}.", may_be_newer=True)
        bounds = _RANGES.get((wanted.cls, key))
        if bounds and isinstance(value, int) and not bounds[0] <= value <= bounds[1]:
            yield _Mistake(path, f"{value} is not between {bounds[0]} and {bounds[1]}")
        yield from _mistakes(value, fields[key], path)
    if wanted.cls is wire.LimitedRequests:
        yield from _mistakes_in_pod_resources(given, prefix)


@lru_cache(maxsize=4096)
def _field_meant(key: str, struct: type[msgspec.Struct]) -> str | None:
    """The field that differs from `key` by case, separators and one letter, or two letters if its name is long."""
    if len(key) > 100 or key in _UNREAD_FIELDS.get(struct, ()):
        return None
    typed = re.sub(r"[-_\s]", "", key).lower()
    for field in struct.__struct_encode_fields__:
        same = sum(block.size for block in SequenceMatcher(None, typed, field.lower()).get_matching_blocks())
        if max(len(typed), len(field)) - same <= (2 if len(field) >= 9 else 1):
            return field
    return None


def _mistakes_in_quantities(quantities: Mapping[str, Any], path: str) -> Iterator[_Mistake]:
    for resource, text in quantities.items():
        try:
            if text is not None and parse_thousandths(text) < 0:
                yield _Mistake(f"{path}.{resource}", f"{text} is negative")
        except ValueError as error:
            yield _Mistake(f"{path}.{resource}", str(error))


def _mistakes_in_pod_resources(resources: Mapping[str, Any], prefix: str) -> Iterator[_Mistake]:
    """Checks a pod's requests and limits. `_mistakes_in_quantities` has already checked that they parse."""
    requests, limits = (_amounts(resources.get(section)) for section in ("requests", "limits"))
    for section, amounts in (("requests", requests), ("limits", limits)):
        for resource, thousandths in amounts.items():
            path = f"{prefix}{section}.{resource}"
            if not _POD_RESOURCE.fullmatch(resource):
                names = "cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as nvidia.com/gpu"
                yield _Mistake(path, f"there is no such resource; use {names}.", may_be_newer=True)
            elif "/" in resource and thousandths % 1000:
                yield _Mistake(path, "has to be a whole number", may_be_newer=True)
    for resource, thousandths in requests.items():
        if thousandths > limits.get(resource, thousandths):
            yield _Mistake(f"{prefix}requests.{resource}", f"is over its limit of {resources['limits'][resource]}")


def _amounts(quantities: Any) -> dict[str, int]:
    if not isinstance(quantities, dict):
        return {}
    return {resource: parse_thousandths(text) for resource, text in quantities.items() if text is not None}
