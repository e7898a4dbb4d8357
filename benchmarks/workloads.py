"""Clusters and pending pods with the labels and rules that Helm, Spark, Argo Workflows and JobSet give them.

Each generator stresses one thing that grows with the input: selectors, host ports, tenants, volumes or node groups.
"""

import random
from collections.abc import Iterator, Mapping

from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.nodes import HOSTNAME, INSTANCE_TYPE, ZONE, NodeTemplate
from autoscaler.model.units import parse_resources
from benchmarks.clusters import MACHINES, ZONES, Json, api_object, pod_spec, pod_status

NAMESPACE = "apps"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_JOB_KEY = "jobset.sigs.k8s.io/job-key"


class Fleet:
    """Node groups with `nodes` empty nodes between them. With `distinct`, no two groups have the same machine."""

    def __init__(self, nodes: int, groups: int = 12, most: int = 5000, distinct: bool = False) -> None:
        self.nodes = [f"node-{number}" for number in range(nodes)]
        self._most = most
        self._machines = [
            (8 + index % 57, 32 + index) if distinct else MACHINES[index // 3 % len(MACHINES)]
            for index in range(groups)
        ]

    def groups(self) -> tuple[NodeGroup, ...]:
        found = []
        for index in range(len(self._machines)):
            names, room = self._members(index), parse_resources(self._room(index))
            instances = tuple(Instance(name, provider_id=f"simulated://{name}") for name in names)
            template = NodeTemplate(room, room, self._labels(index))
            found.append(NodeGroup(f"group-{index}", 0, self._most, len(names), instances, template))
        return tuple(found)

    def objects(self) -> Iterator[Json]:
        for index in range(len(self._machines)):
            room = self._room(index)
            status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
            for name in self._members(index):
                labels, spec = self._labels(index) | {HOSTNAME: name}, {"providerID": f"simulated://{name}"}
                yield api_object("Node", name, labels=labels, spec=spec, status=status)

    def _members(self, index: int) -> list[str]:
        return self.nodes[index :: len(self._machines)]

    def _labels(self, index: int) -> dict[str, str]:
        cpu, memory = self._machines[index]
        return {ZONE: ZONES[index % 3], INSTANCE_TYPE: f"c{cpu}m{memory}", "kubernetes.io/os": "linux"}

    def _room(self, index: int) -> dict[str, str]:
        cpu, memory = self._machines[index]
        return {"cpu": str(cpu), "memory": f"{memory}Gi", "pods": "110"}


def twelve_shapes(pods: int) -> Iterator[Json]:
    """The yardstick: plain pending pods of twelve Deployments."""
    for number in range(12):
        spec = pod_spec(f"{250 * (number + 1)}m", f"{512 * (number % 5 + 1)}Mi")
        yield from _replicas(f"release-{number}", spec, [""] * (pods // 12))


def helm_releases_with_budgets(nodes: list[str]) -> Iterator[Json]:
    """Ten pods on each node. Each release has five replicas and a PodDisruptionBudget."""
    for number in range(2 * len(nodes)):
        release = f"release-{number}"
        yield from _replicas(release, pod_spec("500m", "1Gi"), [nodes[(5 * number + i) % len(nodes)] for i in range(5)])
        spec = {"selector": {"matchLabels": _helm_selector(release)}}
        yield api_object("PodDisruptionBudget", release, NAMESPACE, spec=spec, status={"disruptionsAllowed": 1})


def helm_releases_kept_apart(pods: int) -> Iterator[Json]:
    """Pending releases of three replicas, which must be on different nodes."""
    for number in range(pods // 3):
        release = f"release-{number}"
        spec = pod_spec(f"{250 * (number % 4 + 1)}m", "1Gi") | _kept_apart(release)
        yield from _replicas(release, spec, [""] * 3)


def helm_releases_preferably_apart(pods: int) -> Iterator[Json]:
    """Pending releases of five replicas that prefer different nodes, which is the default of many charts."""
    for number in range(pods // 5):
        release = f"release-{number}"
        preferred = [{"weight": 1, "podAffinityTerm": _own_pods(release, HOSTNAME)}]
        affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        yield from _replicas(release, pod_spec(f"{250 * (number % 4 + 1)}m", "1Gi") | {"affinity": affinity}, [""] * 5)


def helm_releases_spread(pods: int) -> Iterator[Json]:
    """Pending releases of six replicas, which must be spread evenly over the zones."""
    for number in range(pods // 6):
        release = f"release-{number}"
        spread = [_own_pods(release, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
        spec = pod_spec(f"{250 * (number % 4 + 1)}m", "1Gi") | {"topologySpreadConstraints": spread}
        yield from _replicas(release, spec, [""] * 6)


def own_requests(nodes: list[str], seed: int) -> Iterator[Json]:
    """A pod on each of these nodes, or a pending one for an empty name. No two have the same requests.

    The Vertical Pod Autoscaler gives each new pod its latest recommendation, so even replicas differ.
    """
    draw = random.Random(seed).randint
    for number, node in enumerate(nodes):
        release = f"release-{number // 5}"
        if not number % 5:
            yield api_object("ReplicaSet", release, NAMESPACE, spec={"replicas": 5})
        spec = pod_spec(f"{draw(100, 1500)}m", str(draw(2**28, 2**32))) | {"nodeName": node}
        yield _pod(f"{release}-{number}", _helm_selector(release), spec, "ReplicaSet", release)


def own_host_ports(pods: int) -> Iterator[Json]:
    """Pending game servers, each with a host port of its own."""
    for number in range(pods):
        spec = pod_spec("500m", "1Gi")
        spec["containers"][0]["ports"] = [{"containerPort": 7654, "hostPort": 7000 + number, "protocol": "UDP"}]
        yield _pod(f"server-{number}", {"agones.dev/gameserver": f"server-{number}"}, spec, "GameServer")


def tenants(nodes: list[str]) -> Iterator[Json]:
    """Each node has four pods of one tenant, which keep all other tenants off it."""
    for number, node in enumerate(nodes):
        tenant = f"tenant-{number}"
        spec = pod_spec("500m", "1Gi") | {"affinity": {"podAntiAffinity": _away_from_others("tenant", tenant)}}
        yield from _replicas(tenant, spec, [node] * 4, {"tenant": tenant})


def exclusive_jobs(jobs: int) -> Iterator[Json]:
    """Pending Jobs of a JobSet with exclusive placement: a Job's four pods share a node, and no other Job does."""
    for number in range(jobs):
        job, key = f"train-workers-{number}", f"{number:040x}"
        own = {"matchExpressions": [{"key": _JOB_KEY, "operator": "In", "values": [key]}]}
        together = {_REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": own, "namespaceSelector": {}}]}
        affinity = {"podAffinity": together, "podAntiAffinity": _away_from_others(_JOB_KEY, key)}
        labels = {"jobset.sigs.k8s.io/jobset-name": "train", _JOB_KEY: key, "batch.kubernetes.io/job-name": job}
        for index in range(4):
            own_labels = labels | {"batch.kubernetes.io/job-completion-index": str(index)}
            yield _pod(f"{job}-{index}", own_labels, pod_spec("3", "6Gi") | {"affinity": affinity}, "Job", job)


def spark_executors(pods: int) -> Iterator[Json]:
    """Pending executors, twenty to an application. Each has a label that no other pod has."""
    for number in range(pods):
        app, index = divmod(number, 20)
        labels = {"spark-app-selector": f"spark-{app:032x}", "spark-role": "executor", "spark-exec-id": str(index)}
        spec = pod_spec(str(app % 4 + 1), f"{1408 * (app % 7 + 1)}Mi")
        yield _pod(f"etl-{app}-exec-{index}", labels, spec, "Pod", f"etl-{app}-driver")


def stuck_argo_steps(pods: int) -> Iterator[Json]:
    """Pending workflow steps, each with requests of its own, and with more memory than any node has."""
    for number in range(pods):
        workflow = f"pipeline-{number}"
        labels = {"workflows.argoproj.io/workflow": workflow, "workflows.argoproj.io/completed": "false"}
        yield _pod(f"{workflow}-step", labels, pod_spec(f"{100 + number}m", f"{2**20 + number}Mi"), "Workflow")


def local_volumes(nodes: list[str]) -> Iterator[Json]:
    """Four free local PersistentVolumes on each node, and pending StatefulSets of four with a claim for each."""
    provisioner = "kubernetes.io/no-provisioner"
    yield api_object("StorageClass", "local", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer")
    common = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    for number in range(4 * len(nodes)):
        here = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [nodes[number // 4]]}]}
        spec = common | {"capacity": {"storage": "100Gi"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
        yield api_object("PersistentVolume", f"local-{number}", spec=spec, status={"phase": "Available"})
        release = f"db-{number // 4}"
        name, wanted = f"{release}-{number % 4}", common | {"resources": {"requests": {"storage": "80Gi"}}}
        yield api_object("PersistentVolumeClaim", f"data-{name}", NAMESPACE, spec=wanted)
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
        labels = _helm_selector(release) | {"statefulset.kubernetes.io/pod-name": name}
        yield _pod(
            name, labels, pod_spec("1", "2Gi") | _kept_apart(release) | {"volumes": volumes}, "StatefulSet", release
        )


def varied_deployments(pods: int, seed: int) -> Iterator[Json]:
    """Pending Deployments of 200 replicas, with requests as varied as the Vertical Pod Autoscaler makes them."""
    draw = random.Random(seed).randint
    for number in range(pods // 200):
        yield from _replicas(f"release-{number}", pod_spec(f"{draw(500, 4000)}m", f"{draw(512, 8192)}Mi"), [""] * 200)


def a_bit_of_everything(pods: int) -> Iterator[Json]:
    """Pending pods of six of the kinds above, each kind in a namespace of its own."""
    each = pods // 6
    kinds = (
        helm_releases_kept_apart(each),
        helm_releases_preferably_apart(each),
        helm_releases_spread(each),
        own_requests([""] * each, seed=1),
        own_host_ports(each),
        spark_executors(each),
    )
    for number, objects in enumerate(kinds):
        for obj in objects:
            meta = obj["metadata"]
            meta["namespace"] = f"team-{number}"
            if obj["kind"] == "Pod":
                meta["uid"] += f"-{number}"
            yield obj


def _helm_selector(release: str) -> dict[str, str]:
    """Only `instance` tells the releases of one chart apart."""
    return {
        "app.kubernetes.io/component": "server",
        "app.kubernetes.io/instance": release,
        "app.kubernetes.io/name": "service",
    }


def _kept_apart(release: str) -> Json:
    return {"affinity": {"podAntiAffinity": {_REQUIRED: [_own_pods(release, HOSTNAME)]}}}


def _own_pods(release: str, topology_key: str) -> Json:
    return {"topologyKey": topology_key, "labelSelector": {"matchLabels": _helm_selector(release)}}


def _away_from_others(key: str, value: str) -> Json:
    others = [{"key": key, "operator": "Exists"}, {"key": key, "operator": "NotIn", "values": [value]}]
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchExpressions": others}, "namespaceSelector": {}}
    return {_REQUIRED: [term]}


def _replicas(release: str, spec: Json, nodes: list[str], more_labels: Mapping[str, str] = {}) -> Iterator[Json]:
    """A ReplicaSet with a pod on each of these nodes. An empty name stands for a pending pod."""
    labels = {**_helm_selector(release), "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "7c9d5b6f48"}
    yield api_object("ReplicaSet", release, NAMESPACE, spec={"replicas": len(nodes)})
    for index, node in enumerate(nodes):
        yield _pod(f"{release}-{index}", {**labels, **more_labels}, spec | {"nodeName": node}, "ReplicaSet", release)


def _pod(name: str, labels: dict[str, str], spec: Json, owner_kind: str, owner: str = "") -> Json:
    pod = api_object("Pod", name, NAMESPACE, labels, spec=spec, status=pod_status(bool(spec.get("nodeName"))))
    uid = api_object(owner_kind, owner or name)["metadata"]["uid"]
    pod["metadata"]["ownerReferences"] = [{"kind": owner_kind, "name": owner or name, "uid": uid, "controller": True}]
    return pod
