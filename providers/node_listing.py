"""Lists Nodes from the API server, for providers that need more of a Node than its provider id."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from autoscaler.client.api import ApiClient, resource_path
from autoscaler.client.envelopes import read_page
from autoscaler.client.limiter import Priority

T = TypeVar("T")

NODES = resource_path("v1", "nodes")
_PAGE = 500


def list_nodes(client: ApiClient, priority: Priority, into: type[T], selector: str = "") -> Iterator[T]:
    """Every Node that matches the label selector, page by page, decoded as `into`. Raises `RequestError`."""
    query: dict[str, str | int] = {"labelSelector": selector, "limit": _PAGE}
    while True:
        page = read_page(client.request("GET", NODES, priority, query=query))
        yield from (msgspec.json.decode(item, type=into) for item in page.items or ())
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
