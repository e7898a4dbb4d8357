"""`nodetide status`: a running service's /status, as a table."""

import click

from api.cli import text
from api.cli.service_client import output_option, show, url_option
from api.http import schema


@click.command()
@url_option
@output_option
def command(url: str, output: str) -> None:
    """Show the groups, loop and limiter of a running service."""
    show(url, "/status", output, schema.Status, text.status)
