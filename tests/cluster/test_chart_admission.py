"""The chart as the real API server, controllers and scheduler take it."""

import subprocess

import pytest

from api.sandbox.admin import AdminError
from tests.deploy.chart import CHART, helm
from tests.rig import node, pod, tool, wait_for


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
        expanderPriorities={"10": [".*"]},
        additionalLabels={"team": "platform"},
        topologySpreadConstraints=[{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
        dnsPolicy="Default",
        networkPolicy={"enabled": True, "from": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
    )

    wait_for(lambda: len(cluster.running()) == 1 and cluster.unschedulable())
    cluster.create(node("second"))
    wait_for(lambda: len(cluster.running()) == 2)
    assert {each["spec"]["nodeName"] for each in cluster.running()} == {"first", "second"}
    assert all(each["spec"]["priority"] == 2_000_000_000 for each in cluster.running())
    wait_for(lambda: cluster.admin.get("PodDisruptionBudget", "nodetide", "scaling")["status"]["disruptionsAllowed"])


@pytest.mark.parametrize(
    ("values", "target"),
    [({"stateNamespace": "default"}, "pod/scaler-1"), ({"dryRun": True}, "deployment/scaler")],
)
def test_the_notes_forward_the_port_of_a_replica_that_plans(cluster, values, target):
    lease = {"metadata": {"name": "cluster-autoscaler"}, "spec": {"holderIdentity": "scaler-1_0a1b2c3d"}}
    cluster.admin.create({"kind": "Lease", **lease})
    kubeconfig = f"--kubeconfig={cluster.plane.kubeconfig()}"
    output = helm(
        "install", "a", CHART, "-n=scaling", "--dry-run=client", kubeconfig, fullnameOverride="scaler", **values
    )
    commands = [line for line in output.partition("NOTES:")[2].splitlines() if line.startswith("  ")]
    # Reads go to the cluster. There is no kubelet to forward a port, so that command is only printed.
    kubectl = f'kubectl() {{ [ "$3" = port-forward ] && echo "$*" || "{tool("kubectl")}" "{kubeconfig}" "$@"; }}'

    printed = subprocess.check_output(["sh", "-c", "\n".join([kubectl, *commands])], text=True)

    assert printed == f"-n scaling port-forward {target} 8085\n"
