"""How a group declares its DRA devices."""

import pytest

from autoscaler.model.devices import Version
from providers.aws.tags import read_tags
from providers.clusterapi.annotations import Annotations
from providers.clusterapi.objects import CAPACITY
from providers.clusterapi.template import _devices
from providers.declared_devices import DEVICES_ANNOTATION, parse_devices
from providers.stub.slices import resource_slices
from tests.autoscaler.scheduling.simulations import state_of
from tests.rig import builders

TEXT = 'd=2 capacity:memory=80Gi name="Big One" lanes=4 fast=true string:rev=7 version:o.example/fw=1.2.3 + nic=130'


def test_attributes_get_their_types_and_their_drivers_domain():
    first, second, *nics = parse_devices(TEXT)
    assert dict(first.attributes) == {
        "d/name": "Big One",
        "d/lanes": 4,
        "d/fast": True,
        "d/rev": "7",
        "o.example/fw": Version("1.2.3"),
    }
    assert [(one.name, one.value) for one in second.capacity] == [("d/memory", 1000 * 80 * 2**30)]
    assert (len(nics), len({one.id for one in (first, second, *nics)})) == (130, 132)


@pytest.mark.parametrize(
    "text", ["d", "d=-1", "d=2000", "d=1000 + e=1000", "d=1 name", 'd=1 a="', "d=1 capacity:a=big", "d=1 version:a=1"]
)
def test_a_mistake_is_an_error(text):
    with pytest.raises(ValueError):
        parse_devices(text)


def test_the_stub_publishes_what_its_group_declares():
    def described(found):
        return sorted((one.name, one.driver, one.attributes, one.capacity, one.pool_incomplete) for one in found)

    declared = parse_devices(TEXT)
    node = state_of([builders.node("a"), *resource_slices("a", declared)]).snapshot().node_infos["a"].node
    assert described(node.devices) == described(declared)


def test_cluster_api_reads_upstreams_annotation_and_prefers_ours():
    upstream = {f"{CAPACITY}/dra-driver": "d", f"{CAPACITY}/gpu-count": "3"}
    assert [one.attributes for one in _devices(Annotations(upstream))] == [(("d/type", "gpu"),)] * 3
    assert _devices(Annotations(upstream | {DEVICES_ANNOTATION: TEXT})) == parse_devices(TEXT)


def test_an_aws_group_with_a_bad_tag_has_no_template():
    assert read_tags({DEVICES_ANNOTATION: TEXT}).devices == parse_devices(TEXT)
    assert read_tags({DEVICES_ANNOTATION: "d"}).template_unreadable
