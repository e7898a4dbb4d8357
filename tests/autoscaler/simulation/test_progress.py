"""Set SIMULATION_SEEDS, such as to 100:900, for a longer search."""

import os
from collections import Counter

from autoscaler.model.events import EventKind
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.simulation.habits import Fault
from tests.autoscaler.simulation.progress import ProgressRun

SECONDS = 600


def test_every_pod_gets_a_node_within_the_provision_time_and_one_back_off_and_is_told_the_truth():
    tally = Counter()
    for seed in range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:10").split(":"))):
        run = ProgressRun(seed)
        run.go(SECONDS)
        assert not run.harm, f"seed {seed}"
        tally += run.tally
    for event in (
        *Fault,
        "long waits",
        EventKind.TIMED_OUT,
        EventKind.CONFLICT,
        EventKind.WITHDREW,
        EventKind.REMOVED,
        ReasonCode.GROWING,
    ):
        assert tally[event] >= 5, event
