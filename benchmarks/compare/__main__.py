"""The command: it gives each case a new control plane, and prints the case's figures as a line of JSON."""

import itertools
import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from benchmarks.compare import Figures, bill, burst, demand
from benchmarks.compare.autoscaler import Autoscaler
from tests.rig import CAPI_VERSIONS, USER, Cluster
from tests.rig.control_plane import RigControlPlane
from tests.rig.crds import capi_crds, install_crd
from tests.rig.service import COMMAND

Case = Callable[[Cluster, Autoscaler], Figures]


def all_cases(nodes: int, seed: int) -> dict[str, Case]:
    return {
        "fanout": burst.FANOUT.run,
        "stuck": burst.STUCK.run,
        "large": replace(burst.LARGE, nodes=nodes).run,
        "packing": partial(bill.packing, workloads=demand.mixed_workloads(seed)),
        "trickle": partial(bill.trickle, arrivals=demand.arrival_order(seed)),
        "hour": partial(bill.hour, demand=demand.busy_hour(seed)),
    }


@click.command()
@click.argument("words", nargs=-1, metavar="[CASE]... [-- FLAG...]")
@click.option("--command", default=str(COMMAND), metavar="PATH", help="The autoscaler.  [default: this nodetide]")
@click.option("--nodes", default=burst.LARGE.nodes, type=click.IntRange(100), show_default=True, help="For large.")
@click.option("--seed", default=1, show_default=True, help="Picks the workloads of packing, trickle and hour.")
def main(words: tuple[str, ...], command: str, nodes: int, seed: int) -> None:
    """Measures an autoscaler on a real control plane with simulated machines.

    The cases are fanout, stuck, large, packing, trickle and hour, and all run if none is named. Each FLAG goes to the
    autoscaler, after the case's own.
    """
    cases = all_cases(nodes, seed)
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    flags = words[len(names) :]
    if unknown := [name for name in names if name not in cases]:
        raise click.UsageError(f"there is no case {unknown[0]}: choose from {', '.join(cases)}")
    if (program := shutil.which(command)) is None:
        raise click.BadParameter(f"{command} is not a program that can be run", param_hint="--command")
    for name in names or cases:
        with RigControlPlane([USER]) as plane:
            install_crd(plane.admin, *capi_crds(CAPI_VERSIONS[-1]))
            with Cluster(plane, plane, CAPI_VERSIONS[-1], plane.folder) as cluster:
                figures = cases[name](cluster, Autoscaler(cluster, plane.folder, Path(program).absolute(), flags))
        click.echo(json.dumps({"case": name} | {key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
