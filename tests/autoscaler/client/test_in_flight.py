import threading

import pytest

from autoscaler.client.limiter import InFlightLimit
from tests.rig import wait_for


def hold(slots, check=lambda: None):
    return slots.hold(lambda: 0.01, check)


def test_whoever_gives_a_slot_back_goes_behind_those_who_wait():
    slots, served, waiting = InFlightLimit(1), [], set()

    def ask(name):
        with hold(slots, lambda: waiting.add(name)):
            served.append(name)

    with hold(slots):
        for name in "abc":
            threading.Thread(target=ask, args=(name,), daemon=True).start()
            wait_for(lambda name=name: name in waiting, step=0.01)
    ask("again")
    assert served == ["a", "b", "c", "again"]


def test_a_waiter_that_gives_up_neither_takes_nor_frees_a_slot():
    slots = InFlightLimit(1)

    def give_up():
        raise TimeoutError

    with hold(slots):
        for _ in range(2):
            with pytest.raises(TimeoutError), hold(slots, give_up):
                pytest.fail("two hold one slot")
    with hold(slots, give_up):
        pass
