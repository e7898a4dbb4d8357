"""`nodetide record`: a live cluster's changes in demand, as a file for `replay`."""

import math
import signal
import threading
from pathlib import Path

import click

from api.cli.flags import ServiceCommand
from api.cli.logs import one_line
from api.cli.whatif_options import DURATION
from autoscaler.settings import Settings


@click.command(cls=ServiceCommand)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--duration", type=DURATION, help="Stop after this long, such as 24h. By default it runs until stopped.")
def command(settings: Settings, file: Path, duration: float | None) -> None:
    """Append a snapshot of a cluster to FILE, and then each change in demand, until Ctrl-C.

    Give it the flags that the service runs with. It only reads, and finds the cluster as kubectl does. The file names
    workloads, but holds no environment values, commands or secrets. nodetide replay FILE plays it.
    """
    from api.whatif import recording
    from api.whatif.recorder import record

    def tell(text: str) -> None:
        click.echo(one_line(text), err=True)

    stop = threading.Event()
    try:
        with file.open("a+b") as output:
            output.seek(0)
            if (start := output.read(len(recording.MAGIC))) and not recording.is_recording(start):
                raise click.UsageError(f"{file} exists and is not a recording")
            output.seek(0, 2)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stop.set())
            changes = record(settings, output, math.inf if duration is None else duration, stop, tell)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from error
    tell(f"Recorded {changes} change(s).")
