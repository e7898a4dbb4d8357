"""Times plans for everyday workloads at two sizes, to show whether the cost grows faster than the input."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from api.cli.serve import tune_interpreter
from benchmarks import what_if, workloads
from benchmarks.cases import Bench, Size, peak_mib
from benchmarks.clusters import Json
from benchmarks.workloads import Fleet

FULL_SIZE = 1000
"""A case of size 1,000 has 1,000 nodes or tenants, 10,000 pods, or 500 node groups."""

Cluster = tuple[Fleet, Iterable[Json]]


def pending(objects: Iterable[Json]) -> Cluster:
    return Fleet(12), objects


def on_nodes(size: int, objects: Callable[[list[str]], Iterable[Json]]) -> Cluster:
    fleet = Fleet(size)
    return fleet, objects(fleet.nodes)


CLUSTERS: dict[str, Callable[[int], Cluster]] = {
    "twelve_shapes": lambda size: pending(workloads.twelve_shapes(10 * size)),
    "spark": lambda size: pending(workloads.spark_executors(10 * size)),
    "helm_budgets": lambda size: on_nodes(size, workloads.helm_releases_with_budgets),
    "helm_anti_affinity": lambda size: pending(workloads.helm_releases_kept_apart(10 * size)),
    "helm_soft_anti_affinity": lambda size: pending(workloads.helm_releases_preferably_apart(10 * size)),
    "helm_zone_spread": lambda size: pending(workloads.helm_releases_spread(10 * size)),
    "vpa_pending": lambda size: pending(workloads.own_requests([""] * 10 * size, seed=1)),
    "vpa_running": lambda size: on_nodes(size, lambda nodes: workloads.own_requests(nodes * 10, seed=1)),
    "host_ports": lambda size: pending(workloads.own_host_ports(10 * size)),
    "tenant_per_node": lambda size: on_nodes(size, workloads.tenants),
    "exclusive_jobs": lambda size: pending(workloads.exclusive_jobs(size)),
    "local_volumes": lambda size: on_nodes(size, workloads.local_volumes),
    "mixed": lambda size: pending(workloads.a_bit_of_everything(10 * size)),
    "distinct_groups": lambda size: (
        Fleet(0, groups=size // 2, most=5, distinct=True),
        workloads.varied_deployments(20 * size, seed=1),
    ),
    "stuck": lambda size: (Fleet(50, groups=50, distinct=True), workloads.stuck_argo_steps(5 * size)),
}


def prepared(name: str, size: int) -> Bench:
    fleet, objects = CLUSTERS[name](size)
    bench = Bench(Size(nodes=0, groups=0), other=fleet)
    bench.load(objects)
    return bench


def first_loop(name: str, size: int) -> tuple[float, float]:
    """The CPU seconds of the loop that first sees the workload, and the peak memory in MiB."""
    return sum(prepared(name, size).loop()[:2]), peak_mib()


def later_loops_with_stuck_pods(size: int) -> dict[str, float]:
    bench = prepared("stuck", size)
    bench.loop()
    bench.loop()
    unchanged = sum(bench.loop()[:2])
    bench.load(workloads.spark_executors(1))
    return {"nothing changed": unchanged, "to serve a new pod": bench.loop()[0]}


def write_snapshot(name: str, size: int, path: Path) -> None:
    fleet, objects = CLUSTERS[name](size)
    path.write_bytes(what_if.snapshot_of([*fleet.objects(), *objects], fleet.groups()))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CLUSTERS)))
def main(names: tuple[str, ...]) -> None:
    """Times are CPU seconds of one core. Compare figures only within one run.

    The first columns are for one loop. The last is for the whole `nodetide plan` command, at full size.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sizes = FULL_SIZE // 10, FULL_SIZE
    click.echo(f"{'':28}{'a tenth, s':>12}{'full, s':>10}{'ratio':>8}{'peak MiB':>10}{'plan, s':>10}")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_interpreter, max_tasks_per_child=1) as pool,
        tempfile.TemporaryDirectory() as folder,
    ):
        snapshot = Path(folder) / "snapshot.json"
        for name in names or CLUSTERS:
            (small, _), (large, peak) = pool.map(first_loop, (name, name), sizes)
            pool.submit(write_snapshot, name, FULL_SIZE, snapshot).result()
            command = what_if.run_plan(snapshot).cpu_seconds
            click.echo(f"{name:28}{small:>12.3f}{large:>10.3f}{large / small:>8.1f}{peak:>10.0f}{command:>10.2f}")
        if "stuck" in names or not names:
            few, many = pool.map(later_loops_with_stuck_pods, sizes)
            for loop, took in many.items():
                click.echo(f"  {loop:26}{few[loop]:>12.3f}{took:>10.3f}{took / few[loop]:>8.1f}")


if __name__ == "__main__":
    main()
