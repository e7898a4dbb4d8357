"""Known peaks: raises a group's minimum for its scheduled windows, early enough for the nodes to be ready."""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import NodeGroup
from autoscaler.model.health import Problem
from autoscaler.model.lifecycle import SCHEDULED_MIN
from autoscaler.model.plan import Peak
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.decisions import Decisions

BOOT_MARGIN = 1.5
"""The measured boot time is that of the quicker nodes, and the slower ones must be ready in time too."""
UNMEASURED_LEAD_TIME = 300.0
"""Seconds to start early while no boot time has been measured. Few clouds need longer."""


def lead_time(context: PlanningContext, group: str) -> float:
    """How long before a peak the group must be asked for its nodes."""
    if not context.has_seen_a_boot:
        return UNMEASURED_LEAD_TIME
    return BOOT_MARGIN * context.boot_time(group) + context.settings.scan_interval


def follow_peaks(context: PlanningContext, group: NodeGroup, decisions: Decisions) -> tuple[Peak | None, Peak | None]:
    """The highest scheduled minimum that holds now, and the next to come. Reports a change, and wakes for the next."""
    known = decisions.recall(group.id)
    if not (group.lifecycle.scheduled_min or known.scheduled_min):
        return None, None
    begun, coming = [], []
    for peak in _peaks(context, group):
        # Each new node changes the measured boot time. That must not call off a peak for which we have begun to grow.
        if peak.raised_at <= context.now or peak.opens <= known.prepared_until:
            begun.append(replace(peak, raised_at=min(peak.raised_at, context.now)))
        else:
            coming.append(peak)
    current = max(begun, key=lambda peak: (peak.nodes, peak.closes), default=None)
    following = min(coming, key=lambda peak: (peak.raised_at, -peak.nodes), default=None)
    decisions.wake_at(min((peak.closes for peak in begun), default=None))
    decisions.wake_at(following.raised_at if following else None)

    nodes = current.nodes if current else 0
    if nodes != known.scheduled_min:
        change = Event(EventKind.MINIMUM_SCHEDULED, context.now, group.id, before=known.scheduled_min, after=nodes)
        decisions.record(change)
        # Nothing in the cluster has changed, so only this tells scale-down to look at the nodes again.
        decisions.progress = replace(decisions.progress, scan=replace(decisions.progress.scan, revision=-1))
    prepared_until = max((peak.opens for peak in begun if peak.opens > context.now), default=0.0)
    decisions.remember(group.id, scheduled_min=nodes, prepared_until=prepared_until)
    if (most := max((one.nodes for one in group.lifecycle.scheduled_min or ()), default=0)) > group.max:
        message = f"{SCHEDULED_MIN} asks for {most} nodes, but the group's maximum is {group.max}"
        decisions.problems.append(Problem(group.id, message))
    return current, following


def _peaks(context: PlanningContext, group: NodeGroup) -> Iterator[Peak]:
    """The occurrences of each scheduled minimum that have not ended, up to its first that has not opened."""
    lead = lead_time(context, group.id)
    for minimum in group.lifecycle.scheduled_min or ():
        for window in minimum.schedule.windows:
            for opens, closes in window.periods(context.now):
                yield Peak(min(minimum.nodes, group.max), str(minimum.schedule), opens - lead, opens, closes)
                if opens > context.now:
                    break
