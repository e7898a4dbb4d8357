"""Reads the labels, taints, resources, options and price that an operator declares in a group's tags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autoscaler.model.devices import Device
from autoscaler.model.groups import PRICE_ANNOTATION
from autoscaler.model.nodes import TAINT_EFFECTS, Taint
from providers.declared_devices import DEVICES_ANNOTATION, parse_devices
from providers.values import OPTIONS, number, quantity

_TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
EKS_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}


@dataclass
class Declaration:
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    taints_without_effect: dict[str, str] = field(default_factory=dict)
    """Taint values by key, from tags without an effect, as eksctl's `propagateASGTags` writes them."""
    resources: dict[str, int] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """Values by the name of the `GroupOptions` field."""
    price: float | None = None
    devices: tuple[Device, ...] = ()
    problems: list[str] = field(default_factory=list)
    """A message for each tag that could not be read."""
    template_unreadable: bool = False
    options_unreadable: bool = False


def read_tags(tags: Mapping[str, str]) -> Declaration:
    declared = Declaration(labels={key.removeprefix("eks:"): tags[key] for key in tags if key.startswith("eks:")})
    for key, text in sorted(tags.items()):
        suffix = key.removeprefix(_TEMPLATE) if key.startswith(_TEMPLATE) else ""
        kind, _, name = suffix.partition("/")
        text = text.strip()
        try:
            if key == PRICE_ANNOTATION:
                declared.price = number(text)
            elif key == DEVICES_ANNOTATION:
                declared.devices = parse_devices(text)
            elif kind == "label" and name:
                declared.labels[name] = text
            elif kind == "taint" and name:
                _add_taint(declared, name, text)
            elif kind == "resources" and name:
                declared.resources[name] = quantity(name, text)
            elif kind == "autoscaling-options":
                declared.options.update(_option(name, text))
        except ValueError as error:
            declared.problems.append(f"tag {key}: {error}")
            declared.template_unreadable |= kind in ("taint", "resources") or key == DEVICES_ANNOTATION
            declared.options_unreadable |= kind == "autoscaling-options"
    return declared


def _add_taint(declared: Declaration, key: str, text: str) -> None:
    value, colon, effect = text.rpartition(":")
    # Tags that Terraform copies from a managed node group spell the effect as EKS does.
    effect = EKS_EFFECTS.get(effect, effect)
    if effect in TAINT_EFFECTS:
        declared.taints.append(Taint(key, value, effect))
    elif not colon or not effect:
        declared.taints_without_effect[key] = text.removesuffix(":")
    else:
        raise ValueError(f"{text!r} is not VALUE:EFFECT, with one of {', '.join(TAINT_EFFECTS)}")


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


_OPTIONS: dict[str, Callable[[str], float | bool]] = {**OPTIONS, "ignore_daemonsets_utilization": _boolean}


def _option(name: str, text: str) -> dict[str, float | bool]:
    for option, parse in _OPTIONS.items():
        if option.replace("_", "") == name.lower():
            return {option: parse(text)}
    raise ValueError("there is no such option")
