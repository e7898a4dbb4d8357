"""What planning and the eviction limit take for granted about the Eviction API."""

import time

import msgspec
import pytest
from msgspec.structs import replace

from autoscaler.actions.evictions import Evictor
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.model.events import EventKind
from autoscaler.model.plan import Evict
from autoscaler.settings import Settings
from autoscaler.state.store import Store
from tests.rig import node, pdb, wait_for
from tests.rig.builders import condition


class Bench:
    """One running pod that is slow to stop."""

    def __init__(self, cluster):
        self._cluster = cluster
        cluster.create(node("n"))
        cluster.add_pods("web", node="n", stop_seconds=300)
        self.pod = read_pod(msgspec.convert(wait_for(lambda: cluster.running("web"))[0], wire.Pod))
        client = ApiClient.connect(Limiter(), str(cluster.kubeconfig))
        cluster.callback(client.close)
        self.store = Store(client, Settings(), time.time)
        self.store.load()
        self._evictor = Evictor(client, self.store, Settings(), time.time)

    def budget(self, name="web", **spec):
        budget = pdb("web", **spec)
        budget["metadata"]["name"] = name
        self._cluster.create(budget)
        wait_for(lambda: self._cluster.admin.get("PodDisruptionBudget", name)["status"].get("observedGeneration"))

    def evict(self, **changes):
        return self._evictor.evict(Evict(replace(self.pod, **changes), 200, "web", 10), lambda: True)

    @property
    def grace(self):
        return self._cluster.admin.get("Pod", self.pod.name)["metadata"].get("deletionGracePeriodSeconds")


@pytest.fixture
def bench(cluster):
    return Bench(cluster)


def test_only_the_very_pod_is_evicted_and_only_that_is_charged(bench, cluster):
    assert bench.evict(name="gone").kind is EventKind.EVICTED
    assert "answered 409" in str(bench.evict(uid="an-earlier-one"))
    assert (bench.grace, bench.store.eviction_records) == (None, ())
    assert bench.evict().kind is EventKind.EVICTED
    assert (bench.grace, len(bench.store.eviction_records)) == (200, 1)
    assert {one.uri.partition("?")[2] for one in cluster.audit.requests(resource="pods/eviction")} == {"timeout=30s"}


def test_a_closed_budget_refuses_a_ready_pod_and_may_let_an_unready_one_go(bench, cluster):
    bench.budget(minAvailable=2, unhealthyPodEvictionPolicy="AlwaysAllow")
    assert "answered 429" in str(bench.evict())
    assert (bench.grace, bench.store.eviction_records) == (None, ())
    unready = {"status": {"conditions": [condition("Ready", False)]}}
    cluster.admin.patch("Pod", bench.pod.name, unready, subresource="status")
    assert bench.evict().kind is EventKind.EVICTED


def test_a_pod_under_two_budgets_cannot_be_evicted_though_both_allow_it(bench):
    for name in ("one", "other"):
        bench.budget(name, minAvailable=0)
    assert "answered 500" in str(bench.evict())
    assert bench.grace is None
