"""Paces a group's writes while they keep conflicting, so that they neither spin the loop nor keep pods waiting."""

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure, NodeGroup
from autoscaler.model.memory import Conflicts

SHORT_PAUSE = 1.0
PERSISTENT_AFTER = 20.0
"""Seconds of nothing but conflicts, after which they are shown as a problem and pods go to other groups."""
LONG_PAUSE = 30.0
FORGOTTEN_AFTER = 60.0
"""Seconds without another conflict after which conflicts are forgotten, counted from when a retry was allowed."""
WATCHED_FOR = 60.0
"""Seconds within which it counts as a conflict if someone else, such as a GitOps tool, undoes our scale-up."""
_SET_BACK = Failure("conflict", "someone else has set its target back")


def after_conflict(before: Conflicts | None, event: Event) -> Conflicts:
    """Records a conflict. The first is routine and is retried at once. Later ones wait."""
    message = event.failure.message[:500] if event.failure else ""
    if not (before := unless_forgotten(before, event.at)):
        return Conflicts(event.at, event.at, message)
    persistent = event.at - before.since >= PERSISTENT_AFTER
    return Conflicts(before.since, event.at + (LONG_PAUSE if persistent else SHORT_PAUSE), message, persistent)


def after_raise(before: Conflicts | None) -> Conflicts | None:
    """A successful scale-up clears the conflicts, unless the last one also succeeded and was then set back."""
    return before if before and before.message == _SET_BACK.message else None


def set_back(group: NodeGroup, raised_to: int, now: float) -> Event:
    return Event(EventKind.CONFLICT, now, group.id, before=group.target, after=raised_to, failure=_SET_BACK)


def unless_forgotten(conflicts: Conflicts | None, now: float) -> Conflicts | None:
    return conflicts if conflicts and now < conflicts.retry_at + FORGOTTEN_AFTER else None
