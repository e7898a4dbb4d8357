"""The part of the cluster's state that only the batch features read, where it is more than a table by kind."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from autoscaler.cluster.kueue import is_pressing
from autoscaler.model.batch import Batch, Buffer, Mould
from autoscaler.model.pods import Pod

_QUEUES = ("ClusterQueue", "Cohort")


class BatchState:
    def __init__(self, tables: Mapping[str, Mapping[str, Any]]) -> None:
        self._tables = tables
        self._moulds: dict[tuple[str, str], Mould] = {}
        self._consumers: dict[str, Counter[tuple[tuple[str, int], ...]]] = {}
        self._moulds_changed = self._consumers_changed = False

    def put_mould(self, kind: str, key: str, mould: Mould | None) -> bool:
        """Returns whether a request or a buffer may have waited for it."""
        if self._moulds.get((kind, key)) == mould:
            return False
        if mould:
            self._moulds[kind, key] = mould
        else:
            del self._moulds[kind, key]
        self._moulds_changed = True
        buffers: Mapping[str, Buffer] = self._tables["CapacityBuffer"]
        return kind == "PodTemplate" or any(buffer.source == (kind, key) for buffer in buffers.values())

    def count(self, pod: Pod, step: int) -> None:
        # Kueue reuses a request's name when it admits a Job again, and the earlier pods may still be terminating.
        if pod.traits.provisioning_request and pod.node and not pod.ends_at:
            key = f"{pod.namespace}/{pod.traits.provisioning_request}"
            # Counters are replaced and never changed, so snapshots can share them.
            counts = self._consumers.pop(key, Counter()).copy()
            counts[pod.shape.requests] += step
            if counts := +counts:
                self._consumers[key] = counts
            self._consumers_changed = True

    def is_urgent(self, kind: str, old: Any, new: Any) -> bool | None:
        """None if the batch features have no opinion."""
        if kind in _QUEUES:
            return is_pressing(old, new)
        if kind == "ResourceQuota":
            return False
        if kind == "DaemonSet" and any(self._tables[reader] for reader in (*_QUEUES, "CapacityBuffer")):
            return True
        return True if kind in ("ResourceFlavor", "ProvisioningRequest", "CapacityBuffer") else None

    def snapshot(self, last: Batch, copy: Callable[[str], dict[str, Any]]) -> Batch:
        moulds = dict(self._moulds) if self._moulds_changed else last.moulds
        consumers = dict(self._consumers) if self._consumers_changed else last.consumers
        self._moulds_changed = self._consumers_changed = False
        return Batch(
            cluster_queues=copy("ClusterQueue"),
            cohorts=copy("Cohort"),
            flavors=copy("ResourceFlavor"),
            requests=copy("ProvisioningRequest"),
            buffers=copy("CapacityBuffer"),
            moulds=moulds,
            resource_quotas=copy("ResourceQuota"),
            consumers=consumers,
        )
