"""Resizes that keep conflicting, or that somebody sets back."""

from autoscaler.model.events import Event, EventKind
from autoscaler.model.groups import Failure
from autoscaler.model.plan import Withdraw
from autoscaler.planning.groups import write_conflicts
from tests.autoscaler.planning.groups.asking import ask


def conflict(world, action):
    group = action.group
    after = getattr(action, "target", group.target - 1)
    failure = Failure("conflict", "someone else was first")
    world.events.append(
        Event(EventKind.CONFLICT, world.now, group.id, before=group.target, after=after, failure=failure)
    )


def conflict_for(world, seconds):
    """Plans ten times a second, and every write to spot conflicts. Returns the outcomes."""
    outcomes = []
    for _ in range(10 * seconds):
        outcomes.append(world.plan())
        for action in outcomes[-1].plan.actions:
            if action.group.id == "spot":
                conflict(world, action)
        world.wait(0.1)
    return outcomes


def test_a_raise_that_keeps_conflicting_is_paced_shown_and_left_to_another_group(two_choices):
    world = two_choices()
    world.pods("web", cpu=3)
    outcomes = conflict_for(world, 25)
    assert sum("spot" in one.grown for one in outcomes) <= write_conflicts.PERSISTENT_AFTER + 2
    assert (outcomes[100].plan.problems, world.step().grown) == ((), {"steady": 1})
    assert [one.message for one in outcomes[-1].plan.problems] == [
        "writes to raise it keep conflicting: someone else was first"
    ]
    world.wait(write_conflicts.LONG_PAUSE + write_conflicts.FORGOTTEN_AFTER)
    assert (world.step().plan.problems, ask(world)) == ((), {"spot": 1})


def test_a_withdrawal_that_keeps_conflicting_is_paced_shown_and_does_not_stop_a_raise(two_choices):
    world = two_choices(initial_node_group_backoff_duration=30)
    ask(world)
    world.wait(900)
    outcomes = conflict_for(world, 25)
    assert sum(len(one.actions(Withdraw)) for one in outcomes) <= write_conflicts.PERSISTENT_AFTER + 2
    assert [one.subject for one in outcomes[-1].plan.problems] == ["spot"]
    world.wait(10)
    assert world.step().grown == {"spot": 1}


def test_a_group_whose_raises_are_set_back_is_left_to_another(two_choices):
    world = two_choices()
    world.pods("web", cpu=3)
    raises = 0
    while (grown := world.plan().grown) != {"steady": 1}:
        if grown:
            raises += 1
            world.events.append(Event(EventKind.GREW, world.now, "spot", after=1))
        world.wait(0.25)
        assert raises <= write_conflicts.PERSISTENT_AFTER + 2
    assert "set its target back" in world.plan().plan.problems[0].message
