import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.groups import Failure, GroupOptions, InstanceState, Pause
from autoscaler.model.nodes import Taint
from autoscaler.model.units import GIB
from autoscaler.provider import ProviderError
from autoscaler.settings import Settings
from providers.externalgrpc import group_details
from providers.externalgrpc.messages import default_options, options_of
from tests.providers.externalgrpc.server import CREATING, DELETING, OPTIONAL, RUNNING, UNSPECIFIED


@pytest.mark.parametrize(("old", "options"), [(True, {3: {1: 90 * 10**9}}), (False, {8: {1: 90}})])
def test_old_and_new_servers_give_the_same_group(serve, old, options):
    server = serve(old=old)
    name = server.add_group(price=0.25, taints=[("a", "b", "NoExecute")], options=options | {1: 0.3})
    listing = server.create().list_groups()
    [group] = listing.groups
    assert group.template.allocatable == {"cpu": 2000, "memory": 8 * GIB, "pods": 110}
    assert (group.template.labels["pool"], group.template.taints) == (name, (Taint("a", "b", "NoExecute"),))
    assert (group.price, group.gpu_label, listing.problems) == (0.25, "simulated/gpu", [])
    assert group.options == GroupOptions(0.3, 0.5, 90, 1200, 900, None, None if old else False)


def test_a_template_is_the_same_although_the_server_makes_up_a_new_host_name_for_it(server):
    server.add_group()
    first, second = (server.create().list_groups().groups for _ in range(2))
    assert first == second


def test_a_time_that_the_server_leaves_out_is_not_zero(server):
    server.add_group(options={8: [], 9: {}, 7: True})
    options = server.create().list_groups().groups[0].options
    assert (options.scale_down_unneeded_time, options.scale_down_unready_time) == (None, 0)
    assert options.ignore_daemonsets_utilization


@given(st.integers(0, 10**9), st.sampled_from(["scale_down_unneeded_time", "old_scale_down_unneeded_time"]))
def test_either_form_of_a_time_is_enough(milliseconds, dropped):
    options = default_options(Settings(scale_down_unneeded_time=milliseconds / 1000))
    options.ClearField(dropped)
    assert options_of(options).scale_down_unneeded_time == pytest.approx(milliseconds / 1000)


@pytest.mark.parametrize(("status", "text"), [(StatusCode.UNIMPLEMENTED, ""), (StatusCode.UNKNOWN, "Not implemented")])
def test_a_server_needs_none_of_the_optional_calls(server, status, text):
    server.add_group(running=1)
    server.errors, server.error_text = dict.fromkeys(OPTIONAL, status), text
    listing = server.create().list_groups()
    [group] = listing.groups
    assert (group.template, group.price, group.options, listing.problems) == (None, None, GroupOptions(), [])


def test_only_an_error_while_creating_is_a_failed_launch(server):
    statuses = [(UNSPECIFIED, "X"), (RUNNING, "X"), (CREATING, ""), (CREATING, "QUOTA"), (DELETING, "X")]
    server.groups[server.add_group(running=4)].instances = dict(zip("abcde", statuses, strict=True))
    instances = server.create().list_groups().groups[0].instances
    assert [one.state for one in instances] == ["running", "running", "creating", InstanceState.FAILED, "deleting"]
    assert [one.failure for one in instances if one.failure] == [Failure("QUOTA", "simulated")]


def test_each_bad_group_is_reported_and_stops_no_other(server):
    server.add_group()
    broken = server.add_group(running=1)
    shapeless = server.add_group(resources={"cpu": "many"})
    priceless = server.add_group(price=float("nan"))
    atomic = server.add_group(options={6: True})
    hasty = server.add_group(options={1: 7.0})
    inverted = server.add_group(min=3, max=1)
    provider = server.create()
    provider.list_groups()
    server.errors["NodeGroupNodes", broken] = StatusCode.UNKNOWN
    listing = provider.list_groups()
    groups = {group.id: group for group in listing.groups}
    assert {problem.subject for problem in listing.problems} == {broken, shapeless, priceless, atomic, hasty, inverted}
    assert {name for name, group in groups.items() if group.pause == Pause.ALL} == {broken, atomic}
    assert {name for name, group in groups.items() if not group.template} == {shapeless}
    assert {name for name, group in groups.items() if group.removal_hold} == {hasty}
    assert (len(groups[broken].instances), groups[priceless].price) == (1, None)


@pytest.mark.parametrize("method", ["Refresh", "NodeGroups", "NodeGroupTargetSize"])
def test_a_failed_listing_is_not_an_empty_one(server, method):
    server.add_group()
    server.errors[method] = StatusCode.UNKNOWN
    with pytest.raises(ProviderError, match=method):
        server.create().list_groups()


def test_a_listing_for_the_sake_of_one_request_reads_only_that_group(server):
    names = [server.add_group() for _ in range(20)]
    provider = server.create()
    provider.grow(provider.list_groups().groups[0], 1)
    server.calls.clear()
    assert {group.id: group.target for group in provider.list_groups().groups} == dict.fromkeys(names, 0) | {
        names[0]: 1
    }
    assert [call.method for call in server.calls] == ["Refresh", "NodeGroups", "NodeGroupTargetSize", "NodeGroupNodes"]


@pytest.mark.parametrize("status", [StatusCode.UNKNOWN, StatusCode.UNAVAILABLE])
def test_a_gpu_label_that_cannot_be_read_stops_nothing_and_is_asked_for_again(server, status):
    server.add_group()
    server.errors["GPULabel"] = status
    provider = server.create()
    assert provider.list_groups().groups[0].gpu_label == ""
    server.errors.clear()
    assert provider.list_groups().groups[0].gpu_label == "simulated/gpu"


def test_options_that_a_group_had_outlast_an_error(server, monkeypatch):
    monkeypatch.setattr(group_details, "TTL", -1)
    server.add_group(options={8: {1: 7200}})
    provider = server.create()
    provider.list_groups()
    server.errors["NodeGroupGetOptions"] = StatusCode.UNKNOWN
    listing = provider.list_groups()
    assert listing.groups[0].options.scale_down_unneeded_time == 7200
    assert "its options cannot be read" in listing.problems[0].message


def test_lifecycle_settings_come_from_the_annotations_of_the_template(serve):
    server = serve()
    server.add_group(annotations=[("nodetide.io/max-node-age", "1h"), ("nodetide.io/scheduled-min", "many")])
    listing = server.create().list_groups()
    assert listing.groups[0].lifecycle.max_node_age == 3600
    assert "nodetide.io/scheduled-min" in listing.problems[0].message
