"""What a new node of a group will look like, from its machine template and its capacity annotations."""

from functools import partial

from autoscaler.model.devices import Device, declared_devices
from autoscaler.model.nodes import ARCH, BETA_LABELS, OS, TAINT_EFFECTS, NodeTemplate, Taint
from autoscaler.model.units import CPU, MEMORY, PODS
from providers.clusterapi.annotations import Annotations, count
from providers.clusterapi.objects import CAPACITY, Infrastructure, Scalable
from providers.declared_devices import DEVICES_ANNOTATION, parse_devices
from providers.values import not_a, quantity

DEFAULT_PODS = 110
_QUANTITIES = {"cpu": CPU, "memory": MEMORY, "ephemeral-disk": "ephemeral-storage"}


def read_template(
    owner: Scalable, infrastructure: Infrastructure | None, annotations: Annotations, arch: str
) -> NodeTemplate | None:
    """The node template, or None if cpu or memory is unknown or an amount is bad: a guess could buy the wrong node."""
    mistakes = len(annotations.mistakes)
    capacity = _capacity(infrastructure, annotations)
    devices = _devices(annotations)
    has_bad_amount = len(annotations.mistakes) > mistakes
    labels = {
        ARCH: (infrastructure and infrastructure.arch) or arch,
        OS: (infrastructure and infrastructure.os) or "linux",
        **owner.node_labels,
        **dict(annotations.read_each(f"{CAPACITY}/labels", _pair)),
    }
    taints = {
        (one.key, one.effect): one for one in (*owner.taints, *annotations.read_each(f"{CAPACITY}/taints", _taint))
    }
    limits = {driver: most for driver, most in annotations.read_each(f"{CAPACITY}/csi-driver", _attach_limit) if most}
    if has_bad_amount or CPU not in capacity or MEMORY not in capacity:
        return None
    # The kubelet still sets the beta labels as well.
    labels = {BETA_LABELS[key]: labels[key] for key in (ARCH, OS)} | labels
    return NodeTemplate(capacity, capacity, labels, tuple(taints.values()), limits, devices)


def _capacity(infrastructure: Infrastructure | None, annotations: Annotations) -> dict[str, int]:
    given = {
        resource: annotations.read(f"{CAPACITY}/{name}", partial(quantity, resource))
        for name, resource in _QUANTITIES.items()
    }
    given[PODS] = annotations.read(f"{CAPACITY}/maxPods", count)
    gpus = annotations.read(f"{CAPACITY}/gpu-count", count)
    if gpu_type := annotations.read(f"{CAPACITY}/gpu-type", str):
        given[gpu_type] = gpus
    if infrastructure:
        for resource, text in infrastructure.capacity.items():
            try:
                given[resource] = given.get(resource) or quantity(resource, text)
            except ValueError as error:
                annotations.mistakes.append(f"status.capacity of {infrastructure.key}: {error}")
    return {PODS: DEFAULT_PODS} | {resource: amount for resource, amount in given.items() if amount}


def _devices(annotations: Annotations) -> tuple[Device, ...]:
    """Our own annotation, or else the Cluster Autoscaler's, whose devices have no attribute but their type."""
    if devices := annotations.read(DEVICES_ANNOTATION, parse_devices):
        return devices

    def gpus_of(driver: str) -> tuple[Device, ...]:
        return declared_devices(driver, annotations.read(f"{CAPACITY}/gpu-count", count) or 0, {"type": "gpu"})

    return annotations.read(f"{CAPACITY}/dra-driver", gpus_of) or ()


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise not_a("key=value", text)
    return key.strip(), value.strip()


def _attach_limit(text: str) -> tuple[str, int]:
    driver, most = _pair(text)
    return driver, count(most)


def _taint(text: str) -> Taint:
    body, _, effect = text.rpartition(":")
    key, _, value = body.partition("=")
    if not key or effect.strip() not in TAINT_EFFECTS:
        raise not_a(f"key=value:Effect, with one of {', '.join(TAINT_EFFECTS)}", text)
    return Taint(key.strip(), value.strip(), effect.strip())
