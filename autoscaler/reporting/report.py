"""What the loop publishes. It is immutable, so any thread reads it without a lock."""

from collections.abc import Mapping

from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.value import Value

_OBSERVATIONS = (EventKind.LAUNCH_FAILED, EventKind.TIMED_OUT, EventKind.INTERRUPTED, EventKind.MINIMUM_SCHEDULED)


def dry_run_prefix(event: Event) -> str:
    """Marks a decision that a dry run did not carry out. What a dry run only observes has really happened."""
    return "" if event.kind in _OBSERVATIONS else "dry run, not done: "


class LoopRecord(Value, frozen=True):
    number: int
    started_at: float
    duration: float
    phases: Mapping[str, float]
    """Seconds in observe, scale_up, scale_down and act."""
    requests: Mapping[str, int]
    """By API host, the requests sent since the previous loop ended. They include those of background actions."""
    limiter_wait: float
    """Seconds that those requests waited, added up."""
    events: tuple[Event, ...]
    scanned: bool = False
    """Whether the loop searched for unneeded nodes. Most loops do not need to."""


class Report(Value, frozen=True):
    at: float = 0.0
    """When the loop last finished an iteration, with or without planning. Zero before the first."""
    succeeded_at: float = 0.0
    """When the loop last finished an iteration without an exception."""
    leading: bool = False
    leader: str = ""
    """Who holds the Lease."""
    synced: bool = False
    """Every cache that planning needs has been filled."""
    caches: tuple[Freshness, ...] = ()
    problems: tuple[Problem, ...] = ()
    snapshot: Snapshot = Snapshot()
    plan: Plan = Plan()
    """Empty on a standby, and before the caches are filled."""
    memory: Memory = Memory()
    loops: tuple[LoopRecord, ...] = ()
    """The most recent, oldest first."""
    events: tuple[Event, ...] = ()
    """The most recent, oldest first."""
    crashed: str = ""
    """Names a background thread that has died."""
