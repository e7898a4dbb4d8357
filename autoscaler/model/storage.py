"""What the scheduler knows of volumes."""

from collections.abc import Mapping

from autoscaler.model.selectors import EVERYWHERE, NodeTerms, Selector
from autoscaler.model.value import Value

VolumeId = tuple[str, str]
"""A CSI driver's name, and the volume's unique name within that driver."""


class Claim(Value, frozen=True):
    volume: str = ""
    bound: bool = False
    storage_class: str = ""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    selector: Selector | None = ()
    selected_node: str = ""
    unusable: bool = False
    """The claim is lost or being deleted."""
    attributes_class: str = ""
    uid: str = ""
    controller_uid: str = ""


class Volume(Value, frozen=True):
    node_terms: NodeTerms = EVERYWHERE
    labels: Mapping[str, str] = {}
    attachment: VolumeId | None = None
    in_tree: bool = False
    """The volume is of an in-tree type, whether or not it has been migrated to a CSI driver."""
    storage_class: str = ""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    claim: str = ""
    """The namespace/name of the claim that the volume is bound to or reserved for."""
    claim_uid: str = ""
    available: bool = False
    deleting: bool = False
    attributes_class: str = ""


class StorageClass(Value, frozen=True):
    provisioner: str = ""
    """Empty when the class cannot make volumes."""
    driver: str = ""
    """The CSI driver that attaches the class's volumes."""
    waits_for_pod: bool = False
    node_terms: NodeTerms = EVERYWHERE


class StorageCapacity(Value, frozen=True):
    storage_class: str
    nodes: Selector | None
    largest_volume: int


class Driver(Value, frozen=True):
    tracks_capacity: bool = False
    must_be_present: bool = False
    """The scheduler keeps pods with this driver's volumes off nodes that lack the driver."""


class Attachment(Value, frozen=True):
    node: str
    driver: str
    volume: str


class Storage(Value, frozen=True):
    """Each mapping is keyed by the object's name, or by namespace/name."""

    claims: Mapping[str, Claim] = {}
    volumes: Mapping[str, Volume] = {}
    classes: Mapping[str, StorageClass] = {}
    capacities: Mapping[str, StorageCapacity] = {}
    attachments: Mapping[str, Attachment] = {}
    drivers: Mapping[str, Driver] = {}
    attach_limits: Mapping[str, Mapping[str, int]] = {}
    """By node, then by each CSI driver on the node."""
