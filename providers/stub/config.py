"""Validates the stub's file. This needs no cluster and no clock, so `nodetide plan` can use the file too."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from autoscaler import files
from autoscaler.files import errors_at
from autoscaler.model.groups import GroupOptions, NodeGroup, Pause
from autoscaler.model.lifecycle import (
    DISRUPTION_WINDOW,
    MAX_DISRUPTED_NODES,
    MAX_NODE_AGE,
    SCHEDULED_MIN,
    Lifecycle,
    read_lifecycle,
)
from autoscaler.model.nodes import ARCH, HOSTNAME, INSTANCE_TYPE, OS, REGION, TAINT_EFFECTS, ZONE, NodeTemplate, Taint
from autoscaler.model.units import CPU, GPU_RESOURCES, MEMORY, PODS, Resources
from providers.declared_devices import parse_devices
from providers.stub.file_format import MAX_MACHINES, CloudSection, GroupSection, Section
from providers.stub.flavours import FLAVOURS, Delays, Flavour
from providers.values import duration, quantity

SIMULATED = "nodetide.io/simulated"
SIMULATED_TAINT = Taint(SIMULATED, "true", "NoSchedule")
GROUP_LABEL = "nodetide.io/simulated-group"
OWNER_LABEL = "nodetide.io/simulated-by"
_FIXED_LABELS = {SIMULATED: "true", "node.kubernetes.io/exclude-from-external-load-balancers": "true"}

_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_WORD}")
_VALUE = re.compile(rf"({_WORD})?")
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,43}[a-z0-9])?")


@dataclass(frozen=True)
class GroupSpec:
    """One simulated group: its initial node group, and how its machines behave."""

    name: str
    zone: str
    group: NodeGroup
    template: NodeTemplate
    boot_delay: float
    stock: int | None
    slow_every: int
    slow_boot_delay: float
    never_join_every: int
    interrupt_every: int
    interrupt_after: float
    notice_period: float
    launch_settings: str
    """A digest of the image and the template. A machine that was launched with another has drifted."""


@dataclass(frozen=True)
class Cloud:
    flavour: Flavour
    delays: Delays
    specs: Mapping[str, GroupSpec]
    """The groups, by name."""
    quota: Resources
    allow_real_nodes: bool


def load_cloud(path: str | Path) -> Cloud:
    """Reads and validates the stub's file. Raises `BadFile`."""
    file = files.load(path, CloudSection)
    with errors_at(str(path)):
        return _cloud(file)


def parse_cloud(document: object, source: str) -> Cloud:
    """Validates a document that `autoscaler.files` has parsed. Raises `BadFile`."""
    file = files.convert(document, CloudSection, source)
    with errors_at(source):
        return _cloud(file)


def _cloud(file: CloudSection) -> Cloud:
    if file.flavour not in FLAVOURS:
        raise ValueError(f"flavour: {file.flavour!r} is none of {', '.join(FLAVOURS)}")
    flavour = FLAVOURS[file.flavour]
    with errors_at("delays"):
        delays = dataclasses.replace(flavour.delays, **_set_fields(file.delays))
    specs: dict[str, GroupSpec] = {}
    for section in file.groups:
        with errors_at(f"group {section.name!r}"):
            if section.name in specs:
                raise ValueError("the name is given twice")
            specs[section.name] = _group_spec(section, flavour, delays)
    if sum(spec.group.target for spec in specs.values()) > MAX_MACHINES:
        raise ValueError(f"the groups begin with more than {MAX_MACHINES} machines")
    with errors_at("quota"):
        quota = _amounts(file.quota)
        if unknown := quota.keys() - {name for spec in specs.values() for name in spec.template.capacity}:
            raise ValueError(f"no group has the resource {min(unknown)!r}")
    return Cloud(flavour, delays, specs, quota, file.allow_real_nodes)


def _group_spec(section: GroupSection, flavour: Flavour, delays: Delays) -> GroupSpec:
    if not _NAME.fullmatch(section.name):
        raise ValueError("a name has at most 45 lower-case letters, digits and inner dashes")
    if section.min > section.max:
        raise ValueError(f"min {section.min} is over max {section.max}")
    size = section.min if section.size is None else section.size
    if not section.min <= size <= section.max:
        raise ValueError(f"size {size} is not between min {section.min} and max {section.max}")
    zone = section.zone or flavour.zone
    template = _template(section, flavour, zone)
    with errors_at("options"):
        options = GroupOptions(**_set_fields(section.options))
    group = NodeGroup(
        id=flavour.group_id.format(name=section.name, zone=zone),
        min=section.min,
        max=section.max,
        target=size,
        template=template,
        template_revision=section.image,
        price=section.price,
        options=options,
        lifecycle=_lifecycle(section),
        pause=Pause(section.pause),
        gpu_label=flavour.gpu_label,
        identity_labels=(GROUP_LABEL, *flavour.identity_labels),
    )
    return GroupSpec(
        name=section.name,
        zone=zone,
        group=group,
        template=template,
        boot_delay=delays.boot if section.boot_delay is None else _seconds("bootDelay", section.boot_delay),
        stock=section.stock,
        slow_every=section.slow_every,
        slow_boot_delay=_seconds("slowBootDelay", section.slow_boot_delay),
        never_join_every=section.never_join_every,
        interrupt_every=section.interrupt_every,
        interrupt_after=_seconds("interruptAfter", section.interrupt_after),
        notice_period=_seconds("noticePeriod", section.notice_period),
        launch_settings=hashlib.sha256(msgspec.json.encode((section.image, template), order="sorted")).hexdigest()[:8],
    )


def _lifecycle(section: GroupSection) -> Lifecycle:
    fields = {
        MAX_NODE_AGE: ("maxNodeAge", section.max_node_age),
        MAX_DISRUPTED_NODES: ("maxDisruptedNodes", section.max_disrupted_nodes),
        DISRUPTION_WINDOW: ("disruptionWindow", section.disruption_window),
        SCHEDULED_MIN: ("scheduledMin", section.scheduled_min),
    }
    lifecycle, mistakes = read_lifecycle({key: text for key, (_, text) in fields.items()})
    if mistakes:
        raise ValueError("; ".join(f"{fields[key][0]}: {mistake}" for key, mistake in mistakes.items()))
    return lifecycle


def _template(section: GroupSection, flavour: Flavour, zone: str) -> NodeTemplate:
    capacity = _amounts({CPU: section.cpu, MEMORY: section.memory}) | {PODS: section.pods}
    if not capacity[CPU] or capacity[MEMORY] < files.MIB:
        raise ValueError("a machine needs some cpu and at least 1Mi of memory; a bare number is bytes, so write 16Gi")
    if section.gpus:
        capacity[GPU_RESOURCES[0]] = section.gpus
    with errors_at("resources"):
        if twice := capacity.keys() & section.resources.keys():
            raise ValueError(f"{min(twice)} has a field of its own")
        capacity |= _amounts(section.resources)
    allocatable = dict(capacity)
    with errors_at("reserved"):
        for name, amount in _amounts(section.reserved).items():
            if amount > capacity.get(name, -1):
                raise ValueError(f"a machine does not have that much {name}")
            allocatable[name] -= amount
    with errors_at("devices"):
        devices = parse_devices(section.devices)
    return NodeTemplate(capacity, allocatable, _labels(section, flavour, zone), _taints(section), devices=devices)


def _labels(section: GroupSection, flavour: Flavour, zone: str) -> dict[str, str]:
    fixed = _FIXED_LABELS | {GROUP_LABEL: section.name}
    if taken := section.labels.keys() & {*fixed, OWNER_LABEL, HOSTNAME}:
        raise ValueError(f"labels: {min(taken)} is set by the stub itself")
    region = re.fullmatch(flavour.region, zone)
    labels = {OS: "linux", ARCH: section.arch, ZONE: zone, REGION: region[1] if region else zone}
    labels[INSTANCE_TYPE] = section.instance_type or "simulated"
    labels |= {key: form.format(name=section.name, zone=zone) for key, form in flavour.identity_labels.items()}
    if section.gpus:
        labels[flavour.gpu_label] = section.gpu_type
    labels |= section.labels | fixed
    with errors_at("labels"):
        for key, value in labels.items():
            _check_pair(key, value)
    return labels


def _taints(section: GroupSection) -> tuple[Taint, ...]:
    taints = {(SIMULATED, SIMULATED_TAINT.effect): SIMULATED_TAINT}
    with errors_at("taints"):
        for taint in section.taints:
            _check_pair(taint.key, taint.value)
            if taint.effect not in TAINT_EFFECTS:
                raise ValueError(f"the effect {taint.effect!r} is none of {', '.join(TAINT_EFFECTS)}")
            if (taint.key, taint.effect) in taints:
                raise ValueError(f"the nodes already have {taint.key}:{taint.effect}")
            taints[taint.key, taint.effect] = Taint(taint.key, taint.value, taint.effect)
    return tuple(sorted(taints.values()))


def _check_pair(key: str, value: str = "") -> None:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a Kubernetes name such as pool or example.com/pool")
    if not _VALUE.fullmatch(value):
        raise ValueError(f"{key}: {value!r} is not up to 63 letters and digits, with . _ or - between them")


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    amounts = {}
    for name, text in quantities.items():
        _check_pair(name)
        with errors_at(name):
            amounts[name] = quantity(name, text)
    return amounts


def _seconds(place: str, text: str) -> float:
    with errors_at(place):
        return duration(text)


def _set_fields(section: Section) -> dict[str, Any]:
    """The section's fields that are set, with every string parsed as a duration."""
    return {
        name: _seconds(spelling, value) if isinstance(value, str) else value
        for spelling, (name, value) in zip(section.__struct_encode_fields__, asdict(section).items(), strict=True)
        if value is not None
    }
