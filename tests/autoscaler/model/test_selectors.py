import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.selectors import Requirement, SelectorIndex, describe_terms, equal_to, matches

keys, values = st.sampled_from("ab"), st.sampled_from(["", "x", "y"])
operators = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"])
selectors = st.lists(st.builds(Requirement, keys, operators, st.lists(values).map(tuple)), max_size=3).map(tuple)


@pytest.mark.parametrize(
    ("operator", "listed", "admitted"),
    [
        ("In", ("", "8"), ["", "8"]),
        ("NotIn", ("", "8"), [None, "016", "x", str(2**63)]),
        ("Exists", (), ["", "8", "016", "x", str(2**63)]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("8",), ["016"]),
        ("Lt", ("16",), ["8"]),
        ("Lt", (str(2**63),), []),
        ("Gt", ("x",), []),
        ("Gt", ("1", "2"), []),
        ("Resembles", ("x",), []),
    ],
)
def test_what_each_operator_admits(operator, listed, admitted):
    labels = [None, "", "8", "016", "x", str(2**63)]
    assert list(filter(Requirement("key", operator, listed).admits, labels)) == admitted


def test_an_empty_selector_matches_everything_and_a_missing_one_nothing():
    assert matches((), {})
    assert not matches(None, {})


@given(selectors, st.sampled_from([None, (), ("ours",), ("other", "ours", "ours")]), st.dictionaries(keys, values))
def test_whatever_a_selector_matches_finds_it_in_the_filing_once(selector, namespaces, labels):
    filing = SelectorIndex()
    filing.add("it", selector, namespaces)
    found = list(filing.candidates("ours", labels))
    assert found == ["it"] if matches(selector, labels) and namespaces != () else len(found) <= 1


def test_selectors_that_share_labels_are_found_by_the_one_that_differs():
    filing = SelectorIndex()
    releases = [{"component": "server", "instance": str(number), "name": "chart"} for number in range(100)]
    for labels in releases:
        filing.add(labels["instance"], equal_to(labels), None)
    assert max(len(list(filing.candidates("ours", labels))) for labels in releases) <= 5


def test_terms_are_described_in_one_line():
    terms = (
        (Requirement("zone", "In", ("a", "b")), Requirement("spot", "DoesNotExist")),
        (Requirement("n", "Gt", ("4",)),),
    )
    assert (describe_terms(terms), describe_terms(())) == ("zone=a|b,!spot or n>4", "nothing")
