"""The `nodetide` command. With only flags it runs the service; a first word picks a subcommand.

Slow imports are put off until they are needed, so that help and usage errors appear at once.
"""

import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from api.cli.flag_values import BOOLEANS
from api.cli.flags import ServiceCommand, held_warnings
from api.cli.logs import one_line
from api.cli.options import suggest
from api.cli.reference import write_help
from autoscaler.settings import Settings

COMMANDS = {
    "demo": "Watch it scale a local control plane with simulated nodes.",
    "status": "Show the groups, loop and limiter of a running service.",
    "explain": "Say why a pod is pending, or why a node stays.",
    "snapshot": "Save what planning needs from a cluster to a file.",
    "plan": "Show what would be added and removed, from files alone.",
    "record": "Save a cluster's changes in demand to a file, for replay.",
    "replay": "Show what a span of demand would have cost, by simulation.",
    "cleanup": "Preview, then remove, Nodetide's own taints, marks and state.",
}
_HELP: dict[str, Any] = {"help_option_names": ["-h", "--help"]}


class _Root(ServiceCommand):
    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("nodetide", "[FLAGS] | COMMAND [--help]")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        super().format_options(ctx, formatter)
        write_help(formatter)


def _check_stray_words(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> None:
    for word in words:
        # The Cluster Autoscaler ignores stray words, but a user who typed a command did not mean to start the service.
        if meant := suggest(word, COMMANDS, "nodetide "):
            raise click.UsageError(f"unexpected {word!r}: a command comes first{meant}")
        hint = f"; a boolean flag takes its value as --name={word}, and alone means true" if word in BOOLEANS else ""
        held_warnings(ctx).append(f"ignoring the stray argument {word!r}{hint}")


@click.command(
    cls=_Root,
    context_settings=_HELP,
    epilog="Flags are shown with their defaults. Each has a variable, such as NODETIDE_KUBE_API_QPS; the flag wins. "
    "docs/flags.md also lists the Cluster Autoscaler's flags that are ignored or refused.",
)
@click.version_option(package_name="nodetide", message="nodetide %(version)s")
@click.argument("stray", nargs=-1, expose_value=False, callback=_check_stray_words)
def service(settings: Settings) -> int:
    """A Kubernetes node autoscaler. With only flags, it runs the service."""
    from api.cli.serve import serve

    return serve(settings)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command, name = service, "nodetide"
    try:
        if words and words[0] and not words[0].startswith("-"):
            first = words.pop(0)
            if first not in COMMANDS:
                hint = suggest(first, COMMANDS) or f"; there are {', '.join(COMMANDS)}, --help and --version"
                raise click.UsageError(f"unknown command {first[:100]!r}{hint}")
            command, name = import_module(f"api.cli.commands.{first}").command, f"nodetide {first}"
        # Without a terminal, a wide page keeps each flag's help on one line for grep.
        width = shutil.get_terminal_size(fallback=(160, 0)).columns
        code: int | None = command.main(words, name, standalone_mode=False, terminal_width=max(width, 80), **_HELP)
    except click.ClickException as error:
        hint = f" See {name} --help." if isinstance(error, click.NoSuchOption | click.MissingParameter) else ""
        print(f"nodetide: {one_line(error.format_message())}{hint}", file=sys.stderr)
        return error.exit_code
    except click.Abort:
        return 130
    return code or 0
