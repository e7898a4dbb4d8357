"""Set SIMULATION_SEEDS, such as to 100:900, for a longer search.

Machines boot in seconds here. So in about one seed of 250, a Machine that comes for a cancelled replica joins before it
is marked and before its MachineSet acts. "Removing a Machine" in docs/reference/clusterapi.md describes that race.
"""

import os
from collections import Counter

from autoscaler.model.events import EventKind
from tests.autoscaler.simulation.run import Run

STEPS = 2000


def test_no_interleaving_of_faults_writers_and_restarts_does_harm():
    tally = Counter()
    for seed in range(*map(int, os.environ.get("SIMULATION_SEEDS", "0:16").split(":"))):
        run = Run(seed)
        run.go(STEPS)
        run.calm_down()
        assert not run.harm, f"seed {seed}"
        tally += run.tally
    assert tally["steps"] >= 10_000
    for event in (
        "removed",
        "evictions",
        "intruders",
        "kills",
        "late",
        "answer lost",
        EventKind.CONFLICT,
        EventKind.RELEASED,
    ):
        assert tally[event] >= 30, event
