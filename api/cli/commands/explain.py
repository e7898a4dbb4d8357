"""`nodetide explain`: a running service's reasons for one pod or node, or its cost by namespace."""

import re

import click

from api.cli import text
from api.cli.service_client import output_option, show, url_option
from api.http import schema

_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"
# The kinds are spelt in any way that kubectl takes or prints.
_POD = re.compile(rf"(?:pods?|po)/(?:({_NAME})/)?({_NAME})")
_NODE = re.compile(rf"(?:nodes?|no)/({_NAME})")


@click.command()
@click.argument("words", nargs=-1, metavar="pod NAME | node NAME | cost")
@click.option("-n", "--namespace", metavar="NAME", help="The pod's, if its name has none.  [default: default]")
@url_option
@output_option
def command(words: tuple[str, ...], namespace: str | None, url: str, output: str) -> None:
    """Say why a pod is pending, why a node stays, or what each namespace costs.

    \b
    nodetide explain pod NAMESPACE/NAME
    nodetide explain pod NAME -n NAMESPACE
    nodetide explain node NAME
    nodetide explain cost
    """
    subject = "/".join(words)
    if subject == "cost":
        show(url, "/explain", output, schema.Overview, text.namespaces)
    elif node := _NODE.fullmatch(subject):
        show(url, f"/explain/nodes/{node[1]}", output, schema.NodeExplanation, text.node)
    elif pod := _POD.fullmatch(subject):
        if namespace and not re.fullmatch(_NAME, namespace):
            raise click.UsageError(f"{namespace[:100]!r} is not the name of a namespace")
        if namespace and pod[1] and pod[1] != namespace:
            raise click.UsageError(f"the pod is given two namespaces, {pod[1]} and {namespace}")
        path = f"/explain/pods/{pod[1] or namespace or 'default'}/{pod[2]}"
        show(url, path, output, schema.PodExplanation, text.pod)
    else:
        given = f", not {' '.join(words)[:100]!r}" if words else ""
        raise click.UsageError(f"explain takes pod NAMESPACE/NAME or node NAME{given}")
