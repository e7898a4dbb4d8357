"""`nodetide cleanup`: previews, then removes, what an installation has left in the cluster."""

import sys

import click

from api.cli import text
from api.cli.flags import ServiceCommand
from autoscaler.settings import Settings


@click.command(cls=ServiceCommand)
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
def command(settings: Settings, yes: bool) -> None:
    """Preview, then remove, Nodetide's own taints, marks, pod deletion costs and state.

    Stop the service first, and give this the flags that it ran with. Without --yes it asks on a terminal, and
    otherwise only previews.
    """
    from api.cli.leftovers import Leftovers
    from api.cli.live import session

    with session(settings) as (client, provider):
        leftovers = Leftovers(client, provider, settings)
        if not leftovers.found:
            click.echo(f"The installation {settings.instance} has left nothing behind.")
            return
        rows = ((one.name, one.what) for one in leftovers.found)
        click.echo(
            text.lines([f"Left by the installation {settings.instance}:", *text.table(("ON", "WHAT"), rows), ""])
        )
        if settings.dry_run or not (yes or (sys.stdin.isatty() and click.confirm("Remove them?"))):
            click.echo("Nothing was removed." if yes else "Nothing was removed. Add --yes to remove them.")
            return
        stayed = leftovers.remove()
        click.echo(f"Cleaned {len(leftovers.found) - len(stayed)} of {len(leftovers.found)} object(s).")
        if stayed:
            click.echo(text.lines(text.table(("LEFT ON", "WHY"), stayed.items())))
            raise click.ClickException("some were left; run it again once their cause has passed")
