"""`nodetide plan`: the production planner, run on files."""

import gc
import os

import click
import msgspec

from api.cli import text
from api.cli.flags import ServiceCommand
from api.cli.service_client import output_option
from autoscaler.settings import Settings


@click.command(cls=ServiceCommand)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@output_option
def command(settings: Settings, files: tuple[str, ...], output: str) -> None:
    """Show what would be added and removed, from files alone.

    A FILE is a snapshot, the YAML or JSON of kubectl get, manifests, a stub file, or - for standard input. A manifest
    of a workload that runs already stands for the difference.

    \b
    nodetide plan examples/stub.yaml examples/shop.yaml
    helm template ./chart | nodetide plan cluster.json - --max-nodes-total=50
    """
    # The parsed objects have no cycles and live until exit, and the matrices are too small for a thread pool.
    gc.set_threshold(1_000_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from api.whatif.planner_input import read_planner_input
    from api.whatif.summary import summarize_plan
    from api.whatif.text import describe
    from autoscaler.files import BadFile
    from providers.clusterapi.scope import Scope

    discovery = settings.node_group_auto_discovery if settings.cloud_provider == "clusterapi" else ()
    try:
        scope = Scope.parse(discovery, os.environ)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    try:
        view = summarize_plan(read_planner_input(files, settings, scope))
    except BadFile as error:
        raise click.UsageError(str(error)) from error
    if settings.cloud_config and settings.cloud_config not in files:
        view.notes.append("--cloud-config is not read here: groups come from the FILEs alone.")
    click.echo(msgspec.json.format(msgspec.json.encode(view)) if output == "json" else text.lines(describe(view)))
