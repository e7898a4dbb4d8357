"""`nodetide replay`: demand over time, played through the production planner in a simulated cluster."""

import gc
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from api.cli import text
from api.cli.flags import ServiceCommand
from api.cli.service_client import output_option
from api.cli.whatif_options import DURATION, UNREADY_SHARE, boot_time_option, reading_files, scope_of
from autoscaler.settings import Settings

PROGRESS_EVERY = 5.0


@click.command(cls=ServiceCommand)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--compare", multiple=True, metavar="'FLAGS'", help="Also replay with these flags added. Repeatable.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with charts.")
@boot_time_option
@click.option("--unready-time", type=DURATION, help="How long before that it registers.  [default: a fifth of it]")
@click.option("--pod-start-time", type=DURATION, default="1s", show_default=True, help="From binding until ready.")
@click.option("--pod-stop-time", type=DURATION, default="1s", show_default=True, help="From deletion until gone.")
@click.option("--warm-up", type=DURATION, default="0s", help="Leave this much of the start out of the figures.")
@click.option("--duration", type=DURATION, help="The span.  [default: the recording's, or to 1h after the last change]")
@click.option("--seed", type=int, default=0, help="Settles the ties that Kubernetes settles at random.")
@click.option("--every-loop", is_flag=True, help="Skip and delay no loop, however long the replay then takes.")
@output_option
@click.pass_context
def command(
    ctx: click.Context,
    settings: Settings,
    files: tuple[str, ...],
    compare: tuple[str, ...],
    html: Path | None,
    boot_time: float,
    unready_time: float | None,
    pod_start_time: float,
    pod_stop_time: float,
    warm_up: float,
    duration: float | None,
    seed: int,
    every_loop: bool,
    output: str,
) -> None:
    """Show what a span of demand would cost, how long pods would wait and how many would be evicted.

    A FILE is a recording, or anything that nodetide plan reads. A pod or workload lives from its creationTimestamp to
    its deletionTimestamp. The cluster and its cloud are simulated; the planner is the service's own.

    \b
    nodetide replay examples/stub.yaml examples/day.yaml --html report.html
    nodetide replay week.jsonl --compare '--consolidate --scale-down-unneeded-time=2m'
    """
    unready_time = boot_time * UNREADY_SHARE if unready_time is None else unready_time
    if unready_time > boot_time:
        raise click.UsageError("--unready-time is part of --boot-time, and cannot be longer")
    if html and not html.parent.is_dir():
        raise click.UsageError(f"cannot write {html}: its folder does not exist")
    if html and html.resolve() in (Path(name).resolve() for name in files):
        raise click.UsageError(f"--html would overwrite {html}, which is one of the files to replay")
    variants = [("", settings), *((flags, _with_flags(ctx, flags)) for flags in compare)]
    with reading_files():
        from api.whatif.documents import documents_in
        from api.whatif.replay.figures import Replay, play
        from api.whatif.replay.text import describe
        from api.whatif.replay.timeline import read_timeline
        from api.whatif.simulation.demand import Timings

        timings = Timings(boot_time, unready_time, pod_start_time, pod_stop_time, every_loop)
        documents = [documents_in(path) for path in files]
        results: list[Replay] = []
        for flags, chosen in variants:
            timeline = read_timeline(documents, chosen, scope_of(chosen), duration)
            if warm_up >= timeline.end - timeline.start.now:
                raise click.UsageError("nothing is left to count: the span has to be longer than --warm-up")
            # The files' objects live to the end, so the garbage collector need not walk them again and again.
            gc.freeze()
            results.append(play(timeline, timings, warm_up, seed, flags, _progress(flags)))
    result = msgspec.structs.replace(results[0], compared=results[1:])
    click.echo(msgspec.json.format(msgspec.json.encode(result)) if output == "json" else text.lines(describe(result)))
    if html:
        from api.whatif.replay.page import render

        try:
            html.write_text(render(result), encoding="utf-8")
        except OSError as error:
            raise click.ClickException(f"cannot write {html}: {error.strerror}") from error


def _with_flags(ctx: click.Context, flags: str) -> Settings:
    try:
        added = ServiceCommand("--compare", add_help_option=False).make_context("--compare", shlex.split(flags), ctx)
        settings: Settings = added.params["settings"]
        return settings
    except (ValueError, click.UsageError) as error:
        raise click.UsageError(f"--compare takes the service's flags: {error}") from error


def _progress(flags: str) -> Callable[[float], None]:
    shown_at = time.monotonic()

    def show(share: float) -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + PROGRESS_EVERY:
            shown_at = time.monotonic()
            print(text.lines([f"Replayed {share:.0%}{f' with {flags}' if flags else ''}"]), file=sys.stderr)

    return show
