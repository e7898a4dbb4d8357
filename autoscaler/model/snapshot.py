"""All that planning may look at, at one moment."""

import math
from collections.abc import Iterable, Mapping

from autoscaler.model.batch import Batch
from autoscaler.model.doubt import Doubt
from autoscaler.model.facts import Fact
from autoscaler.model.groups import NodeGroup, Pause
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Owner, Pod
from autoscaler.model.quota import SetQuota
from autoscaler.model.storage import Storage
from autoscaler.model.units import Resources
from autoscaler.model.value import Value
from autoscaler.model.workloads import Budget, Controller, Headcount

PRIORITY_CONFIG_MAP = "cluster-autoscaler-priority-expander"


def total_requests(pods: Iterable[Pod]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod in pods:
        for resource, amount in pod.shape.requests:
            total[resource] = total.get(resource, 0) + amount
    return total


class Host(Value, frozen=True):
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
    def of(cls, node: Node, pods: Iterable[Pod]) -> "Host":
        pods = tuple(pods)
        lowest = min((pod.shape.priority for pod in pods if pod.shape.priority is not None), default=math.inf)
        occupied = not all(pod.stays_with_node for pod in pods)
        return cls(node, pods, total_requests(pods), occupied, any(pod.ends_at for pod in pods), lowest)


class Cluster(Value, frozen=True):
    """The workload cluster. Mappings are keyed by name, or by namespace/name. Finished pods are left out."""

    hosts: Mapping[str, Host] = {}
    pending: Mapping[str, Pod] = {}
    daemons: Mapping[str, Pod] = {}
    """For each DaemonSet, the pod that it would make."""
    controllers: Mapping[Owner, Controller] = {}
    headcounts: Mapping[Owner, Headcount] = {}
    budgets: Mapping[str, Budget] = {}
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

    def destination(self, pod: Pod) -> str:
        """The existing node that the scheduler has picked for a pending pod, and not yet bound it to. Or empty."""
        if pod.nominated in self.hosts:
            return pod.nominated
        host = self.hosts.get(pod.node_chosen(self.storage.claims)) if pod.claims else None
        return host.node.name if host and pod.is_heading_for(host.node, self.storage.claims) else ""


class Charge(Value, frozen=True):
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
    charges: tuple[Charge, ...] = ()
    facts: tuple[Fact, ...] = ()
    """How the writes ended that have ended since the last snapshot."""
    doubts: Mapping[str, Doubt] = {}
    """By group: resizes that may yet land, an earlier leader's included."""


class Snapshot(Value, frozen=True):
    cluster: Cluster = Cluster()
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
