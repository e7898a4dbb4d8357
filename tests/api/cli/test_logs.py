import json
import logging
import re
import threading

import pytest

from api.cli.logs import configure_logging
from autoscaler.settings import Settings

log = logging.getLogger("autoscaler.example")
AWKWARD = "caf\u00e9\nERROR forged\r\x1b[2J\u2028\udc80"


def test_a_text_record_is_one_line_whatever_it_quotes(capsys):
    configure_logging(Settings())
    log.info("pod %s", AWKWARD)
    moment, rest = capsys.readouterr().err.split(" ", 1)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", moment)
    assert rest == "INFO pod caf\u00e9\\nERROR forged\\r\\x1b[2J\\u2028\\udc80\n"


def test_a_json_record_keeps_its_text_and_its_traceback(capsys):
    configure_logging(Settings(logging_format="json"))
    log.error("pod %s", AWKWARD, exc_info=ValueError("cause"))
    (line,) = capsys.readouterr().err.splitlines()
    assert json.loads(line).items() >= {"level": "error", "msg": f"pod {AWKWARD}", "err": "ValueError: cause"}.items()


def test_a_thread_that_dies_leaves_one_record(capsys):
    configure_logging(Settings())
    thread = threading.Thread(target=int, args=["x"], name="watcher")
    thread.start()
    thread.join()
    (line,) = capsys.readouterr().err.splitlines()
    assert "ERROR thread watcher failed\\nTraceback" in line


@pytest.mark.parametrize(("verbosity", "lines"), [(4, []), (5, ["ours"]), (10, ["ours"])])
def test_debug_begins_above_the_verbosity_of_upstreams_chart_and_never_for_libraries(capsys, verbosity, lines):
    configure_logging(Settings(v=verbosity))
    log.debug("ours")
    logging.getLogger("botocore.auth").debug("credentials")
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == lines


@pytest.mark.parametrize(
    ("flags", "copied"),
    [({}, ["bad"]), ({"stderrthreshold": 1}, ["odd", "bad"]), ({"alsologtostderr": True}, ["fine", "odd", "bad"])],
)
def test_a_log_file_is_added_to_and_severe_lines_are_copied(capsys, tmp_path, flags, copied):
    file = tmp_path / "log"
    file.write_text("earlier\n")
    configure_logging(Settings(logtostderr=False, log_file=str(file), **flags))
    log.info("fine")
    log.warning("odd")
    log.error("bad")
    assert [line.split()[-1] for line in file.read_text().splitlines()] == ["earlier", "fine", "odd", "bad"]
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == copied


def test_a_log_file_that_would_be_ignored_is_pointed_out(capsys, tmp_path):
    configure_logging(Settings(log_file=str(tmp_path / "log")))
    assert "--logtostderr=false" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
