"""The life of one simulated machine: launched, joined as a Node, warmed up, and ended along with its pods.

Each step may be repeated, because an API server can go away in the middle of it.
"""

import contextlib

from api.sandbox.admin import AdminError
from tests.rig.builders import GPU, condition, node, owner_reference, taint
from tests.rig.crds import CAPI
from tests.rig.groups import DELETE_MARK, machine_spec

_STOCK_OUT = "the simulated cloud has no instance of this type left"
UNINITIALIZED = f"node.{CAPI}/uninitialized"
NOT_READY = "node.kubernetes.io/not-ready"


def victim_order(machines, policy, before_1_9=False):
    """The order in which a MachineSet deletes Machines. Its `Random` policy is really the order of names."""

    def rank(machine):
        meta, status = machine["metadata"], machine.get("status", {})
        failing = {entry["type"] for entry in status.get("conditions", ()) if entry["status"] == "False"}
        annotations = meta.get("annotations", {})
        unmarked = DELETE_MARK not in annotations
        healthy = "nodeRef" in status and failing.isdisjoint({"NodeHealthy", "HealthCheckSucceeded"})
        return (
            "deletionTimestamp" not in meta,
            unmarked and healthy if before_1_9 and policy == "Random" else unmarked,
            "in-place-updates.internal.cluster.x-k8s.io/update-in-progress" not in annotations,
            healthy or (before_1_9 and policy == "Random"),
        )

    ordered = sorted(machines, key=lambda machine: machine["metadata"]["name"])
    if policy != "Random":
        ordered.sort(key=lambda machine: machine["metadata"]["creationTimestamp"], reverse=policy == "Newest")
    return sorted(ordered, key=rank)


class SimulatedMachine:
    def __init__(self, name, group, version, workload, management):
        self.name = name
        self.provider_id = f"simulated:///{group.namespace}/{name}"
        self.launched = self.joined = self.ending = False
        self._group = group
        self._version = version
        self._workload = workload
        self._management = management
        self._has_object = False

    def create_object(self, owner):
        labels = owner["spec"]["template"]["metadata"]["labels"]
        if owner["kind"] == "MachineSet":
            labels = labels | {f"{CAPI}/set-name": owner["metadata"]["name"]}
        meta = {
            "name": self.name,
            "namespace": self._group.namespace,
            "labels": labels,
            "ownerReferences": [owner_reference(owner)],
            "finalizers": [f"machine.{CAPI}"],
        }
        self._has_object = True
        self._management.create({"kind": "Machine", "metadata": meta, "spec": machine_spec(self._group, self._version)})

    def report_provisioning(self):
        self._report("Provisioning", [condition("InfrastructureReady", False, "InstanceProvisionStarted")])

    def fail(self):
        """Releases that serve v1beta2 have no failed phase: the condition is all there is to see."""
        conditions = [condition("InfrastructureReady", False, "InstanceProvisionFailed", _STOCK_OUT)]
        if self._version == "v1beta1":
            self._report("Failed", conditions, failureReason="InsufficientResources", failureMessage=_STOCK_OUT)
        else:
            self._report("Provisioning", conditions)

    def launch(self):
        self._patch({"spec": {"providerID": self.provider_id}})
        if self._version == "v1beta1":
            flags = {"infrastructureReady": True, "bootstrapReady": True}
        else:
            flags = {"initialization": {"infrastructureProvisioned": True, "bootstrapDataSecretCreated": True}}
        self._report("Provisioned", [condition("InfrastructureReady", True, "Ready")], **flags)
        self.launched = True

    def join(self, warm):
        """Registers the Node, as the kubelet does. `name_node` is Cluster API's part of joining."""
        group = self._group
        options = {"cpu": group.cpu, "memory": group.memory, "gpus": group.gpus, "taints": group.taints, **group.real}
        options["labels"] = {"kubernetes.io/arch": group.arch, **group.node_labels, **options.get("labels", {})}
        origin = {f"{CAPI}/cluster-name": group.cluster, f"{CAPI}/cluster-namespace": group.namespace}
        if self._has_object:
            origin[f"{CAPI}/machine"] = self.name
        options["annotations"] = origin | options.get("annotations", {})
        if not warm:
            options["taints"] = [*options["taints"], taint(UNINITIALIZED)]
        if not warm and group.startup_taint:
            options["taints"] = [*options["taints"], group.startup_taint]
        if not warm and group.unready_seconds:
            options |= {"ready": False, "taints": [*options["taints"], taint(NOT_READY)]}
        if not warm and group.gpu_seconds:
            options["gpus"] = 0
        if not self._workload.find("Node", self.name):
            self._workload.create(node(self.name, **{"providerID": self.provider_id, **options}))

    def name_node(self):
        if self.ending:
            return
        reference = {"name": self.name} | ({"apiVersion": "v1", "kind": "Node"} if self._version == "v1beta1" else {})
        healthy = [condition(kind, True, "Ready") for kind in ("InfrastructureReady", "NodeHealthy")]
        self._report("Running", healthy, nodeRef=reference)
        self.joined = True
        self.lift_startup_taint(UNINITIALIZED)

    def fail_health_check(self):
        self._report("Provisioned", [condition("HealthCheckSucceeded", False, "NodeStartupTimeout")])

    def lift_startup_taint(self, key):
        while True:
            found = self._workload.find("Node", self.name)
            taints = found["spec"].get("taints", []) if found else []
            kept = [each for each in taints if each["key"] != key]
            if kept == taints:
                return
            change = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}, "spec": {"taints": kept}}
            try:
                self._workload.patch("Node", self.name, change)
                return
            except AdminError as error:
                if error.status != 409:
                    raise

    def report_ready(self):
        change = {"status": {"conditions": [condition("Ready", True)]}}
        self._workload.patch("Node", self.name, change, subresource="status")
        self.lift_startup_taint(NOT_READY)

    def report_gpus(self):
        room = {GPU: str(self._group.real.get("gpus", self._group.gpus))}
        change = {"status": {"capacity": room, "allocatable": room}}
        self._workload.patch("Node", self.name, change, subresource="status")

    def report_deleting(self):
        self._patch({"status": {"phase": "Deleting"}}, "status")

    def drain(self):
        """Tries once to evict the Node's pods. Returns whether the Node is empty."""
        if self._workload.find("Node", self.name):
            self._workload.patch("Node", self.name, {"spec": {"unschedulable": True}})
        pods = list(filter(_matters, self._workload.items("Pod", fields=f"spec.nodeName={self.name}")))
        for meta in (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
            path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/eviction"
            # A spent budget answers 429, and waiting that out here would stall every other controller.
            with contextlib.suppress(AdminError):
                self._workload.send("POST", path, eviction, retry=False)
        return not pods

    def end(self):
        pods = self._workload.items("Pod", fields=f"spec.nodeName={self.name}")
        self._workload.delete("Node", self.name)
        for pod in pods:
            meta = pod["metadata"]
            if _matters(pod):
                record = self._group.pods_cut_short if "deletionTimestamp" in meta else self._group.pods_lost
                record.append(meta["name"])
            with contextlib.suppress(AdminError):
                only_this = {"uid": meta["uid"]}
                self._workload.delete(
                    "Pod", meta["name"], meta["namespace"], gracePeriodSeconds=0, preconditions=only_this
                )
        self._patch({"metadata": {"finalizers": None}})

    def _report(self, phase, conditions, **more):
        if self._version == "v1beta1" and not self._group.before_1_9:
            more["v1beta2"] = {"conditions": conditions}
        self._patch({"status": {"phase": phase, "conditions": conditions, **more}}, "status")

    def _patch(self, change, subresource=""):
        if self._has_object:
            self._management.patch("Machine", self.name, change, self._group.namespace, subresource)


def _matters(pod):
    meta = pod["metadata"]
    return (
        pod["status"]["phase"] not in ("Succeeded", "Failed")
        and "kubernetes.io/config.mirror" not in meta.get("annotations", {})
        and all(owner["kind"] != "DaemonSet" for owner in meta.get("ownerReferences", ()))
    )
