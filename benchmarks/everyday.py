"""Times plans for everyday workloads at two sizes, to show whether the cost grows faster than the input."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor

import click

from api.cli.serve import tune_interpreter
from benchmarks import workloads
from benchmarks.cases import Bench, Size, peak_mib
from benchmarks.clusters import Json
from benchmarks.workloads import Fleet

FULL_SIZE = 1000
"""A case of size 1,000 has 1,000 nodes or tenants, 10,000 pods, or 500 node groups."""


def prepared(fleet: Fleet, objects: Iterable[Json]) -> Bench:
    bench = Bench(Size(nodes=0, groups=0), other=fleet)
    bench.load(objects)
    return bench


def on_nodes(size: int, objects: Callable[[list[str]], Iterable[Json]]) -> Bench:
    fleet = Fleet(size)
    return prepared(fleet, objects(fleet.nodes))


def stuck(size: int) -> Bench:
    return prepared(Fleet(50, groups=50, distinct=True), workloads.stuck_argo_steps(5 * size))


def still_stuck(size: int) -> Bench:
    """The pods have been refused once, and another pod has arrived since."""
    bench = stuck(size)
    bench.loop()
    bench.load(workloads.spark_executors(1))
    return bench


def nothing_changes(size: int) -> Bench:
    bench = stuck(size)
    bench.loop()
    bench.loop()
    return bench


CASES: dict[str, Callable[[int], Bench]] = {
    "twelve_shapes": lambda size: prepared(Fleet(12), workloads.twelve_shapes(10 * size)),
    "spark": lambda size: prepared(Fleet(12), workloads.spark_executors(10 * size)),
    "helm_budgets": lambda size: on_nodes(size, workloads.helm_releases_with_budgets),
    "helm_anti_affinity": lambda size: prepared(Fleet(12), workloads.helm_releases_kept_apart(10 * size)),
    "helm_soft_anti_affinity": lambda size: prepared(Fleet(12), workloads.helm_releases_preferably_apart(10 * size)),
    "helm_zone_spread": lambda size: prepared(Fleet(12), workloads.helm_releases_spread(10 * size)),
    "vpa_pending": lambda size: prepared(Fleet(12), workloads.own_requests([""] * 10 * size, seed=1)),
    "vpa_running": lambda size: on_nodes(size, lambda nodes: workloads.own_requests(nodes * 10, seed=1)),
    "host_ports": lambda size: prepared(Fleet(12), workloads.own_host_ports(10 * size)),
    "tenant_per_node": lambda size: on_nodes(size, workloads.tenants),
    "exclusive_jobs": lambda size: prepared(Fleet(12), workloads.exclusive_jobs(size)),
    "local_volumes": lambda size: on_nodes(size, workloads.local_volumes),
    "distinct_groups": lambda size: prepared(
        Fleet(0, groups=size // 2, most=5, distinct=True), workloads.varied_deployments(20 * size, seed=1)
    ),
    "stuck_first_loop": stuck,
    "stuck_and_a_new_pod": still_stuck,
    "stuck_unchanged": nothing_changes,
}


def measure(name: str, size: int) -> tuple[float, float]:
    """The CPU seconds of one loop, and the peak memory in MiB."""
    scale_up, scale_down, _ = CASES[name](size).loop()
    return scale_up + scale_down, peak_mib()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...]) -> None:
    """Times are CPU seconds of one core. Compare figures only within one run."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    click.echo(f"{'':24}{'a tenth, s':>12}{'full, s':>10}{'ratio':>8}{'peak MiB':>10}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_interpreter, max_tasks_per_child=1) as pool:
        for name in names or CASES:
            (small, _), (large, peak) = pool.map(measure, (name, name), (FULL_SIZE // 10, FULL_SIZE))
            click.echo(f"{name:24}{small:>12.3f}{large:>10.3f}{large / small:>8.1f}{peak:>10.0f}")


if __name__ == "__main__":
    main()
