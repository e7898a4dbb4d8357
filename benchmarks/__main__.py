"""Runs every case at full size and at a tenth, each in a process of its own, and prints a table."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import click

from api.cli.serve import tune_interpreter
from benchmarks.cases import CASES, Size, scale_up, scale_up_with_topology

_DIMENSIONS = ("nodes", "groups", "pending", "shapes")


@click.command()
@click.option("--seed", default=1, help="Which clusters are generated.")
@click.argument("names", nargs=-1, type=click.Choice([case.__name__ for case in CASES]))
def main(seed: int, names: tuple[str, ...]) -> None:
    """Times are CPU seconds of one core. Compare figures only within one run."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    tenth, full = Size(500, 30, 50, 3000, 30, 150, seed), Size(seed=seed)
    click.echo(f"{'':56}{'500 nodes':>12}{'5,000 nodes':>13}{'ratio':>8}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_interpreter, max_tasks_per_child=1) as pool:
        for case in (case for case in CASES if case.__name__ in names or not names):
            small, large = pool.map(case, (tenth, full))
            for measure, figure in large.items():
                ratio = f"{figure / small[measure]:.1f}" if small[measure] else ""
                click.echo(f"{case.__name__:24}{measure:32}{_short(small[measure]):>12}{_short(figure):>13}{ratio:>8}")
        if not names:
            click.echo("\nThe same scale-up plans, with a tenth of one thing only:")
            for case in (scale_up, scale_up_with_topology):
                sizes = [replace(full, **{name: getattr(tenth, name)}) for name in _DIMENSIONS]
                *smaller, whole = (found["plan, s"] for found in pool.map(case, (*sizes, full)))
                for name, took in zip(_DIMENSIONS, smaller, strict=True):
                    click.echo(f"{case.__name__:24}{name:32}{_short(took):>12}{_short(whole):>13}{whole / took:>8.1f}")


def _short(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


if __name__ == "__main__":
    main()
