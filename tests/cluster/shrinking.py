"""What the tests of scale-down on the control plane share."""

from autoscaler.model.nodes import DELETION_TAINT
from tests.rig import DELETE_MARK, node, wait_for

QUICK = (
    "--scan-interval=300ms",
    "--scale-down-unneeded-time=500ms",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=300ms",
    "--leader-elect=false",
)


def tainted(cluster, key=DELETION_TAINT):
    taints = {one["metadata"]["name"]: one["spec"].get("taints", ()) for one in cluster.nodes()}
    return sorted(name for name, some in taints.items() if any(taint["key"] == key for taint in some))


def is_in_service(cluster, name):
    found = cluster.admin.get("Node", name)
    removing = {"nodetide.io/removing-since", "nodetide.io/cordoned"} & found["metadata"].get("annotations", {}).keys()
    return name not in tainted(cluster) and not found["spec"].get("unschedulable") and not removing


def marked(cluster, group):
    return [one for one in cluster.capi.machines(group) if DELETE_MARK in one["metadata"].get("annotations", {})]


def evictions(cluster):
    return cluster.audit.requests(resource="pods/eviction", code=201)


def was_harmless(group):
    return not (group.unmarked_victims or group.pods_lost or group.pods_cut_short)


def deploy_then_add_room(cluster, workload):
    """Its pods start on the nodes that exist, and then a node of no group joins that can take them all."""
    cluster.create(workload)
    wait_for(lambda: len(cluster.running(workload["metadata"]["name"])) == workload["spec"]["replicas"])
    cluster.create(node("spare", cpu=64))
