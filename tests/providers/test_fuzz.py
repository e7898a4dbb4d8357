"""Whatever an operator or a server gives a provider's parsers is used, or refused in one line."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.files import BadFile
from autoscaler.provider import BadConfig
from providers.aws.endpoints import read_endpoints
from providers.aws.group_filter import GroupFilter
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.externalgrpc.config import read_config
from providers.externalgrpc.messages import node_of, template_of
from providers.stub.config import parse_cloud
from tests.damage import damaged
from tests.providers.aws.test_session import OVERRIDE

STUB = yaml.safe_load((Path(__file__).parents[2] / "examples/stub-stock-out.yaml").read_text())
GRPC = {"address": "provider.invalid:8086", "cert": "", "key": "a", "cacert": "b", "grpc_timeout": "5s"}
INI = OVERRIDE.format(url="https://aws.invalid")


@st.composite
def edited(draw, text):
    start = draw(st.integers(0, len(text)))
    inserted = draw(st.text(max_size=4) | st.text('[]=:,%"\n\0 ', max_size=4))
    return text[:start] + inserted + text[start + draw(st.integers(0, 12)) :]


@contextmanager
def used_or_refused(refusal):
    try:
        yield
    except refusal as error:
        assert len(str(error).splitlines()) == 1


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "cloud-config"


@given(st.lists(edited("0:5:workers"), max_size=2), st.lists(edited("asg:tag=a=b,c"), max_size=2))
def test_any_flags_that_choose_aws_groups(nodes, discovery):
    with used_or_refused(BadConfig):
        selection = GroupFilter.parse(nodes, discovery)
        assert list(selection.queries())
        assert not selection.includes("", {})


@given(edited(INI).map(str.encode) | st.binary())
def test_any_file_of_aws_endpoints(path, data):
    path.write_bytes(data)
    with used_or_refused(BadConfig):
        assert all("://" in endpoint.url for endpoint in read_endpoints(str(path)).values())


@given(
    damaged(GRPC).map(json.dumps)
    | edited(yaml.safe_dump(GRPC))
    | edited("a").map(lambda name: json.dumps(GRPC | {"cert": "a", "cacert": name}))
)
def test_any_file_for_grpc(path, text):
    path.write_text(text)
    with used_or_refused(BadConfig):
        assert read_config(str(path)).timeout > 0


@given(st.binary(), edited("1500m"), edited("NoSchedule"))
def test_any_template_from_a_grpc_server(tail, amount, effect):
    node = wire.Node(spec={"taints": [{"effect": effect}]}, status={"capacity": {"cpu": {"text": amount}}})
    for data in (node.SerializeToString(), node.SerializeToString() + tail):
        with used_or_refused(ValueError):
            assert "cpu" in template_of(node_of(wire.TemplateResponse(node=data))).capacity


@given(damaged(STUB))
def test_any_file_for_the_stub(document):
    with used_or_refused(BadFile):
        assert all(spec.group.target <= spec.group.max for spec in parse_cloud(document, "file").specs.values())
