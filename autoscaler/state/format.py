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


class StoredState(DurableMemory, frozen=True, kw_only=True):
    """Planning's durable memory, plus the eviction records and the unconfirmed resizes."""

    version: int
    eviction_records: tuple[EvictionRecord, ...] = msgspec.field(default=(), name="charges")
    unconfirmed_resizes: Mapping[str, UnconfirmedResize] = msgspec.field(default={}, name="doubts")
    # Earlier releases ran one consolidation at a time, with one back-off for all groups. These are read, never written.
    replacement: Replacement | None = None
    replace_backoff: Backoff | None = None

    @classmethod
    def of(cls, memory: Memory, eviction_records: tuple[EvictionRecord, ...]) -> "StoredState":
        groups = {name: _without_relearnable(known) for name, known in memory.durable.groups.items()}
        durable = replace(memory.durable, groups={name: known for name, known in groups.items() if known != _NOTHING})
        return cls(**asdict(durable), version=VERSION, eviction_records=eviction_records)

    @property
    def memory(self) -> Memory:
        durable = DurableMemory(**{name: getattr(self, name) for name in DurableMemory.__struct_fields__})
        if self.replacement:
            durable = replace(durable, replacements=(*self.replacements, self.replacement))
        if self.replace_backoff:
            groups = {name: replace(known, replace_backoff=self.replace_backoff) for name, known in self.groups.items()}
            durable = replace(durable, groups=groups)
        return Memory(durable)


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
        return msgspec.json.decode(text, type=StoredState)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UnreadableState(str(error)) from error


def _without_relearnable(known: GroupMemory) -> GroupMemory:
    """Drop a learned template that the group's live nodes will provide again after a restart."""
    learned = known.learned_template
    if learned is None or learned.alone_since or learned.edited_at:
        return known
    return replace(known, learned_template=None)
