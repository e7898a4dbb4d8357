"""The simulated volume provisioner. A volume is made where its first pod lands, and ties later pods to that zone."""

from functools import partial

from msgspec.structs import replace

from api.whatif.simulation.cluster import Cluster
from autoscaler.model.nodes import HOSTNAME, ZONE, Node
from autoscaler.model.pods import Pod
from autoscaler.model.selectors import EVERYWHERE, equal_to, matches
from autoscaler.model.storage import Claim, StorageCapacity, StorageClass, Volume
from autoscaler.planning.scaleup.storage_guesses import PLENTY

_CLAIM, _VOLUME, _CAPACITY = "PersistentVolumeClaim", "PersistentVolume", "CSIStorageCapacity"
_ASSUMED_CLASS = "assumed by the simulation"


class Volumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        cluster.watchers["Pod"].append(self._see_pod)
        cluster.watchers["Node"].append(self._see_node)

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        """A driver that tracks capacity publishes plenty for each new node that no published capacity covers."""
        tables, node = self._cluster.tables, new or old
        if (old and new) or not node or (new and new.created != self._cluster.clock.now):
            return
        for name, storage_class in tables["StorageClass"].items():
            if (driver := tables["CSIDriver"].get(storage_class.provisioner)) and driver.tracks_capacity:
                published = (one for one in tables[_CAPACITY].values() if one.storage_class == name)
                is_due = new and not any(matches(one.nodes, node.labels) for one in published)
                capacity = StorageCapacity(name, equal_to({HOSTNAME: node.name}), PLENTY)
                self._cluster.put(_CAPACITY, f"{node.name}/{name}", capacity if is_due else None)

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not new or not new.claims:
            return
        cluster, claims = self._cluster, self._cluster.tables[_CLAIM]
        for key in new.claims:
            if not old and key not in claims and new.created >= cluster.clock.now:
                cluster.put("StorageClass", _ASSUMED_CLASS, StorageClass("simulated", waits_for_pod=True))
                cluster.put(_CLAIM, key, Claim(storage_class=_ASSUMED_CLASS))
            if key in new.generated_claims and key in claims:
                cluster.put(_CLAIM, key, replace(claims[key], controller_uid=new.uid))
            if old and new.node and key in claims and not claims[key].bound:
                # Afterwards, since the scheduler is still in the middle of its round.
                cluster.clock.after(0, partial(self._provision, key, new.node))

    def _provision(self, key: str, node_name: str) -> None:
        cluster = self._cluster
        claim, node = cluster.tables[_CLAIM][key], cluster.nodes.get(node_name)
        if claim.bound or not node:
            return
        storage_class = cluster.tables["StorageClass"].get(claim.storage_class, StorageClass())
        is_local = not storage_class.provisioner or f"{node.name}/{claim.storage_class}" in cluster.tables[_CAPACITY]
        label = HOSTNAME if is_local else ZONE
        terms = (equal_to({label: node.labels[label]}),) if label in node.labels else EVERYWHERE
        attachment = (storage_class.driver, key) if storage_class.driver else None
        cluster.put(_VOLUME, key, Volume(terms, attachment=attachment, claim=key))
        cluster.put(_CLAIM, key, replace(claim, volume=key, bound=True, selected_node=""))
