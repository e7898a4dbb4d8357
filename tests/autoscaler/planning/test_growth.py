"""New nodes on a board."""

from autoscaler.planning.assessment import assess
from autoscaler.planning.growth import Growth
from autoscaler.planning.limits import Limits
from autoscaler.planning.offers import offers_of
from autoscaler.scheduling.board import Board
from tests.world import World


def test_a_group_that_a_trial_filled_can_grow_again_after_it():
    world = World()
    world.group("pool", max=2)
    scene = assess(world.snapshot(), world.memory, world.settings, world.now)
    offers = offers_of(scene)
    growth = Growth(Board(scene.cluster, [offer.probe for offer in offers]), offers, Limits(scene), world.settings)
    growth.reopen()
    with growth.board.trial():
        assert (growth.grow(0, 5, peers=0), growth.open) == (2, 0)
    assert growth.grow(0, 5, peers=0) == 2
