import pytest

from tests.world import World


@pytest.mark.parametrize(
    "label",
    [
        {"eks.amazonaws.com/capacityType": "SPOT"},
        {"cloud.google.com/gke-spot": "true"},
        {"kubernetes.azure.com/scalesetpriority": "spot"},
        {"cluster.x-k8s.io/interruptible": ""},
    ],
)
def test_estimates_are_in_dollars_and_spot_is_the_cheapest(label):
    world = World()
    world.group("on-demand", cpu=2, memory="8Gi", labels={"eks.amazonaws.com/capacityType": "ON_DEMAND"})
    world.group("z-spot", cpu=2, memory="8Gi", labels=label)
    world.pods("web", 2, cpu=2)
    outcome = world.plan()
    assert outcome.grown == {"z-spot": 2}
    assert [(round(one.price, 3), one.price_is_estimate) for one in outcome.plan.groups] == [
        (0.098, True),
        (0.034, True),
    ]


def test_a_known_spot_price_does_not_make_an_on_demand_estimate_look_as_cheap():
    world = World()
    world.group("on-demand")
    world.group("spot", labels={"cloud.google.com/gke-spot": "true"}, price=7.0)
    assert world.plan().group("on-demand").price == pytest.approx(20)
