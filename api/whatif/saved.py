"""The snapshot file. Every later release must read what any release has written.

The items are Kubernetes objects with only the fields that planning decodes. So the file cannot hold other fields,
such as environment values and commands.
"""

import math
from typing import Any

import msgspec

from autoscaler.cluster.annotations import relevant
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.state import format
from autoscaler.state.format import StoredState

KIND = "NodetideSnapshot"
VERSION = 1
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class Versioned(msgspec.Struct, frozen=True):
    kind: str
    version: int


class UnreadableObject(msgspec.Struct, frozen=True):
    """An object that exists, but that could not be read."""

    kind: str
    namespace: str
    name: str
    node: str = ""


class SnapshotHeader(Versioned, frozen=True):
    """Everything in a snapshot file except its items."""

    taken_at: float
    namespace: str
    status_config_map_name: str
    leader_pod: str = ""
    groups: tuple[NodeGroup, ...] = ()
    state: StoredState = StoredState(version=format.VERSION)
    problems: tuple[Problem, ...] = ()
    unreadable: tuple[UnreadableObject, ...] = ()

    def __post_init__(self) -> None:
        """Validates prices, because users edit a snapshot's groups to try other prices."""
        for group in self.groups:
            if not 0 <= (group.price or 0) < math.inf:
                raise ValueError(f"group {group.id}: {group.price} is no price")


def encode_item(kind: str, api_version: str, obj: Any) -> bytes:
    plain = msgspec.to_builtins(obj)
    _drop_foreign_annotations(plain)
    if kind == "ConfigMap":
        data = plain.pop("data", {})
        if obj.metadata.name == PRIORITY_CONFIG_MAP and "priorities" in data:
            plain["data"] = {"priorities": data["priorities"]}
    return msgspec.json.encode({"apiVersion": api_version, "kind": kind, **plain})


def encode(saved: SnapshotHeader, items: list[bytes]) -> bytes:
    """The file's content, with one item on each line for grep and diff."""
    lines = [msgspec.Raw(b"\n" + item) for item in items]
    return msgspec.json.encode({**msgspec.structs.asdict(saved), "items": lines}) + b"\n"


def _drop_foreign_annotations(value: Any) -> None:
    """Removes the annotations that planning does not read, at any depth, since templates have annotations too."""
    if isinstance(value, dict):
        meta = value.get("metadata")
        if isinstance(meta, dict) and (annotations := meta.pop("annotations", None)):
            kept = relevant(annotations) | {key: text for key, text in annotations.items() if key == DEFAULT_CLASS}
            if kept:
                meta["annotations"] = kept
        value = value.values()
    for inner in value:
        if isinstance(inner, dict | list | tuple):
            _drop_foreign_annotations(inner)
