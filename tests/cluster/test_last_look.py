"""The last look before a removal, for pods that the scheduler has given the node and not yet bound."""

from autoscaler.actions.final_checks import why_not_drained
from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.model.nodes import DELETION_TAINT
from tests.autoscaler.planning.shrinking import CLAIMED, claim_for
from tests.rig import builders


def test_a_node_that_a_pending_pods_volume_is_being_made_for_may_not_go(cluster):
    client = ApiClient.connect(Limiter(), str(cluster.kubeconfig))
    for name in ("chosen", "other"):
        cluster.create(builders.node(name, taints=[builders.taint(DELETION_TAINT)]))
    cluster.create(claim_for("chosen"))
    assert why_not_drained(client, "chosen") == "", "a claim that no pod uses keeps nothing"

    pod = builders.pod("db")
    pod["spec"]["volumes"] = CLAIMED
    uid = cluster.admin.create(pod)["metadata"]["uid"]
    assert why_not_drained(client, "chosen") == "the scheduler has chosen it for a pending pod"
    assert why_not_drained(client, "other") == why_not_drained(client, "chosen", {uid}) == ""
