"""Increases that get no answer and land later or never, through the planner, the executor and the stored state."""

import threading
import time

import pytest
from grpc import StatusCode

from autoscaler.actions.executor import Executor
from autoscaler.client.limiter import Priority
from autoscaler.conformance import Fault
from autoscaler.model.groups import Pause
from autoscaler.model.snapshot import ClusterSnapshot, Snapshot
from autoscaler.model.unconfirmed_resize import WATCHED_FOR
from autoscaler.planning.planner import plan
from autoscaler.provider import Refused, Unavailable
from autoscaler.settings import Settings
from autoscaler.state import format, store
from autoscaler.state.doubts import Doubts
from autoscaler.state.store import Store
from providers.externalgrpc.provider import ID_REUSED_AFTER
from tests.autoscaler.simulation.server import Client, Server
from tests.providers.externalgrpc.server import CREATING, UNSPECIFIED
from tests.rig.waiting import wait_for

INCREASE = "NodeGroupIncreaseSize"
HOLD = 60


class Leader:
    def __init__(self, cloud, api, fault=lambda *_: None):
        def clock():
            return api.now

        self._cloud, self._api, self.provider = cloud, api, cloud.create(grpc_timeout="5s")
        self.provider.doubts = Doubts(clock)
        self._store = Store(Client(api, fault), Settings(), clock, self.provider.doubts)
        self._memory = self._store.load()
        self.executor = Executor(None, self.provider, self._store, Settings(), clock, lambda: None)

    def group(self):
        [group] = self.provider.list_groups().groups
        return group

    def grow(self, target):
        self.provider.grow(self.group(), target)

    def fail_to_grow(self, target, status=StatusCode.DEADLINE_EXCEEDED):
        self._cloud.errors[INCREASE] = status
        with pytest.raises((Unavailable, Refused), match=status.name):
            self.grow(target)
        self._cloud.errors.clear()

    def turn(self, pause=Pause.NONE):
        snapshot = Snapshot(ClusterSnapshot(pause=pause), (self.group(),), self.executor.activity())
        made, self._memory = plan(snapshot, self._memory, Settings(), self._api.now)
        self.executor.carry_out(made.actions)
        wait_for(lambda: not self.executor.activity().busy_groups, step=0.01)
        self._store.flush(Priority.ACTION, time.monotonic() + 60)
        return made.groups[0]


@pytest.fixture
def api():
    return Server()


@pytest.fixture
def name(server):
    server.misbehaving = Fault.NO_LAUNCH
    return server.add_group(max=20)


@pytest.fixture
def bought_again(server, api, name):
    """An increase of 2 was given up and repeated. This is the leader after that."""
    first = Leader(server, api)
    first.fail_to_grow(2)
    api.now += HOLD
    first.grow(2)
    return Leader(server, api)


def stored_doubts(api):
    return format.decode(api.all("ConfigMap")[0]["data"][format.KEY]).unconfirmed_resizes


def test_an_increase_is_stored_before_it_arrives_and_forgotten_once_it_is_answered(server, api, name):
    seen = []
    server.before[INCREASE] = lambda: seen.append(stored_doubts(api)[name].after)
    (leader := Leader(server, api)).grow(2)
    leader.turn()
    assert (seen, stored_doubts(api)) == ([2], {})


def test_the_next_leader_counts_an_increase_in_doubt_and_holds_the_group_until_it_lands(server, api, name):
    Leader(server, api).fail_to_grow(2)
    leader = Leader(server, api)
    assert leader.turn().awaited == 2
    with pytest.raises(Unavailable, match="may still be working"):
        leader.grow(3)
    server.set_target(name, 2)
    leader.grow(3)
    assert (server.target(name), server.writes()) == (3, 2)


def test_an_increase_that_never_lands_stops_counting_and_is_sent_again(server, api, name):
    Leader(server, api).fail_to_grow(2)
    leader = Leader(server, api)
    api.now += HOLD
    assert leader.turn().awaited == 0
    leader.grow(2)
    assert leader.turn().awaited == server.target(name) == 2


def test_a_state_that_cannot_be_written_stops_no_increase(server, api, name):
    Leader(server, api, lambda method, _: None if method == "GET" else "forbidden").grow(2)
    assert server.target(name) == 2


def test_a_write_of_the_state_that_hangs_stops_no_increase(server, api, name, monkeypatch):
    monkeypatch.setattr(store, "RESIZE_STORED_WITHIN", 0.1)
    arrived = threading.Event()
    server.before[INCREASE] = arrived.set
    overtaken = []
    Leader(server, api, lambda method, _: None if method == "GET" else overtaken.append(arrived.wait(20))).grow(2)
    wait_for(lambda: overtaken)
    assert overtaken == [True]


@pytest.mark.parametrize(("launched", "target"), [(0, 2), (2, 2), (3, 3), (4, 4)])
def test_what_lands_on_top_of_its_repetition_is_taken_back_where_it_has_no_machine(
    server, name, bought_again, launched, target
):
    server.set_target(name, 4)
    server.groups[name].instances = {f"simulated://{number}": (1, "") for number in range(launched)}
    bought_again.turn()
    bought_again.turn()
    assert (server.target(name), len(server.instances(name))) == (target, launched)


def test_it_is_taken_back_after_further_growth_and_only_once(server, name, bought_again):
    bought_again.grow(5)
    for expected in (5, 7):
        server.set_target(name, 7)
        bought_again.turn()
        assert server.target(name) == expected


@pytest.mark.parametrize(
    ("target", "later", "pause"), [(3, 0, Pause.NONE), (4, WATCHED_FOR, Pause.NONE), (4, 0, Pause.SCALE_DOWN)]
)
def test_a_rise_of_another_size_or_much_later_or_under_the_brake_stays(
    server, api, name, bought_again, target, later, pause
):
    api.now += later
    server.set_target(name, target)
    bought_again.turn(pause)
    assert server.target(name) == target


def test_a_late_increase_stays_if_its_repetition_was_refused(server, api, name):
    (leader := Leader(server, api)).fail_to_grow(2)
    api.now += HOLD
    leader.fail_to_grow(2, StatusCode.RESOURCE_EXHAUSTED)
    server.set_target(name, 2)
    leader.turn()
    assert (server.target(name), stored_doubts(api)) == (2, {})


DELETE = "NodeGroupDeleteNodes"


@pytest.fixture
def stateless(server):
    """A group of two machines, on a server that goes on listing a deleted one, without a state."""
    name = server.add_group(running=2)
    server.lists_deleted, server.misbehaving = True, Fault.NO_LAUNCH
    return name, *sorted(server.instances(name))


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_deleted_machine_stays_deleted_through_an_increase_and_a_change_of_leader(server, api, stateless, new_leader):
    name, victim, kept = stateless
    leader = Leader(server, api)
    leader.provider.remove(leader.group(), {victim})
    leader = Leader(server, api) if new_leader else leader
    leader.grow(2)
    api.now += WATCHED_FOR + HOLD
    leader = Leader(server, api) if new_leader else leader
    assert leader.group().counted() == {kept}
    leader.provider.remove(leader.group(), {victim})
    assert (server.target(name), server.writes()) == (2, 2)


def test_a_deleted_machine_is_forgotten_once_it_has_left_the_listing(server, api, stateless):
    name, victim, _ = stateless
    leader = Leader(server, api)
    leader.provider.remove(leader.group(), {victim})
    leader.turn()
    assert list(stored_doubts(api)[name].deleted) == [victim]
    del server.groups[name].instances[victim]
    leader.turn()
    assert stored_doubts(api) == {}


@pytest.mark.parametrize(("state", "later"), [(CREATING, 0), (UNSPECIFIED, ID_REUSED_AFTER)])
def test_an_id_that_is_given_to_a_new_machine_counts_again(server, api, stateless, state, later):
    name, victim, kept = stateless
    leader = Leader(server, api)
    leader.provider.remove(leader.group(), {victim})
    leader.grow(2)
    server.groups[name].instances[victim] = state, ""
    api.now += later
    assert leader.group().counted() == {victim, kept}


@pytest.mark.parametrize("happened", [False, True])
@pytest.mark.parametrize("status", [StatusCode.DEADLINE_EXCEEDED, StatusCode.UNKNOWN])
def test_a_deletion_that_ends_in_an_error_counts_only_if_the_target_fell(server, api, stateless, status, happened):
    _, victim, kept = stateless
    (server.late_errors if happened else server.errors)[DELETE] = status
    leader = Leader(server, api)
    with pytest.raises((Unavailable, Refused)):
        leader.provider.remove(leader.group(), {victim})
    api.now += HOLD
    Leader(server, api).grow(3)
    assert Leader(server, api).group().counted() == ({kept} if happened else {victim, kept})


def test_a_machine_that_a_partial_deletion_spared_counts_again_once_the_other_has_gone(server, api, stateless):
    name, victim, spared = stateless

    def fail_halfway():
        server.groups[name].target -= 1
        raise RuntimeError("simulated")

    server.before[DELETE] = fail_halfway
    leader = Leader(server, api)
    with pytest.raises(Unavailable, match="changed although"):
        leader.provider.remove(leader.group(), {victim, spared})
    assert leader.group().counted() == set()
    del server.groups[name].instances[victim]
    assert leader.group().counted() == {spared}
