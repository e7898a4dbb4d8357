import json

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.files import LARGEST_CONFIG, BadFile, convert, load, parse_documents


class Pool(msgspec.Struct, forbid_unknown_fields=True):
    size: int = 0
    price: float | None = None
    spot: bool = False
    labels: dict[str, str] = {}
    pools: list["Pool"] = []


def read(text):
    [document] = parse_documents(text.encode(), "f.yaml")
    return convert(document, Pool, "f.yaml")


@pytest.mark.parametrize(
    "word", ["true", "True", "no", "1.10", "1.5", "2024-01-02", "010", "0x1F", "1e3", "1:30", "-0"]
)
def test_a_bare_label_is_taken_as_written(word):
    assert read(f"pools:\n- labels:\n    {word}: {word}").pools[0].labels == {word: word}


def test_a_bare_json_number_is_taken_as_written():
    assert read('{"labels": {"a": 1.10, "b": 4, "c": true}, "price": 0.10}') == Pool(
        price=0.1, labels={"a": "1.10", "b": "4", "c": "true"}
    )


def test_the_wanted_type_decides_what_a_word_is():
    assert read("size: '3'\nprice: 0.50\nspot: Yes\nlabels: {role: }\npools:") == Pool(3, 0.5, True, {"role": ""})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a: é\r\nb: 2\r\n", '{"a": "é",\r\n"b": 2}'])
def test_encodings_and_line_ends_give_the_same_document(tmp_path, text, encoding):
    (tmp_path / "f").write_bytes(f"\ufeff{text}".encode(encoding))
    assert load(tmp_path / "f", dict) == {"a": "é", "b": 2}


@pytest.mark.parametrize("data", [b"---\na: 1\n---\n# none\n---\na: 2\n", b'{"a": 1}\n{"a": 2}\n'])
def test_a_file_may_hold_several_documents(data):
    assert parse_documents(data, "f") == [{"a": 1}, {"a": 2}]


def test_merged_keys_give_way_to_own_keys_and_to_earlier_merges():
    data = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert parse_documents(data, "f")[0]["c"] == {"x": 3, "y": 1, "z": 2}


DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
DEEPENING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
MISTAKES = {
    "line 2, column 1: the key 'size' is given twice": "size: 1\nsize: 2",
    "the key 'size' is given twice in the object": '{"size": 1, "size": 2}',
    "line 2, column 1: not valid JSON": '{"size": 1,\n',
    "indent with spaces": "labels:\n\ta: b",
    "no-break space": "pools:\n- size:\xa01\n  price: 2",
    "Markdown fence": "```yaml\nsize: 1\n```",
    "JSON has none": '// pools\n{\n  "size": 1\n}',
    "line 2: control characters": "size: 1\nprice: \x01",
    "pools[0].size: Expected `int`, got `str`": "pools: [{size: many}]",
    "unknown field `si\\nze`": '"si\\nze": 1',
    "the tag !Ref is not supported": "size: !Ref other",
    "placeholder": "size: {{ size }}",
    "no complete anchor": "pools: &loop [*loop]",
    "<< takes a mapping": "<<: 3",
    "aliases stand for more than 8 MiB": DOUBLING,
    "line 100, column 12: nested more than 100": DEEPENING,
    "column 201: nested more than 100": "- " * 500_000,
    "nested too deeply": '{"a":' * 500_000,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_one_line_with_its_place_and_cause(message):
    with pytest.raises(BadFile, match=r"\Af\.yaml: .*\Z") as refusal:
        read(MISTAKES[message])
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("message", "data"),
    {
        "is empty": b"# nothing\n",
        "holds 2 documents": b"size: 1\n---\nsize: 2",
        "over the limit of 4 MiB": b" " * (LARGEST_CONFIG + 1),
        "line 2: not valid UTF-8": "size: 1\n# café\n".encode("cp1252"),
        "line 600001: not valid UTF-8": b"#\n" * 600_000 + b"\xe9",
        r"line 1: control .*save the file as UTF-8": "size: 1\n".encode("utf-16-le"),
        "No such file": None,
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_configuration_file_is_one_readable_document(tmp_path, message, data):
    if data:
        (tmp_path / "f").write_bytes(data)
    with pytest.raises(BadFile, match=message):
        load(tmp_path / "f", Pool)


TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TREES)
def test_what_a_program_wrote_is_read_back(tree):
    for dump in (json.dumps, yaml.safe_dump):
        assert parse_documents(dump({"top": tree}).encode(), "f") == [{"top": tree}]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(' \n-:[]{},"&*!<|>?#a1.\x00'))
def test_any_text_is_read_or_refused_in_one_line(text):
    try:
        assert isinstance(parse_documents(text.encode(), "f"), list)
    except BadFile as error:
        assert str(error).isprintable()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b'{"size": "']), st.binary(max_size=12))
def test_any_bytes_are_read_or_refused_in_one_line(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "bytes"
    path.write_bytes(start + rest)
    try:
        assert isinstance(load(path, Pool), Pool)
    except BadFile as error:
        assert str(error).isprintable()
