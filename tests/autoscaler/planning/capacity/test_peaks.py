"""The world's clock starts on a Friday at 08:00 UTC, which is 09:00 in Berlin."""

from autoscaler.model.events import EventKind
from autoscaler.model.groups import Pause
from autoscaler.model.lifecycle import SCHEDULED_MIN, read_lifecycle
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning.groups.peaks import UNMEASURED_LEAD_TIME
from tests.batch import BatchWorld, buffer, template
from tests.world import START, World

OPENS, CLOSES = START + 3600, START + 7200


def scheduled(text="3 Mon-Fri 10:00-11:00 Europe/Berlin", **fields):
    world = World(scale_down_unneeded_time=0, scale_down_delay_after_add=0)
    world.group("web", lifecycle=read_lifecycle({SCHEDULED_MIN: text})[0], **fields)
    return world


def settle(world):
    for _ in range(6):
        world.wait(10)
        outcome = world.step()
    return outcome


def test_nodes_are_ready_when_the_window_opens_and_go_when_it_closes():
    world = scheduled()
    world.change("web", target=1)
    world.launch("web")
    world.step()
    world.wait(600)
    world.join("web")
    idle = settle(world)
    assert world.groups["web"].target == 0
    assert OPENS - 1200 < idle.group("web").next_peak.raised_at <= OPENS - 600
    assert world.step().plan.wake_at == idle.group("web").next_peak.raised_at

    world.now = idle.group("web").next_peak.raised_at
    outcome = world.step()
    assert outcome.grown == {"web": 3}
    assert [one.after for one in outcome.plan.events if one.kind is EventKind.MINIMUM_SCHEDULED] == [3]

    # These come far sooner than the first node did, which must not call the peak off.
    world.launch("web")
    world.step()
    world.wait(5)
    world.join("web")
    world.step()
    world.restart()
    held = settle(world)
    assert (world.groups["web"].target, held.plan.events) == (3, ())
    assert (held.plan.nodes["web-0"].why, held.plan.nodes["web-0"].until) == (ReasonCode.SCHEDULED_MIN, CLOSES)

    world.now = CLOSES - 61
    settle(world)
    assert world.groups["web"].target == 3
    settle(world)
    assert world.groups["web"].target == 0


def test_pending_pods_use_the_nodes_of_the_peak():
    world = scheduled("2 00:00-24:00 UTC; 3 Fri 07:00-09:00 UTC")
    world.pods("api", 2, cpu=3)
    assert world.step().grown == {"web": 3}


def test_what_keeps_a_group_from_its_scheduled_minimum_is_reported():
    for fields, grown, complaint in [({"max": 2}, {"web": 2}, "maximum is 2"), ({"pause": Pause.ALL}, {}, "paused")]:
        world = scheduled(**fields)
        world.now = OPENS
        outcome = world.step()
        [problem] = outcome.plan.problems
        assert outcome.grown == grown
        assert complaint in problem.message


def with_buffer(active):
    world = BatchWorld(scale_down_unneeded_time=20, scale_down_delay_after_add=0)
    world.group("work")
    spare = buffer("spare", "chunk", replicas=2)
    spare["metadata"]["annotations"] = {"nodetide.io/active": active}
    world.add(template("chunk", cpu=3), spare)
    return world


def test_a_buffer_keeps_room_from_ahead_of_its_window_until_that_closes():
    world = with_buffer("Fri 09:00-10:00 UTC")
    before = world.step()
    assert (before.grown, before.plan.wake_at) == ({}, OPENS - UNMEASURED_LEAD_TIME)
    assert "Provisioning=False" in world.conditions("spare", kind="CapacityBuffer")
    world.now = before.plan.wake_at
    assert world.step().grown == {"work": 2}
    # The nodes come at once, so that the measured boot time no longer calls for such an early start.
    world.launch("work")
    world.step()
    world.wait(5)
    world.join("work")
    world.step()
    world.restart()
    world.run(400)
    assert (world.targets, sorted(world.step().group("work").ready)) == ({"work": 2}, ["work-0", "work-1"])
    assert world.memory.durable.groups["work"].removed_at == 0
    world.now = CLOSES
    world.run(100)
    assert world.targets == {"work": 0}


def test_a_buffer_with_a_bad_window_keeps_no_room_and_says_why():
    world = with_buffer("Fri 09:00-10:00 Berlin")
    assert world.step().grown == {}
    assert "'Berlin' is not a time zone" in str(world.objects["CapacityBuffer", "default/spare"]["status"])


def test_a_scheduled_minimum_that_is_mistyped_during_its_peak_keeps_the_nodes_until_it_is_corrected():
    world = scheduled("3 Fri 07:00-09:00 UTC")
    world.step()
    world.launch("web")
    world.join("web")
    settle(world)
    world.change("web", lifecycle=read_lifecycle({SCHEDULED_MIN: "4 Fri 07:00-09:00 Berlin"})[0])
    settle(world)
    world.restart()
    held = settle(world)
    assert world.groups["web"].target == 3
    assert "unreadable nodetide.io/scheduled-min" in str(held.plan.nodes["web-0"])

    world.change("web", lifecycle=read_lifecycle({SCHEDULED_MIN: "1 Fri 07:00-09:00 UTC"})[0])
    settle(world)
    assert world.groups["web"].target == 1


def test_a_buffer_whose_window_is_mistyped_while_it_is_open_keeps_its_room_and_says_why():
    world = with_buffer("Fri 07:00-09:00 UTC")
    world.step()
    world.launch("work")
    world.join("work")
    world.run(100)
    spare = world.objects["CapacityBuffer", "default/spare"]
    spare["metadata"]["annotations"] = {"nodetide.io/active": "Fri 07:00-10:00 Berlin"}
    world.add(spare)
    world.restart()
    world.run(1000)
    assert world.targets == {"work": 2}
    assert "'Berlin' is not a time zone" in str(world.objects["CapacityBuffer", "default/spare"]["status"])
