"""The simulated scheduler and controllers do what Kubernetes' own would."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from api.whatif.simulation.replica_sets import scale_in_order
from autoscaler.model.nodes import ZONE, Taint
from autoscaler.model.pods import Pod, Shape, identity_of
from autoscaler.model.snapshot import total_requests
from tests.api.whatif.timelines import Stepped, group, metadata, pod, workload

FIXED = {"scale_down_enabled": False, "nominate_pods": False}


def fixed(name="pool", size=2, **fields):
    return group(name, min=size, max=size, size=size, **fields)


def node_of(run, name):
    return run.cluster.pods[f"default/{name}"].node


def test_a_pod_goes_to_the_least_allocated_node():
    run = Stepped([fixed()], [pod("big", cpu=2), pod("small", 5)], **FIXED).at(10)
    assert node_of(run, "big") != node_of(run, "small")


def test_a_controllers_pods_are_spread_even_onto_a_fuller_node():
    objects = [pod("ballast"), workload("web", 2, begins=5, cpu=0.25)]
    assert len({one.node for one in Stepped([fixed()], objects, **FIXED).at(10).pods("web")}) == 2


def test_a_node_with_a_soft_taint_is_used_last():
    soft = fixed("soft", 1, taints=[{"key": "leaving", "effect": "PreferNoSchedule"}])
    run = Stepped([soft, fixed("plain", 1)], [workload("web", 5)], **FIXED).at(10)
    assert Counter(one.node for one in run.pods()) == {"plain#1": 4, "soft#1": 1}


def test_preferred_node_affinity_outweighs_allocation():
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    objects = [pod(f"p{number}", number, affinity=affinity) for number in range(4)]
    run = Stepped([fixed("a", 1), fixed("b", 1, labels={"disk": "ssd"})], objects, **FIXED).at(10)
    assert {one.node for one in run.pods()} == {"b#1"}


@pytest.mark.parametrize(("priority", "winner"), [(0, "nominee"), (10, "earlier")])
def test_a_nominee_holds_its_room_against_pods_of_no_higher_priority(priority, winner):
    objects = [pod("earlier", 1, cpu=3, priority=priority), pod("nominee", 2, cpu=3), pod("first", 0, cpu=0.1)]
    run = Stepped([fixed(size=1)], objects, **FIXED)
    cluster, node = run.cluster, run.at(0.5).cluster.nodes["pool#1"]
    cluster.put("Node", node.name, replace(node, taints=(Taint("starting"),)))
    run.at(5)
    cluster.put("Pod", "default/nominee", replace(cluster.pods["default/nominee"], nominated=node.name))
    cluster.put("Node", node.name, node)
    assert {one.name for one in run.at(6).pods() if one.node} == {"first", winner}
    assert not any(one.nominated for one in run.pods())


def test_a_pod_preempts_only_as_many_lower_pods_as_it_needs_and_they_are_replaced():
    objects = [workload("filler", 4), pod("urgent", 10, cpu=2, priority=100)]
    run = Stepped([fixed(size=1)], objects, **FIXED).at(20)
    assert node_of(run, "urgent")
    assert Counter(bool(one.node) for one in run.pods("filler")) == {True: 2, False: 2}


def test_a_replica_set_deletes_pods_in_the_order_of_the_real_one():
    def made(name, node, ready=True, created=0.0, cost=None):
        identity = identity_of("default", {})
        return Pod(name, identity, Shape(()), uid=name, node=node, ready=ready, created=created, deletion_cost=cost)

    expected = [
        made("pending", "", ready=False),
        made("unready", "a", ready=False),
        made("cheap", "b", cost=-1),
        made("crowded", "a"),
        made("z-young", "c", created=990),
        # Ages of 600 and 1,000 seconds have one power of two, so the UID decides.
        made("old-1", "d"),
        made("old-2", "e", created=400),
        made("dear", "f", cost=1),
    ]
    assert scale_in_order(expected[::-1], expected, {}, now=1000) == expected


def test_a_rolling_update_keeps_to_its_surge_and_its_unavailable_pods():
    run = Stepped([fixed(size=4)], [workload("web", 8), workload("web", 8, begins=10, image="app:2")], **FIXED)
    old, live, ready = {one.uid for one in run.at(9).pods()}, [], []
    for tick in range(100, 200):
        pods = run.at(tick / 10).pods()
        live.append(len(pods))
        ready.append(sum(one.ready for one in pods))
    assert (max(live), min(ready), ready[-1]) == (10, 6, 8)
    assert old.isdisjoint(one.uid for one in run.pods())


def test_a_change_in_replicas_alone_replaces_no_pod():
    run = Stepped([fixed()], [workload("web", 3), workload("web", 5, begins=10)], **FIXED)
    old = {one.uid for one in run.at(9).pods()}
    assert old < {one.uid for one in run.at(20).pods()}
    assert len(run.pods()) == 5


def test_a_stateful_set_starts_its_pods_in_turn_and_each_stays_in_the_zone_of_its_volume():
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    objects = [pod("first", cpu=0.1), workload("db", 2, begins=5, kind="StatefulSet", fields=claims)]
    run = Stepped([fixed(zone, 1, labels={ZONE: zone}) for zone in "ab"], objects, **FIXED)
    assert [one.name for one in run.at(5.5).pods("db")] == ["db-0"]
    before = node_of(run.at(10), "db-1")
    node = run.cluster.nodes[before]
    run.cluster.put("Node", before, replace(node, cordoned=True))
    run.cluster.terminate(run.cluster.pods["default/db-1"])
    assert node_of(run.at(20), "db-1") == ""
    run.cluster.put("Node", before, node)
    assert node_of(run.at(30), "db-1") == before


def test_a_node_registers_before_it_is_ready_and_then_gets_its_daemon_pod():
    run = Stepped([group()], [workload("agent", None, kind="DaemonSet", cpu=0.1), pod("app")])
    assert not run.at(45).cluster.nodes
    assert [node.ready for node in run.at(55).cluster.nodes.values()] == [False]
    assert [bool(one.node) for one in run.at(65).pods()] == [True, True]


def test_a_disruption_budget_follows_its_pods():
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata("web"), "spec": spec}
    run = Stepped([fixed()], [budget, workload("web", 2), workload("web", 5, begins=10)], **FIXED)
    assert [run.at(at).cluster.tables["PodDisruptionBudget"]["default/web"].allowed for at in (9, 19)] == [0, 3]


@pytest.mark.parametrize("seed", range(6))
def test_under_random_demand_no_node_is_overfull_and_all_pods_and_nodes_go_in_the_end(seed):
    rng, objects = random.Random(seed), []
    for number in range(6):
        cpu, kind = rng.choice((0.5, 1, 3)), rng.choice(("Deployment", "StatefulSet", "ReplicaSet"))
        options = {"kind": kind, "cpu": cpu, "priority": rng.choice((0, 10))}
        for at in sorted(rng.sample(range(1200), 4)):
            image = rng.choice(("app:1", "app:2"))
            objects.append(workload(f"w{number}", rng.randrange(8), at, 1500, image=image, **options))
        objects.append(pod(f"p{number}", begins := rng.randrange(1200), begins + rng.randrange(1, 300), cpu=cpu))
    run = Stepped([group(), group("large", 16, 3.5)], objects, seed, scale_down_unneeded_time=60)
    for at in range(0, 1500, 20):
        for name, node in run.at(at).cluster.nodes.items():
            used = total_requests(run.cluster.pods_on(name).values())
            assert all(amount <= node.allocatable[resource] for resource, amount in used.items())
    meter = run.at(4000).simulation.meter
    assert meter.added.total() == meter.removed.total() > 0
    assert (run.cluster.pods, meter.pods_wanted.value, meter.pods_waiting.value) == ({}, 0, 0)


def test_a_daemon_set_that_exists_at_the_start_lives_until_its_deletion():
    run = Stepped([fixed()], [workload("agent", None, ends=100, kind="DaemonSet")], **FIXED)
    assert [len(run.at(at).pods()) for at in (90, 110)] == [2, 0]
