"""A mask is a set of node indexes as the bits of one integer (-1 is all), so one operation filters every node."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Mask = int


def lowest(mask: Mask) -> int:
    return (mask ^ mask - 1).bit_length() - 1


def members(mask: Mask) -> Iterator[int]:
    while mask:
        index = lowest(mask)
        yield index
        mask ^= 1 << index


def mask_of(indexes: Iterable[int]) -> Mask:
    found = np.fromiter(indexes, np.intp)
    return from_flags(np.bincount(found) > 0)


def union(masks: Iterable[Mask]) -> Mask:
    whole = 0
    for mask in masks:
        whole |= mask
    return whole


def partition(nodes: Mask, by: Iterable[Mask]) -> list[Mask]:
    """Split the nodes into sets that each of the other masks holds wholly or not at all."""
    parts = [nodes]
    for mask in by:
        parts = [part for whole in parts for part in (whole & mask, whole & ~mask) if part]
    return parts


def from_flags(flags: NDArray[np.bool_]) -> Mask:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def to_flags(mask: Mask, size: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(mask.to_bytes(size // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)
