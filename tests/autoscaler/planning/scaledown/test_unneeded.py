"""Which nodes are unneeded, and when their removal may begin."""

import pytest

from autoscaler.model.events import Event, EventKind
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.groups import Pause
from autoscaler.model.nodes import CANDIDATE_TAINT, DELETION_TAINT, UPSTREAM
from autoscaler.model.plan import TaintUpdate
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import EvictionRecord
from autoscaler.state import format
from tests.autoscaler.planning.shrinking import SAFE, UNSAFE, Shrinking
from tests.rig import builders

DISK = {"volumes": [{"name": "data", "emptyDir": {}}]}
OLD_SYSTEM_POD = {"namespace": "kube-system", "age": 7200}


@pytest.mark.parametrize(
    ("pod", "settings", "why"),
    [
        ({"cpu": 2}, {}, ReasonCode.UNNEEDED),
        ({"cpu": "2001m"}, {}, ReasonCode.UTILIZED),
        ({"memory": "9Gi"}, {}, ReasonCode.UTILIZED),
        ({"cpu": 3, "kind": "DaemonSet"}, {}, ReasonCode.UTILIZED),
        ({"cpu": 3, "kind": "DaemonSet"}, {"ignore_daemonsets_utilization": True}, ReasonCode.UNNEEDED),
        ({"cpu": 4, "priority": -11, "kind": None, "pool": "pool"}, {}, ReasonCode.UNNEEDED),
        ({"priority": -11, "annotations": UNSAFE}, {}, ReasonCode.NOT_SAFE_TO_EVICT),
        ({"annotations": UNSAFE}, {}, ReasonCode.NOT_SAFE_TO_EVICT),
        ({"annotations": {f"{UPSTREAM}safe-to-evict": "on-completion"}}, {}, ReasonCode.UNTIL_COMPLETION),
        ({"annotations": {"nodetide.io/max-evictions": "few"}}, {}, ReasonCode.BAD_ANNOTATION),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}, "kind": None, "pool": "pool"}, {}, ReasonCode.UNNEEDED),
        ({"kind": None}, {}, ReasonCode.NOT_REPLICATED),
        ({"kind": None, "annotations": SAFE}, {}, ReasonCode.UNNEEDED),
        ({"kind": "Custom"}, {}, ReasonCode.NOT_REPLICATED),
        ({"kind": "Custom"}, {"skip_nodes_with_custom_controller_pods": False}, ReasonCode.UNNEEDED),
        ({}, {"min_replica_count": 2}, ReasonCode.FEW_REPLICAS),
        (DISK, {}, ReasonCode.LOCAL_STORAGE),
        (DISK, {"skip_nodes_with_local_storage": False}, ReasonCode.UNNEEDED),
        (DISK | {"annotations": {f"{UPSTREAM}safe-to-evict-local-volumes": "data"}}, {}, ReasonCode.UNNEEDED),
        ({"namespace": "kube-system"}, {}, ReasonCode.SYSTEM_POD),
        (OLD_SYSTEM_POD, {}, ReasonCode.UNNEEDED),
        (OLD_SYSTEM_POD | {"annotations": UNSAFE}, {}, ReasonCode.NOT_SAFE_TO_EVICT),
        (OLD_SYSTEM_POD | DISK, {}, ReasonCode.LOCAL_STORAGE),
        ({"pool": "pool"}, {}, ReasonCode.NO_ROOM),
        ({}, {"cores_total": (65, 100)}, ReasonCode.CLUSTER_MINIMUM),
        ({}, {"scale_down_enabled": False}, ReasonCode.SCALE_DOWN_OFF),
        ({"count": 2}, {"max_evictions_per_workload": EvictionLimit(1)}, ReasonCode.OVER_ALLOWANCE),
        ({"count": 4}, {"max_evictions_per_workload": EvictionLimit(50, percent=True)}, ReasonCode.OVER_ALLOWANCE),
        ({"count": 2}, {"max_evictions_per_namespace": 1}, ReasonCode.OVER_ALLOWANCE),
        ({"annotations": {"nodetide.io/max-evictions": "0"}}, {}, ReasonCode.OVER_ALLOWANCE),
        (
            {"count": 2, "annotations": {"nodetide.io/max-evictions": "2"}},
            {"max_evictions_per_workload": EvictionLimit(1)},
            ReasonCode.UNNEEDED,
        ),
    ],
)
def test_a_node_is_kept_for_the_first_rule_that_its_pod_meets(pod, settings, why):
    world = Shrinking(**settings)
    world.pods("web", node="pool-0", **pod)
    world.step()
    assert world.why() is why


@pytest.mark.parametrize("pod", [{}, {"annotations": SAFE}, {"priority": -11}])
def test_a_spent_budget_holds_whatever_the_pod_says(pod):
    world = Shrinking()
    world.pods("web", node="pool-0", **pod)
    world.budget("web", 0)
    world.run(1800, every=60)
    assert world.why() is ReasonCode.BUDGET


def test_a_pod_under_two_budgets_or_without_its_controller_keeps_its_node():
    world = Shrinking(2)
    world.pods("web", node="pool-0")
    world.budget("web", 1)
    world.budget("web", 1, name="again")
    world.pods("orphan", node="pool-1")
    world.delete("ReplicaSet", "default/orphan")
    world.step()
    assert (world.why(), world.why("pool-1")) == (ReasonCode.TWO_BUDGETS, ReasonCode.CONTROLLER_MISSING)


def test_a_gpu_node_is_judged_by_its_gpus_alone():
    world = Shrinking(3, group={"gpus": 4})
    world.pods("cpu", node="pool-0", cpu=4)
    world.pods("gpu", node="pool-1", gpus=3)
    world.annotate("pool-2", {f"{UPSTREAM}scale-down-disabled": "true"})
    world.step()
    assert [world.why(name) for name in world.nodes] == [
        ReasonCode.UNNEEDED,
        ReasonCode.UTILIZED,
        ReasonCode.SCALE_DOWN_OFF,
    ]
    assert world.why("spare") is ReasonCode.UNMANAGED


def test_room_is_counted_once_and_pending_pods_keep_theirs():
    world = Shrinking(3, spare=False)
    for name in world.nodes:
        world.pods(f"on-{name}", node=name, cpu=2)
    assert len(world.step().plan.unneeded) == 1
    world.pods("waiting", 2, cpu=2)
    assert not world.run(10)[-1].plan.unneeded


def test_pods_with_a_hard_host_spread_are_not_moved_to_where_they_would_stay_pending():
    world = Shrinking(3, spare=False)
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    for name in world.nodes:
        world.pods(
            "web", node=name, topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]
        )
    world.step()
    assert {world.why(name) for name in world.nodes} == {ReasonCode.NO_ROOM}


def test_all_nodes_become_unneeded_in_one_loop_and_a_cause_that_ends_is_seen_in_the_next_scan():
    world = Shrinking(60)
    (pod,) = world.pods("web", node="pool-0", nodeSelector={"kubernetes.io/hostname": "pool-0"})
    assert len(world.step().plan.unneeded) == 59
    world.delete("Pod", f"default/{pod}")
    assert len(world.run(10)[-1].plan.unneeded) == 60


@pytest.mark.parametrize(("ready", "own", "wait"), [(True, None, 600), (False, None, 1200), (True, 60, 60)])
def test_a_removal_begins_once_the_node_has_been_unneeded_for_its_time(ready, own, wait):
    world = Shrinking()
    world.edit("Node", "pool-0", lambda node: node["status"].update(conditions=[builders.condition("Ready", ready)]))
    world.set_options(scale_down_unneeded_time=own)
    assert world.step().plan.wake_at == world.now + wait
    world.run(wait - 10)
    assert world.taints() == {CANDIDATE_TAINT}
    world.run(10)
    assert world.taints() == {DELETION_TAINT}


def test_a_spell_of_use_lifts_the_soft_taint_and_starts_the_timer_anew():
    world = Shrinking()
    world.run(500)
    (pod,) = world.pods("web", node="pool-0", cpu=3)
    world.run(10)
    assert CANDIDATE_TAINT not in world.taints()
    world.delete("Pod", f"default/{pod}")
    world.run(590)
    assert not world.tainted


@pytest.mark.parametrize("soft_taints", [10, 0])
def test_idle_timers_survive_a_restart_and_an_outage(soft_taints):
    world = Shrinking(max_bulk_soft_taint_count=soft_taints)
    timers = world.step().plan.unneeded
    world.restart()
    world.out_of_reach = "pods"
    world.run(900)
    assert not world.tainted
    world.out_of_reach, world.settings = "", type(world.settings)(scale_down_unneeded_time=3600)
    assert world.step().plan.unneeded == timers


@pytest.mark.parametrize(("local", "why"), [(False, ReasonCode.COOLDOWN), (True, ReasonCode.LEAVING)])
def test_a_scale_up_holds_removals_from_the_loop_that_plans_it(local, why):
    world = Shrinking(scale_down_delay_type_local=local)
    world.group("big", cpu=128)
    world.step()
    world.wait(600)
    (pod,) = world.pods("huge", cpu=100)
    assert world.step().grown == {"big": 1}
    assert world.why() is why
    world.bind(pod, *world.join("big"))
    world.run(590)
    assert ("pool-0" in world.nodes) != local
    world.run(40)
    assert world.nodes == ["big-0"]


def test_a_group_that_is_unsettled_by_our_own_scale_up_keeps_its_timers():
    world = Shrinking()
    timers = world.step().plan.unneeded
    world.events.append(Event(EventKind.GREW, world.now, "pool"))
    world.change("pool", removal_hold="it has 1 Machines for 2 replicas")
    assert world.run(20)[-1].plan.unneeded == timers


def test_a_hold_on_a_group_or_on_one_instance_keeps_nodes_untainted_until_it_ends():
    world = Shrinking(2, group={"removal_hold": "a rollout is in progress"})
    world.set_instances("pool", {"pool-0"}, removal_hold="an unhealthy machine might go instead")
    world.run(900)
    assert (world.why("pool-1"), world.taints("pool-1")) == (ReasonCode.GROUP_HOLD, set())
    world.change("pool", removal_hold="")
    world.run(700)
    assert (world.nodes, world.why(), world.taints()) == (["pool-0"], ReasonCode.GROUP_HOLD, set())


def test_empty_nodes_go_ten_at_a_time_down_to_the_minimum():
    world = Shrinking(25, group={"min": 2})
    world.begin_removal()
    assert len(world.tainted) == 10
    world.run(120, every=2)
    assert (len(world.nodes), world.tainted, world.aborts) == (2, [], [])


@pytest.mark.parametrize(("parallelism", "budget", "drains"), [(1, False, 1), (3, False, 3), (3, True, 1)])
def test_drains_run_side_by_side_but_only_one_under_each_budget(parallelism, budget, drains):
    world = Shrinking(4, max_drain_parallelism=parallelism)
    for name in world.nodes:
        world.pods("web", node=name)
    if budget:
        world.budget("web", 3)
    world.begin_removal()
    world.step()
    assert len(world.tainted) == drains


def test_a_drain_does_not_start_on_the_last_ready_pod():
    world = Shrinking()
    world.pods("web", node="pool-0")
    world.pods("web", node="spare", ready=False)
    world.step()
    assert world.why() is ReasonCode.LAST_READY


def test_only_as_many_drains_start_as_the_window_has_evictions_left():
    world = Shrinking(6, max_drain_parallelism=9, max_evictions_per_workload=EvictionLimit(4), eviction_window=700)
    for name in world.nodes:
        world.pods("web", node=name)
    world.eviction_records = (EvictionRecord("earlier", "ReplicaSet/default/web", "default", world.now),)
    expiry = world.now + 700
    world.until_evicting()
    assert len(world.tainted) == 3
    assert {
        (reason.why, reason.until) for name, reason in world.last.plan.nodes.items() if name in world.last.plan.unneeded
    } == {(ReasonCode.ALLOWANCE_SPENT, expiry)}
    uids = [world.objects["Pod", f"default/{pod}"]["metadata"]["uid"] for pod in world.last.evicted]
    world.eviction_records += tuple(EvictionRecord(uid, "ReplicaSet/default/web", "default", world.now) for uid in uids)
    world.run(expiry - world.now, every=1)
    assert len(world.tainted) == 4


def test_the_replica_sets_of_a_deployment_share_one_allowance():
    world = Shrinking(max_evictions_per_workload=EvictionLimit(1))
    deployment = builders.deployment("web")
    deployment["metadata"]["uid"] = "web"
    for app in ("web-old", "web-new"):
        world.pods(app, node="pool-0")
        owners = [builders.owner_reference(deployment)]
        world.edit(
            "ReplicaSet", f"default/{app}", lambda obj, owners=owners: obj["metadata"].update(ownerReferences=owners)
        )
    reason = world.step().plan.nodes["pool-0"]
    assert (reason.why, reason.subject) == (ReasonCode.OVER_ALLOWANCE, "Deployment/default/web")


def test_nodes_whose_soft_taint_cannot_be_written_hold_up_no_others():
    world = Shrinking(25)
    world.withheld = (TaintUpdate,)
    first = world.step().actions(TaintUpdate)
    assert len(first) == 10
    assert not world.step().actions(TaintUpdate)
    tried = {mark.node for outcome in world.run(20) for mark in outcome.actions(TaintUpdate)}
    assert tried | {mark.node for mark in first} == set(world.nodes)


def test_a_cluster_at_rest_has_nothing_to_write():
    world = Shrinking(4, group={"min": 1}, consolidate=True)
    world.pods("busy", node="pool-0", cpu=3)
    world.pods("pinned", node="pool-1", annotations=UNSAFE)
    world.group("paused", 1, pause=Pause.SCALE_DOWN)
    world.run(900)
    stored = format.encode(format.StoredState.of(world.memory, ()))
    assert not any(outcome.plan.actions for outcome in world.run(7200, every=60))
    assert format.encode(format.StoredState.of(world.memory, ())) == stored
