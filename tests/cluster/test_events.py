"""The sender of events on its own, against the real API server and under upstream's role."""

import contextlib

import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.event_recorder import EventRecorder
from autoscaler.settings import Settings
from tests.reports import grew, group, pods, report, with_quota_trouble
from tests.rig import overshoot, wait_for


@pytest.fixture
def sender(cluster):
    with contextlib.ExitStack() as stack:

        def start(qps=-1):
            client = stack.enter_context(contextlib.closing(ApiClient.connect(Limiter(qps), str(cluster.kubeconfig))))
            events = stack.enter_context(
                contextlib.closing(EventRecorder(client, Settings(write_status_configmap=False)))
            )
            events.start()
            return events

        yield start


def test_any_object_can_get_an_event_and_a_refused_one_stops_no_other(cluster, sender):
    events, name = sender(), "q" * 253
    events.observe(report([group("a")], events=[grew("a", 0, 1, pods("web", namespace="no-such-namespace"))]))
    wait_for(lambda: events.dropped == 1)
    events.observe(with_quota_trouble(name, Reason(ReasonCode.OVERSHARED, "é" * 5000), number=2))
    [event] = wait_for(lambda: cluster.events("QuotaOvershared"))
    assert (event["type"], event["involvedObject"]["name"], len(event["message"])) == ("Warning", name, 1024)


def test_a_flood_takes_a_quarter_of_the_limit_and_counts_what_it_drops(cluster, sender):
    events = sender(qps=16)
    events.observe(report([group("a")], events=[grew("a", 0, 9, pods("flood", 8000, "default"))]))
    wait_for(lambda: len(cluster.events("TriggeredScaleUp")) >= 10)
    assert overshoot(cluster.audit.requests(resource="events"), qps=4, burst=2, jitter=0.5) <= 1
    assert events.dropped == 7000
