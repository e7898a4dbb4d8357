"""recordings/ holds a file of each released format, which must never be edited."""

import json
from pathlib import Path

import msgspec
import pytest

from api.cli.main import main
from api.whatif import recording
from api.whatif.recorder import ChangeSink, Recorded

SAMPLE = (Path(__file__).parent / "recordings" / "format-1.jsonl").read_bytes()
HEADER, *ENTRIES = SAMPLE.splitlines(keepends=True)
END = json.loads(ENTRIES[-1])["at"]


@pytest.fixture
def replay(tmp_path, capsys):
    def answer(data):
        (path := tmp_path / "recording.jsonl").write_bytes(data)
        code = main(["replay", str(path), "--duration=10m", "--output=json"])
        out, err = capsys.readouterr()
        return err if code else json.loads(out)

    return answer


def cores_wanted(result):
    return round(result["series"]["cores_requested"][-1], 2)


def test_a_recording_of_format_1_replays(replay):
    """Two pods of 1 CPU grow to three and roll out, and a task of 3 CPUs needs a second node."""
    result = replay(SAMPLE)
    assert (cores_wanted(result), result["pods"], result["final"]["pods_pending"]) == (6, 5, 0)
    assert result["nodes_added"] >= 1


def test_a_recording_that_was_cut_in_any_line_replays_up_to_the_cut(replay):
    wanted = []
    for number, line in enumerate(ENTRIES):
        whole = HEADER + b"".join(ENTRIES[:number])
        wanted.append(cores_wanted(replay(whole + line[: len(line) // 2])))
    assert wanted == sorted(wanted)
    assert set(wanted) == {2, 3, 6}


def test_a_later_run_goes_on_after_a_cut_and_ends_what_it_no_longer_lists(replay):
    listed = recording.encode_line(recording.Entry(END + 60, "Pod", only=()))
    assert cores_wanted(replay(SAMPLE + b'{"at":17\n' + HEADER + listed)) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HEADER[:200], "cut short before the end of its snapshot"),
        (SAMPLE.replace(b'"version":1', b'"version":2', 1), "line 1: is a recording of format 2"),
        (HEADER + b"damage\n" + b"".join(ENTRIES), "line 2: is damaged"),
        (HEADER + b'{"at":1,"kind":"Secret","key":"a/b","object":{}}\n', "a recording holds no Secret"),
    ],
    ids=["no snapshot", "newer format", "damage", "foreign kind"],
)
def test_a_bad_recording_is_refused_with_its_place(replay, data, message):
    assert message in replay(data)


def test_record_leaves_a_file_alone_that_is_no_recording(tmp_path, capsys):
    (path := tmp_path / "notes.txt").write_text("mine")
    assert main(["record", str(path)]) == 2
    assert "is not a recording" in capsys.readouterr().err
    assert path.read_text() == "mine"


def test_only_a_change_is_written_and_a_new_template_is_a_rollout():
    sent = []
    sink = ChangeSink("Deployment", sent.append, print)
    for item in (Recorded(b"1", b"a"), Recorded(b"1", b"a"), Recorded(b"2", b"a"), Recorded(b"2", b"b")):
        sink.upsert("default/web", item)
    sink.upsert("default/other", None)
    sink.upsert("default/web", None)
    expected = [(b"1", False), (b"2", False), (b"2", True), (b"null", False)]
    assert [(bytes(entry.object), entry.rollout) for entry in sent] == expected


def test_a_line_is_ascii_so_that_no_cut_splits_a_character():
    line = recording.encode_line(recording.Entry(1, "Pod", "a/b", msgspec.Raw('{"note":"größe"}'.encode())))
    assert line.isascii()
    assert json.loads(line)["object"] == {"note": "größe"}
