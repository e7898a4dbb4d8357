"""The simulated drivers and claim controller of Dynamic Resource Allocation.

Simulated pods get no ResourceClaim objects. The scheduling simulation allocates their devices from the templates.
"""

from collections.abc import Sequence

from api.whatif.group_builder import slices_of
from api.whatif.simulation.cluster import Cluster
from autoscaler.model.devices import Device
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod


class Devices:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slices: dict[str, list[str]] = {}
        """By node: the names of the slices that were published for it."""
        cluster.watchers["Pod"].append(self._see_pod)
        cluster.watchers["Node"].append(self._see_node)

    def publish(self, node: str, local: Sequence[Device]) -> None:
        for name, resource_slice in slices_of(node, local).items():
            self._slices.setdefault(node, []).append(name)
            self._cluster.put("ResourceSlice", name, resource_slice)

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            for name in self._slices.pop(old.name, ()):
                self._cluster.put("ResourceSlice", name, None)

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        """A claim that was generated for a pod of the snapshot goes with that pod."""
        if old and not new:
            for one in old.resource_claims:
                if one.template and one.claim:
                    self._cluster.put("ResourceClaim", one.claim, None)
