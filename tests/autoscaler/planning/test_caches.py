"""Results that are kept between loops never change what is planned."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from autoscaler.model.caches import Caches
from autoscaler.model.groups import InstanceState
from autoscaler.planning.planner import plan
from tests.batch import BatchWorld, buffer, flavor, queue, template
from tests.rig import daemon_set, node

EVENTS = {
    "a node joins": lambda world: world.join("work", 1),
    "a node joins without its label": lambda world: world.join("work", 1, labels={"pool": "work"}),
    "a node of no group gets stuck": lambda world: world.add(node(f"stuck-{len(world.objects)}", ready=False)),
    "a node of the group turns unready": lambda world: world.add(node("work-0", ready=False), age=3600),
    "a machine is being deleted": lambda world: world.set_instances("work", ["work-1"], state=InstanceState.DELETING),
    "a DaemonSet never gets its pods": lambda world: world.add(daemon_set("agent", cpu=2)),
}


def decisions(made):
    return made.groups, made.actions, made.writes, made.quotas


@settings(max_examples=30)
@given(st.lists(st.sampled_from(list(EVENTS)), max_size=4))
@example(["a node joins without its label"])
@example(["a node joins", "a DaemonSet never gets its pods"])
@example(["a node of no group gets stuck"])
@example(["a node of the group turns unready"])
@example(["a machine is being deleted"])
def test_as_time_passes_a_plan_is_the_same_with_and_without_kept_results(events):
    world = BatchWorld(max_nodes_total=6, max_node_startup_time=200, scale_down_enabled=False)
    world.group("work", size=3, labels={"disk": "fast"})
    world.add(template("chunk", cpu=1, nodeSelector={"disk": "fast"}), buffer("spare", "chunk", replicas=16))
    world.add(flavor("work"), queue("team", "100%", "work"))
    world.step()
    for event in events:
        EVENTS[event](world)
    for _ in range(8):
        forgetful = replace(world.memory, caches=Caches())
        expected, _ = plan(world.snapshot(), forgetful, world.settings, world.now)
        assert decisions(world.step().plan) == decisions(expected)
        world.wait(30)
