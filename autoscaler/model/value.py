"""The base of the model's types."""

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An immutable record. Values never form cycles, so the garbage collector need not walk them."""
