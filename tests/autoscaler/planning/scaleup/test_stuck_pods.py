"""Setting stuck pods aside, and remembering why they are stuck, changes no decision and no reason."""

import random

import pytest
from msgspec.structs import replace

from autoscaler.model.caches import Caches
from autoscaler.model.reasons import ReasonCode
from autoscaler.planning import scale_up
from autoscaler.planning.planner import plan
from autoscaler.planning.scaleup.refusals import Refusals
from autoscaler.planning.scaleup.stuck_pods import Triage
from tests.rig.builders import taint
from tests.world import World


def refusals(made):
    refused = (verdict for verdict in made.pods if verdict.reason.why is ReasonCode.NO_GROUP)
    return {pod.key: verdict.ruled_out for verdict in refused for pod in verdict.pods}


@pytest.mark.parametrize("seed", range(15))
def test_the_plan_is_the_one_that_a_full_estimate_gives(seed, monkeypatch):
    rng, world = random.Random(seed), World(scale_down_enabled=False)
    world.group("small", size=2, max=2, cpu=4, labels={"pool": "small"})
    world.group("large", size=1, max=1, cpu=16, labels={"pool": "large"})
    world.group("tainted", cpu=32, taints=[taint("team")])
    world.pods("resident", node="large-0", cpu=15)
    for step in range(10):
        match rng.randrange(5):
            case 0:
                world.change("large", max=rng.choice([world.groups["large"].target, 50]))
            case 1:
                world.wait(1000)
            case 2 | 3:
                selector = rng.choice([{}, {"pool": "small"}, {"pool": "gone"}])
                world.pods(f"app{step}", 2, cpu=rng.choice([3, 10, 20, 100]), nodeSelector=selector)
        with monkeypatch.context() as patch:
            patch.setattr(scale_up, "set_aside_stuck", lambda _c, _e, _o, pods, _m: Triage(others=pods))
            expected, _ = plan(world.snapshot(), replace(world.memory, caches=Caches()), world.settings, world.now)
        made = world.step().plan
        assert (made.actions, refusals(made)) == (expected.actions, refusals(expected))


def test_a_refusal_is_worked_out_again_only_when_the_groups_change(monkeypatch):
    explained, verdict = [], Refusals.verdict
    monkeypatch.setattr(Refusals, "verdict", lambda *args, **more: explained.append(1) or verdict(*args, **more))
    world = World()
    world.group("a", cpu=4)
    world.pods("giant", cpu=100)
    world.step()
    world.pods("web", cpu=1)
    assert (world.step().grown, len(explained)) == ({"a": 1}, 1)
    world.group("b", cpu=8)
    assert len(world.step().verdict("giant-0").ruled_out) == len(explained) == 2
    world.group("c", cpu=128)
    assert world.step().grown == {"c": 1}
