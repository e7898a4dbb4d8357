"""`nodetide snapshot`: what planning needs of a live cluster, as one file."""

from pathlib import Path

import click

from api.cli.flags import ServiceCommand
from api.cli.logs import one_line
from autoscaler.settings import Settings


@click.command(cls=ServiceCommand)
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
def command(settings: Settings, file: str) -> None:
    """Save what planning needs from a cluster to FILE, or to standard output.

    Give it the flags that the service runs with. It only reads, and finds the cluster as kubectl does: by
    --kubeconfig, $KUBECONFIG or ~/.kube/config, and --context. The file names workloads, but holds no environment
    values, commands or secrets.
    """
    from api.whatif import saved
    from api.whatif.capture import capture

    if not Path(file).parent.is_dir():
        raise click.UsageError(f"cannot write {file}: its folder does not exist")
    head, items = capture(settings)
    try:
        with click.open_file(file, "wb") as output:
            output.write(saved.encode(head, items))
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from error
    for problem in head.problems:
        click.echo(one_line(f"{problem.subject}: {problem.message}"), err=True)
    click.echo(f"Saved {len(head.groups)} group(s) and {len(items)} object(s).", err=True)
