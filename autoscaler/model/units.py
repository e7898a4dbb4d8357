"""Kubernetes quantities and Go durations, to and from plain numbers.

Resources are counted as the scheduler counts them: CPU in millicores, the rest in whole units, rounded up.
"""

import re
from collections.abc import Mapping
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context
from functools import lru_cache

Resources = Mapping[str, int]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
DISK = "ephemeral-storage"
GIB = 2**30
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "gpu.intel.com/xe", "microsoft.com/directx")
LARGEST = 2**63 - 1

_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:([KMGTPE]i)|[eE]([+-]?[0-9]{{1,19}})|([numkMGTPE]?))")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_UNDER_A_SECOND = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3}
_SECONDS = {**_UNDER_A_SECOND, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_LONGEST_TEXT = 100
_UPWARDS = Context(prec=100, rounding=ROUND_CEILING, Emin=MIN_EMIN, Emax=MAX_EMAX)
_FARTHEST_EXPONENT = 10**9


def parse_quantity(resource: str, text: str | float) -> int:
    """The amount of `resource` that a quantity stands for. Raises ValueError."""
    return from_thousandths(resource, parse_thousandths(text))


def parse_thousandths(text: str | float) -> int:
    """A quantity in thousandths, the API server's own precision, so that sums are exact. Raises ValueError."""
    text = str(text)
    return _thousandths(text) if len(text) > _LONGEST_TEXT else _remembered_thousandths(text)


def from_thousandths(resource: str, thousandths: int) -> int:
    amount = thousandths if resource == CPU else -(-thousandths // 1000)
    if -LARGEST <= amount <= LARGEST:
        return amount
    return LARGEST if amount > 0 else -LARGEST


def _thousandths(text: str) -> int:
    # The API server accepts any number of digits, so parsing must take no more than linear time.
    if not (found := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a quantity such as 500m, 4 or 16Gi")
    number, binary, exponent, decimal = found.groups()
    power = max(-_FARTHEST_EXPONENT, min(_FARTHEST_EXPONENT, int(exponent))) if exponent else _DECIMAL[decimal or ""]
    amount = _UPWARDS.multiply(_UPWARDS.create_decimal(f"{number}e{power}"), 1000 * _BINARY.get(binary, 1))
    return int(_UPWARDS.to_integral_value(amount).max(-1000 * LARGEST, _UPWARDS).min(1000 * LARGEST, _UPWARDS))


_remembered_thousandths = lru_cache(maxsize=8192)(_thousandths)


def parse_resources(quantities: Mapping[str, str | float]) -> dict[str, int]:
    return {resource: parse_quantity(resource, text) for resource, text in quantities.items()}


def format_quantity(resource: str, amount: int) -> str:
    """An exact quantity, as the API server reads it."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and counts_bytes(resource):
        for suffix, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    return str(amount)


def describe_amount(resource: str, amount: float) -> str:
    """A rounded amount for people: 7.4 for CPU, 1.5Gi for memory."""
    if resource == CPU:
        return f"{amount / 1000:.10g}"
    if counts_bytes(resource):
        for suffix, size in reversed(_BINARY.items()):
            if abs(amount) >= size:
                return f"{amount / size:.4g}{suffix}"
    return f"{amount:.10g}"


def counts_bytes(resource: str) -> bool:
    return resource in (MEMORY, "storage", DISK) or resource.startswith("hugepages-")


def gpu_count(resources: Resources) -> int:
    return sum(resources.get(name, 0) for name in GPU_RESOURCES)


def parse_duration(text: str) -> float:
    """The seconds in a Go duration such as 90s or 1h30m. Unlike Go, it takes `d` for 24 hours. Raises ValueError."""
    body = text[1:] if text.startswith(("+", "-")) else text
    if body != "0" and (not body or len(body) > _LONGEST_TEXT or _SPAN.sub("", body)):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a duration such as 90s, 1h30m or 30d")
    seconds = sum((float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(body)), 0.0)
    if seconds > LARGEST / 1e9:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return -seconds if text.startswith("-") else seconds


def format_duration(seconds: float) -> str:
    """A Go duration: to the millisecond under a minute, and to the second above."""
    if seconds < 60:
        return f"{round(seconds, 3):g}s"
    minutes, rest = divmod(round(seconds), 60)
    return "".join(f"{count}{unit}" for count, unit in zip((*divmod(minutes, 60), rest), "hms", strict=True) if count)
