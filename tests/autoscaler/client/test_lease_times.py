import pytest

from autoscaler.client.lease_times import LeaseTimes
from autoscaler.service import LAST_WRITES_WITHIN
from providers.clusterapi.provider import CLOSE_WITHIN


@pytest.mark.parametrize("qps", [-1, 2, 5])
def test_the_time_outs_of_a_handover_add_up_to_under_five_seconds(qps):
    token = max(0, 1 / qps)
    assert LAST_WRITES_WITHIN + CLOSE_WITHIN + token + LeaseTimes().standby_period(qps) < 5


@pytest.mark.parametrize("qps", [0.75, 1])
def test_a_standby_with_few_tokens_looks_no_more_often_than_a_leader_renews(qps):
    assert LeaseTimes().standby_period(qps) == LeaseTimes().retry_period
