from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.provider import Conflict
from providers.aws.rebalancing import removal_order
from tests.providers.aws.test_writes import only

ZONES = A, B = "us-east-1a", "us-east-1b"


def spread(account, **options):
    """A group with two instances in each of two zones."""
    name = account.add_group(running=4, zones=ZONES, **options)
    ids = sorted(account.instances(name))
    account.zones.update(zip(ids, (A, A, B, B), strict=True))
    return name, ids


def test_the_leader_suspends_rebalancing_and_then_any_node_can_go(account, provider):
    name, ids = spread(account)
    only(provider)
    assert account.writes() == 0
    provider.recover()
    assert [one["ProcessName"] for one in account.described(name)["SuspendedProcesses"]] == ["AZRebalance"]
    assert not provider.list_groups().problems
    provider.remove(only(provider), set(ids[:2]))
    assert account.instances(name) == set(ids[2:])


def test_a_role_that_cannot_suspend_it_asks_once_and_keeps_the_zones_even(account, provider):
    name, ids = spread(account)
    account.denied.add("SuspendProcesses")
    seen = only(provider)
    provider.recover()
    provider.recover()
    assert account.count("SuspendProcesses") == 1
    with pytest.raises(Conflict, match=f"{ids[1]} stays.*AZRebalance"):
        provider.remove(seen, set(ids[:2]))
    assert [one.id for one in only(provider).instances if one.removal_hold] == [ids[1]]
    provider.remove(only(provider), set(ids[1:]))
    assert account.target(name) == 0


@pytest.mark.parametrize(
    "tag", [{"eks:nodegroup-name": "a"}, {"aws-node-termination-handler/managed": ""}, {"nodetide.io/pause": "all"}]
)
def test_a_group_that_is_drained_by_others_or_paused_is_left_as_it_is(account, provider, tag):
    spread(account, tags=tag)
    only(provider)
    provider.recover()
    assert account.writes() == 0


def test_a_replica_that_does_not_lead_suspends_nothing(account, provider, limiter):
    spread(account)
    only(provider)
    limiter.gate.close()
    provider.recover()
    assert account.writes() == 0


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
