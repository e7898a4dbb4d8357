"""A node that is held lists every obstacle, and following the remedies frees it."""

from autoscaler.model.events import EventKind
from autoscaler.model.nodes import UPSTREAM
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.shrinking import SAFE, Shrinking
from tests.rig import builders

DISK = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


def test_an_empty_dir_a_budget_and_a_bare_pod_are_all_named_and_their_remedies_free_the_node():
    world = Shrinking()
    world.pods("cache", node="pool-0", **DISK)
    world.pods("db", 2, node="pool-0")
    world.pods("debug", node="pool-0", kind=None)
    world.add(builders.pdb("db", maxUnavailable=0) | {"status": {"disruptionsAllowed": 0}})
    storage, bare, budget = world.step().plan.nodes["pool-0"].obstacles
    assert [(one.why, one.subject) for one in (storage, bare, budget)] == [
        (ReasonCode.LOCAL_STORAGE, "default/cache-0"),
        (ReasonCode.NOT_REPLICATED, "default/debug-0"),
        (ReasonCode.BUDGET, "default/db"),
    ]
    assert f"List scratch in the pod's annotation {UPSTREAM}safe-to-evict-local-volumes" in storage.remedy
    assert f'{UPSTREAM}safe-to-evict: "true"' in bare.remedy

    listed = {f"{UPSTREAM}safe-to-evict-local-volumes": "scratch"}
    world.edit("Pod", "default/cache-0", lambda pod: pod["metadata"].update(annotations=listed))
    world.edit("Pod", "default/debug-0", lambda pod: pod["metadata"].update(annotations=SAFE))
    world.delete("PodDisruptionBudget", "default/db")
    world.run(10)
    assert world.why() is ReasonCode.UNNEEDED


def test_a_node_at_its_groups_minimum_also_names_the_pod_that_would_hold_it():
    world = Shrinking(group={"min": 1})
    world.pods("debug", node="pool-0", kind=None, **DISK)
    found = [one.why for one in world.step().plan.nodes["pool-0"].obstacles]
    assert found == [ReasonCode.GROUP_AT_MIN, ReasonCode.NOT_REPLICATED, ReasonCode.LOCAL_STORAGE]


def test_a_suspended_node_is_not_called_unready_when_it_is_removed():
    world = Shrinking(size=2)
    conditions = [builders.condition("Ready", False), builders.condition("Suspended", True)]
    world.edit("Node", "pool-0", lambda node: node["status"].update(conditions=conditions))
    world.run(1300, every=100)
    started = [str(event) for event in world.heard if event.kind is EventKind.REMOVAL_STARTED]
    assert "removing suspended node pool-0 from pool" in started
