"""Tells from scaling activities whether the instances that a group lacks have failed to launch.

AWS keeps six weeks of activities and ties none of them to a request. So a failure counts only if it ended after the
present shortfall began, or after we first saw the group. All times are AWS's own, and our clock plays no part.
"""

import re
import threading
from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from autoscaler.model.groups import Failure

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import ActivityTypeDef

_FAILED = ("Failed", "Cancelled")
_LAUNCH = re.compile(r"Launching a new EC2 instance(?! into warm pool)[^:.]*(?:: (i-[0-9a-f]+))?")
# An activity has only a message. Messages are mapped to a few codes, because the code becomes a metric's label.
_CODES = {
    "QuotaExceeded": re.compile(r"(limit|count) ?exceeded|(vCPU|instance) limit|quota|already running", re.I),
    "InsufficientInstanceCapacity": re.compile(r"sufficient.*capacity|unfulfillable|no spot capacity", re.I),
}


@dataclass
class _Shortfall:
    desired: int
    seen_at: datetime
    since: datetime
    failure: Failure | None = None


class LaunchFailures:
    """Tracks each group's latest launch failure. Thread-safe, since both listings and writes use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: dict[str, _Shortfall] = {}

    def observe(self, group: str, desired: int, present: int, at: datetime) -> None:
        """Records a group's size. Call it whenever the group is read, with the date of AWS's reply as `at`."""
        with self._lock:
            known = self._groups.get(group)
            if known and at < known.seen_at:
                return
            if not known or present >= desired:
                self._groups[group] = _Shortfall(desired, at, since=at)
            elif desired > known.desired:
                self._groups[group] = _Shortfall(desired, at, since=known.seen_at)
            else:
                known.desired, known.seen_at = desired, at

    def keep_only(self, groups: Set[str]) -> None:
        with self._lock:
            self._groups = {name: known for name, known in self._groups.items() if name in groups}

    def since(self, group: str) -> datetime:
        """When the group's present shortfall began. Activities that ended earlier say nothing about it."""
        with self._lock:
            return self._groups[group].since

    def record_activities(self, group: str, activities: Iterable["ActivityTypeDef"]) -> None:
        with self._lock:
            known = self._groups[group]
            launches = [one for one in activities if _LAUNCH.match(one.get("Description", ""))]
            failed = [one for one in launches if one["StatusCode"] in _FAILED and ended_at(one) >= known.since]
            if not failed:
                return
            last = max(failed, key=ended_at)
            # After a failure AWS tries other zones and types. If a later launch works, the rest may still come.
            recovering = any(one["StatusCode"] not in _FAILED and one["StartTime"] > ended_at(last) for one in launches)
            known.failure = None if recovering else _failure(last)

    def failure(self, group: str) -> Failure | None:
        with self._lock:
            return self._groups[group].failure


def ended_at(activity: "ActivityTypeDef") -> datetime:
    """When an activity ended. AWS rounds only end times down, so a quick failure can seem to end before it began."""
    return max(activity.get("EndTime", activity["StartTime"]), activity["StartTime"])


def finished(activity: "ActivityTypeDef") -> bool:
    return activity["StatusCode"] in ("Successful", *_FAILED)


def launching_instances(activities: Iterable["ActivityTypeDef"]) -> Set[str]:
    """The ids of the instances that are being launched."""
    launches = (_LAUNCH.match(one.get("Description", "")) for one in activities if not finished(one))
    return {launch[1] for launch in launches if launch and launch[1]}


def _failure(activity: "ActivityTypeDef") -> Failure:
    message = activity.get("StatusMessage") or activity["Description"]
    code = next((code for code, pattern in _CODES.items() if pattern.search(message)), None)
    return Failure(code or f"Launch{activity['StatusCode']}", message)
