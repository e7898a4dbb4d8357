"""The whole service under a small request budget, and under a flood of pods."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autoscaler.client.limiter import SLOTS, Priority
from tests.rig import LONG_HOLD, USER, job, overshoot, pod, wait_for

JITTER = 0.5
"""Seconds by which a busy machine may delay one request on its way, and so bring it closer to the next."""


def test_fifty_groups_cost_no_request_when_idle_and_ten_grow_together_on_a_small_budget(cluster):
    groups = [cluster.add_group(f"group-{number}", 3, min=3) for number in range(50)]
    for group in groups[:10]:
        for number in range(3):
            cluster.add_pods("filler", cpu=4, node=f"{group.name}-{number:03}")
    service = cluster.run_service(
        "--scan-interval=300ms", "--kube-api-qps=5", "--kube-api-burst=10", constants=LONG_HOLD
    )
    service.wait_for_loops(3)
    idle_from = time.time()
    service.wait_for_loops(5)
    idle = cluster.audit.requests(idle_from, user=USER)
    assert {request.resource for request in idle if not request.is_probe} <= {"leases", "configmaps"}

    for group in groups[:10]:
        cluster.add_pods("web", cpu=3, pool=group.name)
    wait_for(lambda: len(cluster.running("web")) == 10)
    assert [group.history for group in groups] == [[3, 4]] * 10 + [[3]] * 40
    assert len(cluster.audit.requests(resource="machinedeployments/scale", code=200, verb="update")) == 10
    assert not overshoot(cluster.audit.requests(user=USER), 5, 10, JITTER)


def test_one_request_a_second_holds_across_kinds_servers_and_the_lease(split_cluster):
    cluster = split_cluster
    groups = [cluster.add_group(name) for name in ("one", "two")]
    for group in groups:
        cluster.add_pods("web", cpu=3, pool=group.name)
    # By default the Lease takes every second request at this rate, which doubles the length of this test.
    lease = ("--leader-elect-lease-duration=30s", "--leader-elect-renew-deadline=20s", "--leader-elect-retry-period=8s")
    service = cluster.service("--kube-api-qps=1", "--kube-api-burst=1", *lease, constants=LONG_HOLD)
    service.start(wait=False).wait_until_ready(180)
    wait_for(lambda: len(cluster.running("web")) == 2 and cluster.events("TriggeredScaleUp"), 90)
    workload, management = cluster.audit.requests(user=USER), cluster.management_audit.requests(user=USER)
    assert {request.resource for request in workload} >= {"pods", "nodes", "leases", "events"}
    assert {request.resource for request in management} >= {"machines", "machinedeployments/scale"}
    assert not overshoot(workload + management, 1, 1, JITTER)
    assert [group.history for group in groups] == [[0, 1], [0, 1]]
    assert service.status()["leading"]


def test_with_the_usual_hold_no_more_than_the_reads_in_flight_go_over_the_limit(cluster):
    cluster.add_group("workers")
    cluster.run_service("--dry-run", "--kube-api-qps=8", "--kube-api-burst=2")
    requests, in_flight = cluster.audit.requests(), SLOTS[Priority.REFRESH]
    assert len(requests) > 4 * in_flight
    assert overshoot(requests, 8, 2, JITTER) <= in_flight


def test_a_flood_of_pending_pods_fills_the_group_in_little_memory(private_cluster):
    """No scheduler runs, since turning down this many pods would take it minutes."""
    cluster = private_cluster(controllers=False)
    group = cluster.add_group("workers", 30, max=40)
    service = cluster.run_service("--scan-interval=1s", "--bypassed-scheduler-names=default-scheduler")
    owners = [cluster.create(job(f"flood-{number}", 2000)) for number in range(4)]

    def submit(owner):
        app = owner["metadata"]["name"]
        for number in range(2000):
            cluster.admin.create(pod(f"{app}-{number}", owner=owner, cpu=1, labels={"app": app}))

    with ThreadPoolExecutor(len(owners)) as pool:
        list(pool.map(submit, owners))
    wait_for(lambda: sum(service.status()["pending_pods"].values()) == 8000)
    service.wait_for_loops()
    assert group.replicas == max(group.history) == 40
    assert service.status()["unserved_pods"] == 8000 - 40 * 4
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.pid}/status").read_text())[1])
    assert peak_kib < 600 * 1024
