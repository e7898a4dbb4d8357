import gzip
import json
import time

import pytest

from autoscaler.client.api import ATTEMPTS, ApiClient, resource_path
from autoscaler.client.errors import NotSent, OutcomeUnknown, Rejected, TooLate
from autoscaler.client.limiter import Limiter, Priority
from tests.autoscaler.client.servers import Server

ACTION = Priority.ACTION


@pytest.fixture
def server():
    with Server() as made:
        yield made


@pytest.fixture
def client(server):
    return ApiClient.connect(Limiter(), url=server.url)


def script(server, *steps):
    """Each step is the arguments of an answer, or None to cut the connection. The last one repeats."""

    def respond(call):
        if step := steps[min(len(server.seen), len(steps)) - 1]:
            call.answer(*step)

    server.respond = respond


def test_a_read_is_retried_and_every_attempt_pays(server, client):
    script(server, None, (503,), (429, b"Too many requests"), (200, b"fine"))
    assert client.request("GET", "/x", ACTION) == b"fine"
    assert len(server.seen) == client.limiter.usage.total.requests == 4
    labels = {"code": "503", "verb": "GET", "host": client.host}
    assert client.limiter.registry.get_sample_value("rest_client_request_retries_total", labels) == 1


def test_retries_end(server, client):
    script(server, (500, b"broken"))
    with pytest.raises(OutcomeUnknown, match="answered 500: broken"):
        client.request("GET", "/x", ACTION)
    assert len(server.seen) == ATTEMPTS


@pytest.mark.parametrize("step", [None, (500,), (504,)])
def test_a_write_that_may_have_been_applied_is_not_repeated(server, client, step):
    script(server, step)
    with pytest.raises(OutcomeUnknown):
        client.request("PUT", "/x", ACTION, {})
    assert len(server.seen) == 1


def test_a_redirect_is_not_followed(server, client):
    script(server, (307, b"", {"Location": f"{server.url}/elsewhere"}))
    with pytest.raises(Rejected, match="307"):
        client.request("GET", "/x", ACTION)
    assert len(server.seen) == 1


def test_a_retry_that_would_have_to_wait_past_the_deadline_is_not_made(server, client):
    script(server, (429, b"Too many requests", {"Retry-After": 50}))
    with pytest.raises(Rejected) as refusal:
        client.request("PUT", "/x", ACTION, {}, deadline=time.monotonic() + 40)
    assert (refusal.value.retry_after, refusal.value.reason, len(server.seen)) == (50, "", 1)


def test_a_refusal_keeps_its_reason_and_causes(server, client):
    script(server, (429, {"reason": "TooManyRequests", "details": {"causes": [{"reason": "DisruptionBudget"}]}}))
    with pytest.raises(Rejected) as refusal:
        client.request("POST", "/eviction", ACTION, {}, retry=False)
    assert (refusal.value.reason, refusal.value.causes) == ("TooManyRequests", ("DisruptionBudget",))
    assert len(server.seen) == 1


def test_an_unreachable_server_and_a_passed_deadline_mean_not_sent(server, client):
    with pytest.raises(TooLate):
        client.request("PUT", "/x", ACTION, {}, deadline=time.monotonic())
    server.__exit__()
    with pytest.raises(NotSent, match=f"cannot reach {client.host}"):
        client.request("PUT", "/x", ACTION, {}, retry=False)
    assert not server.seen


def test_a_silent_server_times_out(server, client):
    server.respond = lambda _: server.closed.wait()
    with pytest.raises(OutcomeUnknown, match="no answer"):
        client.request("PUT", "/x", ACTION, {}, timeout=0.3)


def test_answers_are_unpacked_and_connections_reused(server, client):
    ports = set()

    def respond(call):
        ports.add(call.client_address)
        call.answer(200, gzip.compress(call.headers["Accept-Encoding"].encode()), {"Content-Encoding": "gzip"})

    server.respond = respond
    assert [client.request("GET", "/x", ACTION) for _ in range(3)] == [b"gzip"] * 3
    assert len(ports) == 1


def add_label(found):
    changed = "label" not in found
    found["label"] = "ours"
    return changed


def test_edit_starts_again_after_a_conflict_and_keeps_unknown_fields(server, client):
    versions = iter((1, 2))

    def respond(call):
        if call.command == "GET":
            call.answer(200, {"version": next(versions), "future": [1]})
        else:
            call.answer(200 if json.loads(call.body)["version"] == 2 else 409, call.body)

    server.respond = respond
    assert client.edit("/x", ACTION, add_label) == {"version": 2, "future": [1], "label": "ours"}


def test_edit_finds_its_own_work_after_a_lost_answer(server, client):
    script(server, (200, {}), None, (200, {"label": "ours"}))
    assert client.edit("/x", ACTION, add_label) == {"label": "ours"}
    assert [method for method, *_ in server.seen] == ["GET", "PUT", "GET"]


def test_a_refusal_after_a_lost_answer_does_not_pass_for_a_definite_no(server, client):
    script(server, (200, {}), None, (403,))
    with pytest.raises(OutcomeUnknown):
        client.edit("/x", ACTION, add_label)


def test_a_name_stays_one_path_segment():
    assert (
        resource_path("v1", "pods", "a", "b/../c?d", "eviction") == "/api/v1/namespaces/a/pods/b%2F..%2Fc%3Fd/eviction"
    )
    assert resource_path("apps/v1", "replicasets") == "/apis/apps/v1/replicasets"


def test_a_server_without_aggregated_discovery_is_asked_version_by_version(server, client):
    answers = {
        "/apis": {"groups": [{"name": "x.io", "versions": [{"version": "v2"}, {"version": "v1"}]}]},
        "/apis/x.io/v2": {"resources": [{"name": "boxes/status", "kind": "Box"}, {"name": "cups", "kind": "Cup"}]},
        "/apis/x.io/v1": {"resources": [{"name": "boxes", "kind": "Box"}, {"name": "cups", "kind": "Cup"}]},
    }
    server.respond = lambda call: call.answer(200, answers[call.path])
    found = [client.discovery.find("x.io", name) for name in ("Box", "cups", "jugs")]
    assert [one and (one.api_version, one.plural) for one in found] == [("x.io/v1", "boxes"), ("x.io/v2", "cups"), None]
    assert len(server.seen) == 3
