"""Creates, updates and deletes the Nodes of simulated machines. No other Node is ever changed."""

import time

import msgspec

from autoscaler.client.api import ApiClient, Json, resource_path
from autoscaler.client.errors import suppress_status
from autoscaler.client.limiter import Priority
from autoscaler.clock import rfc3339
from autoscaler.model.nodes import HOSTNAME, NodeTemplate
from autoscaler.model.units import Resources, format_quantity
from providers.node_listing import NODES, list_nodes
from providers.stub.config import OWNER_LABEL, SIMULATED
from providers.stub.slices import API_VERSION, resource_slices

_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_REAL_NODE_CHECK_INTERVAL = 60.0


class RegisteredNode(msgspec.Struct, frozen=True):
    uid: str
    provider_id: str


class NodeClient:
    """Labels each Node with `owner`, which keeps two simulated clouds in one cluster apart."""

    def __init__(self, client: ApiClient, owner: str) -> None:
        self._client, self._owner = client, owner
        self._none_real_until = 0.0

    def own(self) -> dict[str, RegisteredNode]:
        found = list_nodes(self._client, Priority.ACTION, Json, f"{SIMULATED}=true,{OWNER_LABEL}={self._owner}")
        return {node["metadata"]["name"]: _registered(node) for node in found}

    def find_real_node(self, priority: Priority) -> str:
        """The name of a Node that runs containers, or empty if there is none."""
        if time.monotonic() >= self._none_real_until:
            for node in list_nodes(self._client, priority, Json, f"!{SIMULATED}"):
                if node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion"):
                    return str(node["metadata"]["name"])
            self._none_real_until = time.monotonic() + _REAL_NODE_CHECK_INTERVAL
        return ""

    def register(self, name: str, provider_id: str, template: NodeTemplate) -> RegisteredNode:
        ready = _ready()
        node = {
            "metadata": {"name": name, "labels": {**template.labels, HOSTNAME: name, OWNER_LABEL: self._owner}},
            "spec": {"providerID": provider_id, "taints": [msgspec.structs.asdict(one) for one in template.taints]},
            "status": {
                "capacity": _quantities(template.capacity),
                "allocatable": _quantities(template.allocatable),
                "conditions": [ready | {"lastTransitionTime": ready["lastHeartbeatTime"]}],
            },
        }
        return _registered(msgspec.json.decode(self._client.request("POST", NODES, Priority.ACTION, node)))

    def publish_devices(self, name: str, node: RegisteredNode, template: NodeTemplate) -> None:
        """Creates the node's ResourceSlices. As with a real driver's, the garbage collector ends them with the Node."""
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid, "controller": True}
        for one in resource_slices(name, template.devices):
            # A slice of an earlier Node of this name may not have been collected yet.
            one["metadata"] = {"name": f"{one['metadata']['name']}-{node.uid[:8]}", "ownerReferences": [owner]}
            with suppress_status(409):
                self._client.request("POST", resource_path(API_VERSION, "resourceslices"), Priority.ACTION, one)

    def taint(self, name: str, node: RegisteredNode, key: str) -> None:
        """Adds a NoSchedule taint. That takes a read and a write, as the Cluster Autoscaler's role may not patch."""
        path = resource_path("v1", "nodes", name=name)
        found = msgspec.json.decode(self._client.request("GET", path, Priority.ACTION))
        taints = found["spec"].setdefault("taints", [])
        if found["metadata"]["uid"] == node.uid and all(taint["key"] != key for taint in taints):
            taints.append({"key": key, "effect": "NoSchedule"})
            self._client.request("PUT", path, Priority.ACTION, found)

    def heartbeat(self, name: str, node: RegisteredNode) -> None:
        """Sets the Ready condition. Unlike renewing a Lease, that also revives a Node that has gone unready."""
        path = resource_path("v1", "nodes", name=name, subresource="status")
        change = {"metadata": {"uid": node.uid}, "status": {"conditions": [_ready()]}}
        self._client.request("PATCH", path, Priority.REFRESH, change, content_type=_STRATEGIC_PATCH)

    def delete(self, name: str, node: RegisteredNode) -> None:
        same_node = {"preconditions": {"uid": node.uid}}
        with suppress_status(404, 409):  # The Node is gone, or another has taken its name.
            self._client.request("DELETE", resource_path("v1", "nodes", name=name), Priority.ACTION, same_node)


def _registered(node: Json) -> RegisteredNode:
    return RegisteredNode(node["metadata"]["uid"], node["spec"].get("providerID", ""))


def _quantities(resources: Resources) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in resources.items()}


def _ready() -> dict[str, str]:
    now = rfc3339(time.time())
    return {"type": "Ready", "status": "True", "reason": "Simulated", "message": "", "lastHeartbeatTime": now}
