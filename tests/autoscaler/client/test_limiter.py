import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.client import limiter as limiter_module
from autoscaler.client.bucket import LONGEST_HOLD, Bucket
from autoscaler.client.errors import GateClosed, TooLate
from autoscaler.client.limiter import SLOTS, Destination, Limiter, Priority
from tests.rig import stays, wait_for

WORKLOAD = Destination("workload", provider=False, workload=True)
SHARED = Destination("workload", workload=True)
CLOUD = Destination("cloud")
NO_REFILL = 1e-6


def send(limiter, destination=WORKLOAD, priority=Priority.ACTION, write=False, within=60, then=lambda: None):
    with limiter.request(destination, "GET", priority, write=write, deadline=time.monotonic() + within) as ticket:
        then()
        ticket.answered(200)


def expect_tokens(limiter, destination, count):
    for _ in range(50 if count == "unlimited" else count):
        send(limiter, destination)
    if count != "unlimited":
        with pytest.raises(TooLate):
            send(limiter, destination, within=0.3)


@given(
    st.floats(0.2, 50),
    st.integers(1, 5),
    st.lists(st.tuples(st.floats(0, 2), st.floats(0, LONGEST_HOLD), st.floats(0, 3)), min_size=1, max_size=30),
)
def test_arrivals_keep_the_bound_however_each_request_is_delayed(qps, burst, requests):
    bucket, now, answers, arrivals = Bucket(qps, burst, 0), 0.0, [], []

    def advance(to):
        answers.sort()
        while answers and answers[0][0] <= to:
            at, holder = answers.pop(0)
            bucket.spend(holder, at)
        return to

    for holder, (pause, way_there, way_back) in enumerate(requests):
        now = advance(now + pause)
        while wait := bucket.wait(now):
            now = advance(now + max(wait, 0.01))
        bucket.reserve(holder, now)
        arrivals.append(now + way_there)
        answers.append((now + way_there + way_back, holder))
    arrivals.sort()
    for first, start in enumerate(arrivals):
        for count, end in enumerate(arrivals[first:], 1):
            assert count <= burst + qps * (end - start) + 1e-6


def test_a_request_that_hangs_holds_its_token_only_for_a_moment():
    bucket = Bucket(1, 1, 0)
    bucket.reserve("hangs", 0)
    assert bucket.wait(LONGEST_HOLD + 0.9)
    assert not bucket.wait(LONGEST_HOLD + 1)


@pytest.mark.parametrize("qps", [0, -1])
def test_without_a_positive_qps_nothing_waits(qps):
    limiter = Limiter(qps, burst=0)
    for _ in range(500):
        send(limiter)
    assert (limiter.usage.total.requests, limiter.usage.total.waited_seconds) == (500, 0)


@pytest.mark.parametrize(("qps", "burst"), [(5, 0), (float("nan"), 1), (float("inf"), 1)])
def test_a_limit_that_cannot_be_kept_is_an_error(qps, burst):
    with pytest.raises(ValueError, match="a burst of at least 1"):
        Limiter(qps, burst)


@pytest.mark.parametrize(
    ("provider", "first", "expected"),
    [
        ((None, None), CLOUD, (3, 0)),
        ((NO_REFILL, 2), CLOUD, (2, 3)),
        ((NO_REFILL, 2), SHARED, (2, 1)),
        ((-1, None), CLOUD, ("unlimited", 3)),
        ((-1, None), SHARED, (3, 0)),
    ],
)
def test_who_pays_which_bucket(provider, first, expected):
    limiter = Limiter(NO_REFILL, 3, *provider)
    for destination, count in zip((first, WORKLOAD), expected, strict=True):
        expect_tokens(limiter, destination, count)


def order_of_service(priorities):
    limiter, served = Limiter(10, 1), []
    # An endless reservation keeps everyone waiting until all are in the queue.
    (bucket,) = limiter._main
    bucket.reserve("test", float("inf"))
    with ThreadPoolExecutor(len(priorities)) as threads:
        for count, priority in enumerate(priorities, 1):
            threads.submit(send, limiter, priority=priority, then=lambda p=priority: served.append(p))
            wait_for(lambda count=count: len(limiter._queue) == count, step=0.001)
        with limiter._turn:
            bucket.spend("test", time.monotonic())
    return served


def test_waiters_are_served_by_priority():
    assert order_of_service(list(reversed(Priority))) == list(Priority)


def test_an_overdue_request_gets_one_token_in_five_but_never_the_leases(monkeypatch):
    monkeypatch.setattr(limiter_module, "OVERDUE_AFTER", 0)
    served = order_of_service([Priority.REFRESH] * 2 + [Priority.SCALE_UP] * 9 + [Priority.LEASE])
    assert served == [Priority.LEASE, *([Priority.SCALE_UP] * 4 + [Priority.REFRESH]) * 2, Priority.SCALE_UP]


def test_requests_in_flight_are_capped_and_slow_events_take_no_slot_from_a_scale_up():
    limiter, release, most = Limiter(), threading.Event(), SLOTS[Priority.BACKGROUND]
    with ThreadPoolExecutor(most + 3) as threads:
        for _ in range(most + 3):
            threads.submit(send, limiter, priority=Priority.BACKGROUND, then=lambda: release.wait(60))
        wait_for(lambda: limiter.usage.total.requests == most)
        stays(lambda: limiter.usage.total.requests == most, 0.2)
        send(limiter, priority=Priority.SCALE_UP)
        send(limiter, CLOUD, Priority.BACKGROUND)
        release.set()
    assert limiter.usage.by_host["workload"].requests == most + 4


def test_a_write_that_is_waiting_when_the_gate_closes_never_leaves():
    limiter = Limiter(NO_REFILL, 1)
    send(limiter)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(send, limiter, write=True)
        wait_for(lambda: limiter._queue)
        limiter.gate.close()
        assert isinstance(waiting.exception(), GateClosed)
    assert limiter.usage.total.requests == 1


def test_the_gate_is_checked_again_after_connecting():
    limiter = Limiter()
    with limiter.slot(CLOUD, "POST", Priority.SCALE_UP, write=True) as take_token:
        limiter.gate.close()
        with pytest.raises(GateClosed):
            take_token()
    assert limiter.usage.total.requests == 0


def test_a_dry_run_lets_only_reads_and_the_lease_out():
    limiter = Limiter(dry_run=True)
    limiter.gate.open_until(float("inf"))
    send(limiter)
    send(limiter, priority=Priority.LEASE, write=True)
    with pytest.raises(GateClosed, match="dry run"):
        send(limiter, CLOUD, write=True)


def test_each_attempt_is_in_the_metrics_of_its_own_limiter():
    limiter, other = Limiter(), Limiter()
    send(limiter)
    with pytest.raises(ZeroDivisionError):
        send(limiter, then=lambda: 1 / 0)
    for code in ("200", "<error>"):
        labels = {"code": code, "method": "GET", "host": "workload"}
        assert limiter.registry.get_sample_value("rest_client_requests_total", labels) == 1
        assert other.registry.get_sample_value("rest_client_requests_total", labels) is None
    for name in ("rate_limiter", "request"):
        labels = {"verb": "GET", "host": "workload"}
        assert limiter.registry.get_sample_value(f"rest_client_{name}_duration_seconds_count", labels) == 2
