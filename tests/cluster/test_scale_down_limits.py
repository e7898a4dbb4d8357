"""The eviction limit, as the API server's audit log shows it."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from autoscaler.actions.evictions import Evictor
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.model.events import EventKind
from autoscaler.model.plan import Evict
from autoscaler.settings import Settings
from autoscaler.state.store import Store
from tests.cluster.shrinking import QUICK, deploy_then_add_room, evictions, tainted, was_harmless
from tests.rig import deployment, node, wait_for

LIMITED = (*QUICK, "--max-drain-parallelism=20", "--max-scale-down-parallelism=20", "--max-evictions-per-workload=3")
ELECTED = (
    "--leader-elect=true",
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
)


def twenty_nodes_with_one_replica_each(cluster):
    group = cluster.add_group("w", 20, max=20, real={"pods": 1})
    deploy_then_add_room(cluster, deployment("web", 20))
    return group


def busiest_window(cluster, window):
    moments = [request.at for request in evictions(cluster)]
    return max(sum(first <= at < first + window for at in moments) for first in moments)


def test_twenty_drains_get_no_more_than_three_evictions_into_any_window(cluster):
    group = twenty_nodes_with_one_replica_each(cluster)
    cluster.run_service(*LIMITED, "--eviction-window=2s")
    wait_for(lambda: group.replicas == 0, 120)
    assert len(evictions(cluster)) == 20
    assert busiest_window(cluster, 2) <= 3
    assert was_harmless(group)


def test_a_successor_honours_the_charges_of_a_leader_that_was_killed(cluster):
    group = twenty_nodes_with_one_replica_each(cluster)
    flags = (*LIMITED, *ELECTED, "--eviction-window=1h")
    leader = cluster.run_service(*flags)
    wait_for(lambda: evictions(cluster), step=0.02)
    leader.kill()
    successor = cluster.run_service(*flags)
    wait_for(lambda: successor.status()["loop"]["count"] > 15)
    wait_for(lambda: not tainted(cluster))
    assert len(evictions(cluster)) <= 3
    assert group.replicas >= 17
    assert was_harmless(group)


def test_the_limit_holds_at_the_call_with_no_planner_before_it_and_two_leaders_at_once(cluster):
    cluster.create(node("n"))
    cluster.add_pods("web", 20, node="n")
    pods = [read_pod(msgspec.convert(found, wire.Pod)) for found in cluster.pods("web")]
    settings, evictors = Settings(eviction_window=3600), []
    client = ApiClient.connect(Limiter(), str(cluster.kubeconfig))
    cluster.callback(client.close)
    for _ in range(2):
        store = Store(client, settings, time.time)
        store.load()
        evictors.append(Evictor(client, store, settings, time.time))

    def evict(number):
        return evictors[number % 2].evict(Evict(pods[number], 0, "web", 3), lambda: True).kind is EventKind.EVICTED

    with ThreadPoolExecutor(20) as threads:
        wait_for(lambda: any(list(threads.map(evict, range(20)))), 120)
    assert 1 <= len(wait_for(lambda: evictions(cluster))) <= 3
