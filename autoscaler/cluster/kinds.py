"""The table of the kinds that planning reads, and how each is read. Watches and manifest files both use it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from autoscaler.cluster import capacity, devices, kueue, objects, pods, storage, wire
from autoscaler.model.groups import PAUSE_ANNOTATION, Pause
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.model.value import Value
from autoscaler.settings import Settings


@dataclass(frozen=True, eq=False)
class Source:
    kind: str
    plural: str
    group: str
    wire: type[Any]
    read: Callable[[Any], Any]
    """Converts an object to the model, or returns None if the object does not matter."""
    field_selector: str = ""
    own_namespace: bool = False
    optional: bool = False
    """The service runs without this kind, which some of the Cluster Autoscaler's roles do not grant."""
    version: str = "v1"
    """Empty to discover it."""
    quiet: bool = False
    """Lacking the permission for it is no problem to report. The pods that need it say so in their explanations."""


class Configuration(Value, frozen=True):
    """What we read of a ConfigMap in our namespace."""

    priorities: str = ""
    pause: Pause = Pause.NONE


def _read_config_map(settings: Settings, config_map: wire.ConfigMap) -> Configuration | None:
    meta = config_map.metadata
    if meta.namespace != settings.namespace or meta.name not in (PRIORITY_CONFIG_MAP, settings.status_config_map_name):
        return None
    pause = Pause.parse((meta.annotations or {}).get(PAUSE_ANNOTATION, ""))
    if meta.name == PRIORITY_CONFIG_MAP:
        return Configuration(priorities=(config_map.data or {}).get("priorities", ""))
    return Configuration(pause=pause) if pause else None


def _controllers(settings: Settings, kind: str, group: str) -> Source:
    if settings.capacity_buffer_controller_enabled:
        return Source(kind, f"{kind.lower()}s", group, capacity.WorkloadObject, partial(capacity.read_workload, kind))
    return Source(kind, f"{kind.lower()}s", group, wire.Controller, partial(objects.read_controller, kind))


def _batch_sources(settings: Settings) -> Iterator[Source]:
    def optional(kind: str, group: str, wire: type[Any], read: Callable[[Any], Any], version: str = "") -> Source:
        return Source(kind, f"{kind.lower()}s", group, wire, read, optional=True, version=version)

    buffers = settings.capacity_buffer_controller_enabled or settings.capacity_buffer_pod_injection_enabled
    if settings.kueue_quota:
        yield optional("ClusterQueue", kueue.GROUP, kueue.QueueObject, kueue.read_queue)
        yield optional("Cohort", kueue.GROUP, kueue.QueueObject, kueue.read_queue)
        yield optional("ResourceFlavor", kueue.GROUP, kueue.FlavorObject, kueue.read_flavor)
    if settings.enable_provisioning_requests:
        yield optional("ProvisioningRequest", capacity.GROUP, capacity.RequestObject, capacity.read_request)
    if buffers:
        yield optional("CapacityBuffer", capacity.GROUP, capacity.BufferObject, capacity.read_buffer)
    if buffers or settings.enable_provisioning_requests:
        yield optional("PodTemplate", "", capacity.TemplateObject, capacity.read_template, "v1")
    if settings.capacity_buffer_controller_enabled:
        yield optional(
            "Deployment", "apps", capacity.WorkloadObject, partial(capacity.read_pod_source, "Deployment"), "v1"
        )
        yield optional("ResourceQuota", "", capacity.QuotaObject, capacity.read_resource_quota, "v1")


def _device_sources() -> Iterator[Source]:
    source = partial(Source, optional=True, quiet=True)
    yield source("DeviceClass", "deviceclasses", devices.GROUP, devices.DeviceClass, devices.read_class)
    yield source("ResourceSlice", "resourceslices", devices.GROUP, devices.Slice, devices.read_slice)
    yield source("ResourceClaim", "resourceclaims", devices.GROUP, devices.Claim, devices.read_claim)
    yield source(
        "ResourceClaimTemplate", "resourceclaimtemplates", devices.GROUP, devices.ClaimTemplate, devices.read_template
    )


def sources(settings: Settings) -> tuple[Source, ...]:
    csi = "storage.k8s.io"
    return (
        Source("Pod", "pods", "", wire.Pod, pods.read_pod, "status.phase!=Succeeded,status.phase!=Failed"),
        Source("Node", "nodes", "", wire.Node, objects.read_node),
        Source("Namespace", "namespaces", "", wire.Object, lambda namespace: namespace.metadata.labels or {}),
        Source("ConfigMap", "configmaps", "", wire.ConfigMap, partial(_read_config_map, settings), own_namespace=True),
        Source("DaemonSet", "daemonsets", "apps", wire.DaemonSet, pods.read_daemon_set),
        _controllers(settings, "ReplicaSet", "apps"),
        _controllers(settings, "StatefulSet", "apps"),
        _controllers(settings, "ReplicationController", ""),
        _controllers(settings, "Job", "batch"),
        Source("PodDisruptionBudget", "poddisruptionbudgets", "policy", wire.Budget, objects.read_budget),
        Source("PersistentVolumeClaim", "persistentvolumeclaims", "", storage.Claim, storage.read_claim),
        Source("PersistentVolume", "persistentvolumes", "", storage.Volume, storage.read_volume),
        Source("StorageClass", "storageclasses", csi, storage.StorageClass, storage.read_class),
        Source("CSINode", "csinodes", csi, storage.CsiNode, storage.read_csi_node),
        Source("CSIDriver", "csidrivers", csi, storage.Driver, storage.read_driver),
        Source("CSIStorageCapacity", "csistoragecapacities", csi, storage.Capacity, storage.read_capacity),
        Source(
            "VolumeAttachment", "volumeattachments", csi, storage.Attachment, storage.read_attachment, optional=True
        ),
        *_device_sources(),
        *_batch_sources(settings),
    )
