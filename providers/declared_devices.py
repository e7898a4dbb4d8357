"""Parses the DRA devices that a group declares. An annotation, a tag and the stub's file all use one form:

    gpu.nvidia.com=2 capacity:memory=80Gi productName="NVIDIA A100" + nic.example.com=1

Each set of alike devices is DRIVER=COUNT and then their attributes and capacities. Sets are joined by ` + `.
"""

import re
import shlex
from itertools import groupby

from autoscaler.model.devices import MAX_DECLARED_DEVICES, Attribute, Device, Version, declared_devices
from providers.values import not_a

DEVICES_ANNOTATION = "nodetide.io/devices"
_LONGEST = 8192
_DOMAIN = r"[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?"
_HEAD = re.compile(rf"({_DOMAIN})=([0-9]{{1,9}})")
_FIELD = re.compile(rf"(?:(capacity|version|string):)?((?:{_DOMAIN}/)?[A-Za-z_][A-Za-z0-9_]{{0,31}})=(.{{0,64}})")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_VERSION = re.compile(r"(?:(?:0|[1-9][0-9]*)\.){2}(?:0|[1-9][0-9]*)(?:-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?")


def parse_devices(text: str) -> tuple[Device, ...]:
    """Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    sets = (list(words) for is_joint, words in groupby(shlex.split(text), "+".__eq__) if not is_joint)
    devices: tuple[Device, ...] = ()
    for number, (head, *fields) in enumerate(sets):
        devices += _parse_set(head, fields, prefix=f"device-{number}")
        if len(devices) > MAX_DECLARED_DEVICES:
            raise ValueError(f"it declares more than {MAX_DECLARED_DEVICES} devices")
    return devices


def _parse_set(head: str, fields: list[str], prefix: str) -> tuple[Device, ...]:
    if not (found := _HEAD.fullmatch(head)):
        raise not_a("DRIVER=COUNT, such as gpu.nvidia.com=2", head)
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, str] = {}
    for field in fields:
        if not (parts := _FIELD.fullmatch(field)):
            raise not_a("NAME=VALUE, with or without capacity:, version: or string: before it", field)
        kind, name, value = parts.groups()
        if kind == "capacity":
            capacity[name] = value
        else:
            attributes[name] = _attribute(kind, value)
    return declared_devices(found[1], int(found[2]), attributes, capacity, prefix)


def _attribute(kind: str | None, text: str) -> Attribute:
    if kind == "version":
        if not _VERSION.fullmatch(text):
            raise not_a("a semantic version such as 8.0.0", text)
        return Version(text)
    if kind is None and text in ("true", "false"):
        return text == "true"
    return int(text) if kind is None and _INTEGER.fullmatch(text) else text
