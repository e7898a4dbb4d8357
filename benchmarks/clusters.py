"""Seeded clusters with the variety of real ones, as the JSON that an API server would send."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.nodes import HOSTNAME, INSTANCE_TYPE, ZONE, NodeTemplate
from autoscaler.model.units import parse_resources
from tests import batch

Json = dict[str, Any]

NOW = 1_800_000_000.0
BORN = "2027-01-01T00:00:00Z"
ZONES = ("zone-a", "zone-b", "zone-c")
MACHINES = [(cpu, cpu * ratio) for cpu in (16, 32, 48, 64) for ratio in (2, 4, 8)]
DAEMON_SETS = 10
DRIVER = "disk.simulated.example"
GROUPS_PER_TEAM = 15
"""A fifth of the groups is open to all. The others belong to teams, whose pods select them and tolerate their taint."""


@dataclass
class Workload:
    name: str
    namespace: str
    kind: str
    spec: Json
    spread: bool
    apart: bool
    by_zone: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ZONES, 0))
    node_infos: set[str] = field(default_factory=set)
    pods: int = 0


class Generator:
    """`underused` of the nodes carry a third of the usual pods, and the others are some 70% requested."""

    def __init__(self, nodes: int, pods_per_node: int, groups: int, underused: int = 0, seed: int = 1) -> None:
        self._random, self._serial = random.Random(seed), itertools.count()
        self._pods_per_node = pods_per_node
        self._teams = [f"team-{index // GROUPS_PER_TEAM}" if index >= groups // 5 else "" for index in range(groups)]
        self._labels = [self._group_labels(index) for index in range(groups)]
        self._names = [[f"node-{number}" for number in range(index, nodes, groups)] for index in range(groups)]
        self._underused = {f"node-{number}" for number in self._random.sample(range(nodes), underused)}

    def groups(self) -> tuple[NodeGroup, ...]:
        found = []
        for index, names in enumerate(self._names):
            room = parse_resources(self._room(index))
            instances = tuple(Instance(name, provider_id=f"simulated://{name}") for name in names)
            template = NodeTemplate(room, room, self._labels[index])
            found.append(NodeGroup(f"group-{index}", 0, 1000, len(names), instances, template))
        return tuple(found)

    def objects(self) -> Iterator[Json]:
        yield api_object("StorageClass", "disk", provisioner=DRIVER, volumeBindingMode="WaitForFirstConsumer")
        for number in range(DAEMON_SETS):
            template = {"metadata": {"labels": {"app": f"agent-{number}"}}, "spec": _daemon_spec(number)}
            yield api_object("DaemonSet", f"agent-{number}", "kube-system", spec={"template": template})
        pools: dict[tuple[str, int], list[int]] = {}
        for index, team in enumerate(self._teams):
            pools.setdefault((team, MACHINES[index // 3 % len(MACHINES)][0]), []).append(index)
            for name in self._names[index]:
                yield from self._node(index, name)
        for (team, cpu), indexes in pools.items():
            yield from self._fill(team, cpu, indexes)

    def batch_objects(self) -> Iterator[Json]:
        """A flavor for each group, two queues of 8 flavors for every five groups, and a buffer of 50 pods."""
        pools = [labels["pool"] for labels in self._labels]
        yield from (batch.flavor(pool, tolerations=[{"operator": "Exists"}]) for pool in pools)
        for number in range(len(pools) * 2 // 5):
            flavors = batch.resource_group(self._random.sample(pools, 8), ("cpu", "memory"))
            yield batch.queue(f"queue-{number}", "5%", flavors)
        yield api_object("PodTemplate", "spare", "default", template={"spec": pod_spec("1", "2Gi")})
        yield batch.buffer("spare", "spare", replicas=50)

    def pending(self, pods: int, shapes: int, topology: bool) -> Iterator[Json]:
        """Pending pods too large for the free room. `topology` adds zone spread and anti-affinity to each workload."""
        teams = sorted(set(self._teams))
        for _ in range(shapes):
            team = self._random.choice(["", self._random.choice(teams)])
            workload = self._workload(team, self._random.randint(4000, 7500), "ReplicaSet", topology, topology)
            for _ in range(pods // shapes):
                yield self._pod(workload, "")
            yield _controller(workload)

    def stuck(self, pods: int, shapes: int) -> Iterator[Json]:
        """Pending pods that select a label which no group has."""
        for obj in self.pending(pods, shapes, topology=False):
            yield obj | {"spec": obj["spec"] | {"nodeSelector": {"team": "gone"}}} if obj["kind"] == "Pod" else obj

    def everywhere(self) -> Iterator[Json]:
        """One StatefulSet with a small pod on every node, loosely spread over zones."""
        workload = self._workload("", 10, "StatefulSet", spread=True, apart=False)
        workload.spec["tolerations"] = [{"operator": "Exists"}]
        workload.spec["topologySpreadConstraints"][0]["maxSkew"] = 50
        for labels, names in zip(self._labels, self._names, strict=True):
            for name in names:
                yield from _claim_and_volume(workload, labels[ZONE])
                yield self._pod(workload, name)
        yield _controller(workload)

    def _group_labels(self, index: int) -> dict[str, str]:
        cpu, memory = MACHINES[index // 3 % len(MACHINES)]
        labels = {ZONE: ZONES[index % 3], INSTANCE_TYPE: f"c{cpu}m{memory}", "pool": f"group-{index}"}
        return labels | {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "team": self._teams[index] or "all",
        }

    def _room(self, index: int) -> dict[str, str]:
        cpu, memory = MACHINES[index // 3 % len(MACHINES)]
        return {"cpu": str(cpu), "memory": f"{memory}Gi", "pods": "110", "ephemeral-storage": "200Gi"}

    def _node(self, index: int, name: str) -> Iterator[Json]:
        team, room = self._teams[index], self._room(index)
        taints = [{"key": "team", "value": team, "effect": "NoSchedule"}] if team else []
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"providerID": f"simulated://{name}", "taints": taints}
        yield api_object("Node", name, labels=self._labels[index] | {HOSTNAME: name}, spec=spec, status=status)
        yield api_object("CSINode", name, spec={"drivers": [{"name": DRIVER, "allocatable": {"count": 25}}]})
        by_name = {"key": "metadata.name", "operator": "In", "values": [name]}
        only_here = {"nodeSelectorTerms": [{"matchFields": [by_name]}]}
        pinned = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only_here}}
        for number in range(DAEMON_SETS):
            spec = _daemon_spec(number) | {"affinity": pinned}
            daemons = Workload(f"agent-{number}", "kube-system", "DaemonSet", spec, False, False)
            daemons.pods = next(self._serial)
            yield self._pod(daemons, name)

    def _fill(self, team: str, cpu: int, indexes: list[int]) -> Iterator[Json]:
        """Workloads of 3 to 60 pods, a third of them with topology rules, placed as those rules allow."""
        usual = self._pods_per_node - DAEMON_SETS
        places = {name: usual // 3 if name in self._underused else usual for i in indexes for name in self._names[i]}
        zone_of = {name: self._labels[i][ZONE] for i in indexes for name in self._names[i]}
        while places:
            kind = "StatefulSet" if self._random.random() < 0.1 else "ReplicaSet"
            rule = self._random.choice(("spread", "apart", "", "", "", ""))
            millis = round(cpu * 700 / usual * self._random.uniform(0.6, 1.4))
            workload = self._workload(team, millis, kind, rule == "spread", rule == "apart")
            for _ in range(self._random.randint(3, 60)):
                suited = (name for name in self._random.sample(list(places), min(len(places), 12)))
                node = next((name for name in suited if _allows(workload, name, zone_of[name])), None)
                if node is None:
                    break
                if kind == "StatefulSet":
                    yield from _claim_and_volume(workload, zone_of[node])
                yield self._pod(workload, node)
                workload.node_infos.add(node)
                workload.by_zone[zone_of[node]] += 1
                places[node] -= 1
                if not places[node]:
                    del places[node]
            yield _controller(workload)
            if self._random.random() < 0.2:
                selector = {"selector": {"matchLabels": {"app": workload.name}}}
                status = {"disruptionsAllowed": 1}
                yield api_object("PodDisruptionBudget", workload.name, workload.namespace, spec=selector, status=status)

    def _workload(self, team: str, millis: int, kind: str, spread: bool, apart: bool) -> Workload:
        name = f"app-{next(self._serial)}"
        spec = pod_spec(f"{millis}m", f"{round(millis * self._random.uniform(0.5, 2.2))}Mi")
        own = {"labelSelector": {"matchLabels": {"app": name}}}
        if team:
            spec |= {"nodeSelector": {"team": team}, "tolerations": [{"key": "team", "value": team}]}
        if spread:
            rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **own}
            spec["topologySpreadConstraints"] = [rule]
        if apart:
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, **own}]}
            spec["affinity"] = {"podAntiAffinity": required}
        return Workload(name, f"space-{self._random.randrange(50)}", kind, spec, spread, apart)

    def _pod(self, workload: Workload, node: str) -> Json:
        name, labels = f"{workload.name}-{workload.pods}", {"app": workload.name, "pod-template-hash": "7c9d5b6f48"}
        volumes: list[Json] = [{"name": f"kube-api-access-{next(self._serial)}", "projected": {"sources": []}}]
        if workload.kind == "StatefulSet":
            labels |= {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(workload.pods)}
            volumes.append({"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}})
        workload.pods += 1
        spec = workload.spec | {"nodeName": node, "volumes": volumes}
        pod = api_object("Pod", name, workload.namespace, labels, spec=spec, status=pod_status(bool(node)))
        owner = {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner | {"uid": _uid(workload.name)}]
        pod["metadata"]["managedFields"] = [{"manager": "kubelet", "fieldsV1": _MANAGED}]
        return pod


_MANAGED = {f"f:field{number}": {".": {}, "f:name": {}, "f:value": {}} for number in range(30)}


def _allows(workload: Workload, node: str, zone: str) -> bool:
    if workload.apart:
        return node not in workload.node_infos
    return not workload.spread or workload.by_zone[zone] == min(workload.by_zone.values())


def pod_spec(cpu: str, memory: str) -> Json:
    template_node = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 10, "failureThreshold": 3}
    container = {
        "name": "main",
        "image": "images.example/service:2.4.1",
        "env": [{"name": f"OPTION_{number}", "value": f"a value for option {number}"} for number in range(12)],
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
        "livenessProbe": template_node,
        "readinessProbe": template_node,
    }
    return {"containers": [container], "priority": 0, "terminationGracePeriodSeconds": 30}


def _daemon_spec(number: int) -> Json:
    return pod_spec(f"{20 + 5 * number}m", "64Mi") | {"tolerations": [{"operator": "Exists"}]}


def pod_status(running: bool) -> Json:
    if not running:
        return {
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
        }
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": "Running",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": BORN} for kind in kinds],
        "containerStatuses": [
            {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": BORN}}}
        ],
    }


def _controller(workload: Workload) -> Json:
    return api_object(workload.kind, workload.name, workload.namespace, spec={"replicas": workload.pods})


def _claim_and_volume(workload: Workload, zone: str) -> Iterator[Json]:
    name = f"data-{workload.name}-{workload.pods}"
    claim = api_object(
        "PersistentVolumeClaim", name, workload.namespace, spec={"volumeName": name, "storageClassName": "disk"}
    )
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    yield claim
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
    spec = {"csi": {"driver": DRIVER, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    yield api_object(
        "PersistentVolume", name, spec=spec | {"claimRef": {"namespace": workload.namespace, "name": name}}
    )


def _uid(name: str) -> str:
    return name.rjust(36, "0")


def api_object(kind: str, name: str, namespace: str = "", labels: dict[str, str] | None = None, **rest: object) -> Json:
    meta = {"name": name, "namespace": namespace, "uid": _uid(name), "labels": labels or {}, "creationTimestamp": BORN}
    return {"kind": kind, "metadata": meta, **rest}
