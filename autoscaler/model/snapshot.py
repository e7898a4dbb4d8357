"""The snapshot: everything that planning reads, at one moment."""

import math
from collections.abc import Iterable, Mapping

from autoscaler.model.batch import Batch
from autoscaler.model.devices import DynamicResources
from autoscaler.model.events import Event
from autoscaler.model.groups import NodeGroup, Pause
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner, Pod, Shape
from autoscaler.model.quota import SetQuota
from autoscaler.model.storage import Storage
from autoscaler.model.unconfirmed_resize import UnconfirmedResize
from autoscaler.model.units import Resources
from autoscaler.model.value import Value
from autoscaler.model.workloads import Controller, DisruptionBudget, PodCount

PRIORITY_CONFIG_MAP = "cluster-autoscaler-priority-expander"


def total_requests(pods: Iterable[Pod]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod in pods:
        for resource, amount in pod.shape.requests:
            total[resource] = total.get(resource, 0) + amount
    return total


class NodeInfo(Value, frozen=True):
    """A node with the pods that are bound to it. It is rebuilt only when one of them changes."""

    node: Node
    pods: tuple[Pod, ...]
    requested: Resources
    occupied: bool
    """The node has a pod other than DaemonSet and mirror pods."""
    ending: bool
    """The node has a terminating pod."""
    lowest_priority: float
    # Few pods are in these, which spares their readers a pass over all the pods of the cluster.
    with_anti_affinity: tuple[Pod, ...]
    with_volumes: tuple[Pod, ...]
    with_deletion_cost: tuple[Pod, ...]

    @classmethod
    def of(cls, node: Node, pods: Iterable[Pod]) -> "NodeInfo":
        pods = tuple(pods)
        priorities = (pod.shape.priority for pod in pods if pod.shape.priority is not None)
        return cls(
            node,
            pods,
            requested=total_requests(pods),
            occupied=not all(pod.stays_with_node for pod in pods),
            ending=any(pod.ends_at for pod in pods),
            lowest_priority=min(priorities, default=math.inf),
            with_anti_affinity=tuple(pod for pod in pods if pod.shape.anti_affinity),
            with_volumes=tuple(pod for pod in pods if pod.claims or pod.shape.disks),
            with_deletion_cost=tuple(pod for pod in pods if pod.deletion_cost is not None),
        )


class ClusterSnapshot(Value, frozen=True):
    """The workload cluster. Mappings are keyed by name, or by namespace/name. Finished pods are left out."""

    node_infos: Mapping[str, NodeInfo] = {}
    pending: Mapping[str, Pod] = {}
    daemons: Mapping[str, Pod] = {}
    """For each DaemonSet, the pod that it would make."""
    controllers: Mapping[Owner, Controller] = {}
    pod_counts: Mapping[Owner, PodCount] = {}
    budgets: Mapping[str, DisruptionBudget] = {}
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """The labels of each namespace."""
    storage: Storage = Storage()
    priorities: str | None = None
    """The text of the priority expander's ConfigMap."""
    pause: Pause = Pause.NONE
    revision: int = 0
    """Goes up with every change."""
    batch: Batch = Batch()
    orphans: Mapping[str, Pod] = {}
    """Pods bound to a Node that is gone. They keep their last status until garbage collection, a minute later."""
    shape_counts: Mapping[Shape, int] = {}
    """How many pods of each shape there are, without terminating ones and those that stay with their node.

    Pods with resource claims are left out too, because a shape does not say which devices they need.
    """
    dynamic_resources: DynamicResources = DynamicResources()

    def workload_of(self, pod: Pod) -> str:
        """The pod's workload, as kind/namespace/name. All ReplicaSets of a Deployment are one workload."""
        if pod.owner is None:
            return f"Pod/{pod.key}"
        controller = self.controllers.get(pod.owner)
        return controller.workload if controller else str(pod.owner)

    def destination(self, pod: Pod) -> str:
        """The existing node that the scheduler has picked for a pending pod but not yet bound it to. Empty if none."""
        if pod.nominated in self.node_infos:
            return pod.nominated
        info = self.node_infos.get(pod.node_chosen(self.storage.claims)) if pod.claims else None
        return info.node.name if info and pod.is_heading_for(info.node, self.storage.claims) else ""


class EvictionRecord(Value, frozen=True):
    """One eviction, as it counts against the eviction limits."""

    pod: str
    """The pod's UID."""
    workload: str
    namespace: str
    at: float
    """The latest time at which the API server can have accepted the eviction."""


class Activity(Value, frozen=True):
    """Our own writes, which count before any watch shows them."""

    growing: Mapping[str, int] = {}
    """By group: the target of a scale-up that is in flight."""
    busy_groups: frozenset[str] = frozenset()
    busy_nodes: frozenset[str] = frozenset()
    eviction_records: tuple[EvictionRecord, ...] = ()
    events: tuple[Event, ...] = ()
    """The results of the writes that have finished since the last snapshot."""
    doubts: Mapping[str, UnconfirmedResize] = {}
    """By group: resizes that may still take effect, including those of an earlier leader."""


class Snapshot(Value, frozen=True):
    cluster: ClusterSnapshot = ClusterSnapshot()
    groups: tuple[NodeGroup, ...] = ()
    activity: Activity = Activity()
    out_of_reach: str = ""
    """The name of a cache that is out of date. No node is added or removed while this is set."""
    own_pod: str = ""
    """The namespace/name of the pod that this replica runs in."""
    lagging: frozenset[str] = frozenset()
    """Optional kinds that cannot be read now. The objects that were read earlier are still used."""
    unlisted: frozenset[str] = frozenset()
    """The lagging kinds that the API server serves but that have never been listed."""
    faulty: frozenset[str] = frozenset()
    """The subjects of the provider's problems. A group named here may be missing from `groups` for that reason."""
    quotas_written: Mapping[str, SetQuota] = {}
    """By UID: our last write to each queue."""
