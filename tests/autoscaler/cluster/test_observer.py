"""From a socket to the snapshot, for objects that cannot be read."""

import json
import queue
import sys

import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.cluster.observer import Observer
from autoscaler.settings import Settings
from tests.autoscaler.client.servers import Server
from tests.rig import builders, wait_for


@pytest.fixture
def observe():
    """Starts an observer of a server that lists these objects, as JSON, and sends the pod events put on a queue."""
    events, lists, started = queue.SimpleQueue(), {}, []

    def respond(call):
        plural = call.path.partition("?")[0].rpartition("/")[2]
        if "watch" not in call.query:
            items = ",".join(lists.get(plural, ()))
            call.answer(200, f'{{"metadata": {{"resourceVersion": "1"}}, "items": [{items}]}}'.encode())
        elif plural == "pods":
            call.stream(json.dumps(event).encode() + b"\n" for event in iter(events.get, None))
        else:
            call.stream(iter(server.closed.wait, True))

    def start(**listed):
        lists.update(listed, nodes=[json.dumps(builders.node("a"))])
        observer = Observer(ApiClient.connect(Limiter(), url=server.url), Settings(), lambda: None, lambda: None)
        started.append(observer)
        observer.start()
        wait_for(lambda: all(cache.synced for cache in observer.freshness()), step=0.01)
        observer.absorb()
        return observer, events

    with Server(respond) as server:
        yield start
        for observer in started:
            observer.stop()
        events.put(None)


def test_an_unreadable_pod_keeps_its_node_and_is_a_problem_until_it_is_readable(observe, caplog):
    odd = builders.pod("odd", node="a", cpu="plenty")
    observer, events = observe(pods=[json.dumps(odd), json.dumps(builders.pod("web", node="a"))])

    def after(kind, pod):
        events.put({"type": kind, "object": pod})
        wait_for(lambda: observer.has_news, step=0.01)
        observer.absorb()
        unread = {pod.name: bool(pod.shape.unmodelled) for pod in observer.snapshot().node_infos["a"].pods}
        return unread, [problem.subject for problem in observer.problems()]

    assert after("MODIFIED", odd) == ({"odd": True, "web": False}, ["Pod"])
    assert caplog.text.count("cannot read Pod default/odd") == 1
    assert after("MODIFIED", builders.pod("odd", node="a")) == ({"odd": False, "web": False}, [])
    assert after("MODIFIED", odd)[1] == ["Pod"]
    assert after("DELETED", odd) == ({"web": False}, [])


def test_an_unreadable_budget_allows_no_eviction_in_its_namespace(observe):
    observer, _ = observe(poddisruptionbudgets=[json.dumps(builders.pdb("web", selector=7))])
    (budget,) = observer.snapshot().budgets.values()
    assert (budget.namespace, budget.selector, budget.allowed) == ("default", (), 0)


@pytest.mark.parametrize("short_of_the_limit", [0, 10, 20, 40])
def test_an_unreadable_pod_that_is_nested_nearly_too_deep_costs_no_other_pod(observe, short_of_the_limit):
    depth = sys.getrecursionlimit() - short_of_the_limit
    odd = json.dumps(builders.pod("odd", node="a", cpu="plenty", extra="DEEP"))
    odd = odd.replace('"DEEP"', "[" * depth + "]" * depth)
    observer, _ = observe(pods=[odd, json.dumps(builders.pod("web", node="a"))])
    assert [pod.name for pod in observer.snapshot().node_infos["a"].pods] == ["odd", "web"]
