"""A workload grows and shrinks while everything between the service and its cluster goes wrong. See docs/faults.md."""

import os
import time

import pytest

from tests.cluster.faults.scenario import Length, Run

SHORT = Length(cycles=1, longest_mishap=2, calm=3, kills=1, waits_out=False)
LONG = Length(cycles=2, longest_mishap=7, calm=30, kills=3, waits_out=True)
FIRST_SEED, RUNS = int(os.environ.get("FAULT_FIRST_SEED", 1)), int(os.environ.get("FAULT_RUNS", 0))


def play(run, record_property):
    run.play()
    figures = {
        "seconds": round(time.monotonic() - run.began),
        "cycles": run.cycles,
        "requests": len(run.proxy.passages),
        "nodes removed": sum(len(group.victims) for group in run.workload.groups),
        "pods evicted": run.evicted,
    }
    for name, value in (figures | run.proxy.met).items():
        record_property(name, value)


def test_a_short_run_through_every_fault_does_no_harm(private_cluster, tmp_path, record_property):
    play(Run(private_cluster(), tmp_path, 0, SHORT), record_property)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + RUNS))
def test_a_long_run_through_every_fault_does_no_harm(cluster, tmp_path, seed, record_property):
    play(Run(cluster, tmp_path, seed, LONG), record_property)
