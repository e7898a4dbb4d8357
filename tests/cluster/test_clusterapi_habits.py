"""The service beside simulated controllers that drain, lag and replace Machines, as Cluster API's do."""

from tests.rig import CAPI, DELETE_MARK, deployment, pdb, wait_for
from tests.rig.constants import QUICK_DELETIONS

QUICK = ("--scan-interval=300ms", "--leader-elect=false")


def test_a_drain_that_waits_for_a_pending_pod_gets_a_node_for_it(private_cluster):
    cluster = private_cluster()
    group = cluster.add_group("w", 1, drains=True)
    cluster.create(deployment("web", 2, cpu=1), pdb("web", maxUnavailable=1))
    wait_for(lambda: cluster.admin.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"])
    cluster.run_service(*QUICK, constants=QUICK_DELETIONS)
    cluster.management.delete("Machine", "w-000")
    wait_for(lambda: not cluster.admin.find("Node", "w-000") and len(cluster.running("web")) == 2)
    assert (group.history[:2], group.pods_lost) == ([1, 2], [])


def test_a_health_check_that_keeps_replacing_a_machine_does_not_put_off_the_fallback(cluster):
    patience = {f"{CAPI}/autoscaling-options-maxnodeprovisiontime": "4s"}
    snug = cluster.add_group("snug", never_joins=True, node_startup_timeout=1.5, annotations=patience)
    roomy = cluster.add_group("roomy", cpu=16, memory="64Gi")
    cluster.add_pods("web", cpu=3)
    cluster.run_service(*QUICK, "--expander=least-waste")
    wait_for(lambda: cluster.running("web"))
    assert (max(snug.history), roomy.history) == (1, [0, 1])


def test_a_pod_that_arrives_before_slow_controllers_act_on_a_decrement_costs_no_busy_node(cluster):
    group = cluster.add_group("w", 3, controller_seconds=1.5)
    for node in ("w-000", "w-001"):
        cluster.add_pods("busy", cpu=3, node=node)
    shrink_at_once = ("--scale-down-unneeded-time=0s", "--node-delete-delay-after-taint=0s")
    cluster.run_service(*QUICK, *shrink_at_once)
    wait_for(lambda: group.replicas == 2)
    cluster.add_pods("late", cpu=3)
    wait_for(lambda: cluster.running("late"))
    machines = cluster.capi.machines(group)
    assert not any(DELETE_MARK in machine["metadata"].get("annotations", {}) for machine in machines)
    assert (group.history, group.unmarked_victims, group.pods_lost) == ([3, 2, 3], [], [])


def test_a_sold_out_group_whose_rollouts_are_paused_gives_its_request_up(cluster):
    snug, roomy = cluster.add_group("snug", out_of_stock=True), cluster.add_group("roomy", cpu=16, memory="64Gi")
    cluster.capi.patch(snug, {"spec": {"paused": True}})
    cluster.add_pods("web", cpu=3)
    cluster.run_service(*QUICK, "--expander=least-waste")
    wait_for(lambda: cluster.running("web") and snug.replicas == 0)
    assert (snug.history, roomy.history) == ([0, 1, 0], [0, 1])
