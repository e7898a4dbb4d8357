import time

import pytest

from autoscaler.clock import Clock


@pytest.mark.parametrize("skew", [-86_400, -30, 30, 3600])
def test_a_wrong_clock_takes_the_servers_time_and_then_never_jumps_again(skew):
    clock, date = Clock(), time.time() // 1 + skew
    clock.align(date, time.monotonic())
    clock.align(date + 1000, time.monotonic())
    assert clock.now() == pytest.approx(date, abs=10)


def test_a_slow_answer_does_not_move_a_clock_that_is_right():
    clock = Clock()
    clock.align(time.time() // 1 - 25, time.monotonic() - 26)
    assert clock.now() == pytest.approx(time.time(), abs=10)
