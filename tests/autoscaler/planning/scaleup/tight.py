"""A purchase that holds its pods only if they are placed as planned, and helpers for following it."""

from collections import Counter

from autoscaler.model.plan import Nomination
from tests.rig import builders
from tests.world import World

TIGHT_LOAD = {"large": 1, "medium": 1, "small": 2}
"""It fills 20 CPUs exactly. First fit, which starts with two large pods on a node, needs more nodes."""
CPUS = {"large": 7, "medium": 5, "small": 4}


def tight_world(nodes=2, pod_options=None, **settings):
    world = World(scale_down_enabled=False, **settings)
    world.group("pool", cpu=20, max=100)
    for app, count in TIGHT_LOAD.items():
        world.pods(app, count * nodes, cpu=CPUS[app], **(pod_options or {}))
    return world


def registered_world(**options):
    """Its two nodes have been bought and have registered, and are not ready yet."""
    world = tight_world(**options)
    assert world.step().grown == {"pool": 2}
    world.wait(30)
    world.join("pool", ready=False)
    return world


def turn_ready(world, *nodes):
    for name in nodes:
        world.edit("Node", name, lambda node: node["status"].update(conditions=[builders.condition("Ready", True)]))


def set_nomination(world, pod, node):
    world.edit("Pod", f"default/{pod}", lambda obj: obj["status"].update(nominatedNodeName=node))


def nominate(world):
    """Runs a loop and writes its nominations. Returns them by pod."""
    written = {one.pod.name: one.node for one in world.step().plan.hints if isinstance(one, Nomination)}
    for pod, node in written.items():
        set_nomination(world, pod, node)
    return written


def apps_on(node, nominations):
    return Counter(pod.rpartition("-")[0] for pod, chosen in nominations.items() if chosen == node)
