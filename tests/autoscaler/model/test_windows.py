import math
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.lifecycle import (
    DISRUPTION_WINDOW,
    MAX_DISRUPTED_NODES,
    MAX_NODE_AGE,
    SCHEDULED_MIN,
    Lifecycle,
    read_lifecycle,
)
from autoscaler.model.windows import Schedule


def utc(text):
    return datetime.fromisoformat(text + "Z").timestamp()


@pytest.mark.parametrize(
    ("text", "now", "opens", "closes"),
    [
        ("Mon-Fri 08:00-18:00 Europe/Berlin", "2026-01-03 12:00", "2026-01-05 07:00", "2026-01-05 17:00"),
        ("Mon-Fri 08:00-18:00 Europe/Berlin", "2026-07-01 16:00", "2026-07-02 06:00", "2026-07-02 16:00"),
        # A window across midnight belongs to the day on which it opens.
        ("Fri 22:00-06:00", "2026-01-03 05:00", "2026-01-03 05:00", "2026-01-03 06:00"),
        ("Fri 22:00-06:00", "2026-01-02 05:00", "2026-01-02 22:00", "2026-01-03 06:00"),
        ("sat-mon 00:00-24:00 UTC", "2026-01-01 00:00", "2026-01-03 00:00", "2026-01-06 00:00"),
        ("Mon,Thu 9:00-10:00 + 10:00-11:00", "2026-01-01 00:00", "2026-01-01 09:00", "2026-01-01 11:00"),
        ("Tue 01:00-02:00 Etc/GMT+5; Mon 01:00-02:00 UTC", "2026-01-05 03:00", "2026-01-06 06:00", "2026-01-06 07:00"),
        # Berlin's clocks skip 02:00 to 03:00 on 29 March 2026, and repeat that hour on 25 October.
        ("Sat 22:00-06:00 Europe/Berlin", "2026-03-28 00:00", "2026-03-28 21:00", "2026-03-29 04:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2026-10-24 00:00", "2026-10-24 20:00", "2026-10-25 05:00"),
        ("Sun 02:30-03:15 Europe/Berlin", "2026-03-28 00:00", "2026-03-29 01:00", "2026-03-29 01:15"),
        ("Sun 02:10-02:50 Europe/Berlin", "2026-03-22 12:00", "2026-04-05 00:10", "2026-04-05 00:50"),
        ("Sun 02:30-04:00 Europe/Berlin", "2026-10-24 00:00", "2026-10-25 00:30", "2026-10-25 03:00"),
    ],
)
def test_the_next_period(text, now, opens, closes):
    assert Schedule.parse(text).next_period(utc(now)) == (utc(opens), utc(closes))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_a_window_is_open_exactly_while_the_wall_clock_is_inside_it(zone):
    rng = random.Random(zone)
    for _ in range(100):
        start, end = rng.sample(range(0, 1440, 15), 2)
        schedule = Schedule.parse(f"Fri-Sun {start // 60}:{start % 60:02}-{end // 60}:{end % 60:02} {zone}")
        change = utc(rng.choice(["2026-03-29", "2026-04-05", "2026-09-06", "2026-10-04", "2026-10-25"]) + " 00:00")
        for now in (change + rng.randrange(-2 * 86400, 2 * 86400, 300) for _ in range(30)):
            local = datetime.fromtimestamp(now, ZoneInfo(zone))
            minute, today, yesterday = (
                local.hour * 60 + local.minute,
                local.weekday() >= 4,
                local.weekday() in (5, 6, 0),
            )
            if start < end:
                inside = today and start <= minute < end
            else:
                inside = (today and minute >= start) or (yesterday and minute < end)
            assert local.fold or schedule.is_open(now) == inside, (schedule, local)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (";", "needs 1 to 32"),
        ("08:00-09:00;" * 33, "needs 1 to 32"),
        ("x" * 3000, "longer than"),
        ("Mon-Fri 8-18", "not a time window"),
        ("Mon-Fry 08:00-18:00", "'Mon-Fry' is not one of"),
        ("08:00-25:00", "25:00 is not a time of day"),
        ("24:00-01:00", "starts from 00:00 to 23:59"),
        ("08:00-08:00", "a whole day is"),
        ("08:00-18:00 Europe/Berln", "not a time zone"),
        ("08:00-18:00 Europe", "not a time zone"),
        ("08:00-18:00 ../../etc/passwd", "not a time window"),
        ("Mon 08:00-18:00; Tue 08:00-12:00 Europe/Berlin", "name one in each"),
    ],
)
def test_a_bad_window_names_its_fault(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        Schedule.parse(text)


def test_a_groups_lifecycle_is_read_and_survives_a_snapshot():
    lifecycle, mistakes = read_lifecycle(
        {
            MAX_NODE_AGE: "720h",
            MAX_DISRUPTED_NODES: "10%",
            DISRUPTION_WINDOW: "Sat 01:00-05:00 Asia/Tokyo",
            SCHEDULED_MIN: "5 Mon 08:00-18:00 + Tue 08:00-12:00; 2 10:00-11:00",
        }
    )
    assert (lifecycle.max_node_age, lifecycle.max_disrupted_nodes, mistakes) == (2592000, EvictionLimit(10, True), {})
    assert [one.nodes for one in lifecycle.scheduled_min] == [5, 5, 2]
    assert msgspec.json.decode(msgspec.json.encode(lifecycle), type=Lifecycle) == lifecycle


def test_bad_lifecycle_values_are_reported_and_disrupt_nothing():
    keys = (MAX_NODE_AGE, MAX_DISRUPTED_NODES, DISRUPTION_WINDOW, SCHEDULED_MIN)
    lifecycle, mistakes = read_lifecycle(dict.fromkeys(keys, "soon"))
    assert tuple(mistakes) == keys
    assert (lifecycle.max_node_age, lifecycle.max_disrupted_nodes.of(100), lifecycle.scheduled_min) == (0, 0, None)
    assert lifecycle.disruption_window.opens_at(utc("2026-01-01 00:00")) == math.inf
