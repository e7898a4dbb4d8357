"""When a burst of changes calls for a loop. The times are given, so no test waits."""

import pytest

from autoscaler.wakeup import Bursts


def wait_after_poke(bursts, now):
    bursts.clear()
    bursts.poke(now)
    return pytest.approx(bursts.over_at - now)


def after_loops(took, is_pressing=False):
    """Ten loops within a second."""
    bursts = Bursts()
    for number in range(10):
        bursts.pace(took, 100 + number / 10, is_pressing)
    return bursts


def test_cheap_loops_stay_prompt():
    assert wait_after_poke(after_loops(0.01), 101) == 0.05


def test_costly_loops_gather_pods_for_longer_but_not_for_ever():
    bursts = after_loops(0.08)
    assert wait_after_poke(bursts, 101) == 0.3
    for tenth in range(50):
        bursts.poke(101 + tenth / 10)
    assert bursts.over_at == 103


def test_drains_and_nominations_stay_prompt_whatever_loops_cost():
    assert wait_after_poke(after_loops(0.08, is_pressing=True), 101) == 0.05


def test_loops_are_prompt_again_soon_after_even_the_costliest():
    bursts = after_loops(30)
    bursts.pace(0.01, 111, is_pressing=False)
    assert wait_after_poke(bursts, 111) == 0.05
