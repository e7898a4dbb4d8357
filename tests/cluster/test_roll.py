"""A whole group is replaced on the real control plane, under a disruption budget and through a crash."""

from api.sandbox.controller import Informer
from autoscaler.model.replacement import REPLACE_ANNOTATION
from tests.cluster.shrinking import QUICK, evictions, was_harmless
from tests.rig import deployment, pdb, wait_for

NODES, REPLICAS, MAY_BE_DOWN, SURGE = 20, 40, 4, 5


class Witness:
    """Follows every change to the pods, so that no bad moment can slip between two polls."""

    def __init__(self):
        self.ready, self.unschedulable = set(), set()
        self.fewest_ready = None
        """Counted from the moment that all replicas were ready."""

    def see(self, change, pod):
        name = pod["metadata"]["name"]
        conditions = {one["type"]: one for one in pod["status"].get("conditions", ())}
        is_going = change == "DELETED" or "deletionTimestamp" in pod["metadata"]
        if conditions.get("Ready", {}).get("status") == "True" and not is_going:
            self.ready.add(name)
        else:
            self.ready.discard(name)
        if self.fewest_ready is not None:
            self.fewest_ready = min(self.fewest_ready, len(self.ready))
            if conditions.get("PodScheduled", {}).get("reason") == "Unschedulable":
                self.unschedulable.add(name)
        elif len(self.ready) == REPLICAS:
            self.fewest_ready = REPLICAS


def test_twenty_full_nodes_are_rolled_within_the_budget_and_each_pod_moves_once(cluster):
    group, witness = cluster.add_group("w", NODES, max=30), Witness()
    cluster.callback(Informer(cluster.admin, "Pod", witness.see).stop)
    cluster.create(deployment("web", REPLICAS, cpu="1900m"), pdb("web", maxUnavailable=MAY_BE_DOWN))
    wait_for(lambda: witness.fewest_ready)
    old_pods, old_nodes = set(witness.ready), {node["metadata"]["name"] for node in cluster.nodes()}
    for name in old_nodes:
        cluster.admin.patch("Node", name, {"metadata": {"annotations": {REPLACE_ANNOTATION: "true"}}})

    service = cluster.run_service(*QUICK, f"--max-disrupted-nodes={SURGE}")
    wait_for(lambda: len(evictions(cluster)) >= REPLICAS // 3, 120)
    service.restart()
    wait_for(lambda: old_nodes <= set(group.victims) and len(witness.ready) == REPLICAS, 180)
    wait_for(lambda: group.replicas == NODES)

    assert witness.fewest_ready >= REPLICAS - MAY_BE_DOWN
    assert not witness.unschedulable
    assert {request.name for request in evictions(cluster)} == old_pods
    assert set(group.victims) == old_nodes
    assert max(group.history) <= NODES + SURGE
    assert was_harmless(group)
