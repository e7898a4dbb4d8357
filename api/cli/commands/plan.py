"""`nodetide plan`: the production planner, run on files."""

import gc
from dataclasses import replace

import click
import msgspec

from api.cli import text
from api.cli.flags import ServiceCommand
from api.cli.service_client import output_option
from api.cli.whatif_options import UNREADY_SHARE, boot_time_option, reading_files, scope_of
from autoscaler.settings import Settings


@click.command(cls=ServiceCommand)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--until-settled", is_flag=True, help="Simulate loops until nothing changes, and show the saving.")
@boot_time_option
@output_option
def command(settings: Settings, files: tuple[str, ...], until_settled: bool, boot_time: float, output: str) -> None:
    """Show what would be added and removed, from files alone.

    A FILE is a snapshot, the YAML or JSON of kubectl get, manifests, a stub file, or - for standard input. A manifest
    of a workload that runs already stands for the difference.

    \b
    nodetide plan examples/stub.yaml examples/shop.yaml
    helm template ./chart | nodetide plan cluster.json - --max-nodes-total=50
    """
    # The parsed objects have no cycles and live until exit.
    gc.set_threshold(1_000_000)
    with reading_files():
        from api.whatif.planner_input import read_planner_input

        given = read_planner_input(files, settings, scope_of(settings))
    if settings.cloud_config and settings.cloud_config not in files:
        given = replace(
            given, notes=[*given.notes, "--cloud-config is not read here: groups come from the FILEs alone."]
        )
    view: object
    if until_settled:
        from api.whatif import settled
        from api.whatif.simulation.demand import Timings

        gc.freeze()
        gc.set_threshold(700)
        view = outcome = settled.settle(given, Timings(boot_time, boot_time * UNREADY_SHARE))
        lines = settled.describe(outcome)
    else:
        from api.whatif.summary import summarize_plan
        from api.whatif.text import describe

        view = summary = summarize_plan(given)
        lines = describe(summary)
    click.echo(msgspec.json.format(msgspec.json.encode(view)) if output == "json" else text.lines(lines))
