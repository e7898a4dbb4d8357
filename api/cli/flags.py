"""A click command that takes the service's flags, written in any form that upstream's parser, pflag, accepts.

    @click.command(cls=ServiceCommand)
    @click.argument("files", nargs=-1)
    def command(settings: Settings, files: tuple[str, ...]) -> None: ...

Logging is set up by the time the function runs. For bad input it raises `click.UsageError` (exit 2), and for any other
failure `click.ClickException` (exit 1); `main` prints either as one line.
"""

import logging
import os
from collections.abc import Iterator
from typing import Any

import click

from api.cli.logs import configure_logging
from api.cli.options import KINDS, flag_name, resolve, suggest
from autoscaler.settings import ValueType

log = logging.getLogger(__name__)

_HIDDEN_OPTION = "--service-flag"


class ServiceCommand(click.Command):
    """A command that takes the service's flags. `_respell` rewrites pflag's syntax into click's.

    All service flags pass through one repeated hidden option, because click forgets the order between options, and
    the last of a flag and its alias has to win.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(click.Option([_HIDDEN_OPTION, "service_flags"], nargs=2, multiple=True, hidden=True))
        self.epilog = self.epilog or "It also takes the service's flags: see nodetide --help."

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, list(self._respell(ctx, iter(args))))
        ctx.obj = ctx.params.pop("service_flags")
        ctx.params["settings"], warnings = resolve(self._all_flags(ctx), os.environ)
        held_warnings(ctx).extend(warnings)
        return rest

    @staticmethod
    def _all_flags(ctx: click.Context) -> list[tuple[str, str]]:
        """A nested context, as for the value of `replay --compare`, adds its flags to those of its parent."""
        return [*(ctx.parent.obj if ctx.parent else ()), *ctx.obj]

    def invoke(self, ctx: click.Context) -> Any:
        configure_logging(ctx.params["settings"])
        for warning in held_warnings(ctx):
            log.warning("%s", warning)
        return super().invoke(ctx)

    def _respell(self, ctx: click.Context, words: Iterator[str]) -> Iterator[str]:
        own = {
            spelling: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and not option.hidden
            for spelling in (*option.opts, *option.secondary_opts)
        }
        for word in words:
            if word == "--":
                yield from (word, *words)
                return
            if word == "-" or not word.startswith("-"):
                yield word
                continue
            spelling, value = _split(word)
            name = "v" if spelling == "-v" else spelling.removeprefix("--")
            if option := own.get(spelling):
                if value is None and not (option.is_flag or option.count):
                    value = _next_value(spelling, words)
                if value is None:
                    yield spelling
                else:
                    yield from [word] if option.is_flag else [spelling, value]
            elif name in KINDS:
                if value is None:
                    value = "true" if KINDS[name] is ValueType.BOOL else _next_value(spelling, words)
                yield from (_HIDDEN_OPTION, name, value)
            else:
                typed = word.partition("=")[0][:100]
                known = [*KINDS, *(long.removeprefix("--") for long in own if long.startswith("--"))]
                raise click.UsageError(f"unknown flag {typed}{suggest(flag_name(typed.lstrip('-')), known, '--')}")


def held_warnings(ctx: click.Context) -> list[str]:
    """The warnings from parsing, which are kept until logging has been configured."""
    held: list[str] = ctx.meta.setdefault("nodetide.warnings", [])
    return held


def _split(word: str) -> tuple[str, str | None]:
    if word.startswith("--"):
        spelling, equals, value = word.partition("=")
        return flag_name(spelling), value if equals else None
    return word[:2], word[2:].removeprefix("=") if word[2:] else None


def _next_value(spelling: str, words: Iterator[str]) -> str:
    if (value := next(words, None)) is None:
        raise click.UsageError(f"{spelling} needs a value")
    return value
