"""What the commands that plan from files have in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from autoscaler.model.units import parse_duration
from autoscaler.settings import Settings

if TYPE_CHECKING:
    from providers.clusterapi.scope import Scope


class _Duration(click.ParamType):  # type: ignore[type-arg]  # It is generic only in the newest releases of click.
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = value if isinstance(value, float) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if seconds < 0:
            self.fail("it cannot be negative", param, ctx)
        return seconds


UNREADY_SHARE = 0.2
"""The part of a simulated boot in which the Node has registered but is not ready, by default."""
DURATION = _Duration()
boot_time_option = click.option(
    "--boot-time",
    type=DURATION,
    default="90s",
    show_default=True,
    help="From the request for a simulated machine until its Node is ready.",
)


def scope_of(settings: Settings) -> "Scope":
    """Which Cluster API objects in the files are node groups."""
    from providers.clusterapi.scope import Scope

    discovery = settings.node_group_auto_discovery if settings.cloud_provider == "clusterapi" else ()
    try:
        return Scope.parse(discovery, os.environ)
    except ValueError as error:
        raise click.UsageError(str(error)) from error


@contextmanager
def reading_files() -> Iterator[None]:
    """Reports a bad file as bad usage. Import numpy inside it."""
    # The matrices are too small for a thread pool.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from autoscaler.files import BadFile

    try:
        yield
    except BadFile as error:
        raise click.UsageError(str(error)) from error
