"""What planning makes of an instance that can only be replaced, and of a template that cannot be read."""

import pytest

from autoscaler.model.groups import UNKNOWN_REVISION, InstanceState
from autoscaler.model.plan import Withdraw
from tests.world import World


@pytest.mark.parametrize("replaceable", [True, False])
def test_a_held_machine_that_never_joins_is_given_up_if_it_can_be_replaced(replaceable):
    world = World()
    world.group("a")
    world.change("a", target=1)
    held = {"state": InstanceState.RUNNING, "removal_hold": "zones", "replaceable": replaceable}
    world.set_instances("a", world.launch("a"), **held)
    world.step()
    world.wait(3600)
    assert bool(world.step().actions(Withdraw)) is replaceable


@pytest.mark.parametrize(("ready", "replaceable", "left"), [(False, True, 0), (False, False, 1), (True, True, 1)])
def test_a_held_node_goes_only_if_it_is_unready_and_can_be_replaced(ready, replaceable, left):
    world = World()
    world.group("a")
    world.change("a", target=1)
    world.join("a", age=3600, ready=ready)
    world.set_instances("a", world.groups["a"].counted(), removal_hold="zones", replaceable=replaceable)
    for _ in range(12):
        world.step()
        world.wait(300)
    assert world.groups["a"].target == left


@pytest.mark.parametrize("restarted", [True, False])
def test_a_template_that_cannot_be_read_for_a_while_is_no_edit(restarted):
    world = World()
    world.group("a", cpu=4)
    world.change("a", target=1, template_revision="1")
    world.join("a", age=3600, cpu=3)
    declared, learned = world.groups["a"].template, world.plan().group("a").template
    assert learned.allocatable["cpu"] == 3000
    if restarted:
        world.restart()
    for template, revision in (None, UNKNOWN_REVISION), (declared, "1"):
        world.change("a", template=template, template_revision=revision)
        assert world.plan().group("a").template.allocatable == learned.allocatable
