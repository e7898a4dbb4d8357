"""Names the Nodes behind instances. Many servers find the machine to delete by a Node's name or labels."""

import threading
import time
from collections.abc import Iterator, Set

import msgspec

from autoscaler.client.api import ApiClient, resource_path
from autoscaler.client.limiter import Priority
from providers.externalgrpc import externalgrpc_pb2 as wire

_LIFETIME = 60.0
_PAGE = 500


class _Metadata(msgspec.Struct):
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    next_page: str = msgspec.field(default="", name="continue")


class _Spec(msgspec.Struct):
    provider_id: str = msgspec.field(default="", name="providerID")


class _Node(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[_Node]


class NodeDirectory:
    """No selector finds a Node by provider id, so one list serves all the removals of a minute."""

    def __init__(self, workload: ApiClient) -> None:
        self._workload = workload
        self._guard = threading.Lock()
        self._encoded: dict[str, bytes] = {}
        self._listed_at = 0.0

    def references(self, instances: Set[str]) -> list[wire.NodeReference]:
        """An instance that never joined goes by its id alone, as the contract has it. Raises `RequestError`."""
        with self._guard:
            if not instances <= self._encoded.keys() or time.monotonic() - self._listed_at > _LIFETIME:
                self._encoded = {node.provider_id: node.SerializeToString() for node in self._list()}
                self._listed_at = time.monotonic()
            return [
                wire.NodeReference.FromString(self._encoded[instance])
                if instance in self._encoded
                else wire.NodeReference(provider_id=instance, name=instance)
                for instance in sorted(instances)
            ]

    def _list(self) -> Iterator[wire.NodeReference]:
        query: dict[str, str | int] = {"limit": _PAGE}
        while True:
            body = self._workload.request("GET", resource_path("v1", "nodes"), Priority.ACTION, query=query)
            page = msgspec.json.decode(body, type=_Page)
            for node in page.items:
                yield wire.NodeReference(
                    provider_id=node.spec.provider_id,
                    name=node.metadata.name,
                    labels=node.metadata.labels,
                    annotations=node.metadata.annotations,
                )
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
