"""Sorts the files' objects by purpose. Cluster objects are decoded by the same code as in the service."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from api.whatif import manifests, saved, validation
from api.whatif.documents import STUB, Document
from autoscaler.cluster import wire
from autoscaler.cluster.kinds import sources
from autoscaler.cluster.pods import controller_of
from autoscaler.cluster.unreadable import stand_in
from autoscaler.files import BadFile, errors_at
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.settings import Settings

T = TypeVar("T")

WITHOUT_NAMESPACE = frozenset(
    {
        *("Node", "Namespace", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment"),
        *("ClusterQueue", "ResourceFlavor", "Cohort", "DeviceClass", "ResourceSlice"),
    }
)


class DesiredWorkload(NamedTuple):
    """A workload manifest for which pods have to be created, replaced or removed."""

    kind: str
    manifest: manifests.Workload
    place: str


def key_of(meta: wire.Meta | saved.UnreadableObject) -> str:
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Inputs:
    """The files' objects. A snapshot is read first; of two with one name, the later wins. Raises `BadFile`."""

    def __init__(self, files: Sequence[Sequence[Document]], settings: Settings, machine_group: str) -> None:
        self.wires: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """By kind, then by key: the objects as they were decoded, and as the model holds them."""
        self.workloads: dict[tuple[str, str], DesiredWorkload] = {}
        self.pod_autoscalers: dict[tuple[str, str], tuple[manifests.PodAutoscaler, str]] = {}
        """By the kind and key of the workload that each scales."""
        self.new_pods: dict[str, tuple[manifests.Pod, str]] = {}
        self.budgets: dict[str, manifests.Budget] = {}
        """By key: the disruption budgets with their limits, which the service never reads but a simulation needs."""
        self.priority_classes: dict[str, manifests.PriorityClass] = {}
        self.cluster_api_objects: list[Document] = []
        self.stubs: list[Document] = []
        self.notes: list[str] = []
        self._machine_group = machine_group
        self._skipped: Counter[str] = Counter()

        read = sorted(files, key=lambda found: not any(one.kind == saved.KIND for one in found[:1]))
        self.saved = _the_snapshot([one for found in read for one in found if one.kind == saved.KIND])
        if self.saved:
            names = {"namespace": self.saved.namespace, "status_config_map_name": self.saved.status_config_map_name}
            settings = dataclasses.replace(settings, **names)  # type: ignore[arg-type]
            for one in self.saved.unreadable:
                self.tables[one.kind][key_of(one)] = stand_in(one.kind, one.namespace, one.name, one.node)
                self.notes.append(f"{one.kind} {key_of(one)} could not be read when the snapshot was taken.")
        self.settings = settings
        self._sources = {source.kind: source for source in sources(settings)}
        numbers = itertools.count(1)
        for found in read:
            describes_cluster = any(one.kind in ("Pod", saved.KIND) for one in found)
            for document in found:
                document.number = next(numbers)
                self._sort(document, describes_cluster)
        if self._skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(self._skipped.items()))
            self.notes.append(f"Skipped, since planning does not read them: {kinds}.")

    def _sort(self, document: Document, describes_cluster: bool) -> None:
        kind, source = document.kind, self._sources.get(document.kind)

        def is_of(group: str | None) -> bool:
            return group is not None and (not document.api_version or document.group == group)

        if is_of(manifests.WORKLOADS.get(kind)) and self._take_workload(document, describes_cluster):
            return
        if source and is_of(source.group):
            if kind != "ConfigMap" or document.name in (PRIORITY_CONFIG_MAP, self.settings.status_config_map_name):
                self._store(document)
        elif kind == manifests.POD_AUTOSCALER and is_of("autoscaling"):
            self._take_pod_autoscaler(document)
        elif kind == STUB:
            self.stubs.append(document)
        elif f".{document.group}".endswith(f".{self._machine_group}"):
            self.cluster_api_objects.append(document)
        elif kind == "PriorityClass":
            found = self._read_checked(document, manifests.PriorityClass)
            self.priority_classes[found.metadata.name] = found
        elif kind != saved.KIND and not is_of(manifests.WORKLOADS.get(kind)):
            self._refuse_near_miss(document)
            self._skipped[f"{kind}.{document.group}" if source or kind in manifests.WORKLOADS else kind] += 1

    def _refuse_near_miss(self, document: Document) -> None:
        """Raises for a kind that looks misspelt. Skipping a mistyped Deployment would give a plausible, wrong plan."""
        if "." in document.group:
            return
        groups = {"List": "", manifests.POD_AUTOSCALER: "autoscaling", **manifests.WORKLOADS}
        groups |= {kind: one.group for kind, one in self._sources.items()}
        spellings = {kind.lower(): kind for kind, group in groups.items() if "." not in group}
        for close in get_close_matches(document.kind.lower()[:100], spellings, n=1, cutoff=0.87):
            kind = spellings[close]
            version = f"{groups[kind]}/v1".lstrip("/")
            raise BadFile(document.place, f"Kubernetes has no such kind; did you mean {kind} of apiVersion {version}?")

    def _take_workload(self, document: Document, describes_cluster: bool) -> bool:
        """Records a manifest, unless it lists a live workload. Returns True if the document needs no more handling."""
        meta = document.read(wire.Object).metadata
        if meta.uid and (describes_cluster or (document.kind == "ReplicaSet" and controller_of(meta))):
            return False
        manifest = named(document, self._read_checked(document, manifests.Workload))
        self.workloads[document.kind, key_of(manifest.metadata)] = DesiredWorkload(
            document.kind, manifest, document.place
        )
        # A DaemonSet is later compared with the stored one. Other kinds are stored too, for CapacityBuffers to use.
        return document.kind == "DaemonSet"

    def _take_pod_autoscaler(self, document: Document) -> None:
        autoscaler = named(document, self._read_checked(document, manifests.PodAutoscaler))
        spec = autoscaler.spec
        if spec.min_replicas > spec.max_replicas:
            raise BadFile(document.place, f"spec.minReplicas: {spec.min_replicas} is over maxReplicas")
        target = spec.scale_target_ref.kind, f"{autoscaler.metadata.namespace}/{spec.scale_target_ref.name}"
        self.pod_autoscalers[target] = autoscaler, document.place

    def _read_checked(self, document: Document, kind: type[T]) -> T:
        self.notes += validation.check(document, kind)
        return document.read(kind)

    def _store(self, document: Document) -> None:
        kind, source = document.kind, self._sources[document.kind]
        obj = named(document, document.read(source.wire))
        key = key_of(obj.metadata)
        if kind == "PodDisruptionBudget":
            self.budgets[key] = document.read(manifests.Budget)
        if not obj.metadata.uid:
            if kind not in manifests.WORKLOADS:
                self.notes += validation.check(document, manifests.Pod if kind == "Pod" else source.wire)
            held = self.wires[kind].get(key)
            if held and held.metadata.uid and hasattr(held, "status"):
                return  # Applying a manifest would not reset the live object's status.
            if kind == "Pod":
                self.new_pods[key] = named(document, document.read(manifests.Pod)), document.place
                return
        self.wires[kind][key] = obj
        with errors_at(document.place):
            self.tables[kind][key] = source.read(obj)


def named(document: Document, obj: Any) -> Any:
    meta = obj.metadata
    if not meta.name:
        if not (prefix := document.read(manifests.Unnamed).metadata.generate_name):
            raise BadFile(document.place, "metadata.name: is missing")
        meta = replace(meta, name=f"{prefix}{document.number}")
    namespace = "" if document.kind in WITHOUT_NAMESPACE else meta.namespace or "default"
    if meta is obj.metadata and namespace == meta.namespace:
        return obj
    return replace(obj, metadata=replace(meta, namespace=namespace))


def _the_snapshot(heads: Sequence[Document]) -> saved.SnapshotHeader | None:
    if len(heads) > 1:
        raise BadFile(heads[1].place, f"is a second snapshot, after {heads[0].place}; give one")
    if heads and (version := heads[0].read(saved.Versioned).version) != saved.VERSION:
        raise BadFile(heads[0].place, f"is a snapshot of format {version}, and this release reads {saved.VERSION}")
    return heads[0].read(saved.SnapshotHeader) if heads else None
