"""A pod that no group can take is told first about the group that comes nearest, and all that it lacks."""

from autoscaler.model.groups import Failure, InstanceState
from autoscaler.model.reasons import ReasonCode
from autoscaler.reporting.kubernetes_events import refusal
from autoscaler.reporting.nearest_group import nearest_first
from tests.rig.builders import taint
from tests.world import World


def explained(world):
    found = nearest_first(world.plan().verdict("web-0"))
    return [(groups, [one.why for one in reason.obstacles]) for reason, groups in found]


def test_the_selected_group_leads_however_many_others_there_are():
    world = World()
    for name in "abc":
        world.group(name)
    world.group("memory", memory="64Gi")
    world.pods("web", pool="memory", memory="100Gi")
    assert explained(world) == [(("memory",), [ReasonCode.INSUFFICIENT]), (("a", "b", "c"), [ReasonCode.NODE_AFFINITY])]
    assert "scale-up: 1 Insufficient memory" in refusal(world.plan().verdict("web-0"))


def test_a_toleration_is_the_remedy_only_for_a_group_that_is_large_enough():
    world = World()
    world.group("small", cpu=8)
    world.group("large", cpu=48, taints=[taint("batch")])
    world.group("huge", cpu=96, taints=[taint("batch")])
    world.pods("web", cpu=64)
    assert explained(world) == [
        (("huge",), [ReasonCode.TAINT]),
        (("large",), [ReasonCode.INSUFFICIENT, ReasonCode.TAINT]),
        (("small",), [ReasonCode.INSUFFICIENT]),
    ]


def test_a_selector_that_matches_nothing_leads_with_a_group_that_would_do():
    world = World()
    world.group("small", cpu=2)
    world.group("large", cpu=16)
    world.pods("web", pool="typo", cpu=8)
    assert explained(world) == [
        (("large",), [ReasonCode.NODE_AFFINITY]),
        (("small",), [ReasonCode.NODE_AFFINITY, ReasonCode.INSUFFICIENT]),
    ]


def test_a_group_in_back_off_passes_on_the_clouds_message():
    world = World()
    world.group("spot")
    world.pods("web")
    world.step()
    failure = Failure("OutOfStock", "no m6i.large in eu-west-1a")
    world.set_instances("spot", world.launch("spot"), state=InstanceState.FAILED, failure=failure)
    assert str(world.step().ruled_out("web-0")["spot"]).endswith("(OutOfStock): no m6i.large in eu-west-1a")
