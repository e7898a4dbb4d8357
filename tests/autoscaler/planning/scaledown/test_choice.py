"""Which nodes scale-down frees, when it could free several but not all."""

import pytest

from autoscaler.model.nodes import ZONE
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.shrinking import UNSAFE, Shrinking

OVER_ZONES = {
    "maxSkew": 1,
    "topologyKey": ZONE,
    "whenUnsatisfiable": "ScheduleAnyway",
    "labelSelector": {"matchLabels": {"app": "web"}},
}
IN_ZONE_A = {"weight": 1, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}}
PREFERENCES = [
    {"topologySpreadConstraints": [OVER_ZONES]},
    {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [IN_ZONE_A]}}},
]


@pytest.mark.parametrize("dear", ["a", "z"])
def test_the_dearer_node_goes(dear):
    world = Shrinking(spare=False, group={"price": 1.0})
    world.group(dear, 1, price=3.0)
    world.pods("web", node="pool-0", cpu=1)
    world.pods("web", node=f"{dear}-0", cpu=2)
    assert list(world.step().plan.unneeded) == [f"{dear}-0"]


def test_of_equal_nodes_the_one_with_fewer_pods_goes():
    world = Shrinking(2, spare=False)
    world.pods("small", 5, node="pool-0", cpu="100m")
    world.pods("large", node="pool-1", cpu=2)
    assert list(world.step().plan.unneeded) == ["pool-1"]


def test_an_idle_gpu_node_goes_even_if_an_empty_node_has_to_stay_for_its_pods():
    world = Shrinking(spare=False)
    world.group("gpu", 1, gpus=4)
    world.pods("web", node="gpu-0", cpu=1)
    assert list(world.step().plan.unneeded) == ["gpu-0"]


def test_cpu_pods_are_not_drained_onto_a_gpu_node():
    world = Shrinking(spare=False)
    world.group("gpu", 1, gpus=1)
    world.pods("train", node="gpu-0", gpus=1)
    world.pods("web", node="pool-0", cpu=1)
    world.step()
    assert world.why() is ReasonCode.KEEPS_GPU_NODE


@pytest.mark.parametrize("preference", PREFERENCES, ids=["spread", "node affinity"])
@pytest.mark.parametrize(("zone", "why"), [("b", ReasonCode.PREFERENCE), ("a", ReasonCode.UNNEEDED)])
def test_a_node_goes_only_if_no_preference_gets_worse(preference, zone, why):
    world = Shrinking(spare=False, group={"labels": {ZONE: "a"}})
    world.group("other", 1, labels={ZONE: zone})
    world.pods("web", node="pool-0", cpu=1, **preference)
    world.pods("web", node="other-0", cpu=1, annotations=UNSAFE, **preference)
    world.step()
    assert world.why() is why
