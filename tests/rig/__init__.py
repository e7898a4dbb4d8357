"""A real control plane with simulated machines, for the tests in tests/cluster/. Import everything from `tests.rig`.

    def test_a_pending_pod_gets_a_node(cluster):
        workers = cluster.add_group("workers", cpu=4, max=5)
        service = cluster.run_service("--scan-interval=1s")
        cluster.create(deployment("web", 3, cpu=3, pool="workers"))
        wait_for(lambda: len(cluster.running("web")) == 3)
        stays(lambda: workers.replicas == 3)
        assert service.get("/status").json()["groups"][0]["target"] == 3

Fixtures (tests/cluster/conftest.py)
    cluster           This worker's control plane, emptied. Cluster API v1beta2, or for both versions:
                      `@pytest.mark.parametrize("capi_version", CAPI_VERSIONS)`.
    split_cluster     The same, with Cluster API on a second API server. Use it instead of `cluster`.
    private_cluster   `private_cluster(split=False, controllers=True)` starts one for this test alone (some seconds).
                      Use it for `cluster.plane.kill_api_server()` and `.start_api_server()`.

Cluster (cluster.py)
    admin, management        `Admin` clients: create(obj), get/find/delete(kind, name, namespace),
                             items(kind, namespace, labels=, fields=), patch(kind, name, change, namespace, subresource)
    create(*objects)         Namespaces are created as needed.
    add_pods(app, n, ...)    Pods that have a controller but are not replaced; takes `pod()`'s options.
    pods/running/pending/unschedulable(app), nodes(pool), events(reason)
    add_group(name, ...)     Returns a `Group` (groups.py lists the options), whose fields a test may change later.
                             Its nodes have the label `pool=<name>`. It records `replicas`, `history`, `victims`,
                             `unmarked_victims`, `pods_lost` and `pods_cut_short`.
    capi                     The simulated Cluster API: machines(group), scale(group, n), patch(group, change),
                             pause_cluster(), begin_rollout(group), finish_rollout(group), remove(group)
    run_service(*flags)      `nodetide`, once it is ready. `service(*flags)` gives it unstarted. See service.py.
    kubeconfig               Of the user `autoscaler`, who has upstream's permissions and no more (rbac.py).
                             Those lack `machinesets/scale`, Clusters and machine templates:
    grant(*rules)            `cluster.grant(rule(CAPI, "machinesets/scale", "get update"))`, and `revoke(resource)`.
                             `set_roles(lease=, status_config_map=, namespace=)` is for other names.
    audit, management_audit  requests(since=), each with verb, resource, name, user, at and code;
                             `overshoot(requests, qps, burst)` is how far they went over a limit.
    install_crd(crd(...))    Gone again after the test.

Builders (builders.py): pod, deployment, daemon_set, stateful_set, job, node, pdb, taint, toleration.
Waiting (waiting.py): wait_for(check) returns the first true result; stays(check, seconds).
Constants (constants.py): `run_service(constants=LONG_HOLD)` gives the service other values for some.
Programs (tools.py): tool("helm"), and likewise kustomize, kubectl and prometheus; on_path("promtool").
Containers (container.py): the service with a pod's in-cluster configuration, or with a share of a core.
"""

from tests.rig.audit import Request, overshoot
from tests.rig.builders import GPU, daemon_set, deployment, job, node, pdb, pod, stateful_set, taint, toleration
from tests.rig.cluster import Cluster
from tests.rig.constants import LONG_HOLD, SLOW_HANDOVER
from tests.rig.crds import CAPI, CAPI_VERSIONS, INFRASTRUCTURE, crd
from tests.rig.groups import CAPACITY, DELETE_MARK, PAUSED, Group
from tests.rig.rbac import OTHER_USER, USER, rule
from tests.rig.service import Service
from tests.rig.tools import tool
from tests.rig.waiting import stays, wait_for

__all__ = [
    "CAPACITY",
    "CAPI",
    "CAPI_VERSIONS",
    "DELETE_MARK",
    "GPU",
    "INFRASTRUCTURE",
    "LONG_HOLD",
    "OTHER_USER",
    "PAUSED",
    "SLOW_HANDOVER",
    "USER",
    "Cluster",
    "Group",
    "Request",
    "Service",
    "crd",
    "daemon_set",
    "deployment",
    "job",
    "node",
    "overshoot",
    "pdb",
    "pod",
    "rule",
    "stateful_set",
    "stays",
    "taint",
    "toleration",
    "tool",
    "wait_for",
]
