"""Builds Cluster API objects as plain dictionaries, and reads node groups from them."""

from providers.clusterapi.inventory import read_groups
from providers.clusterapi.scope import Scope
from tests.rig import CAPACITY, CAPI, INFRASTRUCTURE

MIN, MAX = (f"{CAPI}/cluster-api-autoscaler-node-group-{end}-size" for end in ("min", "max"))
SIZED = {f"{CAPACITY}/cpu": "4", f"{CAPACITY}/memory": "16Gi"}
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
REFERENCE = {"apiGroup": INFRASTRUCTURE, "kind": "ToyMachineTemplate", "name": "small"}
JOINED = {"nodeRef": {"name": "node"}}
LONG_AGO = "2020-01-01T00:00:00Z"


def thing(kind, name, owner=None, annotations=None, spec=None, status=None, group=CAPI, **meta):
    owners = [dict(zip(("kind", "name"), owner.split("/"), strict=True))] if owner else []
    meta |= {"name": name, "annotations": annotations or {}, "ownerReferences": owners}
    return {
        "apiVersion": f"{group}/v1beta2",
        "kind": kind,
        "metadata": meta,
        "spec": spec or {},
        "status": status or {},
    }


def scalable(annotations=SIZED, replicas=0, name="a", kind="MachineDeployment", spec=None, **more):
    spec = {"clusterName": "c", "replicas": replicas, "template": {"spec": {"infrastructureRef": REFERENCE}}} | (
        spec or {}
    )
    return thing(kind, name, annotations={MAX: "10"} | annotations, spec=spec, **more)


def machine_set(replicas, revision=1, annotations=None, **more):
    annotations = {REVISION: str(revision)} | (annotations or {})
    return scalable(annotations, replicas, f"a-{revision}", "MachineSet", owner="MachineDeployment/a", **more)


def machine(name="m", status=JOINED, owner="MachineSet/a-1", **more):
    return thing("Machine", name, owner, status=status, **more)


def template(**status):
    return thing("ToyMachineTemplate", "small", status=status, group=INFRASTRUCTURE)


def read(*objects, flags=(), **environment):
    return read_groups(objects, Scope.parse(flags, environment))


def group_of(*objects, **environment):
    (group,), _ = read(*objects, **environment)
    return group


def not_ready(reason, kind="InfrastructureReady", **more):
    return {"conditions": [{"type": kind, "status": "False", "reason": reason, **more}]}
