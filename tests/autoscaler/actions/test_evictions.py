"""The eviction limit where it is enforced: at the call."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from autoscaler.actions.evictions import Evictor
from autoscaler.client.limiter import Priority
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.model.events import EventKind
from autoscaler.model.plan import Evict
from autoscaler.model.reasons import ReasonCode
from autoscaler.settings import Settings
from autoscaler.state.store import Store
from tests.autoscaler.simulation.server import Client, Killed, Server
from tests.rig import builders


class Leader:
    """`faults` are by the last part of a path."""

    def __init__(self, server, meanwhile=lambda: None, **settings):
        self.server, self.faults, settings = server, {}, Settings(**settings)
        client = Client(server, lambda _, path: self.faults.get(path.rpartition("/")[2]), meanwhile)
        self.store = Store(client, settings, lambda: server.now)
        self.store.load()
        self._evictor = Evictor(client, self.store, settings, lambda: server.now)

    def evict(self, name, workload="web", limit=1, wanted=True, peers=()):
        stored = self.server.put(builders.pod(name, node="n") | {"status": {"phase": "Running"}})
        pod = read_pod(msgspec.convert(stored, wire.Pod))
        return self._evictor.evict(Evict(pod, 30, workload, limit, peers), lambda: wanted)


def evicted(server):
    return [pod["metadata"]["name"] for pod in server.all("Pod") if "deletionTimestamp" in pod["metadata"]]


def test_twenty_evictions_at_once_get_three_through():
    server = Server()
    leader = Leader(server, meanwhile=lambda: time.sleep(0.005))
    with ThreadPoolExecutor(20) as threads:
        events = list(threads.map(lambda number: leader.evict(f"web-{number}", limit=3), range(20)))
    assert len(evicted(server)) == 3
    assert [event.reason.why for event in events if event.reason] == [ReasonCode.ALLOWANCE_SPENT] * 17


def test_the_window_slides_and_the_namespace_has_a_limit_of_its_own():
    server = Server()
    leader = Leader(server, max_evictions_per_namespace=2)
    leader.evict("a", "web")
    server.now += 299
    for name, workload in (("b", "web"), ("c", "api"), ("d", "db")):
        leader.evict(name, workload)
    server.now += 1
    leader.evict("e", "web")
    assert evicted(server) == ["a", "c", "e"]


@pytest.mark.parametrize(
    ("fault", "refunded"),
    [("throttled", True), ("forbidden", True), ("not sent", True), ("lost", False), ("answer lost", False)],
)
def test_a_refusal_is_refunded_and_an_unknown_outcome_is_not_also_for_the_next_leader(fault, refunded):
    server = Server()
    leader = Leader(server)
    leader.faults["eviction"] = fault
    assert leader.evict("a").kind is EventKind.EVICTION_FAILED
    leader.store.flush(Priority.ACTION, float("inf"))
    assert (Leader(server).evict("b").kind is EventKind.EVICTED) == refunded


def test_an_eviction_record_is_stored_before_its_eviction_leaves():
    server = Server()
    leader = Leader(server)
    leader.faults["configmaps"] = "forbidden"
    assert "could not be stored" in str(leader.evict("a"))
    leader.faults = {"eviction": "killed after"}
    with pytest.raises(Killed):
        leader.evict("b")
    Leader(server).evict("c")
    assert evicted(server) == ["b"]


def test_an_eviction_record_that_an_earlier_leader_stores_late_counts_whichever_write_finds_it():
    server, overtaking = Server(), []
    old, new = Leader(server), Leader(server)
    flush = new.store.flush

    def flush_after_the_background_writer(*arguments):
        overtaking.append(old.evict("a"))
        flush(*arguments)
        flush(*arguments)

    new.store.flush = flush_after_the_background_writer
    assert new.evict("b").reason.why is ReasonCode.ALLOWANCE_SPENT
    assert (evicted(server), len(new.store.eviction_records), overtaking[0].kind) == (["a"], 1, EventKind.EVICTED)


def test_an_eviction_that_is_no_longer_wanted_costs_nothing_and_one_without_a_limit_stores_nothing():
    server = Server()
    leader = Leader(server)
    leader.evict("a", limit=None)
    assert not server.all("ConfigMap")
    leader.evict("b", wanted=False)
    assert (evicted(server), leader.store.eviction_records) == (["a"], ())


@pytest.mark.parametrize(("ready", "may_go"), [("True", True), ("False", False)])
def test_a_pod_goes_only_if_the_api_server_shows_another_replica_ready(ready, may_go):
    server = Server()
    server.put(builders.pod("peer", node="m") | {"status": {"conditions": [{"type": "Ready", "status": ready}]}})
    event = Leader(server).evict("a", peers=("gone", "peer"))
    assert evicted(server) == ["a"] * may_go
    assert may_go or event.reason.why is ReasonCode.LAST_READY
