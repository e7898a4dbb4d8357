"""With --leader-elect=false two processes can still overlap, as in a rolling update. Only one of them acts."""

import os
import signal
import time

from autoscaler.client.configmap_lock import ANNOTATION
from tests.cluster.shrinking import QUICK, is_in_service, tainted, was_harmless
from tests.rig import OTHER_USER, stays, wait_for

STATUS = ("ConfigMap", "cluster-autoscaler-status", "kube-system")
OFTEN = {"autoscaler.client.configmap_lock.PING_EVERY": 1.0}


def acts(service):
    status = service.status()
    return status["leading"] and status["loop"]["count"] > 0


def problems(service):
    return " ".join(one["message"] for one in service.status()["problems"])


def stands_by(service):
    return not service.status()["leading"] and "is running too" in problems(service)


def test_the_second_process_leaves_a_removal_alone_and_takes_over_when_the_first_stops(cluster):
    workers = cluster.add_group("workers", 1)
    old = cluster.run_service(*QUICK, "--node-delete-delay-after-taint=10m")
    [node] = wait_for(lambda: tainted(cluster))
    new = cluster.run_service(*QUICK, user=OTHER_USER)
    wait_for(lambda: stands_by(new))
    assert new.ready(), "a rolling update would never stop the old process"
    stays(lambda: acts(old) and not is_in_service(cluster, node), 2)
    sent = cluster.audit.requests(user=OTHER_USER)
    assert {one.resource for one in sent if one.verb not in ("get", "list", "watch")} == {"configmaps"}

    assert old.terminate() == 0
    wait_for(lambda: workers.replicas == 0)
    assert was_harmless(workers)
    assert "is running too" not in problems(new)


def test_one_acts_through_a_deleted_config_map_and_the_other_after_a_crash(cluster, record_property):
    workers = cluster.add_group("workers")
    first = cluster.run_service(*QUICK, constants=OFTEN)
    wait_for(lambda: acts(first))
    second = cluster.run_service(*QUICK, user=OTHER_USER, constants=OFTEN)
    wait_for(lambda: stands_by(second))
    cluster.admin.delete(*STATUS)
    wait_for(lambda: ANNOTATION in (cluster.admin.find(*STATUS) or {"metadata": {}})["metadata"].get("annotations", {}))
    stays(lambda: acts(first) and not acts(second), 2)

    first.kill()
    killed = time.time()
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: workers.replicas == 1)
    record_property("seconds_to_take_over", time.time() - killed)
    first.start()
    wait_for(lambda: stands_by(first))
    assert acts(second)


def test_a_config_map_that_cannot_be_written_stops_only_scale_down_and_is_reported(cluster):
    workers = cluster.add_group("workers")
    idle = cluster.add_group("idle", 1)
    cluster.set_roles(status_config_map="another")
    cluster.admin.create({"kind": "ConfigMap", "metadata": {"name": STATUS[1], "namespace": STATUS[2]}})
    service = cluster.run_service(*QUICK)
    cluster.add_pods("web", pool="workers")
    wait_for(lambda: workers.replicas == 1)
    assert "only scales up" in problems(service)
    stays(lambda: idle.replicas == 1 and not tainted(cluster), 3)


def test_a_process_that_was_frozen_gives_way_to_the_one_that_took_over(cluster):
    cluster.add_group("workers")
    first = cluster.run_service(*QUICK)
    wait_for(lambda: acts(first))
    os.kill(first.pid, signal.SIGSTOP)
    try:
        second = cluster.run_service(*QUICK, user=OTHER_USER)
        wait_for(lambda: acts(second))
    finally:
        os.kill(first.pid, signal.SIGCONT)
    wait_for(lambda: stands_by(first))
    assert acts(second)
