"""Finds the Cluster object of the workload cluster, from the annotations that Cluster API puts on its Nodes."""

from collections.abc import Callable, Mapping

from autoscaler.client.api import ApiClient
from autoscaler.client.watch import Kind, Pace, Unreadable, Watch
from autoscaler.model.health import Freshness
from providers.clusterapi import wire
from providers.clusterapi.objects import Key, cluster_of_node
from providers.clusterapi.scope import Scope


class ClusterFinder:
    """Watches Nodes only until one names its Cluster, since the answer never changes."""

    def __init__(self, workload: ApiClient, scope: Scope, changed: Callable[[], None], pace: Pace | None) -> None:
        self.clusters: frozenset[Key] = frozenset()
        """Empty while no Node has named one."""
        self._changed = changed
        self._needed = not scope.names_every_cluster

        def convert(node: wire.Object) -> Key | None:
            return cluster_of_node(scope, node.metadata.annotations)

        self._watch = Watch(workload, Kind("nodes"), wire.Object, convert, self, changed, pace)

    def start(self) -> None:
        if self._needed:
            self._watch.start()

    def stop(self) -> None:
        self._watch.stop()

    def awaited(self) -> list[Freshness]:
        """The state of the Node watch while its first list is still needed, and otherwise nothing."""
        freshness = self._watch.freshness()
        return [freshness] if self._needed and not (self.clusters or freshness.synced) else []

    def replace(self, items: Mapping[str, Key | Unreadable | None]) -> None:
        if named := frozenset(item for item in items.values() if isinstance(item, Key)):
            self.clusters = named
            self.stop()
            self._changed()

    def upsert(self, key: str, item: Key | Unreadable | None) -> None:
        """Deleting a Node does not change which Cluster this is."""
        self.replace({key: item})
