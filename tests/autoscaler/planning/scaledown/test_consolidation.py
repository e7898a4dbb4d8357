"""Replacing nodes with cheaper ones."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.groups import Failure, Pause
from autoscaler.model.plan import Evict
from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.living import Living
from tests.autoscaler.planning.shrinking import UNSAFE


def starts(world):
    return sorted({event.at for event in world.started("consolidated")})


def dear_node(cheap_price=1.0, pod=None, group=None, **flags):
    world = Living(group={"price": 2.0, **(group or {})}, **{"consolidate": True, **flags})
    world.group("cheap", price=cheap_price)
    world.pods("web", node="pool-0", cpu=3, **(pod or {}))
    return world


def test_the_cheaper_node_is_ready_before_the_drain_and_then_nothing_moves():
    world = dear_node()
    assert world.step().grown == {"cheap": 1}
    world.restart()
    world.run_until(lambda: world.last.evicted, every=10)
    assert world.last.group("cheap").ready
    world.run(60)
    assert (world.nodes, world.bill) == (["cheap-0"], 1)
    assert not any(outcome.plan.actions for outcome in world.run(86400, every=3660))


def test_several_nodes_are_replaced_by_one():
    world = Living(4, group={"price": 1.0}, consolidate=True)
    world.group("large", cpu=16, price=2.5)
    for name in world.nodes:
        world.pods(f"on-{name}", node=name, cpu=3)
    world.run(1800)
    assert (world.nodes, len(starts(world))) == (["large-0"], 1)


@pytest.mark.parametrize(
    "obstacle",
    [
        {"consolidate": False},
        {"cheap_price": 1.71},
        {"cheap_price": None},
        {"pod": {"annotations": UNSAFE}},
        {"pod": {"pool": "pool"}},
        {"group": {"min": 1}},
        {"group": {"pause": Pause.SCALE_DOWN}},
        {"group": {"removal_hold": "a rollout is in progress"}},
        {"max_evictions_per_workload": EvictionLimit(0)},
        {"max_nodes_total": 1},
        {"max_disrupted_nodes": EvictionLimit(0)},
    ],
    ids=str,
)
def test_nothing_is_bought_without_a_real_saving_or_against_a_rule(obstacle):
    assert not any(outcome.grown for outcome in dear_node(**obstacle).run(1800, every=60))


def test_a_replacement_whose_drain_always_fails_is_tried_ever_more_rarely_even_across_restarts():
    world = dear_node()
    world.withheld = (Evict,)
    for _ in range(5):
        world.run(4 * 3600, every=120)
        world.restart()
    pauses = [later - earlier for earlier, later in pairwise(starts(world))]
    assert [pause // 3600 for pause in pauses if pause > 3600] == [1, 3, 6]
    assert len(pauses) < 10
    assert (world.nodes, world.bill) == (["pool-0"], 2)


@pytest.mark.parametrize(("spot_price", "best"), [(None, 38.0), (0.4, 38 * 0.4)])
def test_sixty_nodes_that_are_62_percent_full_settle_near_their_best_cost(spot_price, best):
    world = Living(60, group={"price": 1.0, "cpu": 8}, consolidate=True, max_drain_parallelism=10).fill(5, cpu=1)
    if spot_price:
        world.group("spot", cpu=8, max=100, price=spot_price)
    most_at_once = 0
    for _ in range(150):
        world.run(10)
        most_at_once = max(most_at_once, len(world.tainted))
    assert world.bill <= 1.06 * best
    assert 2 <= most_at_once <= 7
    assert max(world.moves.values()) == 1
    assert not world.unschedulable


def test_a_set_that_needs_no_new_node_waits_for_the_unneeded_time():
    world = Living(3, group={"price": 1.0, "cpu": 8}, consolidate=True).fill(5, cpu=1)
    assert not any(outcome.evicted for outcome in world.run(590))
    world.run(90)
    assert (len(world.nodes), world.moves.total()) == (2, 5)


def test_no_node_is_swapped_for_its_twin():
    world = Living(2, group={"price": 2.0}, consolidate=True)
    world.group("small", cpu=3, price=1.0)
    world.pods("large", node="pool-0", cpu="3900m")
    world.pods("medium", node="pool-1", cpu="2500m")
    world.run(900)
    assert (world.nodes, world.moves) == (["pool-0", "small-0"], {"medium-0": 1})


def test_a_small_saving_does_not_pay_for_many_evictions():
    world = Living(3, group={"price": 1.0}, consolidate=True)
    world.group("cheap", price=0.8)
    world.pods("many", 30, node="pool-0", cpu="130m")
    for node in ("pool-1", "pool-2"):
        world.pods("few", 2, node=node, cpu="2")
    world.run(1800, every=30)
    assert world.nodes == ["cheap-0", "cheap-1", "pool-0"]
    assert world.why() is ReasonCode.SMALL_SAVING


@pytest.mark.parametrize("has_full_cheap_group", [False, True])
def test_a_modest_saving_waits_until_the_nodes_pods_have_stopped_changing(has_full_cheap_group):
    world = Living(group={"price": 4.0, "cpu": 16}, consolidate=True)
    world.group("smaller", cpu=12, price=3.0)
    if has_full_cheap_group:
        world.group("reserved", max=0, cpu=16, price=1.0)
    pods = world.pods("web", 13, node="pool-0", cpu=1)
    world.step()
    for pod in pods[:2]:
        world.delete("Pod", f"default/{pod}")
    world.run(3000, every=60)
    assert (world.why(), world.moves) == (ReasonCode.SMALL_SAVING, {})
    world.run(1800, every=60)
    assert world.nodes == ["smaller-0"]


def test_a_modest_saving_also_waits_while_the_pods_deployment_is_being_scaled_on_other_nodes():
    world = Living(group={"price": 4.0, "cpu": 16}, consolidate=True)
    world.pods("web", 11, node="pool-0", cpu=1)
    world.step()
    [other] = world.group("other", 1, min=1, max=1, cpu=1, price=0.25)
    world.pods("web", node=other, cpu=1)
    world.group("smaller", cpu=11, price=3.0)
    world.run(3000, every=60)
    assert (world.why(), world.moves) == (ReasonCode.SMALL_SAVING, {})
    world.run(1800, every=60)
    assert world.nodes == ["other-0", "smaller-0"]


def test_a_group_with_a_billion_upcoming_nodes_does_not_hold_up_the_search():
    world = dear_node()
    world.group("mistyped", cpu=1, max=10**9, price=1.0)
    world.change("mistyped", target=10**9)
    world.not_joining.add("mistyped")
    assert world.step().group("mistyped").awaited == 10**9


def test_a_pod_that_was_moved_is_left_alone_for_an_hour():
    world = dear_node()
    world.run(120)
    world.group("cheaper", price=0.5)
    world.run(1800, every=60)
    assert world.why("cheap-0") is ReasonCode.MOVED_RECENTLY
    world.run(2400, every=60)
    assert world.nodes == ["cheaper-0"]


def test_a_sold_out_group_is_named_holds_up_no_other_and_is_used_once_it_returns():
    world = dear_node(cheap_price=1.9)
    world.group("spot", price=0.5)
    world.not_joining.add("spot")
    assert world.step().grown == {"spot": 1}
    world.change("spot", launch_failure=Failure("OutOfStock"))
    world.run(80)
    reason = world.last.plan.nodes["pool-0"]
    assert (reason.why, reason.subject) == (ReasonCode.CHEAPER_UNAVAILABLE, "spot")
    assert reason.until > world.now

    world.group("large", 1, cpu=16, price=8.0)
    world.group("large-cheap", cpu=16, price=4.0)
    world.pods("big", node="large-0", cpu=15)
    world.not_joining.clear()
    world.run(160)
    assert world.nodes == ["large-cheap-0", "pool-0"]
    world.run(1200)
    assert world.nodes == ["large-cheap-0", "spot-0"]


@settings(max_examples=8)
@given(
    loads=st.lists(st.lists(st.integers(3, 13), min_size=1, max_size=3), min_size=1, max_size=5),
    options=st.lists(st.tuples(st.sampled_from([2, 4, 8, 16]), st.integers(5, 12)), min_size=1, max_size=3),
)
def test_any_cluster_comes_to_rest_with_no_higher_bill_and_every_pod_placed(loads, options):
    world = Living(len(loads), group={"price": 4.0}, consolidate=True)
    for number, (cpu, tenths) in enumerate(options):
        world.group(f"offer{number}", cpu=cpu, price=cpu * tenths / 10)
    for node, pods in zip(world.nodes, loads, strict=True):
        for number, tenths in enumerate(pods):
            world.pods(f"{node}-{number}", node=node, cpu=f"{tenths}00m")
    before = world.bill
    world.step()
    for _ in range(6):
        world.run_until(
            lambda: (
                not (world.memory.durable.replacements or world.memory.progress.removals or world.last.plan.unneeded)
            ),
            60,
        )
        world.run(1860, every=1860)
    assert world.bill <= before
    assert not world.snapshot().cluster.pending
    assert not any(outcome.plan.actions for outcome in world.run(4 * 3660, every=3660))
