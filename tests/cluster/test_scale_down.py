"""Scale-down on the real control plane, under upstream's roles, with its times shortened."""

import json
import time

from autoscaler.model.nodes import CANDIDATE_TAINT, UNNEEDED_SINCE, UPSTREAM
from tests.cluster.shrinking import QUICK, deploy_then_add_room, evictions, is_in_service, marked, tainted, was_harmless
from tests.rig import SLOW_HANDOVER, deployment, pdb, stays, wait_for

STATUS = ("ConfigMap", "cluster-autoscaler-status")
UNSAFE = {f"{UPSTREAM}safe-to-evict": "false"}


def stays_up(cluster, app, until):
    def check():
        assert cluster.running(app), f"{app} has no running pod"
        return until()

    wait_for(check)


def slow_drain(cluster):
    """A group whose only node cannot be emptied within a test."""
    group = cluster.add_group("w", 1)
    deploy_then_add_room(cluster, deployment("web", stop_seconds=300, terminationGracePeriodSeconds=300))
    return group


def test_a_group_keeps_its_nodes_until_its_rollout_ends(cluster):
    group = cluster.add_group("w", 2)
    cluster.capi.begin_rollout(group, surge=2)
    wait_for(lambda: len(cluster.nodes()) == 4)
    cluster.add_pods("busy", node="w-002", cpu=3)
    cluster.run_service(*QUICK)
    stays(lambda: not tainted(cluster) and group.history == [2], 3)
    cluster.capi.finish_rollout(group)
    wait_for(lambda: "w-003" in group.victims)
    assert (group.history, group.unmarked_victims) == ([2, 1], ["w-000", "w-001"])


def test_many_removals_at_once_stop_at_the_minimum_and_then_nothing_is_written(cluster):
    group = cluster.add_group("w", 5, min=2)
    service = cluster.run_service(*QUICK, "--write-status-configmap=false")
    wait_for(lambda: len(cluster.nodes()) == 2)
    wait_for(lambda: not (tainted(cluster) or tainted(cluster, CANDIDATE_TAINT) or marked(cluster, group)))
    service.wait_for_loops()
    # The final state is stored a second after the write before it has ended, however long that takes.
    wait_for(lambda: all(one.code for one in cluster.audit.requests(resource="configmaps") if one.verb != "watch"))
    service.wait_for_loops(8)
    since = time.time()
    service.wait_for_loops(8)
    assert not [one for one in cluster.audit.requests(since) if one.resource != "events" and one.verb != "watch"]
    assert (min(group.history), len(group.victims), was_harmless(group)) == (2, 3, True)


def test_a_pod_that_lands_at_the_last_moment_keeps_its_node(cluster):
    group = cluster.add_group("w", 1)
    cluster.run_service(*QUICK, "--node-delete-delay-after-taint=20s")
    wait_for(lambda: tainted(cluster))
    cluster.add_pods("late", node="w-000", annotations=UNSAFE)
    wait_for(lambda: is_in_service(cluster, "w-000") and cluster.running("late"))
    stays(lambda: group.history == [1] and not tainted(cluster))


def test_a_kill_in_the_middle_of_a_drain_leaves_no_cordon_but_the_administrators(cluster):
    group = cluster.add_group("w", 3)
    cluster.add_pods("slow", node="w-000", stop_seconds=300, terminationGracePeriodSeconds=300)
    for name in ("w-001", "w-002"):
        cluster.add_pods("busy", node=name, cpu=3)
    cluster.admin.patch("Node", "w-001", {"spec": {"unschedulable": True}})
    service = cluster.run_service(*QUICK)
    wait_for(lambda: evictions(cluster))
    assert cluster.admin.get("Node", "w-000")["spec"]["unschedulable"]
    service.flags.append("--scale-down-unneeded-time=1h")
    service.restart()
    wait_for(lambda: is_in_service(cluster, "w-000"))
    assert cluster.admin.get("Node", "w-001")["spec"]["unschedulable"]
    assert group.history == [3]


def test_a_kill_just_before_a_removal_lowers_the_group_once(cluster):
    group = cluster.add_group("w", 2)
    cluster.add_pods("busy", node="w-000", cpu=3)
    service = cluster.run_service(*QUICK, "--node-delete-delay-after-taint=1h")
    wait_for(lambda: tainted(cluster))
    service.flags += [*QUICK, "--scale-down-unneeded-time=1h"]
    service.restart()
    wait_for(lambda: len(cluster.nodes()) == 1)
    assert (group.history, group.victims, was_harmless(group)) == ([2, 1], ["w-001"], True)


def test_slow_pods_under_one_budget_go_in_turn_and_under_a_closed_one_not_at_all(cluster):
    group = cluster.add_group("w", 1)
    deploy_then_add_room(cluster, deployment("web", 2, start_seconds=2, stop_seconds=2))
    cluster.create(pdb("web", maxUnavailable=0))
    cluster.run_service(*QUICK)
    stays(lambda: not tainted(cluster), 3)
    cluster.admin.patch("PodDisruptionBudget", "web", {"spec": {"maxUnavailable": 1}})
    stays_up(cluster, "web", until=lambda: not cluster.nodes("w"))
    assert (len(evictions(cluster)), was_harmless(group)) == (2, True)


def test_the_last_ready_pod_waits_for_its_replacement_without_any_budget(cluster):
    group = cluster.add_group("w", 1)
    deploy_then_add_room(cluster, deployment("web", 2, start_seconds=2))
    cluster.run_service(*QUICK)
    stays_up(cluster, "web", until=lambda: not cluster.nodes("w"))
    assert (len(evictions(cluster)), was_harmless(group)) == (2, True)


def test_a_hard_spread_over_hosts_does_not_make_the_group_flap(cluster):
    group = cluster.add_group("w", 3, min=1)
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    cluster.create(deployment("web", 3, topologySpreadConstraints=[spread]))
    wait_for(lambda: len(cluster.running("web")) == 3)
    cluster.run_service(*QUICK).wait_for_loops(15)
    assert (group.history, evictions(cluster), tainted(cluster)) == ([3], [], [])


def test_nothing_is_removed_while_pods_cannot_be_listed_and_work_starts_once_they_can(cluster):
    group = cluster.add_group("w", 4)
    for name in ("w-000", "w-001", "w-002"):
        cluster.add_pods("busy", node=name, cpu=3)
    cluster.revoke("pods")
    service = cluster.service(*QUICK).start(wait=False)
    wait_for(lambda: "no permission to list and watch pods" in service.log)
    stays(lambda: not (tainted(cluster) or tainted(cluster, CANDIDATE_TAINT) or service.ready()), 3)
    cluster.set_roles()
    wait_for(lambda: len(cluster.nodes()) == 3)
    assert (group.history, group.victims, was_harmless(group)) == ([4, 3], ["w-003"], True)


def test_the_brake_aborts_a_drain_and_shows_in_the_status(cluster):
    group = slow_drain(cluster)
    service = cluster.run_service(*QUICK)
    wait_for(lambda: evictions(cluster))
    for pull in (
        lambda change: cluster.capi.patch(group, change),
        lambda change: cluster.admin.patch(*STATUS, change, "kube-system"),
    ):
        wait_for(lambda: tainted(cluster))
        pull({"metadata": {"annotations": {"nodetide.io/pause": "scale-down"}}})
        wait_for(lambda: is_in_service(cluster, "w-000"))
        wait_for(lambda: '"scale-down"' in json.dumps(service.status()))
        stays(lambda: not tainted(cluster), 1)
        pull({"metadata": {"annotations": {"nodetide.io/pause": None}}})
    assert group.history == [1]


def test_a_shutdown_in_the_middle_of_a_drain_leaves_no_taint_or_mark(cluster):
    group = slow_drain(cluster)
    patient = SLOW_HANDOVER | {"autoscaler.service.LAST_WRITES_WITHIN": 30}
    service = cluster.run_service(*QUICK, "--leader-elect=true", constants=patient)
    wait_for(lambda: evictions(cluster))
    assert service.terminate() == 0
    assert is_in_service(cluster, "w-000")
    assert not (marked(cluster, group) or tainted(cluster, CANDIDATE_TAINT))


def test_idle_timers_survive_a_restart(cluster):
    group = cluster.add_group("w", 1)

    def timer():
        return cluster.admin.get("Node", "w-000")["metadata"]["annotations"].get(UNNEEDED_SINCE)

    service = cluster.run_service(*QUICK, "--scale-down-unneeded-time=1h")
    since = wait_for(timer)
    wait_for(lambda: time.time() > int(since) + 1)
    service.restart().wait_for_loops(3)
    assert timer() == since
    service.kill()
    cluster.admin.patch("Node", "w-000", {"metadata": {"annotations": {UNNEEDED_SINCE: str(int(since) - 3600)}}})
    service.start()
    wait_for(lambda: group.replicas == 0)


def test_consolidation_lowers_the_bill_and_then_stays_still(cluster):
    dear = cluster.add_group("dear", 3, annotations={"nodetide.io/hourly-price": 1})
    cheap = cluster.add_group("cheap", cpu=12, annotations={"nodetide.io/hourly-price": 2})
    cluster.create(deployment("web", 3, cpu=3))
    wait_for(lambda: len(cluster.running("web")) == 3)
    service = cluster.run_service(*QUICK, "--consolidate")
    stays_up(cluster, "web", until=lambda: not cluster.nodes("dear"))
    wait_for(lambda: len(cluster.running("web")) == 3)
    service.wait_for_loops(15)
    assert (dear.replicas, cheap.history, len(evictions(cluster))) == (0, [0, 1], 3)
    assert was_harmless(dear)
