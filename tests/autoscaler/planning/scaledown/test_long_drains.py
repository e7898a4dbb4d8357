"""A node that waits behind another's drain, under the same disruption budget, loses nothing if that drain is long."""

import pytest

from autoscaler.model.events import EventKind
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.plan import Evict
from autoscaler.model.replacement import REPLACE_ANNOTATION
from tests.autoscaler.planning.living import Living
from tests.autoscaler.planning.shrinking import Shrinking


def drain_one_slowly(world, seconds, cpu):
    """Its pod takes this long to stop. The budget is spent until a minute later, when the new pod is ready."""
    first_nodes = world.nodes
    for name in first_nodes:
        world.pods("slow", node=name, cpu=cpu, age=3600)
    world.budget("slow", 1)
    world.withheld = (Evict,)
    world.step()
    world.run_until(lambda: world.last.evicted, every=10)
    (pod,) = world.last.evicted
    world.terminate(pod, grace=seconds)
    world.budget("slow", 0)
    world.run(seconds)
    world.delete("Pod", f"default/{pod}")
    world.pods("slow", node=max(world.snapshot().cluster.node_infos.keys() - first_nodes), cpu=cpu)
    world.edit("ReplicaSet", "default/slow", lambda owner: owner["spec"].update(replicas=2))
    world.run(60)
    (second,) = set(first_nodes) & set(world.nodes)
    world.budget("slow", 1)
    return second


@pytest.mark.parametrize("seconds", [120, 400])
def test_an_unneeded_node_keeps_its_timer(seconds):
    world = Shrinking(2)
    second = drain_one_slowly(world, seconds, cpu=1)
    world.run(30)
    assert world.tainted == [second]


@pytest.mark.parametrize("seconds", [120, 1200])
def test_a_replacement_is_not_given_up(seconds):
    world = Living(2, max_graceful_termination_sec=3600, max_disrupted_nodes=EvictionLimit(2))
    for name in world.nodes:
        world.annotate(name, {REPLACE_ANNOTATION: "true"})
    second = drain_one_slowly(world, seconds, cpu=3)
    world.run(30)
    assert world.tainted == [second]
    assert not any(event.kind is EventKind.REPLACEMENT_ABANDONED for event in world.heard)
