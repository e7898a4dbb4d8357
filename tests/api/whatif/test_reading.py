"""`nodetide plan` reads files as kubectl and Helm write them, whatever their size."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from api.whatif import listings
from autoscaler.files import BadFile, parse_documents
from tests.api.whatif.test_plan import STUB, added, web

WEB = yaml.dump(web(4))
PADDING = "# padding\n" * (listings.SMALL_YAML // 10 + 1)
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
sizes = pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])


@sizes
@pytest.mark.parametrize(
    "text",
    [
        f"{json.dumps(SERVICE, indent=4)}\n---\n{json.dumps(web(4), indent=4)}\n",
        f"---\r\n{json.dumps(SERVICE)}\r\n---\r\n{json.dumps(web(4))}\r\n---\r\n",
        f"{json.dumps(SERVICE)}\n---\n{WEB}",
        f"Pulled: example.com/charts/shop:1.2.3\nDigest: sha256:{'ab' * 32}\n---\n# Source: shop/web.yaml\n{WEB}",
        f"Pulled: example.com/charts/shop:1.2.3\nDigest: sha256:{'ab' * 32}\n{WEB}",
        f"x-sizes: [&size 1, &size 4]\n{WEB.replace('replicas: 4', 'replicas: *size')}",
    ],
    ids=["json", "json with crlf", "json and yaml", "banner", "banner without dashes", "anchors"],
)
def test_what_kubectl_and_helm_write_is_read(plan, text, padding):
    assert added(plan(STUB, (text + padding).encode())) == {"a": 2}


@sizes
@pytest.mark.parametrize(
    "oddity",
    [
        "kind: Service\nmetadata:\n  labels: {app: a, app: b}",
        "kind: Service\nmetadata: {name: a}\nmetadata: {name: b}",
        "kind: Service\nmetadata: [name]",
        "kind: Service\nmetadata: {name: {first: a}}",
        "kind: Secret\ndata: {key: !!binary aGk=, other: !vault x}",
        "kind: ServiceMonitor\nspec:\n  summary: {{ instance }}\n  <<: 3\n  match: =",
        "kind: ConfigMap\napiVersion: v1\nmetadata: {name: app}\ndata: {a: {b: c}, d: 1, d: 2}",
        "kind: IPAllowList\napiVersion: example.com/v1\nmetadata: {name: a}\nitems: [10.0.0.1]",
        "kind: my-thing\napiVersion: example.com/v1",
        "kind: List\nitems:\n- {kind: Service, spec: 1, spec: 2}",
        '{"kind": "Service", "spec": 1, "spec": 2}',
    ],
)
def test_an_oddity_in_an_object_that_is_skipped_stops_nothing(plan, oddity, padding):
    assert added(plan(STUB, f"{oddity}\n---\n{WEB}{padding}".encode())) == {"a": 2}


@sizes
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WEB.replace("replicas: 4", "replicas: 4\n  replicas: 5"), "Deployment web: .*'replicas' is given twice"),
        (WEB.replace("replicas: 4", "replicas: {{ count }}"), "Deployment web: line .*placeholder"),
        (WEB + "kind: Service\n", "'kind' is given twice"),
        ("kind: List\nitems: []\nitems: []\n", "'items' is given twice"),
        ("groups: [{name: a, name: b}]\n", "'name' is given twice"),
        ("kind: Service\nspec: [\n", r"line \d+, column"),
    ],
    ids=["key", "placeholder", "no dashes", "items", "stub", "syntax"],
)
def test_a_mistake_that_matters_is_refused_and_prints_nothing_else(plan, capfd, text, message, padding):
    with pytest.raises(BadFile, match=message):
        plan((text + padding).encode())
    assert capfd.readouterr().err == ""


def test_yaml_that_only_the_loader_reads_has_a_limit_of_its_own(plan, monkeypatch):
    monkeypatch.setattr(listings, "LARGEST_LOADED_YAML", listings.SMALL_YAML)
    assert added(plan(STUB, f"hosts: ['*.example.com', 'a&b']\nlog: \"\\e[0m\\0\"\n{WEB}{PADDING}".encode())) == {
        "a": 2
    }
    with pytest.raises(BadFile, match=r"it has aliases; over \d+ MiB"):
        plan(f"a: &a 1\nb: *a\n{PADDING}".encode())
    with pytest.raises(BadFile, match="line 2, column"):
        plan(f"a:\n\tb: 1\n{PADDING}".encode())


WORDS = st.text(" \n\t-:,#'\"\\|>!%é😀a019.ex+_") | st.sampled_from(["no", "null", "true", "~", "1.10", "010", "1e3"])
TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TREES, st.sampled_from([None, "|", '"']))
def test_large_yaml_gives_the_values_of_small_yaml(tmp_path_factory, tree, style):
    text = yaml.safe_dump({"top": tree}, default_style=style if isinstance(tree, str) else None, allow_unicode=True)
    path = tmp_path_factory.getbasetemp() / "listing"
    path.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listings, "SMALL_YAML", 0)
        assert listings.parse_listing(bytearray(path.read_bytes()), "f") == parse_documents(text.encode(), "f")
