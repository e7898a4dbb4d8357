"""The storage kinds: the fields that are decoded of each, and their conversion to the model."""

from autoscaler.cluster import wire
from autoscaler.cluster.migration import driver_of, migrated, modern_terms
from autoscaler.cluster.selectors import label_selector, requirements, volume_terms
from autoscaler.cluster.wire import Wire
from autoscaler.model import storage
from autoscaler.model.selectors import EVERYWHERE
from autoscaler.model.units import parse_quantity

_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Phase(Wire, frozen=True):
    phase: str = ""


class _ClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    resources: wire.Requests = wire.Requests()
    selector: wire.LabelSelector | None = None
    volume_attributes_class_name: str = ""


class Claim(wire.Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()


def read_claim(claim: Claim) -> storage.Claim:
    spec, annotations = claim.spec, claim.metadata.annotations or {}
    return storage.Claim(
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and "pv.kubernetes.io/bind-completed" in annotations,
        storage_class=annotations.get(_OLD_CLASS, spec.storage_class_name or ""),
        size=_size(spec.resources.requests),
        access_modes=spec.access_modes,
        volume_mode=spec.volume_mode,
        selector=label_selector(spec.selector) or (),
        selected_node=annotations.get("volume.kubernetes.io/selected-node", ""),
        unusable=claim.status.phase == "Lost" or claim.metadata.deletion_timestamp is not None,
        attributes_class=spec.volume_attributes_class_name,
        uid=claim.metadata.uid,
        controller_uid=next((one.uid for one in claim.metadata.owner_references or () if one.controller), ""),
    )


class _Csi(Wire, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(Wire, frozen=True):
    required: wire.NodeSelector | None = None


class _ClaimReference(wire.Named, frozen=True):
    uid: str = ""


class _VolumeSpec(wire.CloudDisks, frozen=True):
    capacity: wire.Quantities | None = None
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    storage_class_name: str = ""
    claim_ref: _ClaimReference | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None
    volume_attributes_class_name: str = ""


class Volume(wire.Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()


def read_volume(volume: Volume) -> storage.Volume:
    meta, spec = volume.metadata, volume.spec
    terms = volume_terms(spec.node_affinity.required)
    return storage.Volume(
        # The scheduler applies CSI migration to a volume only once it is bound.
        node_terms=modern_terms(spec, terms) if spec.claim_ref else terms,
        labels=meta.labels or {},
        attachment=(spec.csi.driver, spec.csi.volume_handle) if spec.csi else migrated(spec),
        in_tree=spec.csi is None,
        storage_class=(meta.annotations or {}).get(_OLD_CLASS, spec.storage_class_name),
        size=_size(spec.capacity),
        access_modes=spec.access_modes,
        volume_mode=spec.volume_mode,
        claim=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        claim_uid=spec.claim_ref.uid if spec.claim_ref else "",
        available=volume.status.phase == "Available",
        deleting=meta.deletion_timestamp is not None,
        attributes_class=spec.volume_attributes_class_name,
    )


class _Topology(Wire, frozen=True):
    match_label_expressions: tuple[wire.Expression, ...] | None = None


class StorageClass(wire.Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] | None = None


def read_class(storage_class: StorageClass) -> storage.StorageClass:
    topologies = [requirements(one.match_label_expressions) for one in storage_class.allowed_topologies or ()]
    provisioner = "" if storage_class.provisioner == "kubernetes.io/no-provisioner" else storage_class.provisioner
    return storage.StorageClass(
        provisioner,
        driver_of(provisioner),
        storage_class.volume_binding_mode == "WaitForFirstConsumer",
        tuple(filter(None, topologies)) if topologies else EVERYWHERE,
    )


class Capacity(wire.Object, frozen=True):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None


def read_capacity(capacity: Capacity) -> storage.StorageCapacity:
    largest = parse_quantity("storage", capacity.maximum_volume_size or capacity.capacity or 0)
    return storage.StorageCapacity(capacity.storage_class_name, label_selector(capacity.node_topology), largest)


class _DriverSpec(Wire, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class Driver(wire.Object, frozen=True):
    spec: _DriverSpec = _DriverSpec()


def read_driver(driver: Driver) -> storage.Driver:
    return storage.Driver(driver.spec.storage_capacity, driver.spec.prevent_pod_scheduling_if_missing)


class _Count(Wire, frozen=True):
    count: int = 2**31 - 1


class _NodeDriver(Wire, frozen=True):
    name: str
    allocatable: _Count = _Count()


class _CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(wire.Object, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()


def read_csi_node(node: CsiNode) -> dict[str, int]:
    return {one.name: one.allocatable.count for one in node.spec.drivers or ()}


class _AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class Attachment(wire.Object, frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()


def read_attachment(attachment: Attachment) -> storage.Attachment:
    spec = attachment.spec
    return storage.Attachment(spec.node_name, spec.attacher, spec.source.persistent_volume_name)


def _size(quantities: wire.Quantities | None) -> int:
    return parse_quantity("storage", (quantities or {}).get("storage", 0))
