"""The last look at a node before its machine goes. It asks the server, since a watch can fall silent unnoticed."""

import math
from collections.abc import Set

import msgspec

from autoscaler.client.api import ApiClient, resource_path
from autoscaler.client.errors import RequestError, has_status
from autoscaler.client.limiter import Priority
from autoscaler.cluster import wire
from autoscaler.cluster.objects import read_node
from autoscaler.cluster.pods import read_pod
from autoscaler.model.nodes import HARD_TAINT, Node


class _PodList(msgspec.Struct):
    items: tuple[wire.Pod, ...] = ()


def why_not_drained(
    client: ApiClient, name: str, may_remain: Set[str] = frozenset(), deadline: float = math.inf
) -> str:
    """Empty if the machine may go. `may_remain` are the UIDs of pods that do not count. Raises `RequestError`."""
    try:
        node = _node(client, name, deadline)
        if node is None:
            return ""
        if not node.taint(HARD_TAINT):
            return "its deletion taint is gone"
        query = {"fieldSelector": f"spec.nodeName={name}"}
        body = client.request("GET", "/api/v1/pods", Priority.ACTION, query=query, deadline=deadline)
        pods = [pod for item in msgspec.json.decode(body, type=_PodList).items if (pod := read_pod(item))]
    except (ValueError, RecursionError) as error:
        return f"it, or a pod on it, cannot be read: {error}"
    occupied = any(pod.uid not in may_remain and not pod.may_end_with(node) for pod in pods)
    return "the API server still lists a pod on it" if occupied else ""


def _node(client: ApiClient, name: str, deadline: float) -> Node | None:
    path = resource_path("v1", "nodes", name=name)
    try:
        return read_node(client.get(path, Priority.ACTION, wire.Node, deadline=deadline))
    except RequestError as error:
        if has_status(error, 404):
            return None
        raise
