"""The rest of a simulated cluster: Cluster API's controllers, the ReplicaSet controller, the scheduler and kubelets.

Each acts only when it is called, so any of them can be slow. The choice of a node, and of the pods that a
shrinking ReplicaSet deletes, are those of `nodetide replay`.
"""

import itertools
from datetime import datetime

from api.whatif.simulation.replica_sets import scale_in_order
from tests.autoscaler.simulation.scheduling import placements, pod_model
from tests.rig import CAPACITY, CAPI, builders
from tests.rig.machines import victim_order

MIN_SIZE = f"{CAPI}/cluster-api-autoscaler-node-group-min-size"
CLUSTER = "simulated"
PODS_PER_NODE = 4
BOOT_SECONDS, DELETE_SECONDS = 4, 6


def name_of(obj):
    return obj["metadata"]["name"]


def owner_of(obj):
    return obj["metadata"]["ownerReferences"][0]["name"]


def is_ending(obj):
    return "deletionTimestamp" in obj["metadata"]


def is_ready(pod):
    return pod["status"]["phase"] == "Running" and not is_ending(pod)


class Controllers:
    """`chose(machine)` is called when a MachineSet has picked one to end."""

    def __init__(self, server, rng, chose):
        self._server, self._rng, self._chose = server, rng, chose
        self._serial = itertools.count()

    def add_group(self, name, size, least):
        bounds = {MIN_SIZE: str(least), f"{CAPI}/cluster-api-autoscaler-node-group-max-size": "9"}
        annotations = bounds | {f"{CAPACITY}/cpu": str(PODS_PER_NODE), f"{CAPACITY}/memory": "16Gi"}
        deployment = self._create("MachineDeployment", name, None, {"replicas": size}, annotations=annotations)
        self._create("MachineSet", name, deployment, {"replicas": size})

    def add_workload(self, name, replicas):
        self._create("ReplicaSet", name, None, {"replicas": replicas})

    def add_pod(self, workload, node="", **options):
        pod = builders.pod(f"{name_of(workload)}-{next(self._serial)}", owner=workload, cpu=1, node=node, **options)
        return self._server.put(pod | {"status": {"phase": "Pending"}})

    def children(self, kind, owner):
        return [one for one in self._server.all(kind) if owner_of(one) == owner]

    def pods_on(self, node):
        return [pod for pod in self._server.all("Pod") if pod["spec"]["nodeName"] == node]

    def machine_deployments(self):
        for deployment in self._server.all("MachineDeployment"):
            machine_set, replicas = (
                self._server.objects["MachineSet"][name_of(deployment)],
                deployment["spec"]["replicas"],
            )
            if machine_set["spec"]["replicas"] != replicas:
                self._server.update(machine_set, spec={"replicas": replicas})
            self._report_seen(deployment)

    def machine_sets(self):
        for machine_set in self._server.all("MachineSet"):
            machines = self.children("Machine", name_of(machine_set))
            excess = len(machines) - machine_set["spec"]["replicas"]
            for _ in range(-excess if self.may_create(machine_set) else 0):
                name = f"{name_of(machine_set)}-{self._rng.randrange(100):02}{next(self._serial)}"
                self._create("Machine", name, machine_set, {"providerID": f"simulated://{name}"})
            for victim in victim_order(machines, "Random")[: max(0, excess)]:
                if not is_ending(victim):
                    self._chose(victim)
                    self.end(victim)
            self._report_seen(machine_set)

    def may_create(self, machine_set):
        return True

    def end(self, obj):
        self._server.update(obj, metadata={"deletionTimestamp": self._server.timestamp()})

    def machines(self):
        server = self._server
        for machine in server.all("Machine"):
            name, meta = name_of(machine), machine["metadata"]
            if is_ending(machine):
                if self.age(meta["deletionTimestamp"]) > DELETE_SECONDS:
                    for obj in filter(None, (*self.pods_on(name), server.objects["Node"].get(name), machine)):
                        server.delete(obj)
            elif "status" not in machine and self.age(meta["creationTimestamp"]) > BOOT_SECONDS:
                server.put(builders.node(name, cpu=PODS_PER_NODE, providerID=machine["spec"]["providerID"]))
                server.update(machine, status={"nodeRef": {"name": name}})

    def replica_sets(self):
        for workload in self._server.all("ReplicaSet"):
            pods = [pod for pod in self.children("Pod", name_of(workload)) if not is_ending(pod)]
            for _ in range(workload["spec"]["replicas"] - len(pods)):
                self.add_pod(workload)
            if (surplus := len(pods) - workload["spec"]["replicas"]) > 0:
                models = list(map(pod_model, pods))
                for pod in scale_in_order(models, models, {}, self._server.now)[:surplus]:
                    self._server.delete(self._server.objects["Pod"][pod.name])

    def scheduler(self):
        for name, node in placements(self._server, self._rng).items() if self.pods_on("") else ():
            pod = self._server.objects["Pod"][name]
            if node:
                self._server.update(pod, spec={"nodeName": node}, status={"conditions": []})
            elif "conditions" not in pod["status"]:
                conditions = [builders.condition("PodScheduled", False, "Unschedulable")]
                self._server.update(pod, status={"conditions": conditions})

    def kubelets(self):
        for pod in self._server.all("Pod"):
            if pod["spec"]["nodeName"] and not is_ready(pod) and self._rng.random() < 0.6:
                if is_ending(pod):
                    self._server.delete(pod)
                else:
                    status = {"phase": "Running", "conditions": [builders.condition("Ready", True)]}
                    self._server.update(pod, status=status)

    def age(self, timestamp):
        return self._server.now - datetime.fromisoformat(timestamp).timestamp()

    def _report_seen(self, obj):
        generation = obj["metadata"]["generation"]
        if obj.get("status", {}).get("observedGeneration") != generation:
            self._server.update(obj, status={"observedGeneration": generation})

    def _create(self, kind, name, owner, spec, **meta):
        meta |= {
            "name": name,
            "namespace": "default",
            "ownerReferences": [builders.owner_reference(owner)] if owner else [],
        }
        version = "apps/v1" if kind == "ReplicaSet" else f"{CAPI}/v1beta2"
        spec = spec if kind == "ReplicaSet" else spec | {"clusterName": CLUSTER}
        return self._server.put({"apiVersion": version, "kind": kind, "metadata": meta, "spec": spec})
