"""The cases of `python -m benchmarks.compare`, at a tiny size."""

from dataclasses import replace

import click
import pytest

from benchmarks.compare import bill, burst
from benchmarks.compare.autoscaler import Autoscaler
from benchmarks.compare.demand import Demand, Step, Workload
from tests.rig.service import COMMAND

# The cheapest machine, of 4 cores and 8 GiB, has room for exactly four.
WEB = Workload("web", millicores=1000, mebibytes=2048)
JOB = Workload("job", millicores=3500, mebibytes=1024)


@pytest.fixture
def autoscaler(cluster, tmp_path):
    return Autoscaler(cluster, tmp_path, COMMAND, ["--scale-up-ahead=false"])


def test_a_burst_counts_the_nodes_that_it_needed(cluster, autoscaler):
    tiny = replace(burst.STUCK, groups=3, nodes=4, growing_groups=2, stuck_pods=3, settle_seconds=0, idle_seconds=0.1)
    figures = tiny.run(cluster, autoscaler)
    assert (figures["nodes_added"], len(cluster.nodes()), len(cluster.running())) == (4, 8, 12)
    assert all(figures[name] > 0 for name in ("last_pod_marked_seconds", "last_group_raised_seconds", "peak_mib"))


def test_the_bill_is_the_price_of_the_machines_over_that_of_the_requests(cluster, autoscaler):
    figures = bill.packing(cluster, autoscaler, {WEB: 3}, settle_seconds=0)
    assert (figures["nodes"], figures["evictions"]) == (1, 0)
    assert figures["cost_over_floor"] == pytest.approx(4 / 3)
    assert figures["slowest_boot_seconds"] > 0


def test_an_hour_scales_and_rolls_out_its_services_and_ends_its_jobs(cluster, autoscaler):
    steps = [Step({WEB: 1}, {JOB: 2}), Step({WEB: 3}, {JOB: 2}), Step({WEB: 3}, {}, rollouts=(WEB,))]
    figures = bill.hour(cluster, autoscaler, Demand(steps, step_seconds=0.5, warm_up_steps=0), boot_seconds=600)
    web = cluster.admin.get("Deployment", "web")["spec"]
    assert (web["replicas"], len(web["template"]["metadata"]["annotations"]), cluster.pods("job")) == (3, 1, [])
    assert figures["pending_percent"] > 0


def test_an_autoscaler_that_ends_is_reported_with_its_last_words(cluster, tmp_path):
    with pytest.raises(click.ClickException, match=r"(?s)ended with status 2.*no-such-flag"):
        Autoscaler(cluster, tmp_path, COMMAND, ["--no-such-flag"]).start()
