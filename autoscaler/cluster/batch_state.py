"""The part of the cluster state that only Kueue quota, ProvisioningRequests and CapacityBuffers need."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from autoscaler.cluster.kueue import is_pressing
from autoscaler.model.batch import Batch, CapacityBuffer, PodSource
from autoscaler.model.pods import Pod

_QUEUES = ("ClusterQueue", "Cohort")


class BatchState:
    def __init__(self, tables: Mapping[str, Mapping[str, Any]]) -> None:
        self._tables = tables
        self._pod_sources: dict[tuple[str, str], PodSource] = {}
        self._consumers: dict[str, Counter[tuple[tuple[str, int], ...]]] = {}
        self._pod_sources_changed = self._consumers_changed = False

    def put_pod_source(self, kind: str, key: str, pod_source: PodSource | None) -> bool:
        """Store a pod source, or with None remove it. Returns whether a request or buffer may be waiting for it."""
        if self._pod_sources.get((kind, key)) == pod_source:
            return False
        if pod_source:
            self._pod_sources[kind, key] = pod_source
        else:
            del self._pod_sources[kind, key]
        self._pod_sources_changed = True
        buffers: Mapping[str, CapacityBuffer] = self._tables["CapacityBuffer"]
        return kind == "PodTemplate" or any(buffer.source == (kind, key) for buffer in buffers.values())

    def count(self, pod: Pod, step: int) -> None:
        # Kueue reuses a request's name when it admits a Job again, and the earlier pods may still be terminating.
        if pod.traits.provisioning_request and pod.node and not pod.ends_at:
            key = f"{pod.namespace}/{pod.traits.provisioning_request}"
            # Counters are replaced and never mutated, so snapshots can share them.
            counts = self._consumers.pop(key, Counter()).copy()
            counts[pod.shape.requests] += step
            if counts := +counts:
                self._consumers[key] = counts
            self._consumers_changed = True

    def is_urgent(self, kind: str, old: Any, new: Any) -> bool | None:
        """Whether a change calls for a loop at once. None if it does not concern the batch features."""
        if kind in _QUEUES:
            return is_pressing(old, new)
        if kind == "ResourceQuota":
            return False
        if kind == "DaemonSet" and any(self._tables[reader] for reader in (*_QUEUES, "CapacityBuffer")):
            return True
        return True if kind in ("ResourceFlavor", "ProvisioningRequest", "CapacityBuffer") else None

    def snapshot(self, last: Batch, copy: Callable[[str], dict[str, Any]]) -> Batch:
        pod_sources = dict(self._pod_sources) if self._pod_sources_changed else last.pod_sources
        consumers = dict(self._consumers) if self._consumers_changed else last.consumers
        self._pod_sources_changed = self._consumers_changed = False
        return Batch(
            cluster_queues=copy("ClusterQueue"),
            cohorts=copy("Cohort"),
            flavors=copy("ResourceFlavor"),
            requests=copy("ProvisioningRequest"),
            buffers=copy("CapacityBuffer"),
            pod_sources=pod_sources,
            resource_quotas=copy("ResourceQuota"),
            consumers=consumers,
        )
