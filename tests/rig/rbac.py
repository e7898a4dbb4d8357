"""What the upstream autoscaler's Helm chart grants. Swapping the image has to work, so tests get no more by default."""

import uuid

from tests.rig.crds import CAPI
from tests.rig.waiting import wait_for

USER = "autoscaler"
OTHER_USER = "autoscaler-2"
"""A second user with the same permissions, so that the audit log tells two replicas apart."""

_READ = "get list watch"


def rule(group, resources, verbs=_READ, names=""):
    return {
        "apiGroups": [group],
        "resources": resources.split(),
        "verbs": verbs.split(),
        "resourceNames": names.split(),
    }


def workload_rules(lease):
    return [
        rule("", "nodes", f"{_READ} update"),
        rule("", "pods namespaces services replicationcontrollers persistentvolumes persistentvolumeclaims configmaps"),
        rule("", "pods/eviction", "create"),
        rule("", "pods/status", "update"),
        rule("", "events", "create patch"),
        rule("apps", "daemonsets replicasets statefulsets"),
        rule("batch", "jobs", f"{_READ} patch"),
        rule("batch", "cronjobs"),
        rule("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments"),
        rule("resource.k8s.io", "resourceclaims resourceslices deviceclasses"),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule("coordination.k8s.io", "leases", "create"),
        rule("coordination.k8s.io", "leases", "get update", lease),
    ]


def release_namespace_rules(status_config_map):
    return [rule("", "configmaps", "create"), rule("", "configmaps", "get update delete", status_config_map)]


def management_rules():
    return [
        rule(CAPI, "machinedeployments machinesets machinepools machines", f"{_READ} update"),
        rule(CAPI, "machinedeployments/scale machinepools/scale", "get patch update"),
    ]


def set_role(admin, name, rules, namespace=None):
    """Gives both users exactly `rules` through the role of this name, and returns once the server goes by them."""
    kind = "Role" if namespace else "ClusterRole"
    # The authorizer reads from a cache. A unique dummy permission shows when the cache has this version of the role.
    marker = {"group": "rig.nodetide.io", "resource": uuid.uuid4().hex, "verb": "get", "namespace": namespace}
    rules = [*rules, rule(marker["group"], marker["resource"], marker["verb"])]
    if admin.find(kind, name, namespace):
        admin.patch(kind, name, {"rules": rules}, namespace)
    else:
        meta = {"name": name, "namespace": namespace}
        subjects = [{"kind": "User", "name": user} for user in (USER, OTHER_USER)]
        admin.create({"kind": kind, "metadata": meta, "rules": rules})
        admin.create(
            {"kind": f"{kind}Binding", "metadata": meta, "roleRef": {"kind": kind, "name": name}, "subjects": subjects}
        )
    review = {"kind": "SubjectAccessReview", "metadata": {}, "spec": {"user": USER, "resourceAttributes": marker}}
    wait_for(lambda: admin.create(review)["status"]["allowed"], step=0.01)
