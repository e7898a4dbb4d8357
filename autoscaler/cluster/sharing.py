"""Interning: a value that many pods have in common is stored once, and freed with the last of those pods.

A cache of bounded size would fill up with the values of deleted pods, because most of these values contain a name.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from msgspec.structs import astuple

from autoscaler.model.pods import Shape

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_LONGEST_SPEC = 16 * 2**10
_SPECS_PER_SHAPE, _SPARE_SPECS = 4, 1000


def shared(make: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Decorate a factory so that equal arguments return the same object, for as long as that object is in use."""
    alive: WeakValueDictionary[Hashable, T] = WeakValueDictionary()

    @wraps(make)
    def find(*arguments: *Arguments) -> T:
        return alive.get(arguments) or alive.setdefault(arguments, make(*arguments))

    return find


class Shapes:
    """The shapes in use, indexed by the encoded specs that they were converted from."""

    def __init__(self) -> None:
        self._by_spec: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
        self._by_fields: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()

    def find(self, encoded_spec: bytes) -> Shape | None:
        return self._by_spec.get(encoded_spec)

    def keep(self, encoded_spec: bytes, shape: Shape) -> Shape:
        """Index a shape. Returns the equal shape that is already in use, if there is one."""
        shape = self._by_fields.setdefault(astuple(shape), shape)
        # A common shape is never freed, and each new container name adds a key for it, so clear the index at times.
        if len(self._by_spec) > _SPARE_SPECS + _SPECS_PER_SHAPE * len(self._by_fields):
            self._by_spec = WeakValueDictionary()
        if len(encoded_spec) <= _LONGEST_SPEC:
            self._by_spec[encoded_spec] = shape
        return shape
