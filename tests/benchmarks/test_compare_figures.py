"""The arithmetic and the arguments of `python -m benchmarks.compare`, which need no cluster."""

from collections import Counter

import pytest
from click.testing import CliRunner

from benchmarks.compare.__main__ import main
from benchmarks.compare.demand import Demand, Step, Workload, arrival_order, busy_hour, floor, mixed_workloads
from benchmarks.compare.gauge import Gauge

WEB = Workload("web", millicores=500, mebibytes=2048)
REPORT = Workload("report", millicores=2000, mebibytes=0)


def test_the_floor_is_the_price_of_the_requests():
    assert floor({WEB: 4, REPORT: 1}) == pytest.approx(4 * (0.5 + 2 * 0.134) + 2)


@pytest.mark.parametrize(("span", "mean"), [((0, 10), 0), ((10, 20), 4), ((15, 25), 7), ((0, 40), 5), ((50, 60), 6)])
def test_a_gauge_weighs_each_value_by_how_long_it_held(span, mean):
    cost = Gauge()
    cost.set("small", 4, at=10)
    cost.set("large", 6, at=20)
    cost.set("large", 6, at=25)
    cost.set("small", 0, at=30)
    assert (cost.value, cost.mean(*span)) == (6, mean)


def test_the_mean_of_demand_counts_jobs_and_leaves_out_the_warm_up():
    steps = [Step({WEB: 100}, {}), Step({WEB: 2}, {REPORT: 4}), Step({WEB: 2}, {})]
    assert Demand(steps, step_seconds=5, warm_up_steps=1).mean(lambda pods: sum(pods.values())) == 4


def test_trickle_has_the_pods_of_packing():
    assert Counter(arrival_order(3)) == mixed_workloads(3) != mixed_workloads(4)


def test_an_hour_rises_and_falls_with_two_rollouts_and_eight_jobs_that_end():
    steps = busy_hour(1).steps
    first, middle, last = (sum(steps[index].deployments.values()) for index in (0, 60, -1))
    assert middle > 3 * max(first, last)
    assert sum(len(step.rollouts) for step in steps) == 2
    assert (len({job for step in steps for job in step.jobs}), steps[-1].jobs) == (8, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["fanuot"], "there is no case fanuot"), (["--command=/nowhere"], "/nowhere is not a program")],
)
def test_a_mistake_is_named_before_any_case_runs(arguments, message):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, message in result.output) == (2, True)
