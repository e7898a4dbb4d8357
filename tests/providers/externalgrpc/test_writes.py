import threading

import pytest
from grpc import StatusCode

from autoscaler.client.limiter import Limiter
from autoscaler.model.groups import InstanceState
from autoscaler.provider import Refused, Unavailable
from tests.providers.externalgrpc.server import decode, text_map
from tests.rig.waiting import wait_for


def only(provider):
    [group] = provider.list_groups().groups
    return group


def test_an_increase_that_lands_after_its_deadline_is_not_sent_again(server):
    name = server.add_group()
    release = threading.Event()
    server.before["NodeGroupIncreaseSize"] = lambda: release.wait(60)
    provider = server.create(grpc_timeout="2s")
    seen = only(provider)
    with pytest.raises(Unavailable, match="DEADLINE_EXCEEDED"):
        provider.grow(seen, 2)
    with pytest.raises(Unavailable, match="may still be working"):
        provider.grow(seen, 2)
    release.set()
    wait_for(lambda: server.target(name))
    provider.grow(seen, 2)
    assert (server.target(name), server.writes()) == (2, 1)
    provider.grow(only(provider), 3)
    assert server.target(name) == 3


def test_an_error_that_follows_the_change_is_no_refusal(server):
    name = server.add_group()
    server.late_errors["NodeGroupIncreaseSize"] = StatusCode.UNKNOWN
    provider = server.create()
    seen = only(provider)
    with pytest.raises(Unavailable, match="changed although"):
        provider.grow(seen, 2)
    provider.grow(seen, 2)
    assert (server.target(name), server.writes()) == (2, 1)


def test_a_refusal_carries_the_servers_status(server):
    server.add_group()
    server.errors["NodeGroupIncreaseSize"] = StatusCode.RESOURCE_EXHAUSTED
    provider = server.create()
    with pytest.raises(Refused) as caught:
        provider.grow(only(provider), 1)
    assert caught.value.code == "RESOURCE_EXHAUSTED"


def test_a_deleted_machine_that_is_still_listed_without_a_state_is_not_deleted_again(server):
    name = server.add_group(running=2)
    server.lists_deleted = True
    provider, victim = server.create(), min(server.instances(name))
    provider.remove(only(provider), {victim})
    provider.remove(only(provider), {victim})
    assert [one.state for one in only(provider).instances] == [InstanceState.DELETING, InstanceState.RUNNING]
    assert (server.target(name), server.writes()) == (1, 1)


@pytest.mark.parametrize(("out_of_stock", "reason"), [(True, "create-error"), (False, "unregistered")])
def test_a_machine_that_never_joined_is_deleted_under_its_id_with_the_reason(server, out_of_stock, reason):
    server.add_group(running=1, out_of_stock=out_of_stock)
    provider = server.create()
    [absent] = only(provider).instances
    provider.remove(only(provider), {absent.id})
    node = decode(server.calls[-1].fields[1][0])
    assert text_map(node.pop(4)) == {"k8s.io/cluster-autoscaler/fake-node-reason": reason}
    assert node == {1: [absent.id.encode()], 2: [absent.id.encode()]}


def test_a_write_that_never_left_holds_up_no_later_one(server):
    name = server.add_group()
    provider = server.create(limiter := Limiter())
    limiter.gate.close()
    with pytest.raises(Unavailable, match="does not lead"):
        provider.grow(only(provider), 1)
    assert server.writes() == 0
    limiter.gate.open_until(float("inf"))
    provider.grow(only(provider), 1)
    assert server.target(name) == 1


def test_a_machine_whose_deletion_never_left_does_not_look_deleted_when_another_is(server):
    name = server.add_group(running=2)
    server.lists_deleted = True
    provider, (kept, victim) = server.create(limiter := Limiter()), sorted(server.instances(name))
    limiter.gate.close()
    with pytest.raises(Unavailable, match="does not lead"):
        provider.remove(only(provider), {kept})
    limiter.gate.open_until(float("inf"))
    provider.remove(only(provider), {victim})
    assert only(provider).counted() == {kept}
