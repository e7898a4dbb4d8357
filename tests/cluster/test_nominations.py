"""The real scheduler puts pods where the service has nominated them."""

import time

import pytest

from tests.rig import rule, taint, wait_for

STARTING = "startup-taint.cluster-autoscaler.kubernetes.io/starting"


def by_pod(pods, part, field):
    return {pod["metadata"]["name"]: pod[part].get(field) for pod in pods}


@pytest.mark.parametrize("may_patch", [False, True], ids=["upstream's role", "with patch"])
def test_a_tight_purchase_holds_its_pods_because_they_land_as_nominated(cluster, may_patch):
    if may_patch:
        cluster.grant(rule("", "pods/status", "patch"))
    group = cluster.add_group("workers", cpu=20, startup_taint=taint(STARTING), startup_seconds=600)
    # Only 7 + 5 + 4 + 4 on each node holds them all. The small pods are oldest, so the scheduler takes them first.
    for app, count, cpu in (("small", 4, 4), ("medium", 2, 5), ("large", 2, 7)):
        cluster.add_pods(app, count, cpu=cpu)
    wait_for(lambda: len(cluster.unschedulable()) == 8)
    service = cluster.run_service("--scan-interval=300ms")

    def all_nominated_and_at_rest():
        """The scheduler tries the pods again as each node joins, and clears their nominations when that fails."""
        pods = cluster.pods()
        time.sleep(3)
        nominated = by_pod(pods, "status", "nominatedNodeName")
        return all(nominated.values()) and cluster.pods() == pods and nominated

    nominated = wait_for(all_nominated_and_at_rest)
    for node in cluster.nodes():
        cluster.admin.patch("Node", node["metadata"]["name"], {"spec": {"taints": None}})
    wait_for(lambda: len(cluster.running()) == 8)
    service.wait_for_loops()
    assert by_pod(cluster.pods(), "spec", "nodeName") == nominated
    assert group.history == [0, 2]
