"""`nodetide demo`: its command line, signal handling and exit status. The demo itself is in api/demo."""

import logging
import signal
from contextlib import ExitStack
from pathlib import Path

import click

from api.cli.flags import ServiceCommand
from api.cli.options import flag_name
from api.sandbox.errors import SandboxError
from autoscaler.client.errors import BadCredentials
from autoscaler.settings import Settings

READING_TIME = 3.0
_FIXED = (
    "cloud_provider",
    "cloud_config",
    "nodes",
    "node_group_auto_discovery",
    "kubernetes",
    "context",
    "namespace",
    "dry_run",
)
_STOPS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@click.command(cls=ServiceCommand)
@click.option("--once", is_flag=True, help="Exit when the story is over: with 0 if all of it happened, else with 1.")
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Use this throwaway cluster, as its administrator, instead of starting a control plane.",
)
def command(settings: Settings, once: bool, kubeconfig: Path | None) -> None:
    """Watch it scale a local control plane with simulated nodes.

    The control plane is real, listens on loopback only, and is fetched on first use for Linux on x86_64. On other
    Linux systems and macOS, give --kubeconfig or set KUBEBUILDER_ASSETS. Ctrl-C removes all that the demo made.
    """
    for name in _FIXED:
        if getattr(settings, name) != getattr(Settings, name):
            raise click.UsageError(f"the demo has a simulated cloud of its own, and takes no --{flag_name(name)}")
    if not settings.v:
        # The demo narrates the same events that the log would show.
        logging.disable(logging.WARNING)

    from api.demo.demo_cluster import DemoCluster
    from api.demo.story import StepTimedOut, Story
    from api.sandbox.admin import AdminError

    for stop in _STOPS:
        signal.signal(stop, signal.default_int_handler)
    try:
        with ExitStack() as undo:
            try:
                click.echo(f"Starting Nodetide on {'your cluster' if kubeconfig else 'a local control plane'}...")
                demo = DemoCluster(undo)
                demo.open(settings, kubeconfig)
                click.echo("Kubernetes and the service are real. The cloud and its machines are simulated.")
                click.echo(f"\n   Status page: {demo.url}/\n   Kubeconfig:  {demo.kubeconfig}")
                story = Story(demo)
                try:
                    story.tell(pause=0 if once else READING_TIME)
                except StepTimedOut as error:
                    if once:
                        raise click.ClickException(str(error)) from error
                    click.echo(f"\nThe story stops here: it {error}.")
                if not once:
                    story.invite()
                    story.follow()
            finally:
                for stop in _STOPS:
                    signal.signal(stop, signal.SIG_IGN)
                click.echo("\nCleaning up...")
    except KeyboardInterrupt:
        if once:
            raise
    except BadCredentials as error:
        raise click.UsageError(str(error)) from error
    except (SandboxError, AdminError) as error:
        raise click.ClickException(str(error)) from error
    click.echo("All that the demo made is gone.")
