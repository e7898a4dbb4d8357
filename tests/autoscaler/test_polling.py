"""What the conformance suite cannot arrange from outside: the order of answers, and the pace."""

import queue

import pytest
from msgspec.structs import replace

from autoscaler.model.groups import Instance, InstanceState, NodeGroup
from autoscaler.model.health import Problem
from autoscaler.polling import Listing, PollingProvider
from autoscaler.provider import Conflict, Refused, Unavailable

GROUP = NodeGroup("a", 0, 9, 2, (Instance("a-1"), Instance("a-2")))


class SteppedCloud(PollingProvider):
    """Each listing announces itself, and then waits for the test to give its answer."""

    def __init__(self):
        self.signals = []
        super().__init__("stepped", lambda: self.signals.append(1), idle=3600, busy=0.01)
        self.breakdown = OSError("connection reset")
        self.truth, self.asked, self.answers = GROUP, queue.Queue(), queue.Queue()

    def list_groups(self):
        self.asked.put(None)
        answer = self.answers.get()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def read_group(self, group):
        return self.truth

    def raise_target(self, group, target):
        self.truth = replace(group, target=target)

    lower_target = raise_target

    def end_instances(self, group, instances):
        """Breaks down after the first."""
        left = tuple(one for one in group.instances if one.id != min(instances))
        self.truth = replace(group, target=group.target - 1, instances=left)
        if len(instances) > 1:
            raise self.breakdown

    def answer(self, answer):
        """Ends the listing under way, and returns when the next has begun."""
        self.refresh_within(0)
        self.answers.put(answer)
        self.asked.get(timeout=60)


@pytest.fixture
def cloud():
    cloud = SteppedCloud()
    cloud.start()
    cloud.asked.get(timeout=60)
    cloud.answer(Listing([GROUP]))
    yield cloud
    cloud.close()
    cloud.answers.put(Listing([]))


@pytest.mark.parametrize("outdated", [[GROUP], []])
def test_a_listing_that_began_before_a_write_does_not_undo_it(cloud, outdated):
    cloud.grow(GROUP, 5)
    cloud.answer(Listing(outdated))
    assert [group.target for group in cloud.groups()] == [5]
    cloud.answer(Listing(outdated))
    assert list(cloud.groups()) == outdated


def test_only_news_is_signalled(cloud):
    cloud.answer(Listing([replace(GROUP)]))
    assert (len(cloud.signals), cloud.groups()[0] is GROUP) == (1, True)
    cloud.answer(Listing([GROUP], [Problem("b", "unreadable")]))
    assert (len(cloud.signals), cloud.problems()) == (2, (Problem("b", "unreadable"),))


def test_any_failure_keeps_the_listing_and_is_signalled_once(cloud):
    cloud.answer(KeyError("size"))
    cloud.answer(KeyError("size"))
    assert (len(cloud.signals), cloud.groups(), cloud.freshness()[0].error) == (2, (GROUP,), "KeyError: 'size'")
    cloud.answer(Listing([GROUP]))
    assert (len(cloud.signals), cloud.freshness()[0].error) == (3, "")


def test_it_asks_again_soon_only_while_a_request_is_open(cloud):
    cloud.answers.put(Listing([replace(GROUP, target=3)]))
    cloud.asked.get(timeout=60)
    cloud.answers.put(Listing([GROUP]))
    with pytest.raises(queue.Empty):
        cloud.asked.get(timeout=0.3)


def test_a_removal_that_broke_down_half_way_is_finished_by_repeating_it(cloud):
    with pytest.raises(Unavailable, match="connection reset"):
        cloud.remove(GROUP, {"a-1", "a-2"})
    cloud.remove(GROUP, {"a-1", "a-2"})
    assert (cloud.truth.target, cloud.truth.instances) == (0, ())


def test_what_ended_before_a_refusal_shows_at_once(cloud):
    cloud.breakdown = Refused("protected")
    with pytest.raises(Refused):
        cloud.remove(GROUP, {"a-1", "a-2"})
    assert cloud.groups()[0].instances == (Instance("a-2"),)


def test_a_caller_may_waive_the_minimum_only_for_instances_that_it_saw_as_failed(cloud):
    cloud.truth = replace(GROUP, min=2)
    with pytest.raises(Refused, match="minimum"):
        cloud.remove(GROUP, {"a-1"})
    cloud.remove(replace(GROUP, instances=(Instance("a-1", InstanceState.FAILED),)), {"a-1"})
    assert cloud.truth.target == 1


def test_a_write_to_a_group_that_is_gone_is_a_conflict(cloud):
    cloud.truth = None
    with pytest.raises(Conflict, match="no longer exists"):
        cloud.grow(GROUP, 3)
