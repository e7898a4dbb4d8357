"""What a node costs, when its group does not say."""

from collections.abc import Iterable
from statistics import median

from autoscaler.model.units import CPU, GIB, GPU_RESOURCES, MEMORY, Resources

WEIGHTS = {CPU: 1 / 1000, MEMORY: 0.134 / GIB} | dict.fromkeys(GPU_RESOURCES, 30.0)
"""A core is 1. Memory and GPUs are in about the proportion that the large clouds charge."""


def size_of(resources: Resources) -> float:
    return sum(amount * WEIGHTS.get(name, 0.0) for name, amount in resources.items())


def going_rate(priced: Iterable[tuple[float, Resources]]) -> float:
    """The price of one unit of size, so that estimates compare with the prices that are known."""
    rates = [price / size for price, capacity in priced if price and (size := size_of(capacity))]
    return median(rates) if rates else 1.0
