"""`nodetide explain`: a running service's reasons for one pod or node."""

import re

import click

from api.cli import text
from api.cli.asking import output_option, show, url_option
from api.http import schema

_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"


@click.command()
@click.argument("kind", type=click.Choice(("pod", "node")), metavar="pod|node")
@click.argument("name")
@url_option
@output_option
def command(kind: str, name: str, url: str, output: str) -> None:
    """Say why a pod is pending, or why a node stays.

    \b
    nodetide explain pod NAMESPACE/NAME
    nodetide explain node NAME
    """
    if not re.fullmatch(f"{_NAME}/{_NAME}" if kind == "pod" else _NAME, name):
        form = "NAMESPACE/NAME, such as default/web-0" if kind == "pod" else "the name of a node"
        raise click.UsageError(f"{name[:100]!r} is not {form}")
    if kind == "pod":
        show(url, f"/explain/pods/{name}", output, schema.PodExplanation, text.pod)
    else:
        show(url, f"/explain/nodes/{name}", output, schema.NodeExplanation, text.node)
