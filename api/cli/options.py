"""Builds the settings from flags and NODETIDE_* environment variables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from typing import Any

from click import UsageError

from api.cli.checks import find_fault
from api.cli.flag_values import APPENDING, format_value, parse_value
from api.cli.unsupported_flags import UNSUPPORTED
from autoscaler.settings import FLAGS, Settings, ValueType

PREFIX = "NODETIDE_"


def flag_name(field: str) -> str:
    return field.replace("_", "-")


def variable_name(flag: str) -> str:
    return PREFIX + flag.upper().replace("-", "_")


KINDS: dict[str, ValueType] = {
    **{
        name: flag.kind
        for field, flag in FLAGS.items()
        for name in (flag_name(field), flag.alias, flag.fallback)
        if name
    },
    **{name: unsupported.kind for name, unsupported in UNSUPPORTED.items()},
}
"""The value type of every accepted flag, by its name without the leading dashes."""

_VARIABLES = {variable_name(name): name for name in KINDS}
# Kubernetes gives each pod variables for the Services of its namespace, and a Service may be called nodetide.
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_[0-9]+_(TCP|UDP|SCTP)(_\w+)?)?)$")


@dataclass(frozen=True)
class _Given:
    name: str
    source: str
    """The flag or variable as the operator wrote it."""
    value: Any


def resolve(flags: Sequence[tuple[str, str]], environ: Mapping[str, str]) -> tuple[Settings, list[str]]:
    """The settings, and warnings for the log, from (name, text) pairs in command-line order. Raises UsageError."""
    given = [_read(name, f"--{name}", text) for name, text in flags]
    chosen: dict[str, _Given] = {}
    for field, flag in FLAGS.items():
        names = (flag_name(field), flag.alias)
        if found := (
            _from_flags(given, names)
            or _from_flags(given, [flag.fallback])
            or _from_variables(environ, names)
            or _from_variables(environ, [flag.fallback])
        ):
            chosen[field] = found
    settings = Settings(**{field: found.value for field, found in chosen.items()})
    if fault := find_fault(settings):
        field, rule = fault
        source = chosen[field].source if field in chosen else f"--{flag_name(field)}"
        raise UsageError(f"{source}={format_value(FLAGS[field].kind, getattr(settings, field))[:100]} {rule}")
    unsupported = (_from_flags(given, [name]) or _from_variables(environ, [name]) for name in UNSUPPORTED)
    return settings, [*_unsupported_warnings(filter(None, unsupported)), *_unknown_variable_warnings(environ)]


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A "did you mean" suffix for an error message, or empty if nothing in `known` is close to `word`."""
    close = get_close_matches(word[:100], list(known), n=1, cutoff=0.7)
    return f"; did you mean {prefix}{close[0]}?" if close else ""


def _read(name: str, source: str, text: str) -> _Given:
    try:
        return _Given(name, source, parse_value(KINDS[name], text))
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def _from_flags(given: Sequence[_Given], names: Sequence[str]) -> _Given | None:
    found = [one for one in given if one.name in names]
    if not found:
        return None
    last = found[-1]
    if KINDS[last.name] in APPENDING:
        return _Given(last.name, last.source, tuple(chain.from_iterable(one.value for one in found)))
    return last


def _from_variables(environ: Mapping[str, str], names: Sequence[str]) -> _Given | None:
    found: list[_Given] = []
    for name in filter(None, names):
        variable = variable_name(name)
        # A value that comes from a Secret or a YAML block often ends in a newline.
        if text := environ.get(variable, "").strip():
            found += (_read(name, variable, part) for part in (text.split() if KINDS[name] in APPENDING else [text]))
    # Variables have no order, so there is no last one to win.
    if found and KINDS[found[0].name] not in APPENDING and found[0].value != found[-1].value:
        raise UsageError(f"{found[0].source} and {found[-1].source} are one setting, and disagree")
    return _from_flags(found, names)


def _unsupported_warnings(given: Iterable[_Given]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for one in given:
        unsupported = UNSUPPORTED[one.name]
        if unsupported.only is not None and one.value != parse_value(unsupported.kind, unsupported.only):
            raise UsageError(f"{one.source} cannot be honoured: {unsupported.reason}")
        by_reason[unsupported.reason].append(one.source)
    for reason, sources in by_reason.items():
        yield f"ignoring {', '.join(sources)}: {reason}"


def _unknown_variable_warnings(environ: Mapping[str, str]) -> Iterator[str]:
    for variable in sorted(environ):
        if variable.startswith(PREFIX) and variable not in _VARIABLES and not _SERVICE_LINK.search(variable):
            # A near match is probably a typo in a setting that matters. Other names may belong to a wrapper script.
            name = flag_name(variable.removeprefix(PREFIX).lower())
            if close := get_close_matches(name[:100], KINDS, n=1, cutoff=0.85):
                raise UsageError(f"unknown variable {variable}; did you mean {variable_name(close[0])}?")
            yield f"ignoring {variable}: no flag has this variable"
