"""The writer of hints, against a loopback server. tests/cluster/test_nominations.py has the real one."""

import json
import threading
import time

import msgspec
import pytest

from autoscaler.actions import hints
from autoscaler.actions.hints import HintWriter
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter, Priority
from autoscaler.cluster import wire
from autoscaler.cluster.pods import read_pod
from autoscaler.model.plan import DeletionCost, Nomination
from autoscaler.model.pods import DELETION_COST
from tests.autoscaler.client.servers import Server
from tests.rig import builders, wait_for


def manifest(name):
    pod = builders.pod(name) | {"status": {"phase": "Pending"}}
    pod["metadata"]["uid"] = name
    del pod["spec"]["nodeName"]
    return pod


def pod_named(name):
    return read_pod(msgspec.convert(manifest(name), wire.Pod))


class Bench:
    def __init__(self, server, **limit):
        self.server, self.bodies = server, []
        self.answer = lambda call: call.answer(200, manifest("web"))
        server.respond = self._respond
        self.client = ApiClient.connect(Limiter(**limit), url=server.url)
        self.writer = HintWriter(self.client)
        self._others = set(threading.enumerate())

    def _respond(self, call):
        self.bodies.append(json.loads(call.body or "null"))
        self.answer(call)

    def write(self, *wanted):
        self.writer.carry_out(wanted)
        self.finish()

    def finish(self):
        wait_for(lambda: not any(one.name == "hints" for one in set(threading.enumerate()) - self._others))

    @property
    def seen(self):
        return [f"{method} {path.rpartition('/pods/')[2]}" for method, path, _ in self.server.seen]


@pytest.fixture
def server():
    with Server() as made:
        yield made


@pytest.fixture
def bench(server):
    return Bench(server)


def test_a_nomination_is_written_only_onto_the_unbound_pod_that_had_none(bench):
    bench.write(Nomination(pod_named("web"), "node"))
    assert bench.seen == ["PATCH web/status"]
    assert {(step["op"], step["path"]): step["value"] for step in bench.bodies[0]} == {
        ("test", "/metadata/uid"): "web",
        ("test", "/spec/nodeName"): None,
        ("test", "/status/nominatedNodeName"): None,
        ("add", "/status/nominatedNodeName"): "node",
    }


def test_a_deletion_cost_touches_one_annotation(bench):
    bench.write(DeletionCost(pod_named("web"), -5))
    assert bench.bodies == [{"metadata": {"uid": "web", "annotations": {DELETION_COST: "-5"}}}]


@pytest.mark.parametrize(("cost", "change"), [(-6, {"op": "replace", "value": "-6"}), (None, {"op": "remove"})])
def test_a_deletion_cost_is_changed_only_if_it_is_still_the_one_that_we_saw(bench, cost, change):
    bench.write(DeletionCost(msgspec.structs.replace(pod_named("web"), deletion_cost=-5), cost))
    field = {"path": "/metadata/annotations/controller.kubernetes.io~1pod-deletion-cost"}
    assert bench.bodies == [[{"op": "test", "value": "-5"} | field, change | field]]


@pytest.mark.parametrize(
    ("part", "change", "is_written"),
    [
        ("status", {}, True),
        ("status", {"nominatedNodeName": "other"}, False),
        ("spec", {"nodeName": "other"}, False),
        ("metadata", {"uid": "made again"}, False),
    ],
)
def test_a_role_that_may_only_update_gets_the_same_care(bench, part, change, is_written):
    current = manifest("web")
    current[part] |= change
    bench.answer = lambda call: call.answer(403 if call.command == "PATCH" else 200, current)
    bench.write(Nomination(pod_named("web"), "node"))
    assert bench.seen == ["PATCH web/status", "GET web", *["PUT web/status"] * is_written]
    assert not bench.writer.problems()


def test_without_the_permission_it_stops_asking_and_the_other_kind_of_hint_goes_on(bench, monkeypatch):
    monkeypatch.setattr(hints, "REPEAT_AFTER", 0)
    bench.answer = lambda call: call.answer(200 if call.path.endswith("/status") else 403)
    costs = [DeletionCost(pod_named(f"web-{number}"), -1) for number in range(50)]
    bench.write(*costs)
    asked = len(bench.seen)
    assert asked <= hints.WRITERS
    bench.write(*costs, Nomination(pod_named("web"), "node"))
    assert bench.seen[asked:] == ["PATCH web/status"]
    [problem] = bench.writer.problems()
    assert problem.expected
    assert "patch pods" in problem.message

    monkeypatch.setattr(hints, "RETRY_FORBIDDEN_AFTER", 0)
    bench.answer = lambda call: call.answer(200)
    bench.write(*costs)
    assert (len(bench.seen), bench.writer.problems()) == (asked + 51, [])


def test_a_missing_permission_stays_one_problem_while_it_is_tried_again(bench, monkeypatch):
    """The reporter logs a problem each time that it appears."""
    monkeypatch.setattr(hints, "REPEAT_AFTER", 0)
    monkeypatch.setattr(hints, "RETRY_FORBIDDEN_AFTER", 0)
    during_requests = []

    def refuse(call):
        during_requests.append(bench.writer.problems())
        call.answer(403)

    bench.answer = refuse
    for _ in range(3):
        bench.write(DeletionCost(pod_named("web"), -1))
    [problem] = bench.writer.problems()
    assert (during_requests, problem.logged) == ([[], [problem], [problem]], False)


@pytest.mark.parametrize("answer", [(404,), (409,), (500,), (200, b"<html>")])
def test_a_failed_write_is_left_to_the_next_plan(bench, monkeypatch, answer):
    monkeypatch.setattr(hints, "REPEAT_AFTER", 0)
    bench.answer = lambda call: call.answer(403) if call.command == "PATCH" else call.answer(*answer)
    for _ in range(2):
        bench.write(Nomination(pod_named("web"), "node"))
    assert bench.seen == ["PATCH web/status", "GET web", "GET web"]


def hold_answers(bench, status):
    """Each request is answered once the returned semaphore is released."""
    gate = threading.Semaphore(0)
    bench.answer = lambda call: gate.acquire(timeout=30) and call.answer(status)
    return gate


def test_a_slow_or_failing_write_is_not_doubled_and_holds_up_no_other(server, monkeypatch):
    monkeypatch.setattr(hints, "REPEAT_AFTER", 0)
    bench = Bench(server, qps=1000)
    gate, wanted = hold_answers(bench, 422), [Nomination(pod_named(name), "node") for name in "abc"]
    for count in (1, 2, 3):
        bench.writer.carry_out(wanted)
        wait_for(lambda count=count: len(bench.seen) == count)
        bench.writer.carry_out(wanted)
        gate.release()
    bench.writer.close()
    gate.release()
    bench.finish()
    assert bench.seen[:3] == ["PATCH a/status", "PATCH b/status", "PATCH c/status"]


def test_nominations_go_first_and_only_the_latest_plan_counts(server):
    bench = Bench(server, qps=1000)
    gate = hold_answers(bench, 200)
    bench.writer.carry_out([DeletionCost(pod_named(name), -1) for name in ("first", "dropped")])
    wait_for(lambda: bench.seen)
    bench.writer.carry_out([DeletionCost(pod_named("cost"), -1), Nomination(pod_named("web"), "node")])
    gate.release(3)
    bench.finish()
    assert bench.seen == ["PATCH first", "PATCH web/status", "PATCH cost"]


def test_under_a_tight_limit_hints_leave_the_tokens_to_a_scale_up(server):
    bench = Bench(server, qps=0.1, burst=8)
    bench.writer.carry_out([Nomination(pod_named(f"web-{number}"), "node") for number in range(100)])
    wait_for(lambda: len(bench.seen) == 2)
    bench.writer.close()
    for _ in range(6):
        # The next token is further off than this deadline, so each of these takes one that was left.
        bench.client.request("PUT", "/pods/scale", Priority.SCALE_UP, deadline=time.monotonic() + 5)
    assert bench.seen[2:] == ["PUT scale"] * 6
