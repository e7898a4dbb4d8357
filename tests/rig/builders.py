"""Kubernetes objects that show only what a test cares about. Workloads and their pods are labelled `app=<name>`."""

from api.sandbox.kubelet import START_SECONDS, STOP_SECONDS, timestamp

GPU = "nvidia.com/gpu"


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def toleration(key=""):
    """A toleration. With no key, it tolerates every taint."""
    return {"key": key, "operator": "Exists"}


def owner_reference(obj):
    meta = obj["metadata"]
    kind = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    return {**kind, "name": meta["name"], "uid": meta["uid"], "controller": True}


def pod_template(
    app,
    cpu="100m",
    memory="64Mi",
    gpus=0,
    pool=None,
    node=None,
    labels=None,
    annotations=None,
    start_seconds=0,
    stop_seconds=0,
    container=None,
    **spec,
):
    """`pool` selects a group's nodes, `node` binds, `container` adds to the container and `spec` to the pod's spec."""
    resources = {"requests": {"cpu": str(cpu), "memory": memory}, "limits": {GPU: str(gpus)} if gpus else {}}
    if pool:
        spec["nodeSelector"] = {"pool": pool, **spec.get("nodeSelector", {})}
    delays = {key: str(value) for key, value in ((START_SECONDS, start_seconds), (STOP_SECONDS, stop_seconds)) if value}
    return {
        "metadata": {"labels": {"app": app, **(labels or {})}, "annotations": delays | (annotations or {})},
        "spec": {
            "containers": [{"name": "main", "image": "simulated", "resources": resources, **(container or {})}],
            "nodeName": node,
            **spec,
        },
    }


def pod(name, namespace="default", owner=None, **options):
    """A pod. `owner` is an object as the server returned it; without one, the pod has no controller."""
    template = pod_template(name, **options)
    owners = [owner_reference(owner)] if owner else []
    meta = {"name": name, "namespace": namespace, "ownerReferences": owners, **template["metadata"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]}


def deployment(name, replicas=1, namespace="default", **options):
    return _workload("Deployment", name, namespace, options, replicas=replicas)


def stateful_set(name, replicas=1, namespace="default", **options):
    return _workload("StatefulSet", name, namespace, options, replicas=replicas, podManagementPolicy="Parallel")


def daemon_set(name, namespace="default", **options):
    return _workload("DaemonSet", name, namespace, options)


def job(name, parallelism=1, namespace="default", **options):
    spec = {"parallelism": parallelism, "template": pod_template(name, restartPolicy="Never", **options)}
    return _object("batch/v1", "Job", name, namespace, spec)


def pdb(app, namespace="default", **spec):
    """`pdb("web", minAvailable=2)`"""
    return _object("policy/v1", "PodDisruptionBudget", app, namespace, {"selector": _selector(app), **spec})


def node(
    name, cpu=4, memory="16Gi", gpus=0, pods=110, labels=None, annotations=None, taints=(), ready=True, age=0, **spec
):
    """A node in no group. `age` is how many seconds ago it became ready or unready."""
    room = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **({GPU: str(gpus)} if gpus else {})}
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": standard | (labels or {}), "annotations": annotations or {}},
        "spec": {"taints": list(taints), **spec},
        "status": {"capacity": room, "allocatable": room, "conditions": [condition("Ready", ready, age=age)]},
    }


def condition(kind, holds, reason="Simulated", message="", age=0):
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(age),
    }


def _workload(kind, name, namespace, options, **spec):
    spec |= {"selector": _selector(name), "template": pod_template(name, **options)}
    return _object("apps/v1", kind, name, namespace, spec)


def _selector(app):
    return {"matchLabels": {"app": app}}


def _object(api_version, kind, name, namespace, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}
