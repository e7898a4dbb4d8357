"""The HTTP client of `status` and `explain`: it queries a running service and prints the answer."""

import http.client
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TypeVar
from urllib.parse import urlsplit

import click
import msgspec

from api.cli import text
from api.http import schema

T = TypeVar("T")

TIMEOUT = 10.0
LARGEST_ANSWER = 64 * 2**20

url_option = click.option(
    "--url",
    default="http://127.0.0.1:8085",
    show_default=True,
    metavar="URL",
    help="The service's --address. For one in a cluster, run kubectl port-forward first.",
)
output_option = click.option(
    "-o", "--output", type=click.Choice(("table", "json")), default="table", help="For people, or for scripts."
)


def show(url: str, path: str, output: str, kind: type[T], write: Callable[[T], Iterable[str]]) -> None:
    status, body = _get(url, path)
    try:
        if status != 200:
            raise click.ClickException(msgspec.json.decode(body, type=schema.Refusal).detail)
        view = msgspec.json.decode(body, type=kind)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise click.ClickException(f"{url} answered {status}, but not as Nodetide does: {error}") from None
    click.echo(msgspec.json.format(body) if output == "json" else text.lines(write(view)))


def _get(url: str, path: str) -> tuple[int, bytes]:
    """The status and body of a GET. It uses no proxy and follows no redirect."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("it must look like http://127.0.0.1:8085")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        with closing(kind(parts.hostname, parts.port or kind.default_port, timeout=TIMEOUT)) as connection:
            connection.request("GET", parts.path.rstrip("/") + path)
            response = connection.getresponse()
            body = response.read(LARGEST_ANSWER + 1)
    except (ValueError, http.client.InvalidURL) as error:
        raise click.UsageError(f"--url {url[:100]!r}: {error}") from None
    except (OSError, http.client.HTTPException) as error:
        hint = "start kubectl port-forward to the service, or give --url"
        raise click.ClickException(f"no answer from {url}: {error}; {hint}") from None
    if len(body) > LARGEST_ANSWER:
        raise click.ClickException(f"the answer from {url} is over {LARGEST_ANSWER >> 20} MiB")
    return response.status, body
