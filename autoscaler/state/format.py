"""The stored form of what outlasts a restart. Every later release must read what any release has written."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from autoscaler.model.batch import BatchMemory, Stake
from autoscaler.model.doubt import Doubt
from autoscaler.model.memory import Backoff, GroupMemory, Memory, Replacement
from autoscaler.model.snapshot import Charge
from autoscaler.model.value import Value

KEY = "nodetide-state"
VERSION = 1
LONGEST = 600_000
"""Bytes. A ConfigMap holds 1 MiB, and the status needs some of it."""


class UnreadableState(ValueError):
    pass


class _Versioned(Value, frozen=True):
    version: int


class Stored(_Versioned, frozen=True):
    groups: Mapping[str, GroupMemory] = {}
    replacement: Replacement | None = None
    replace_after: float = 0.0
    replace_backoff: Backoff | None = None
    charges: tuple[Charge, ...] = ()
    gangs: Mapping[str, Mapping[str, Stake]] = {}
    refunds: Mapping[str, Stake] = {}
    doubts: Mapping[str, Doubt] = {}

    @classmethod
    def of(cls, memory: Memory, charges: tuple[Charge, ...]) -> "Stored":
        groups = {name: _without_relearnable(known) for name, known in memory.groups.items()}
        groups = {name: known for name, known in groups.items() if known != _NOTHING}
        batch = memory.batch.gangs, memory.batch.refunds
        return cls(VERSION, groups, memory.replacement, memory.replace_after, memory.replace_backoff, charges, *batch)

    @property
    def memory(self) -> Memory:
        batch = BatchMemory(self.gangs, self.refunds)
        return Memory(self.groups, self.replacement, self.replace_after, self.replace_backoff, batch)


_NOTHING = GroupMemory()


def encode(stored: Stored) -> str:
    """If it is too long, lessons go first and then the clocks of awaited nodes. Nothing else does."""
    text = msgspec.json.encode(stored, order="deterministic")
    cuts: tuple[dict[str, object], ...] = ({"lesson": None}, {"awaited": {}, "given_up": frozenset(), "misses": {}})
    for cut in cuts:
        if len(text) > LONGEST:
            stored = replace(stored, groups={name: replace(known, **cut) for name, known in stored.groups.items()})
            text = msgspec.json.encode(stored, order="deterministic")
    return text.decode()


def decode(text: str) -> Stored:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise UnreadableState(f"it has format {version}, and this release reads format {VERSION}")
        return msgspec.json.decode(text, type=Stored)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UnreadableState(str(error)) from error


def _without_relearnable(known: GroupMemory) -> GroupMemory:
    lesson = known.lesson
    return known if lesson is None or lesson.alone_since or lesson.edited_at else replace(known, lesson=None)
