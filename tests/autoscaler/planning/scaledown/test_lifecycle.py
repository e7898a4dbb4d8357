"""Replacing nodes on request, by age and by drift, within limits and hours."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.groups import Failure, InstanceState
from autoscaler.model.lifecycle import DISRUPTION_WINDOW, Lifecycle, read_lifecycle
from autoscaler.model.plan import Evict
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.replacement import REPLACE_ANNOTATION
from autoscaler.model.windows import Schedule
from tests.autoscaler.planning.living import Living
from tests.autoscaler.planning.shrinking import UNSAFE, Shrinking, brake, occupied
from tests.rig import taint
from tests.world import START

HOUR = 3600
REQUEST = {REPLACE_ANNOTATION: "true"}


def window(opens_in, lasts=HOUR):
    opens, closes = (datetime.fromtimestamp(START + offset, UTC) for offset in (opens_in, opens_in + lasts))
    return Schedule.parse(f"{opens:%H:%M}-{closes:%H:%M}")


def drifted(size, group=None, **flags):
    world = Living(size, group, replace_drifted_nodes=True, **flags).fill(cpu=3)
    world.set_instances("pool", world.nodes, drift="image v1, and the group has v2")
    return world


def test_a_requested_node_gets_a_ready_successor_before_it_is_drained():
    world = Living().fill(cpu=3)
    world.not_joining.add("pool")
    world.annotate("pool-0", REQUEST)
    assert world.step().grown == {"pool": 1}
    assert not any(outcome.grown or outcome.evicted for outcome in world.run(300))
    assert (world.why(), world.tainted) == (ReasonCode.AWAITS_ROOM, [])
    world.not_joining.clear()
    world.run(60)
    assert (world.nodes, world.unschedulable) == (["pool-1"], set())


@pytest.mark.parametrize("seconds_to_remove", [0, 90])
def test_no_successor_is_bought_while_the_provider_has_yet_to_act_on_the_last_removal(seconds_to_remove):
    world = Living(2, node_delete_delay_after_taint=seconds_to_remove).fill(cpu=3)
    first, second = world.nodes
    node, instance = world.node(first), world.groups["pool"].instances[0]
    world.annotate(first, REQUEST)
    world.run_until(lambda: first not in world.nodes, every=1)
    world.add(node)
    world.change("pool", instances=(*world.groups["pool"].instances, replace(instance, state=InstanceState.DELETING)))
    world.annotate(second, REQUEST)
    assert not any(outcome.grown for outcome in world.run(20, every=5))
    world.set_instances("pool", {instance.id}, deleting_since=world.now)
    assert [outcome.grown for outcome in world.run(20, every=5) if outcome.grown] == [{"pool": 1}]


def test_a_replacement_whose_room_was_taken_is_given_up_once_and_then_buys_another_node():
    world = Living().fill(cpu=3)
    world.annotate("pool-0", REQUEST)
    world.step()
    (successor,) = world.join("pool")
    world.pods("other", node=successor, cpu=3)
    world.run(120, every=1)
    assert "pool-0" not in world.nodes
    assert len(world.started("requested")) == 2


def test_an_empty_node_that_is_due_goes_before_its_group_surges():
    world = Living(2)
    world.pods("web", node="pool-0", cpu=3)
    for name in world.nodes:
        world.annotate(name, REQUEST)
    old, targets = world.uids, []
    for _ in range(120):
        world.run(1, every=1)
        targets.append(world.groups["pool"].target)
    assert (max(targets), targets[-1], world.uids & old) == (2, 1, set())


def test_a_requested_node_is_only_removed_if_its_pods_fit_elsewhere():
    world = Shrinking()
    world.pods("web", node="pool-0", cpu=3)
    world.annotate("pool-0", REQUEST)
    assert not any(outcome.grown for outcome in world.run(60))
    assert world.nodes == []


def test_a_request_that_is_not_understood_is_reported_and_ignored():
    world = Living().fill(cpu=3)
    world.annotate("pool-0", {REPLACE_ANNOTATION: "soon"})
    (problem,) = world.step().plan.problems
    assert (problem.subject, world.last.grown) == ("node pool-0", {})


def test_a_withdrawn_request_keeps_the_node_and_the_successor_is_given_back():
    world = Living().fill(cpu=3)
    world.annotate("pool-0", REQUEST)
    world.step()
    world.annotate("pool-0", {REPLACE_ANNOTATION: "false"})
    world.run(1500, every=30)
    assert (world.nodes, world.moves, world.taints()) == (["pool-0"], {}, set())


def test_nothing_is_bought_for_a_node_that_a_pod_holds():
    world = Living().fill(cpu=3, annotations=UNSAFE)
    world.annotate("pool-0", REQUEST)
    assert not any(outcome.grown for outcome in world.run(60))
    assert world.why() is ReasonCode.NOT_SAFE_TO_EVICT


def test_nodes_expire_on_time_and_oldest_first():
    world = Living(0, max_node_age=2 * HOUR)
    for size, age in enumerate((HOUR, HOUR + 60), 1):
        world.change("pool", target=size)
        world.join("pool", age=age)
    world.fill(cpu=3)
    assert world.step().plan.wake_at == START + HOUR - 60
    world.wait(HOUR)
    world.run(200)
    assert [event.nodes for event in world.started("expired")] == [("pool-1",), ("pool-0",)]
    assert max(world.moves.values()) == 1


def test_a_group_overrides_the_maximum_age():
    world = Living(group={"lifecycle": Lifecycle(max_node_age=0.0)}, max_node_age=60).fill(cpu=3)
    assert not any(outcome.grown for outcome in world.run(60))


@pytest.mark.parametrize("pods_per_node", [0, 1])
def test_a_group_at_its_minimum_is_replaced_and_never_falls_under_it(pods_per_node):
    world = Living(3, {"min": 3}, max_node_age=HOUR, scale_down_unneeded_time=1).fill(pods_per_node, cpu=1)
    old = world.uids
    for _ in range(40):
        world.run(10)
        assert 3 <= len(world.nodes) <= 4
    assert (len(world.nodes), old & world.uids) == (3, set())


def test_a_group_at_its_maximum_says_that_it_cannot_surge():
    world = drifted(2, {"max": 2})
    world.run(60)
    assert (world.why(), world.moves) == (ReasonCode.CANNOT_SURGE, {})
    assert "max node group size reached" in str(world.last.plan.nodes["pool-0"])


def test_drift_is_ignored_without_the_flag():
    world = Living().fill(cpu=3)
    world.set_instances("pool", world.nodes, drift="another image")
    assert not any(outcome.plan.actions for outcome in world.run(60))


@pytest.mark.parametrize("failure", ["launch fails", "never joins", "never ready", "useless"])
def test_a_bad_image_stops_the_roll_and_costs_no_old_node(failure):
    world = drifted(5)
    world.not_joining.add("pool")
    old, reasons = world.uids, set()
    for _ in range(120):
        if failure == "launch fails" and world.groups["pool"].target > 5:
            world.change("pool", launch_failure=Failure("BadImage"))
        elif failure == "never ready":
            world.join("pool", ready=False)
        elif failure == "useless":
            world.join("pool", cpu=2)
        world.run(60, every=60)
        reasons.add(world.why("pool-4"))
        assert world.groups["pool"].target <= 8
    assert old <= world.uids
    assert not world.moves
    assert reasons & {ReasonCode.ROLL_STOPPED, ReasonCode.REPLACEMENT_BACKED_OFF}


def test_a_node_whose_drain_fails_holds_up_the_others_only_for_the_back_off():
    world = drifted(2)
    world.withheld = (Evict,)
    world.run_until(lambda: world.aborts, every=10)
    world.withheld = ()
    world.run(30)
    assert world.why("pool-1") is ReasonCode.REPLACEMENT_BACKED_OFF
    world.run(600)
    assert [event.nodes for event in world.started("drifted")] == [("pool-0",), ("pool-1",), ("pool-0",)]


@pytest.mark.parametrize(
    ("flag", "own", "at_once"), [(None, None, 2), ("5", None, 5), (None, "25%", 5), ("3", "25%", 3), ("0", None, 0)]
)
def test_the_limit_bounds_the_replacements_that_start(flag, own, at_once):
    flag, own = (text and EvictionLimit.parse(text) for text in (flag, own))
    world = drifted(20, {"lifecycle": Lifecycle(max_disrupted_nodes=own)}, max_disrupted_nodes=flag)
    assert sum(world.step().grown.values()) == at_once
    assert world.why("pool-9") is ReasonCode.DISRUPTION_LIMIT


@pytest.mark.parametrize(("limit", "drains"), [(None, 4), (EvictionLimit(2), 2)])
def test_only_a_limit_that_is_set_bounds_plain_scale_down_and_empty_nodes_are_exempt(limit, drains):
    world = Shrinking(6, max_drain_parallelism=10, max_disrupted_nodes=limit)
    for name in world.nodes[:4]:
        world.pods(f"on-{name}", node=name)
    world.begin_removal()
    assert len(world.tainted) == drains + 2


def test_nothing_is_bought_or_drained_before_the_window_opens():
    world = drifted(1, disruption_window=window(HOUR))
    assert not any(outcome.grown for outcome in world.run(HOUR - 60, every=60))
    reason = world.last.plan.nodes["pool-0"]
    assert (reason.why, reason.until, world.last.plan.wake_at) == (ReasonCode.WINDOW_CLOSED, START + HOUR, START + HOUR)
    world.run(120)
    assert world.nodes == ["pool-1"]


def test_a_bad_window_allows_no_drain_but_empty_nodes_go():
    lifecycle, _ = read_lifecycle({DISRUPTION_WINDOW: "at night"})
    world = occupied(size=2, group={"lifecycle": lifecycle})
    world.run(86400, every=600)
    assert (world.nodes, world.why()) == (["pool-0"], ReasonCode.WINDOW_CLOSED)


def test_an_interrupted_node_is_exempt_from_limit_and_window_and_gets_one_successor():
    world = Living(disruption_window=window(HOUR), max_disrupted_nodes=EvictionLimit(0)).fill(cpu=3)
    world.edit(
        "Node", "pool-0", lambda node: node["spec"].update(taints=[taint("aws-node-termination-handler/spot-itn")])
    )
    assert sum(sum(outcome.grown.values()) for outcome in world.run(60)) == 1
    assert (world.nodes, world.unschedulable) == (["pool-1"], set())


def test_the_brake_stops_a_roll_half_way_and_it_goes_on_afterwards():
    world = drifted(4)
    old = world.uids
    world.run_until(lambda: world.moves, every=5)
    brake(world, "scale-down")
    assert not any(outcome.grown or outcome.evicted or outcome.removed for outcome in world.run(600))
    assert not any(map(world.taints, world.nodes))
    brake(world, "")
    world.run(600)
    assert (len(world.nodes), old & world.uids) == (4, set())


@settings(max_examples=15)
@given(
    size=st.integers(1, 8),
    pods_per_node=st.integers(1, 4),
    at_minimum=st.booleans(),
    limit=st.integers(1, 3),
    restarts=st.sets(st.integers(0, 40), max_size=6),
)
def test_any_roll_ends_with_every_pod_moved_once_whenever_the_leader_changes(
    size, pods_per_node, at_minimum, limit, restarts
):
    flags = {"max_node_age": HOUR, "max_disrupted_nodes": EvictionLimit(limit), "max_drain_parallelism": 5}
    world = Living(size, {"min": size * at_minimum}, **flags).fill(pods_per_node, cpu=1)
    old = world.uids
    for number in range(150):
        if number in restarts:
            world.restart()
        world.run(10)
        assert world.groups["pool"].target <= size + limit
        assert len(world.tainted) <= limit
        if not old & world.uids:
            break
    assert not old & world.uids
    assert (set(world.moves.values()), world.unschedulable) == ({1}, set())
