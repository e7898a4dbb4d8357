"""Final checks before a pod is evicted or a node removed. They ask the API server, since a watch can be stale."""

import math
from collections.abc import Sequence, Set
from contextlib import suppress

from autoscaler.client.api import ApiClient, resource_path
from autoscaler.client.envelopes import ItemList
from autoscaler.client.errors import suppress_status
from autoscaler.client.limiter import Priority
from autoscaler.cluster import storage, wire
from autoscaler.cluster.objects import read_node
from autoscaler.cluster.pods import read_pod
from autoscaler.model.nodes import DELETION_TAINT
from autoscaler.model.pods import Pod
from autoscaler.model.storage import Claim


def why_not_drained(
    client: ApiClient, name: str, may_remain: Set[str] = frozenset(), deadline: float = math.inf
) -> str:
    """Why the node cannot be removed yet, or "". `may_remain` are UIDs of pods to ignore. Raises `RequestError`."""
    try:
        found = None
        with suppress_status(404):
            found = client.get(resource_path("v1", "nodes", name=name), Priority.ACTION, wire.Node, deadline=deadline)
        if found is None:
            return ""
        node = read_node(found)
        if not node.taint(DELETION_TAINT):
            return "its deletion taint is gone"
        # Pending pods first: one that is bound between the two lists then shows in the second.
        pending = _pods_on(client, "", may_remain, deadline)
        claims = _claims_of(client, pending, deadline)
        if any(pod.is_heading_for(node, claims) for pod in pending):
            return "the scheduler has chosen it for a pending pod"
        return "the API server still lists a pod on it" if _pods_on(client, name, may_remain, deadline) else ""
    except (ValueError, RecursionError) as error:
        return f"it, or a pod on it, cannot be read: {error}"


def is_last_ready(client: ApiClient, namespace: str, peers: Sequence[str], deadline: float) -> bool:
    """Whether none of the `peers`, the replicas that an eviction relies on, is still ready. Raises `RequestError`."""
    return bool(peers) and not any(_is_serving(client, namespace, name, deadline) for name in peers)


def _is_serving(client: ApiClient, namespace: str, name: str, deadline: float) -> bool:
    # A list of one name, since our role may list pods and need not get them.
    path, query = resource_path("v1", "pods", namespace), {"fieldSelector": f"metadata.name={name}"}
    try:
        found = client.get(path, Priority.ACTION, ItemList[wire.Pod], query=query, deadline=deadline).items
        pod = read_pod(found[0]) if found else None
    except (ValueError, RecursionError):
        return False
    return pod is not None and pod.ready and not pod.ends_at


def _pods_on(client: ApiClient, node: str, may_remain: Set[str], deadline: float) -> list[Pod]:
    """The pods that block the node's removal. With an empty `node`, the pods that are not bound yet."""
    query = {"fieldSelector": f"spec.nodeName={node}"}
    pods = []
    for item in client.get("/api/v1/pods", Priority.ACTION, ItemList[wire.Pod], query=query, deadline=deadline).items:
        try:
            pod = read_pod(item)
        except ValueError:
            # One unreadable pending pod must not block the removal of every node.
            if node:
                raise
            continue
        if pod and pod.uid not in may_remain and not pod.stays_with_node:
            pods.append(pod)
    return pods


def _claims_of(client: ApiClient, pods: Sequence[Pod], deadline: float) -> dict[str, Claim]:
    """The pods' PersistentVolumeClaims by namespace/name. Costs one request for each namespace that has any."""
    wanted = {key for pod in pods for key in pod.claims}
    claims = {}
    for namespace in sorted({pod.namespace for pod in pods if pod.claims}):
        path = resource_path("v1", "persistentvolumeclaims", namespace)
        for item in client.get(path, Priority.ACTION, ItemList[storage.Claim], deadline=deadline).items:
            if (key := f"{namespace}/{item.metadata.name}") in wanted:
                with suppress(ValueError):
                    claims[key] = storage.read_claim(item)
    return claims
