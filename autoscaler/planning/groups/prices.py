"""Estimates a node's price from its size, for groups that have no price."""

from collections.abc import Iterable
from statistics import median

from autoscaler.model.units import CPU, GIB, GPU_RESOURCES, MEMORY, Resources

WEIGHTS = {CPU: 1 / 1000, MEMORY: 0.134 / GIB} | dict.fromkeys(GPU_RESOURCES, 30.0)
"""A core is 1. Memory and GPUs are in about the proportion that the large clouds charge."""


def size_of(resources: Resources) -> float:
    return sum(amount * WEIGHTS.get(name, 0.0) for name, amount in resources.items())


def price_per_size(priced: Iterable[tuple[float, Resources]]) -> float:
    """The median price of one unit of size, which puts estimates on the same scale as the known prices."""
    rates = [price / size for price, capacity in priced if price and (size := size_of(capacity))]
    return median(rates) if rates else 1.0
