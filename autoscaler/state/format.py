"""The stored format of the state. Every release must be able to read what any earlier release has written."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import asdict, replace

from autoscaler.model.memory import Backoff, DurableMemory, GroupMemory, Memory
from autoscaler.model.replacement import Replacement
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


class _SingleConsolidation(Value, frozen=True):
    """The keys of the releases that ran one consolidation at a time, with one back-off for all groups."""

    replacement: Replacement | None = None
    replace_backoff: Backoff | None = None


class StoredState(DurableMemory, frozen=True, kw_only=True):
    """Planning's durable memory, plus the eviction records and the unconfirmed resizes."""

    version: int
    eviction_records: tuple[EvictionRecord, ...] = msgspec.field(default=(), name="charges")
    unconfirmed_resizes: Mapping[str, UnconfirmedResize] = msgspec.field(default={}, name="doubts")

    @classmethod
    def of(cls, memory: Memory, eviction_records: tuple[EvictionRecord, ...]) -> "StoredState":
        groups = {name: _without_relearnable(known) for name, known in memory.durable.groups.items()}
        durable = replace(memory.durable, groups={name: known for name, known in groups.items() if known != _NOTHING})
        return cls(**asdict(durable), version=VERSION, eviction_records=eviction_records)

    @property
    def memory(self) -> Memory:
        return Memory(DurableMemory(**{name: getattr(self, name) for name in DurableMemory.__struct_fields__}))


_NOTHING = GroupMemory()
_CUTS: tuple[dict[str, object], ...] = (
    {"learned_template": None},
    {"awaited": {}, "given_up": frozenset(), "misses": {}, "replace_backoff": None, "loads": ()},
)


def encode(stored: StoredState) -> str:
    """The state as JSON. If it is too long, learned templates are dropped, and then the timers of upcoming nodes."""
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
        stored = msgspec.json.decode(text, type=StoredState)
        return _migrated(stored, msgspec.json.decode(text, type=_SingleConsolidation))
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UnreadableState(str(error)) from error


def _migrated(stored: StoredState, old: _SingleConsolidation) -> StoredState:
    if old.replacement:
        stored = replace(stored, replacements=(*stored.replacements, old.replacement))
    if old.replace_backoff:
        groups = {name: replace(known, replace_backoff=old.replace_backoff) for name, known in stored.groups.items()}
        stored = replace(stored, groups=groups)
    return stored


def _without_relearnable(known: GroupMemory) -> GroupMemory:
    """Drop a learned template that the group's live nodes will provide again after a restart."""
    learned = known.learned_template
    if learned is None or learned.alone_since or learned.edited_at:
        return known
    return replace(known, learned_template=None)
