"""Weekly time windows, such as `Mon-Fri 08:00-18:00 Europe/Berlin`. Times are arguments, in Unix seconds.

A window opens the first time that its zone's clock reaches the start, and closes the first time that it reaches the
end. So when daylight saving time skips a time of day, the jump counts as that time, and a repeated time counts once.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from autoscaler.model.value import Value

MAX_WINDOWS = 32
MAX_LENGTH = 2048

_EXAMPLE = "Mon-Fri 08:00-18:00 Europe/Berlin"
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EVERY_DAY = tuple(range(7))
_MINUTES_IN_DAY = 24 * 60
_DAYS_AHEAD = 16
"""Two weeks and more, because daylight saving time can skip the whole of one week's window."""
_SEPARATOR = re.compile(r";|\s\+\s")
_WINDOW = re.compile(
    r"(?:(?P<days>[A-Za-z,-]+) )?(?P<start>[0-9]{1,2}:[0-9]{2})-(?P<end>[0-9]{1,2}:[0-9]{2})"
    r"(?: (?P<zone>[A-Za-z][A-Za-z0-9/_+-]{0,63}))?"
)


class Window(Value, frozen=True):
    days: tuple[int, ...]
    """The days on which the window opens. Monday is 0."""
    start: int
    """Minutes after midnight."""
    end: int
    """Minutes after midnight. If it is not after `start`, the window closes on the next day."""
    zone: str = "UTC"

    def __post_init__(self) -> None:
        """Validates here, because windows are also read from snapshot files, which users edit."""
        _zone(self.zone)
        if not (0 <= self.start < _MINUTES_IN_DAY and 0 <= self.end <= _MINUTES_IN_DAY):
            raise ValueError("a window starts from 00:00 to 23:59, and ends from 00:00 to 24:00")

    def periods(self, now: float) -> Iterator[tuple[float, float]]:
        """When the window opens and closes, for each time in the coming two weeks that has not ended by `now`."""
        today = datetime.fromtimestamp(now, _zone(self.zone)).date()
        return (period for period in _periods_around(self, today) if period[1] > now)


class Schedule(Value, frozen=True):
    """Open while any of its windows is open. Without windows it is never open."""

    windows: tuple[Window, ...] = ()
    text: str = ""
    """The schedule as the operator wrote it."""

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Parses windows that are joined by `;` or ` + `. Raises ValueError."""
        parts = split_windows(text)
        return cls(parse_windows(parts), "; ".join(parts))

    def next_period(self, now: float) -> tuple[float, float]:
        """When the current or next open period begins and ends. Windows that touch count as one period.

        Both times are infinite if the schedule never opens. A period that is open already begins at `now`.
        """
        opens = closes = math.inf
        for start, end in sorted(period for window in self.windows for period in window.periods(now)):
            if opens == math.inf:
                opens, closes = max(start, now), end
            elif start <= closes:
                closes = max(closes, end)
        return opens, closes

    def is_open(self, now: float) -> bool:
        return self.opens_at(now) <= now

    def opens_at(self, now: float) -> float:
        """`now` if the schedule is open, or else when it opens next. Infinite if it never does."""
        return self.next_period(now)[0]

    def __str__(self) -> str:
        return self.text


def split_windows(text: str) -> list[str]:
    """The text of each window in a list, with its spaces tidied. Raises ValueError."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH} characters")
    parts = [" ".join(part.split()) for part in _SEPARATOR.split(text) if part.strip()]
    if not 1 <= len(parts) <= MAX_WINDOWS:
        raise ValueError(f"it needs 1 to {MAX_WINDOWS} time windows, such as {_EXAMPLE}")
    return parts


def parse_windows(parts: list[str]) -> tuple[Window, ...]:
    """Without days a window opens every day, and without a time zone it is in UTC. Raises ValueError."""
    windows, names_zone = [], set[bool]()
    for part in parts:
        if not (found := _WINDOW.fullmatch(part)):
            raise ValueError(f"{part[:80]!r} is not a time window such as {_EXAMPLE}")
        start, end = _minutes(found["start"]), _minutes(found["end"])
        if start == end:
            raise ValueError(f"{part[:80]!r} starts when it ends; a whole day is 00:00-24:00")
        windows.append(Window(_days(found["days"]), start, end, found["zone"] or "UTC"))
        names_zone.add(bool(found["zone"]))
    # A single zone at the end of a list is probably meant for all windows, so UTC would be a wrong guess.
    if len(names_zone) > 1:
        raise ValueError("only some of the windows name a time zone; name one in each")
    return tuple(windows)


def _minutes(text: str) -> int:
    hours, minutes = map(int, text.split(":"))
    if minutes > 59 or hours * 60 + minutes > _MINUTES_IN_DAY:
        raise ValueError(f"{text} is not a time of day")
    return hours * 60 + minutes


def _days(text: str | None) -> tuple[int, ...]:
    """Parses days such as `Mon,Wed-Fri`. A range may wrap around the end of the week, as in `Fri-Mon`."""
    if text is None:
        return _EVERY_DAY
    days: set[int] = set()
    for span in text.split(","):
        names = span.title().split("-")
        if len(names) > 2 or not set(names) <= set(_DAYS):
            raise ValueError(f"{span[:80]!r} is not one of {', '.join(_DAYS)}, or a range of them")
        first, last = _DAYS.index(names[0]), _DAYS.index(names[-1])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(sorted(days))


@cache
def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f"{name[:80]!r} is not a time zone such as Europe/Berlin or UTC") from error


@lru_cache(maxsize=4096)
def _periods_around(window: Window, today: date) -> tuple[tuple[float, float], ...]:
    zone = _zone(window.zone)
    end = window.end if window.end > window.start else window.end + _MINUTES_IN_DAY
    days = (today + timedelta(days=offset) for offset in range(-1, _DAYS_AHEAD))
    periods = (
        (_first_reached(day, window.start, zone), _first_reached(day, end, zone))
        for day in days
        if day.weekday() in window.days
    )
    return tuple((opens, closes) for opens, closes in periods if opens < closes)


def _first_reached(day: date, minutes: int, zone: ZoneInfo) -> float:
    """The first moment at which the zone's clock shows this time or a later one."""
    wanted = datetime.combine(day, time(), zone) + timedelta(minutes=minutes)
    by_old_offset, by_new_offset = int(wanted.timestamp()), int(wanted.replace(fold=1).timestamp())
    if by_old_offset <= by_new_offset:
        return float(by_old_offset)
    # The clock skips this time, and its jump lies between the two readings.
    moments = range(by_new_offset, by_old_offset + 1)
    return float(moments[bisect_left(moments, wanted, key=lambda moment: datetime.fromtimestamp(moment, zone))])
