"""New nodes on a simulation."""

from autoscaler.planning.groups.assessment import assess
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaleup.expansion_options import expansion_options
from autoscaler.planning.scaleup.planned_nodes import PlannedNodes
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from tests.world import World


def test_a_group_that_a_trial_filled_can_grow_again_after_it():
    world = World()
    world.group("pool", max=2)
    context, _ = assess(world.snapshot(), world.memory, world.settings, world.now)
    options = expansion_options(context)
    planned_nodes = PlannedNodes(
        SimulatedCluster(context.cluster, [option.template_node for option in options]),
        options,
        SizeLimits(context),
        world.settings,
    )
    planned_nodes.reopen()
    with planned_nodes.simulation.trial():
        assert (planned_nodes.grow(0, 5, peers=0), planned_nodes.open) == (2, 0)
    assert planned_nodes.grow(0, 5, peers=0) == 2
