"""All that planning may look at, at one moment."""

import math
from collections.abc import Iterable, Mapping

from autoscaler.model.batch import Batch
from autoscaler.model.events import Event
from autoscaler.model.groups import NodeGroup, Pause
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner, Pod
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
    """It holds a pod that would not simply end with the node."""
    ending: bool
    """It holds a pod that is being deleted."""
    lowest_priority: float

    @classmethod
    def of(cls, node: Node, pods: Iterable[Pod]) -> "NodeInfo":
        pods = tuple(pods)
        lowest = min((pod.shape.priority for pod in pods if pod.shape.priority is not None), default=math.inf)
        occupied = not all(pod.stays_with_node for pod in pods)
        return cls(node, pods, total_requests(pods), occupied, any(pod.ends_at for pod in pods), lowest)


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
    """Their labels."""
    storage: Storage = Storage()
    priorities: str | None = None
    """The text of the priority expander's ConfigMap."""
    pause: Pause = Pause.NONE
    revision: int = 0
    """Goes up with every change."""
    batch: Batch = Batch()
    orphans: Mapping[str, Pod] = {}
    """Bound to a Node that does not exist. They keep their last status until they are collected, a minute later."""

    def workload_of(self, pod: Pod) -> str:
        """As kind/namespace/name. A Deployment's ReplicaSets are one workload."""
        if pod.owner is None:
            return f"Pod/{pod.key}"
        controller = self.controllers.get(pod.owner)
        return controller.workload if controller else str(pod.owner)

    def destination(self, pod: Pod) -> str:
        """The existing node that the scheduler has picked for a pending pod, and not yet bound it to. Or empty."""
        if pod.nominated in self.node_infos:
            return pod.nominated
        host = self.node_infos.get(pod.node_chosen(self.storage.claims)) if pod.claims else None
        return host.node.name if host and pod.is_heading_for(host.node, self.storage.claims) else ""


class EvictionRecord(Value, frozen=True):
    """One eviction, as it counts against the eviction limits."""

    pod: str
    """Its UID."""
    workload: str
    namespace: str
    at: float
    """No earlier than the moment at which the API server can have accepted it."""


class Activity(Value, frozen=True):
    """Our own writes, which count before any watch shows them."""

    growing: Mapping[str, int] = {}
    """Targets that are on their way to the provider."""
    busy_groups: frozenset[str] = frozenset()
    busy_nodes: frozenset[str] = frozenset()
    charges: tuple[EvictionRecord, ...] = ()
    events: tuple[Event, ...] = ()
    """How the writes ended that have ended since the last snapshot."""
    doubts: Mapping[str, UnconfirmedResize] = {}
    """By group: resizes that may yet land, an earlier leader's included."""


class Snapshot(Value, frozen=True):
    cluster: ClusterSnapshot = ClusterSnapshot()
    groups: tuple[NodeGroup, ...] = ()
    activity: Activity = Activity()
    out_of_reach: str = ""
    """Names a cache that is not current. Nothing is bought or removed on such knowledge."""
    own_pod: str = ""
    """The namespace/name of the pod that this replica runs in."""
    lagging: frozenset[str] = frozenset()
    """Optional kinds that cannot be read just now. What was read before still stands."""
    unlisted: frozenset[str] = frozenset()
    """Those of them that the server has, and that have never been read."""
    faulty: frozenset[str] = frozenset()
    """What the provider has found fault with. A group may be missing for that reason."""
    quotas_written: Mapping[str, SetQuota] = {}
    """By UID: our last write to each queue."""
