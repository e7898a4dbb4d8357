"""Passes changes from a watch's thread to the loop's, replacing unreadable objects with safe stand-ins."""

import logging
from collections.abc import Callable
from typing import Any

from autoscaler.client.watch import Unreadable
from autoscaler.cluster.unreadable import node_of, stand_in

log = logging.getLogger(__name__)

Change = tuple[str, str | None, Any]
"""A kind, a key, and the object or None if it is gone. Without a key: all of the kind's objects, by key."""


class Feed:
    """The sink of one kind's watch."""

    def __init__(self, kind: str, send: Callable[[Change], None]) -> None:
        self.kind, self._send = kind, send
        self.unreadable: set[str] = set()

    def replace(self, items: dict[str, Any]) -> None:
        self.unreadable = {key for key in self.unreadable if key in items}
        for key, item in items.items():
            items[key] = self._readable(key, item)
        self._send((self.kind, None, items))

    def upsert(self, key: str, item: Any) -> None:
        self._send((self.kind, key, self._readable(key, item)))

    def _readable(self, key: str, item: Any) -> Any:
        if not isinstance(item, Unreadable):
            self.unreadable.discard(key)
            return item
        if key not in self.unreadable:
            self.unreadable.add(key)
            log.warning("cannot read %s %s: %s", self.kind, key, item.error)
        return stand_in(self.kind, item.namespace, item.name, node_of(self.kind, item.raw))
