"""Describes instances' Nodes for a delete request. Many servers find the machine by its Node's name or labels."""

import threading
import time
from collections.abc import Sequence

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Priority
from autoscaler.cluster.wire import NodeSpec, TemplateMeta, Wire
from autoscaler.model.groups import Instance, InstanceState
from providers.externalgrpc import externalgrpc_pb2 as wire
from providers.node_listing import list_nodes

_TTL = 60.0
_FAKE_NODE_REASON = "k8s.io/cluster-autoscaler/fake-node-reason"


class _Node(Wire, frozen=True):
    metadata: TemplateMeta
    spec: NodeSpec


class NodeDirectory:
    """A cache of Nodes by provider id. No selector finds a Node by that id, so all are listed and kept for a minute."""

    def __init__(self, workload: ApiClient) -> None:
        self._workload = workload
        self._lock = threading.Lock()
        self._encoded: dict[str, bytes] = {}
        self._listed_at = 0.0

    def references(self, instances: Sequence[Instance]) -> list[wire.NodeReference]:
        """A reference to each instance's Node, or to a fake one if it has none. Raises `RequestError`."""
        with self._lock:
            if any(one.id not in self._encoded for one in instances) or time.monotonic() - self._listed_at > _TTL:
                nodes = list_nodes(self._workload, Priority.ACTION, _Node)
                self._encoded = {node.spec.provider_id: _reference(node).SerializeToString() for node in nodes}
                self._listed_at = time.monotonic()
            return [
                wire.NodeReference.FromString(self._encoded[one.id]) if one.id in self._encoded else _fake_node(one)
                for one in instances
            ]


def _reference(node: _Node) -> wire.NodeReference:
    meta = node.metadata
    return wire.NodeReference(
        provider_id=node.spec.provider_id, name=meta.name, labels=meta.labels, annotations=meta.annotations
    )


def _fake_node(instance: Instance) -> wire.NodeReference:
    """The fake Node that the Cluster Autoscaler sends for a machine that never joined. Azure reads the annotation."""
    reason = "create-error" if instance.state is InstanceState.FAILED else "unregistered"
    return wire.NodeReference(provider_id=instance.id, name=instance.id, annotations={_FAKE_NODE_REASON: reason})
