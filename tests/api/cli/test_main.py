import subprocess
import sys
from pathlib import Path

import click
import pytest

from api.cli.flags import ServiceCommand
from api.cli.main import COMMANDS, main
from api.cli.options import flag_name
from api.cli.reference import reference_page
from autoscaler.settings import FLAGS, Settings
from tests.rig.service import COMMAND, clean_environment


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["--max-nodes-total=x"], "--max-nodes-total: 'x' is not a whole number"),
        (["--a\nb\x1b"], "unknown flag --a\\nb\\x1b"),
        (["stauts"], "unknown command 'stauts'; did you mean status?"),
        (["help"], f"unknown command 'help'; there are {', '.join(COMMANDS)}, --help and --version"),
        (["plan"], "Missing argument 'FILE...'. See nodetide plan --help."),
        (["-v=4", "cleanup"], "unexpected 'cleanup': a command comes first; did you mean nodetide cleanup?"),
        (["--logtostderr=false", "--log-file=/"], "--log-file: cannot open /: Is a directory"),
    ],
)
def test_bad_input_exits_2_with_one_line(capsys, words, line):
    assert main(words) == 2
    assert capsys.readouterr() == ("", f"nodetide: {line}\n")


def test_help_lists_commands_and_flags_with_ours_first(capsys):
    assert main(["-h"]) == 0
    text = capsys.readouterr().out
    assert all(f"  {name} " in text for name in COMMANDS)
    assert all(f"  --{flag_name(field)}=" in text for field in FLAGS)
    assert text.index("--kube-api-qps=") < text.index("--dry-run=") < text.index("--cloud-provider=")


@pytest.mark.parametrize(("flag", "start"), [("--help", "Usage: nodetide"), ("--version", "nodetide 0.")])
def test_help_and_version_import_nothing_heavy(flag, start):
    script = f"import sys; from api.cli.main import main; main([{flag!r}]); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.startswith(start)
    assert not {"numpy", "kubernetes", "fastapi", "yaml"} & set(done.stderr.split())


def test_a_subcommand_takes_the_service_flags_among_its_own(capsys):
    @click.command(cls=ServiceCommand)
    @click.option("--output", "-o")
    @click.option("--yes", is_flag=True)
    @click.argument("files", nargs=-1)
    def command(settings, output, yes, files):
        return settings, output, yes, files

    words = ["a", "--consolidate", "b", "-o", "json", "--yes", "--max_nodes_total", "6", "--regional", "--", "-c"]
    expected = Settings(consolidate=True, max_nodes_total=6), "json", True, ("a", "b", "-c")
    assert command.main(words, standalone_mode=False) == expected
    assert "WARNING ignoring --regional" in capsys.readouterr().err
    with pytest.raises(click.UsageError, match="did you mean --output"):
        command.main(["--outptu=json"], standalone_mode=False)


def test_the_reference_page_is_in_step_with_the_flags():
    page = (Path(__file__).parents[3] / "docs/flags.md").read_text()
    assert page == reference_page(), "run: python -m api.cli.reference > docs/flags.md"


def test_snapshot_looks_where_kubectl_does_and_cleanup_does_not(tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text("contexts: []")

    def error_of(command):
        words = [COMMAND, command, "--context=prod"]
        return subprocess.run(words, env=clean_environment(tmp_path), capture_output=True, text=True).stderr

    assert error_of("snapshot") == f"nodetide: {tmp_path}/.kube/config: it has no context with the name prod\n"
    assert error_of("cleanup") == "nodetide: --context=prod needs a kubeconfig: give --kubeconfig\n"
