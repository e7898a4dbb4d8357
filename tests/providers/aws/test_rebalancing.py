from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoscaler.model.groups import InstanceState
from autoscaler.provider import Conflict
from providers.aws.asg import removal_order
from tests.providers.aws.test_writes import only
from tests.rig.waiting import wait_for

ZONES = A, B = "us-east-1a", "us-east-1b"


def spread(account, **options):
    """A group with two instances in each of two zones."""
    name = account.add_group(running=4, zones=ZONES, **options)
    ids = sorted(account.instances(name))
    account.zones.update(zip(ids, (A, A, B, B), strict=True))
    return name, ids


def test_any_node_can_go_once_the_operator_has_suspended_rebalancing(account, provider):
    name, ids = spread(account)
    account.moto.autoscaling.suspend_processes(AutoScalingGroupName=name, ScalingProcesses=["AZRebalance"])
    assert not provider.list_groups().problems
    provider.remove(only(provider), set(ids[:2]))
    assert account.instances(name) == set(ids[2:])


def test_while_rebalancing_is_active_the_zones_are_kept_even(account, provider):
    name, ids = spread(account)
    seen = only(provider)
    with pytest.raises(Conflict, match=f"{ids[1]} stays.*AZRebalance"):
        provider.remove(seen, set(ids[:2]))
    assert [one.id for one in only(provider).instances if one.removal_hold] == [ids[1]]
    provider.remove(only(provider), set(ids[1:]))
    assert account.target(name) == 0
    assert not account.described(name)["SuspendedProcesses"]


@pytest.mark.parametrize("tag", [{"eks:nodegroup-name": "a"}, {"aws-node-termination-handler/managed": ""}])
def test_any_node_can_go_from_a_group_that_is_drained_by_others(account, provider, tag):
    name, ids = spread(account, tags=tag)
    provider.remove(only(provider), set(ids[:2]))
    assert account.instances(name) == set(ids[2:])


def test_a_failed_instance_in_a_smaller_zone_is_replaced_once(account, provider):
    name, ids = spread(account)
    provider.remove(only(provider), {ids[3]})
    seen = only(provider)
    failed = tuple(replace(one, state=InstanceState.FAILED) if one.id == ids[2] else one for one in seen.instances)
    provider.start()
    wait_for(lambda: provider.freshness()[0].synced)
    for _ in range(2):
        provider.remove(replace(seen, instances=failed), {ids[2]})
    assert account.instances(name) & set(ids) == set(ids[:2])
    assert (account.target(name), account.writes()) == (3, 2)


@given(st.dictionaries(st.text("0123456789", min_size=1, max_size=2), st.sampled_from("abc")), st.data())
def test_no_removal_widens_the_gap_between_zones_beyond_one(zones, data):
    def gap():
        return max(counts[zone] for zone in "abc") - min(counts[zone] for zone in "abc")

    wanted = {instance for instance in zones if data.draw(st.booleans())}
    counts = Counter(zones.values())
    order = removal_order(zones, wanted)
    assert set(order) <= wanted
    for instance in order:
        allowed = max(1, gap())
        counts[zones[instance]] -= 1
        assert gap() <= allowed
    assert sorted(removal_order(zones, set(zones))) == sorted(zones)
