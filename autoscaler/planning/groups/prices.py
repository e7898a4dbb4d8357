"""Estimates a node's price from its size and labels, for groups that have no price."""

from collections.abc import Iterable
from statistics import median

from autoscaler.model.nodes import NodeTemplate, capacity_with_gpus
from autoscaler.model.units import CPU, GIB, GPU_RESOURCES, MEMORY, Resources

WEIGHTS = {CPU: 1 / 1000, MEMORY: 0.134 / GIB} | dict.fromkeys(GPU_RESOURCES, 30.0)
"""A core is 1. Memory and GPUs are in about the proportion that the large clouds charge."""
TYPICAL_CORE_PRICE = 0.032
"""US dollars an hour, on demand. It makes 2 cores with 8 GiB cost 0.098, about what the large clouds list."""
SPOT_SHARE = 0.35
"""What a spot machine typically costs, as a share of its on-demand price."""

_SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": ("spot",),
    "karpenter.sh/capacity-type": ("spot",),
    "cloud.google.com/gke-spot": ("true",),
    "cloud.google.com/gke-preemptible": ("true",),
    "cloud.google.com/gke-provisioning": ("spot", "preemptible"),
    "kubernetes.azure.com/scalesetpriority": ("spot",),
    "cluster.x-k8s.io/interruptible": ("", "true"),
    "node-role.kubernetes.io/spot-worker": ("", "true"),
    "node.kubernetes.io/lifecycle": ("spot",),
    "node-lifecycle": ("spot",),
    "lifecycle": ("spot", "ec2spot"),
}
"""The labels that mark spot nodes, with their values in lower case."""


def size_of(resources: Resources) -> float:
    return sum(amount * WEIGHTS.get(name, 0.0) for name, amount in resources.items())


def is_spot(template: NodeTemplate) -> bool:
    labels = template.labels
    return any(labels[key].lower() in values for key, values in _SPOT_LABELS.items() if key in labels)


def estimated_price(template: NodeTemplate, core_price: float) -> float:
    return core_price * size_of(capacity_with_gpus(template)) * (SPOT_SHARE if is_spot(template) else 1.0)


def core_price_of(priced: Iterable[tuple[float, NodeTemplate]]) -> float:
    """The on-demand price of a core that these prices imply, which puts estimates on their scale and currency."""
    rates = [price / units for price, template in priced if price and (units := estimated_price(template, 1.0))]
    return median(rates) if rates else TYPICAL_CORE_PRICE
