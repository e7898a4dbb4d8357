"""The flag reference: the body of --help, and docs/flags.md, which `python -m api.cli.reference` prints."""

import re
from collections import defaultdict
from collections.abc import Iterator

import click

from api.cli.flag_values import format_value
from api.cli.options import flag_name
from api.cli.unsupported_flags import UNSUPPORTED
from autoscaler.settings import FLAGS, FlagSection, Settings, ValueType

_INTRODUCTION = """\
# Flags

<!-- Generated from autoscaler/settings.py: python -m api.cli.reference > docs/flags.md -->

Nodetide takes the Cluster Autoscaler's flags, written the same way, and a few of its own. A flag or variable that is
misspelt, malformed or out of range ends the start with exit code 2 and one line that names it.

## Writing flags

| Topic | Rule |
|---|---|
| Values | `--name=value` or `--name value`. `_` in a name is the same as `-`. |
| Verbosity | Also `-v=4`, `-v 4` or `-v4`. |
| `BOOL` | `--name` or `--name=false`. In `--name false` the flag is **true**, and the stray word gets a warning. |
| `DURATION` | As in Go: `90s`, `1h30m`, `1.5h`, `0`. Days work too: `30d` is `720h`. |
| `COUNT`, `SHARE` | A whole number from 0 up; a number from 0 to 1. |
| `PATH` | A leading `~` is the home folder. |
| `SEVERITY` | `info`, `warning`, `error` or `fatal`, or 0 to 3. |
| Repeats | `TEXT...`, `NAME,...` and `TYPE:MIN:MAX...` flags add up. For the others the last one wins. |

## Variables

Each flag has a variable: `--kube-api-qps` is `NODETIDE_KUBE_API_QPS`. A flag wins over a variable, under either of its
names. An empty variable counts as unset. Set the values of a repeated flag apart with spaces:

```sh
NODETIDE_STARTUP_TAINT="example.com/cni example.com/gpu-driver" nodetide --kube-api-qps=20
```

A `NODETIDE_` variable that is close to a real one is refused as a typo, and any other gets a warning. Those that
Kubernetes makes for a Service, such as `NODETIDE_PORT`, are passed over.
"""


def write_help(formatter: click.HelpFormatter) -> None:
    for group in FlagSection:
        with formatter.section(group.value):
            formatter.write_dl(
                [(f"--{name}={default or kind.value}", meaning) for name, kind, default, meaning in _entries(group)],
                col_max=40,
            )


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for group in FlagSection:
        lines += [f"## {group.value}", "", "| Flag | Value | Default | Meaning |", "|---|---|---|---|"]
        for name, kind, default, meaning in _entries(group):
            value = kind.value.replace("|", " or ")
            lines.append(f"| `--{name}` | `{value}` | {default and f'`{default}`'} | {_code_spans(meaning)} |")
        lines.append("")
    lines += ["## Refused", "", "Any other value than the one shown ends the start.", ""]
    lines += ["| Flag | Accepted | Why |", "|---|---|---|"]
    ignored = defaultdict(list)
    for name, unsupported in UNSUPPORTED.items():
        if unsupported.only is None:
            ignored[unsupported.reason].append(f"`--{name}`")
        else:
            lines.append(
                f"| `--{name}` | {f'`{unsupported.only}`' if unsupported.only else 'empty'} | {unsupported.reason} |"
            )
    lines += ["", "## Accepted and ignored", "", "Each one that is given is named once in the log.", ""]
    lines += ["| Flags | Why |", "|---|---|"]
    lines += (f"| {', '.join(names)} | {_code_spans(reason)} |" for reason, names in ignored.items())
    return "\n".join(lines) + "\n"


def _entries(group: FlagSection) -> Iterator[tuple[str, ValueType, str, str]]:
    for field, flag in FLAGS.items():
        if flag.group is group:
            meaning = flag.help
            if flag.choices:
                meaning += f" Choices: {', '.join(flag.choices)}."
            if flag.alias:
                meaning += f" Also --{flag.alias}."
            if flag.fallback:
                meaning += f" If unset, --{flag.fallback}."
            yield flag_name(field), flag.kind, format_value(flag.kind, getattr(Settings, field)), meaning


def _code_spans(text: str) -> str:
    return re.sub(r"--[\w=-]+|\w+\*", r"`\g<0>`", text)


if __name__ == "__main__":
    print(reference_page(), end="")
