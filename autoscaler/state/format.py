"""The stored form of what outlasts a restart. Every later release must read what any release has written."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import asdict, replace

from autoscaler.model.memory import DurableMemory, GroupMemory, Memory
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.model.value import Value

KEY = "nodetide-state"
VERSION = 1
LONGEST = 600_000
"""Bytes. A ConfigMap holds 1 MiB, and the status needs some of it."""


class UnreadableState(ValueError):
    pass


class _Versioned(Value, frozen=True):
    version: int


class StoredState(DurableMemory, frozen=True, kw_only=True):
    """Planning's durable memory, and what the actions have to remember."""

    version: int
    charges: tuple[EvictionRecord, ...] = ()
    doubts: Mapping[str, UnconfirmedResize] = {}

    @classmethod
    def of(cls, memory: Memory, charges: tuple[EvictionRecord, ...]) -> "StoredState":
        groups = {name: _without_relearnable(known) for name, known in memory.durable.groups.items()}
        durable = replace(memory.durable, groups={name: known for name, known in groups.items() if known != _NOTHING})
        return cls(**asdict(durable), version=VERSION, charges=charges)

    @property
    def memory(self) -> Memory:
        return Memory(DurableMemory(**{name: getattr(self, name) for name in DurableMemory.__struct_fields__}))


_NOTHING = GroupMemory()
_CUTS: tuple[dict[str, object], ...] = (
    {"learned_template": None},
    {"awaited": {}, "given_up": frozenset(), "misses": {}},
)


def encode(stored: StoredState) -> str:
    """If it is too long, lessons go first and then the clocks of awaited nodes. Nothing else does."""
    text = msgspec.json.encode(stored, order="deterministic")
    for cut in _CUTS:
        if len(text) > LONGEST:
            stored = replace(stored, groups={name: replace(known, **cut) for name, known in stored.groups.items()})
            text = msgspec.json.encode(stored, order="deterministic")
    return text.decode()


def decode(text: str) -> StoredState:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise UnreadableState(f"it has format {version}, and this release reads format {VERSION}")
        return msgspec.json.decode(text, type=StoredState)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UnreadableState(str(error)) from error


def _without_relearnable(known: GroupMemory) -> GroupMemory:
    learned_template = known.learned_template
    return (
        known
        if learned_template is None or learned_template.alone_since or learned_template.edited_at
        else replace(known, learned_template=None)
    )
