"""`nodetide status` and `nodetide explain`, against the real HTTP side."""

import json
import subprocess
import sys

import pytest

from api.cli.main import main
from autoscaler.model.health import Problem
from autoscaler.model.reasons import Reason, ReasonCode
from tests.api.http.serving import Served
from tests.reports import busy, cut_off, group, report, standby


@pytest.fixture(scope="module")
def served():
    with Served(busy()) as made:
        yield made


@pytest.fixture
def run(capsys):
    return lambda url, *words: (main([*words, "--url", url]), *capsys.readouterr())


def test_status_prints_a_row_for_each_group_and_labels_estimates(served, run):
    code, out, _ = run(served.url, "status")
    rows = [line.split() for line in out.splitlines()]
    assert code == 0
    assert ["general", "2", "20", "9", "6", "0.192", "1.73", "1.73", "growing"] in rows
    assert ["small", "0", "10", "10", "10", "0.384", "(estimate)", "3.84", "3.84", "steady"] in rows
    assert "Cost:      10.93 an hour (estimate), of which 10.92 (100%) is unused" in out
    assert "not a number" in out


def test_status_on_a_standby_names_the_leader(run):
    with Served(standby(), dry_run=True) as served:
        _, out, _ = run(served.url, "status")
    assert "nodetide-1; this replica is a standby" in out
    assert out.startswith("Dry run")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (("pod", "shop/train-1"), "needs 12; a node has 7.4 left after DaemonSets\n  Lower the request"),
        (("pod", "shop/web-1"), "a new node of general will take it.\nThe group was raised "),
        (("pod", "shop/db-0"), "it is bound to batch-0"),
        (("pod", "db-0", "-n", "shop"), "it is bound to batch-0"),
        (("pods/db-0", "--namespace=shop"), "it is bound to batch-0"),
        (("cost",), "NAMESPACE  COST/HOUR\nshop       0.016 (estimate)"),
        (("node/batch-1",), "The wait ends in "),
        (("node", "batch-0"), "blocked: disruption budget shop/db allows no disruption"),
        (("node", "batch-1"), "The wait ends in "),
    ],
)
def test_explain_words_the_reason_for_people(served, run, words, expected):
    assert expected in run(served.url, "explain", *words)[1]


def test_json_output_is_the_services_answer(served, run):
    assert json.loads(run(served.url, "explain", "pod", "shop/web-1", "--output", "json")[1])["group"] == "general"


def test_names_cannot_drive_the_terminal_or_forge_a_line(run):
    with Served(report([group("a\x1b[2J")], problems=(Problem("b", "one\nLeader: me"),))) as served:
        _, out, _ = run(served.url, "status")
    assert r"a\x1b[2J" in out
    assert r"one\nLeader: me" in out


@pytest.mark.parametrize(
    ("suffix", "words", "code", "expected"),
    [
        ("", ("explain", "pod", "shop/absent"), 1, "no pending or running pod shop/absent"),
        ("", ("explain", "pod", "web-0"), 1, "no pending or running pod default/web-0"),
        ("", ("explain",), 2, "takes pod NAMESPACE/NAME or node NAME\n"),
        ("", ("explain", "node", "../../status"), 2, "not 'node ../../status'"),
        ("", ("explain", "pod", "web-0", "-n", "../.."), 2, "is not the name of a namespace"),
        ("", ("explain", "pod", "shop/web-0", "-n", "default"), 2, "two namespaces"),
        ("x", ("status",), 2, "--url"),
        ("/elsewhere", ("status",), 1, "Not Found"),
    ],
)
def test_an_error_is_one_line(served, run, suffix, words, code, expected):
    found, out, err = run(served.url + suffix, *words)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert expected in err


def test_a_service_that_is_gone_is_named_with_a_hint(run):
    with Served() as served:
        served.get("/health-check")
    code, _, err = run(served.url, "status")
    assert code == 1
    assert served.url in err
    assert "port-forward" in err


def test_the_commands_import_nothing_heavy():
    code = "import sys, api.cli.main, api.cli.commands.status, api.cli.commands.explain; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"fastapi", "kubernetes", "numpy", "prometheus_client", "urllib3"} & set(loaded)


def test_explain_lists_every_obstacle_of_a_node_with_its_remedy(run):
    held = Reason(ReasonCode.BUDGET, "shop/db", others=(Reason(ReasonCode.NOT_REPLICATED, "shop/debug"),))
    with Served(report([group("a", ready=1)], plan={"nodes": {"a-0": held}})) as served:
        _, out, _ = run(served.url, "explain", "node", "a-0")
    assert "- pod shop/debug has no controller known to replace it\n  Annotate the pod cluster-autoscaler." in out


def test_an_outage_is_one_line_above_the_last_plan(run):
    with Served(busy()) as served:
        served.publish(cut_off())
        _, status, _ = run(served.url, "status")
        _, node, _ = run(served.url, "explain", "node", "batch-0")
    for out in (status, node):
        assert "the API server is out of reach" in out
        assert "standby" not in out
    assert "general" in status
    assert "disruption budget shop/db" in node
