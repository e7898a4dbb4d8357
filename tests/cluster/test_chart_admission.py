"""The chart as the real API server, controllers and scheduler take it."""

import pytest

from api.sandbox.admin import AdminError
from tests.deploy.chart import CHART, helm
from tests.rig import node, pod, wait_for


def test_the_replicas_pass_the_restricted_level_and_never_share_a_node(cluster):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.admin.create({"kind": "Namespace", "metadata": {"name": "scaling", "labels": restricted}})
    with pytest.raises(AdminError, match="violates PodSecurity"):
        cluster.admin.create(pod("unrestricted", "scaling"))
    cluster.create(node("first"))

    helm(
        *("install", "nodetide", CHART, "--namespace=scaling", f"--kubeconfig={cluster.plane.kubeconfig()}"),
        kueueQuota=True,
        provisioningRequests=True,
        capacityBuffers=True,
        cloudConfig="groups: []",
        networkPolicy={"enabled": True, "from": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
    )

    wait_for(lambda: len(cluster.running()) == 1 and cluster.unschedulable())
    cluster.create(node("second"))
    wait_for(lambda: len(cluster.running()) == 2)
    assert {each["spec"]["nodeName"] for each in cluster.running()} == {"first", "second"}
    assert all(each["spec"]["priority"] == 2_000_000_000 for each in cluster.running())
    wait_for(lambda: cluster.admin.get("PodDisruptionBudget", "nodetide", "scaling")["status"]["disruptionsAllowed"])
