"""`nodetide cleanup`, under upstream's roles."""

import os
import pty
import subprocess

from autoscaler.client.configmap_lock import ANNOTATION as LOCK
from autoscaler.model.nodes import (
    AVOID_TAINT,
    CANDIDATE_TAINT,
    CORDONED,
    DELETION_TAINT,
    MARKED_BY,
    REMOVING,
    UNNEEDED_SINCE,
)
from autoscaler.model.pods import DELETION_COST
from autoscaler.planning.scaledown.deletion_costs import OUR_COSTS
from providers.clusterapi.delete_marks import DeleteMark
from tests.rig import DELETE_MARK, node, pod, taint, wait_for
from tests.rig.rbac import rule
from tests.rig.service import COMMAND, clean_environment

OURS = "kube-system/cluster-autoscaler-status"


def cleanup(cluster, home, *flags, stdin=subprocess.DEVNULL):
    command = [COMMAND, "cleanup", f"--kubeconfig={cluster.kubeconfig}", *flags]
    return subprocess.run(command, env=clean_environment(home), stdin=stdin, capture_output=True, text=True, timeout=90)


def marks(cluster):
    return {
        one["metadata"]["name"]: (
            sorted(entry["key"] for entry in one["spec"].get("taints", ())),
            one["spec"].get("unschedulable", False),
            sorted(key for key in one["metadata"].get("annotations", {}) if key.startswith("nodetide.io/")),
        )
        for one in cluster.nodes()
    }


def state_keys(cluster):
    return sorted(cluster.admin.get("ConfigMap", "cluster-autoscaler-status", "kube-system")["data"])


def test_it_refuses_while_the_service_leads_and_cleans_up_after_its_crash(cluster, tmp_path):
    cluster.add_group("idle", size=2)
    lease = (
        "--leader-elect-lease-duration=60s",
        "--leader-elect-renew-deadline=50s",
        "--leader-elect-retry-period=300ms",
    )
    timers = ("--scan-interval=300ms", "--scale-down-unneeded-time=0s", "--node-delete-delay-after-taint=1h")
    service = cluster.run_service(*lease, *timers)
    wait_for(lambda: all(DELETION_TAINT in taints and cordoned for taints, cordoned, _ in marks(cluster).values()))
    wait_for(lambda: cluster.admin.find("ConfigMap", "cluster-autoscaler-status", "kube-system"))
    before = marks(cluster)

    refused = cleanup(cluster, tmp_path, "--yes")
    assert (refused.returncode, marks(cluster)) == (1, before)
    assert "holds the Lease; stop it first" in refused.stderr

    service.kill()
    # So as not to wait a minute for it to run out.
    cluster.admin.patch("Lease", "cluster-autoscaler", {"spec": {"leaseDurationSeconds": 1}}, "kube-system")
    done = cleanup(cluster, tmp_path, "--yes")
    assert done.returncode == 0, done.stderr
    assert list(marks(cluster).values()) == [([], False, [])] * 2
    assert "nodetide-state" not in state_keys(cluster)
    assert "nothing behind" in cleanup(cluster, tmp_path).stdout


def test_it_refuses_while_a_service_without_leader_election_runs_and_removes_its_lock_after_a_crash(cluster, tmp_path):
    def annotations():
        found = cluster.admin.get("ConfigMap", "cluster-autoscaler-status", "kube-system")
        return found["metadata"].get("annotations", {})

    service = cluster.run_service("--leader-elect=false")
    wait_for(lambda: service.metric("nodetide_leader"))

    refused = cleanup(cluster, tmp_path, "--yes")
    assert refused.returncode == 1 and "runs; stop it first" in refused.stderr
    assert LOCK in annotations() and service.metric("nodetide_leader")

    service.kill()
    done = cleanup(cluster, tmp_path, "--yes")
    assert done.returncode == 0, done.stderr
    assert LOCK not in annotations()


def test_it_previews_asks_and_then_takes_off_only_what_is_its_own(cluster, tmp_path):
    def marked(name, by, cordon, *taints):
        notes = {MARKED_BY: by, REMOVING: "100", UNNEEDED_SINCE: "50"} | ({CORDONED: "true"} if cordon else {})
        return node(name, annotations=notes, taints=taints, unschedulable=True)

    cluster.create(
        marked("ours", OURS, True, taint(DELETION_TAINT, "100"), taint("dedicated")),
        marked(
            "admins-cordon", OURS, False, taint(DELETION_TAINT, "100"), taint(CANDIDATE_TAINT, "50", "PreferNoSchedule")
        ),
        marked("upstreams-taint", OURS, True, taint(DELETION_TAINT, "999")),
        marked("neighbours", "other/status", True, taint(DELETION_TAINT, "100")),
        {
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"},
            "data": {"nodetide-state": "{}", "status": "upstream's"},
        },
    )
    group = cluster.add_group("workers", size=2)
    ours, admins = (machine["metadata"]["name"] for machine in cluster.capi.machines(group))
    for name, value in ((ours, str(DeleteMark(0, 9, 8))), (admins, "yes")):
        cluster.management.patch("Machine", name, {"metadata": {"annotations": {DELETE_MARK: value}}})
    before = marks(cluster)

    def answering(answer):
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, answer)
            return cleanup(cluster, tmp_path, stdin=terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)

    for preview in (cleanup(cluster, tmp_path), cleanup(cluster, tmp_path, "--yes", "--dry-run"), answering(b"n\n")):
        assert preview.returncode == 0 and "Nothing was removed" in preview.stdout
        assert f"Machine/default/{ours}" in preview.stdout and "Node/ours" in preview.stdout
        assert admins not in preview.stdout and "neighbours" not in preview.stdout
    assert {request.verb for request in cluster.audit.requests()} <= {"get", "list", "watch"}

    done = answering(b"y\n")
    assert done.returncode == 0, done.stdout + done.stderr
    assert marks(cluster) == before | {
        "ours": (["dedicated"], False, []),
        "admins-cordon": ([], True, []),
        "upstreams-taint": ([DELETION_TAINT], False, []),
    }
    machines = {one["metadata"]["name"]: one["metadata"].get("annotations", {}) for one in cluster.capi.machines(group)}
    assert {name: notes.get(DELETE_MARK) for name, notes in machines.items()} == {ours: None, admins: "yes"}
    assert (state_keys(cluster), group.history) == (["status"], [2])


def test_it_removes_its_avoid_taints_and_deletion_costs_and_no_others(cluster, tmp_path):
    avoid, users = taint(AVOID_TAINT, "", "PreferNoSchedule"), taint("spare", "", "PreferNoSchedule")
    cluster.create(
        node("ours", annotations={MARKED_BY: OURS}, taints=[avoid, users]),
        node("neighbours", annotations={MARKED_BY: "other/status"}, taints=[avoid]),
        node("unmarked", taints=[avoid]),
    )
    ours = {"first": ("ours", OUR_COSTS[0]), "last": ("ours", OUR_COSTS[-1]), "stale": ("unmarked", OUR_COSTS[1])}
    others = {"users": ("ours", -5), "near": ("ours", OUR_COSTS.stop), "neighbours": ("neighbours", OUR_COSTS[0])}
    for name, (on, cost) in (ours | others).items():
        cluster.create(pod(name, node=on, annotations={DELETION_COST: str(cost), "team": "shop"}))

    def annotations():
        return {one["metadata"]["name"]: one["metadata"]["annotations"] for one in cluster.pods()}

    before, nodes_before = annotations(), marks(cluster)
    refused = cleanup(cluster, tmp_path, "--yes")
    assert refused.returncode == 1 and "Pod/default/first" in refused.stdout and "cannot patch" in refused.stdout
    assert f"taint {AVOID_TAINT}" in refused.stdout
    assert annotations() == before
    assert marks(cluster) == nodes_before | {"ours": (["spare"], False, [])}

    cluster.grant(rule("", "pods", "patch"))
    done = cleanup(cluster, tmp_path, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    assert annotations() == before | {name: {"team": "shop"} for name in ours}
    assert "nothing behind" in cleanup(cluster, tmp_path).stdout


def test_a_node_whose_machine_is_ending_keeps_its_taint(cluster, tmp_path):
    group = cluster.add_group("workers", size=1, delete_seconds=300)
    [name] = marks(cluster)
    notes = {MARKED_BY: OURS, REMOVING: "100"}
    cluster.admin.patch(
        "Node", name, {"metadata": {"annotations": notes}, "spec": {"taints": [taint(DELETION_TAINT, "100")]}}
    )
    cluster.capi.scale(group, 0)
    wait_for(lambda: all("deletionTimestamp" in one["metadata"] for one in cluster.management.items("Machine")))

    done = cleanup(cluster, tmp_path, "--yes")
    assert done.returncode == 1 and "its machine is being deleted" in done.stdout
    assert DELETION_TAINT in marks(cluster)[name][0]
