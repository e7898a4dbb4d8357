"""Cluster API objects, reduced to the fields that define a node group, in one form for every API version."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from autoscaler.cluster.wire import seconds
from autoscaler.model.groups import Failure, Instance, InstanceState
from autoscaler.model.nodes import Taint
from autoscaler.model.value import Value
from providers.clusterapi import wire
from providers.clusterapi.delete_marks import DELETE_MACHINE, DeleteMark
from providers.clusterapi.failures import launch_failure
from providers.clusterapi.scope import Scope

DEPLOYMENT, SET, POOL, MACHINE, CLUSTER = "MachineDeployment", "MachineSet", "MachinePool", "Machine", "Cluster"
PLURALS = {kind: f"{kind.lower()}s" for kind in (MACHINE, SET, DEPLOYMENT, POOL, CLUSTER)}
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"
PAUSED = "cluster.x-k8s.io/paused"
_REVISION = "machinedeployment.clusters.x-k8s.io/revision"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_UPDATING_IN_PLACE = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress"


class Key(NamedTuple):
    kind: str
    """A core Cluster API kind, or `Kind.group` for an infrastructure provider's kind."""
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class CapiObject(Value, frozen=True):
    """The identity that every cached object has. `version` is its resourceVersion."""

    key: Key
    uid: str
    version: str


class Scalable(CapiObject, frozen=True):
    """A MachineDeployment, MachineSet or MachinePool."""

    generation: int
    observed_generation: int
    """The last generation that its controller has acted on in full."""
    replicas: int
    reported_replicas: int
    selected: bool
    parent: Key | None
    cluster: Key
    infrastructure: Key | None
    paused: bool
    """The object is paused or being deleted, so its controller does not scale it."""
    rollouts_paused: bool
    """A MachineDeployment's `spec.paused`. Its controller still follows `replicas`."""
    max_surge: int
    """How many Machines a rollout may have beyond `replicas`."""
    revision: int
    topology_name: str
    annotations: Mapping[str, str]
    node_labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    launch: tuple[str, ...]
    """The parts of the spec that decide what a new machine is."""
    provider_ids: tuple[str, ...]
    failure: Failure | None


class Machine(CapiObject, frozen=True):
    parent: Key | None
    instance: Instance
    deleting: bool
    marked: bool
    """The Machine has the delete-machine annotation, whoever set it."""
    mark: DeleteMark | None
    """The parsed annotation, if we set it."""
    old_style: bool
    """The Machine lacks the conditions of Cluster API 1.9, as does a Machine that has no status yet."""
    healthy: bool
    """False if a MachineSet that shrinks might prefer it to the other unmarked Machines."""


class Cluster(CapiObject, frozen=True):
    paused: bool
    pinned: frozenset[tuple[str, str]]
    """The kind and topology name of each group whose replicas the Cluster dictates."""


class Infrastructure(CapiObject, frozen=True):
    """A machine template, or the infrastructure of a pool."""

    capacity: Mapping[str, str]
    arch: str
    os: str


def reader(kind: str) -> tuple[type[Any], Callable[[Scope, Any], CapiObject]]:
    """The wire type of a kind, and the function that converts a decoded object to the types above."""
    if kind in (DEPLOYMENT, SET, POOL):
        return wire.Scalable, _scalable
    if kind == MACHINE:
        return wire.Machine, _machine
    return (wire.Cluster, _cluster) if kind == CLUSTER else (wire.Infrastructure, _infrastructure)


def _identity(kind: str, meta: wire.Meta) -> tuple[Key, str, str]:
    return Key(kind, meta.namespace, meta.name), meta.uid, meta.resource_version


def cluster_of_node(scope: Scope, annotations: Mapping[str, str]) -> Key | None:
    namespace, name = annotations.get(scope.key("cluster-namespace")), annotations.get(scope.key("cluster-name"))
    return Key(CLUSTER, namespace, name) if namespace and name else None


def _paused(meta: wire.Meta) -> bool:
    return PAUSED in meta.annotations or bool(meta.deletion_timestamp)


def _parent(meta: wire.Meta, *kinds: str) -> Key | None:
    return next((Key(ref.kind, meta.namespace, ref.name) for ref in meta.owner_references if ref.kind in kinds), None)


def _scalable(scope: Scope, found: wire.Scalable) -> Scalable:
    meta, spec, machine = found.metadata, found.spec, found.spec.template.spec
    cluster = spec.cluster_name or meta.labels.get(scope.key("cluster-name"), "")
    ref, parent = machine.infrastructure_ref, _parent(meta, DEPLOYMENT)
    ref_group = ref.api_group or ref.api_version.rpartition("/")[0]
    revision = meta.annotations.get(_REVISION, "")
    topology_label = f"topology.cluster.x-k8s.io/{'pool' if found.kind == POOL else 'deployment'}-name"
    selected = not parent and scope.selects(meta.namespace, cluster, meta.labels)
    replicas = 1 if spec.replicas is None else spec.replicas
    return Scalable(
        *_identity(found.kind, meta),
        generation=meta.generation,
        observed_generation=found.status.observed_generation,
        replicas=replicas,
        reported_replicas=found.status.replicas,
        selected=selected,
        parent=parent,
        cluster=Key(CLUSTER, meta.namespace, cluster),
        infrastructure=Key(f"{ref.kind}.{ref_group}", meta.namespace, ref.name) if ref.kind and ref_group else None,
        paused=_paused(meta),
        rollouts_paused=spec.paused,
        max_surge=_max_surge(spec.strategy or spec.rollout.strategy, replicas),
        revision=int(revision) if revision.isdecimal() and len(revision) < 20 else 0,
        topology_name=meta.labels.get(topology_label, ""),
        annotations={
            key: text
            for key, text in meta.annotations.items()
            if key.startswith(CAPACITY) or (selected and key != _LAST_APPLIED)
        },
        node_labels={key: text for key, text in spec.template.metadata.labels.items() if _reaches_nodes(key)},
        taints=machine.taints,
        launch=(
            ref.kind,
            ref.name,
            machine.bootstrap.config_ref.name or machine.bootstrap.data_secret_name,
            machine.version,
            machine.failure_domain,
            *spec.failure_domains,
        ),
        provider_ids=spec.provider_ids,
        failure=launch_failure(found.status, "InfrastructureReady" if found.kind == POOL else "MachinesCreated"),
    )


def _max_surge(strategy: wire.Strategy, replicas: int) -> int:
    surge = strategy.rolling_update.max_surge
    if strategy.type == "OnDelete":
        return 0
    if isinstance(surge, int):
        return surge
    percent = surge.removesuffix("%")
    return math.ceil(replicas * int(percent) / 100) if percent.isdecimal() and len(percent) < 10 else 0


def _reaches_nodes(label: str) -> bool:
    domain = label.partition("/")[0]
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(
        (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")
    )


def _machine(scope: Scope, found: wire.Machine) -> Machine:
    meta, node = found.metadata, found.status.node_ref.name
    text = meta.annotations.get(scope.key(DELETE_MACHINE))
    mark = DeleteMark.parse(text or "")
    failure = None if node else launch_failure(found.status, "InfrastructureReady")
    if meta.deletion_timestamp or mark:
        state = InstanceState.DELETING
    elif node:
        state = InstanceState.RUNNING
    else:
        state = InstanceState.FAILED if failure else InstanceState.CREATING
    instance = Instance(
        f"{meta.namespace}/{meta.name}",
        state,
        found.spec.provider_id,
        node,
        failure,
        deleting_since=seconds(meta.deletion_timestamp),
    )
    return Machine(
        *_identity(MACHINE, meta),
        parent=_parent(meta, SET, POOL),
        instance=instance,
        deleting=bool(meta.deletion_timestamp),
        marked=text is not None,
        mark=mark,
        old_style=found.api_version.endswith("/v1beta1") and found.status.v1beta2 is None,
        healthy=_is_healthy(found.status) and _UPDATING_IN_PLACE not in meta.annotations,
    )


def _is_healthy(status: wire.ObjectStatus) -> bool:
    """Health by the strictest rules before Cluster API 1.9: up to 1.7, a Node of unknown health is unhealthy."""
    checks = (one for one in status.conditions if one.type in ("NodeHealthy", "HealthCheckSucceeded"))
    failed = status.failure_reason or status.failure_message
    return bool(status.node_ref.name) and not failed and all(one.status == "True" for one in checks)


def _cluster(_: Scope, found: wire.Cluster) -> Cluster:
    meta, workers = found.metadata, found.spec.topology.workers
    kinds = {DEPLOYMENT: workers.machine_deployments, POOL: workers.machine_pools}
    return Cluster(
        *_identity(CLUSTER, meta),
        paused=found.spec.paused or _paused(meta),
        pinned=frozenset((kind, one.name) for kind, some in kinds.items() for one in some if one.replicas is not None),
    )


def _infrastructure(_: Scope, found: wire.Infrastructure) -> Infrastructure:
    status = found.status
    return Infrastructure(
        *_identity(f"{found.kind}.{found.api_version.rpartition('/')[0]}", found.metadata),
        capacity={resource: str(amount) for resource, amount in status.capacity.items()},
        arch=status.node_info.architecture,
        os=status.node_info.operating_system,
    )
