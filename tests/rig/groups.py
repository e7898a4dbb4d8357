"""A node group of the simulated Cluster API: what it promises, how its machines behave, and what happened to it."""

from dataclasses import dataclass, field

from tests.rig.builders import GPU
from tests.rig.crds import CAPI, INFRASTRUCTURE, TEMPLATE_KIND

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"
DELETE_MARK = f"{CAPI}/delete-machine"
PAUSED = f"{CAPI}/paused"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"

_MEMBER_LABELS = {"MachineDeployment": "deployment-name", "MachineSet": "set-name", "MachinePool": "pool-name"}


@dataclass(eq=False)
class Group:
    name: str
    size: int = 0
    """Nodes that are ready from the start, whatever is set below about booting."""
    min: int = 0
    max: int = 10
    kind: str = "MachineDeployment"
    namespace: str = "default"
    cluster: str = "workload"
    object_labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    """Annotations of the scalable object, merged over the usual ones. A value of None removes one."""
    delete_order: str = "Random"
    before_1_9: bool = False
    """For v1beta1: no conditions in the new style, and under `Random` unhealthy Machines tie with marked ones."""
    pool_machines: bool = True
    """Whether a MachinePool has Machines, or only a list of provider ids."""

    # The node template that the group advertises.
    cpu: int | str = 4
    memory: str = "16Gi"
    gpus: int = 0
    arch: str = "amd64"
    labels: dict = field(default_factory=dict)
    taints: list = field(default_factory=list)
    capacity_from: str | None = "annotations"
    """Where capacity is advertised: annotations, "template" (the machine template's status), or None for nowhere."""

    # How the group's machines behave.
    real: dict = field(default_factory=dict)
    """Options of `node()` in which real nodes differ, such as `{"cpu": 2, "labels": {"zone": "b"}}`."""
    boot_seconds: float = 0.2
    out_of_stock: bool = False
    """Machines launched while it is set fail for good."""
    never_joins: bool = False
    """Machines launched while it is set get a provider id, but no Node."""
    unready_seconds: float = 0
    """How long after joining a node is not Ready, and has the taint that goes with that."""
    startup_taint: dict | None = None
    startup_seconds: float = 2
    gpu_seconds: float = 0
    """How long after joining a node reports its GPUs."""
    delete_seconds: float = 0.2
    drains: bool = False
    """A deleted Machine's Node is cordoned and its pods are evicted first, for as long as their budgets require.
    Off, those pods are cut off at once and recorded as lost."""
    naming_seconds: float = 0.05
    """How long after joining a Node is named by its Machine, and loses Cluster API's `uninitialized` taint."""
    node_startup_timeout: float | None = None
    """A health check deletes a Machine that has no Node after so many seconds."""
    controller_seconds: float = 0
    """How long each controller takes from reading its object to acting on what it read. The real ones reconcile an
    object at most once a second, and take longer under load."""

    # What happened, for tests to assert on.
    history: list = field(default_factory=list, init=False)
    """Each value that `spec.replicas` has had, starting with `size`."""
    victims: list = field(default_factory=list, init=False)
    """Machines that a lower count removed. A node has its Machine's name."""
    unmarked_victims: list = field(default_factory=list, init=False)
    """The victims that had a node and no delete mark."""
    pods_lost: list = field(default_factory=list, init=False)
    """Pods that went with their node without having been evicted, DaemonSet, mirror and finished pods aside."""
    pods_cut_short: list = field(default_factory=list, init=False)
    """Pods that were still terminating when their node was deleted."""

    @property
    def id(self):
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def replicas(self):
        return self.history[-1]

    @property
    def member_labels(self):
        return {f"{CAPI}/cluster-name": self.cluster, f"{CAPI}/{_MEMBER_LABELS[self.kind]}": self.name}

    @property
    def selector(self):
        return ",".join(f"{key}={value}" for key, value in self.member_labels.items())

    @property
    def node_labels(self):
        accelerator = {"cluster-api/accelerator": "simulated"} if self.gpus else {}
        return {"pool": self.name, **accelerator, **self.labels}


def scalable_object(group, version):
    annotations = {
        f"{CAPI}/cluster-api-autoscaler-node-group-min-size": group.min,
        f"{CAPI}/cluster-api-autoscaler-node-group-max-size": group.max,
        f"{CAPACITY}/labels": ",".join(f"{key}={value}" for key, value in group.node_labels.items()),
        f"{CAPACITY}/taints": ",".join(map(_taint_text, group.taints)) or None,
    }
    if group.kind == "MachinePool":
        annotations["nodetide.io/honours-delete-machine"] = "true"
    if group.capacity_from == "annotations":
        annotations |= {f"{CAPACITY}/cpu": group.cpu, f"{CAPACITY}/memory": group.memory}
        if group.gpus:
            annotations |= {f"{CAPACITY}/gpu-type": GPU, f"{CAPACITY}/gpu-count": group.gpus}
    annotations = {key: str(value) for key, value in (annotations | group.annotations).items() if value is not None}
    labels = group.member_labels | group.object_labels
    meta = {"name": group.name, "namespace": group.namespace, "labels": labels, "annotations": annotations}
    spec = scalable_spec(group, version, group.kind, group.member_labels, group.size)
    return {"kind": group.kind, "metadata": meta, "spec": spec}


def scalable_spec(group, version, kind, labels, replicas):
    template = {"metadata": {"labels": labels}, "spec": machine_spec(group, version)}
    spec = {"clusterName": group.cluster, "replicas": replicas, "template": template}
    if kind == "MachinePool":
        return spec
    if version == "v1beta2":
        spec["deletion"] = {"order": group.delete_order}
    elif kind == "MachineSet":
        spec["deletePolicy"] = group.delete_order
    else:
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"deletePolicy": group.delete_order}}
    return spec | {"selector": {"matchLabels": labels}}


def machine_spec(group, version):
    reference = {"kind": TEMPLATE_KIND, "name": group.name}
    if version == "v1beta1":
        reference |= {"apiVersion": f"{INFRASTRUCTURE}/{version}", "namespace": group.namespace}
    else:
        reference["apiGroup"] = INFRASTRUCTURE
    return {"clusterName": group.cluster, "bootstrap": {"dataSecretName": "simulated"}, "infrastructureRef": reference}


def template_status(group):
    capacity = {"cpu": str(group.cpu), "memory": group.memory, **({GPU: str(group.gpus)} if group.gpus else {})}
    return {"capacity": capacity, "nodeInfo": {"architecture": group.arch, "operatingSystem": "linux"}}


def _taint_text(taint):
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"
