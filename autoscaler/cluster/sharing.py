"""What many pods have in common is held once, and only for as long as one of them is.

A cache that is bounded by a count would fill for days with what dead pods left: most of these values carry a name.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from msgspec.structs import astuple

from autoscaler.model.pods import Shape

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_LONGEST_SPELLING = 16 * 2**10
_SPELLINGS_PER_SHAPE, _SPARE_SPELLINGS = 4, 1000


def shared(make: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Equal arguments give the same object, for as long as someone holds it."""
    alive: WeakValueDictionary[Hashable, T] = WeakValueDictionary()

    @wraps(make)
    def find(*arguments: *Arguments) -> T:
        return alive.get(arguments) or alive.setdefault(arguments, make(*arguments))

    return find


class Shapes:
    """The shapes in use, each under the spellings, or encoded specs, that it was converted from."""

    def __init__(self) -> None:
        self._by_spelling: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
        self._by_fields: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()

    def find(self, spelling: bytes) -> Shape | None:
        return self._by_spelling.get(spelling)

    def keep(self, spelling: bytes, shape: Shape) -> Shape:
        """Returns the equal shape that is in use already, if there is one."""
        shape = self._by_fields.setdefault(astuple(shape), shape)
        # A common shape never dies, and each new container name spells it anew.
        if len(self._by_spelling) > _SPARE_SPELLINGS + _SPELLINGS_PER_SHAPE * len(self._by_fields):
            self._by_spelling = WeakValueDictionary()
        if len(spelling) <= _LONGEST_SPELLING:
            self._by_spelling[spelling] = shape
        return shape
