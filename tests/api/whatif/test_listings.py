"""The quick way through a large YAML listing has to agree with the reader of small files."""

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from api.whatif.listings import yaml_listing
from autoscaler.files import BadFile, parse_documents

ORDINARY = "- kind: Pod\n  metadata:\n    name: web\n"


def outcome(read, text):
    try:
        documents = read(text.encode(), "f")
    except BadFile as error:
        return str(error)
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            document["items"] = [
                parse_documents(bytes(one), "f")[0] if isinstance(one, msgspec.Raw) else one
                for one in document["items"]
            ]
    return documents


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", ["", "  "])
def test_ordinary_items_take_the_quick_way(indent, line_end):
    item = [
        "- args:",
        "  - sleep 1 && ls *",
        "",
        "# between",
        "  note: |",
        "    - café 😀",
        '  tier: "1"',
        "  cpu: 0.50",
    ]
    lines = ["items:", *(indent + line for line in item * 2), "kind: List", "---", ""] * 2
    text = line_end.join(lines)
    items = [one for document in yaml_listing(text.encode(), "f") for one in document["items"]]
    assert [type(one) for one in items] == [msgspec.Raw] * 4
    assert outcome(yaml_listing, text) == outcome(parse_documents, text)


WORDS = ["infinity", "nan", "-inf", ".Inf", "~", "Null", "", "1.10", "010", "+1", "1e3", "True", "no", "2024-01-02"]


@pytest.mark.parametrize(
    "item",
    [
        *(f"- a: {word}\n  b: [{word}]\n" for word in WORDS),
        '- a: "\\0\\e\\L"\n',
        "- a: &x {b: 1}\n- c: *x\n- <<: *x\n",
        "- a: !!str 1\n",
        "- a: .5\n- b: 5.\n- c: | # one-line\n    text\n",
        '- a: "one\n- b: two\n- three"\n',
        "- " * 80 + "deep\n",
    ],
)
def test_an_unusual_item_is_read_as_in_a_small_file(item, capfd):
    text = f"items:\n{ORDINARY}{item}{ORDINARY}kind: List\n"
    [document] = outcome(yaml_listing, text)
    assert [document] == outcome(parse_documents, text)
    assert capfd.readouterr() == ("", "")


MISTAKES = {
    "line 6, column 3: the key 'a' is given twice": "- a: 1\n  a: 2\n",
    "line 5, column 7: mapping values are not allowed": "- a: b: c\n",
    "indent with spaces": "- a:\n  \tb: 1\n",
    "placeholder": "- a: {{ b }}\n",
    "cannot start any token": "- a: @b\n",
    "the tag !Ref": "- a: !Ref b\n",
    "no complete anchor": "- a: *b\n",
    "line 5: control characters": "- a: \x01\n",
    "nested more than 100": "- a:\n  " + "- " * 500_000 + "b\n",
    "aliases stand for more": "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_keeps_its_line_and_cause(message, capfd):
    assert message in outcome(yaml_listing, f"items:\n{ORDINARY}{MISTAKES[message]}{ORDINARY}")
    assert capfd.readouterr() == ("", "")


TEXTS = st.text() | st.lists(st.sampled_from([*WORDS, *" \n\"'\\-:#&*!|>é", "items:\n- ", "x" * 70])).map("".join)
TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.lists(st.dictionaries(TEXTS, TREES, min_size=1, max_size=2), max_size=2), st.sampled_from([None, "|", '"']))
def test_what_a_program_wrote_is_read_as_in_a_small_file(items, style):
    class Dumper(yaml.CSafeDumper):
        pass

    Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style))
    text = "items:\n" + yaml.dump(items, Dumper=Dumper, allow_unicode=True)
    assert outcome(yaml_listing, text) == outcome(parse_documents, text)


@settings(max_examples=300)
@given(TEXTS | st.text(' \n-:[]{},"&*!<|>?#a1.'))
def test_any_damage_to_an_item_is_refused_in_one_line_or_spares_its_neighbours(text):
    found = outcome(yaml_listing, f"items:\n{ORDINARY}- a: {text}\n{ORDINARY}")
    assert found.isprintable() if isinstance(found, str) else found[0]["items"][0]["metadata"] == {"name": "web"}
