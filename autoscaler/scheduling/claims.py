"""What a pod's PersistentVolumeClaims need from a node. Pods with separate but similar claims get equal values."""

from collections.abc import Callable, Iterator, Set
from functools import cached_property

from msgspec.structs import replace

from autoscaler.model.nodes import BETA_LABELS, REGION, ZONE
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import EVERYWHERE, NODE_NAME, NodeTerms, Requirement, matches
from autoscaler.model.storage import Claim, Storage, Volume, VolumeId
from autoscaler.model.value import Value

_ZONE_KEYS = {key: stable for stable in (ZONE, REGION) for key in (stable, BETA_LABELS[stable])}
_WITHOUT_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_KEYS)


class UnboundClaim(Value, frozen=True, cache_hash=True):
    """A claim that is bound when its pod is scheduled: to one of `volumes`, or else to a new one."""

    storage_class: str
    volumes: tuple[str, ...]
    """The existing PersistentVolumes that match the claim, smallest first."""
    provisioned_on: tuple[NodeTerms, ...]
    """A node must match every one of these node selectors."""


class AttachNeeds(Value, frozen=True):
    """The volumes of one CSI driver that a pod attaches. `own` counts those that no other pod uses."""

    driver: str
    own: int
    shared: tuple[str, ...]
    """Volumes that other pods use too, and that may be on a node already."""


class VolumeNeeds(Value, frozen=True):
    unusable: Reason | None = None
    node_terms: tuple[NodeTerms, ...] = ()
    """A node must match every one of these node selectors."""
    unbound: tuple[UnboundClaim, ...] = ()
    attach: tuple[AttachNeeds, ...] = ()
    exclusive: tuple[str, ...] = ()
    """Claims that only one pod may use, and that others want too."""


class ClaimResolver:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._unbound: dict[tuple[Claim, tuple[str, ...]], UnboundClaim] = {}
        self._by_affinity: dict[UnboundClaim, dict[NodeTerms, list[int]]] = {}

    def needs(
        self, pod: Pod, shares_claim: Callable[[str], bool], shares_volume: Callable[[VolumeId], bool]
    ) -> VolumeNeeds:
        terms: list[NodeTerms] = []
        unbound: list[tuple[int, UnboundClaim]] = []
        attached: dict[str, dict[str, bool]] = {}
        for key in pod.claims:
            if problem := self._why_unusable(key, pod):
                return VolumeNeeds(Reason(ReasonCode.CLAIM_UNUSABLE, f"{key} {problem}"))
            claim = self._storage.claims[key]
            if claim.bound:
                volume = self._storage.volumes[claim.volume]
                # The scheduler does not look at the zone labels of an ephemeral volume.
                terms += (volume.node_terms, *(() if key in pod.generated_claims else _zone_terms(volume)))
            else:
                unbound.append((claim.size, self._options(key, claim)))
        for driver, handle in self.attachments(pod):
            attached.setdefault(driver, {})[handle] = shares_volume((driver, handle))
        return VolumeNeeds(
            node_terms=tuple(dict.fromkeys(one for one in terms if one != EVERYWHERE)),
            unbound=tuple(one for _, one in sorted(unbound, key=lambda sized: sized[0])),
            attach=tuple(
                AttachNeeds(driver, sum(not shared for shared in volumes.values()), tuple(filter(volumes.get, volumes)))
                for driver, volumes in attached.items()
            ),
            exclusive=tuple(
                key
                for key in pod.claims
                if "ReadWriteOncePod" in self._storage.claims[key].access_modes and shares_claim(key)
            ),
        )

    def attachments(self, pod: Pod) -> dict[VolumeId, None]:
        """The volumes that the pod attaches, as an ordered set."""
        found = (*map(self._attachment, pod.claims), *(disk.attachment for disk in pod.shape.disks))
        return dict.fromkeys(filter(None, found))

    def by_affinity(self, claim: UnboundClaim) -> dict[NodeTerms, list[int]]:
        """The positions in `claim.volumes`, in order, by the volumes' node affinity."""
        if claim not in self._by_affinity:
            positions = self._by_affinity[claim] = {}
            for position, name in enumerate(claim.volumes):
                positions.setdefault(self._storage.volumes[name].node_terms, []).append(position)
        return self._by_affinity[claim]

    def lingering(self, node: str, driver: str) -> Set[str]:
        """Volumes with a VolumeAttachment. They count against the node's attach limit even if no pod uses them."""
        return self._attachments.get((node, driver), frozenset())

    def _attachment(self, key: str) -> VolumeId | None:
        if (claim := self._storage.claims.get(key)) is None:
            return None
        if volume := self._storage.volumes.get(claim.volume):
            return volume.attachment
        storage_class = self._storage.classes.get(claim.storage_class)
        return (storage_class.driver, f"claim {key}") if storage_class and storage_class.driver else None

    def _why_unusable(self, key: str, pod: Pod) -> str:
        claim = self._storage.claims.get(key)
        if claim is None:
            return "was not found"
        if claim.unusable:
            return "is lost or being deleted"
        if key in pod.generated_claims and claim.controller_uid != pod.uid:
            return "was not made for this pod"
        if claim.bound:
            return "" if claim.volume in self._storage.volumes else "is bound to a volume that was not found"
        storage_class = self._storage.classes.get(claim.storage_class)
        return "" if storage_class and storage_class.waits_for_pod and not claim.volume else "is not bound yet"

    def _options(self, key: str, claim: Claim) -> UnboundClaim:
        # A retained volume still names the claim that it once had, and a new claim may have the same name.
        reserved = tuple(
            name
            for name, volume in self._reserved.get(key, ())
            if volume.claim_uid in ("", claim.uid) and _holds(volume, claim)
        )
        claim = replace(claim, uid="", controller_uid="")
        if (claim, reserved) not in self._unbound:
            volumes = () if claim.selected_node else reserved[:1] or tuple(self._matching(claim))
            self._unbound[claim, reserved] = UnboundClaim(
                claim.storage_class, volumes, tuple(self._provisioned_on(claim))
            )
        return self._unbound[claim, reserved]

    def _matching(self, claim: Claim) -> Iterator[str]:
        for name, volume in self._free:
            if (
                _holds(volume, claim)
                and volume.access_modes >= claim.access_modes
                and matches(claim.selector, volume.labels)
            ):
                yield name

    def _provisioned_on(self, claim: Claim) -> Iterator[NodeTerms]:
        storage_class = self._storage.classes[claim.storage_class]
        yield storage_class.node_terms if storage_class.provisioner else ()
        if claim.selected_node:
            yield ((Requirement(NODE_NAME, "In", (claim.selected_node,)),),)
        if (driver := self._storage.drivers.get(storage_class.provisioner)) and driver.tracks_capacity:
            published = tuple(
                capacity.nodes
                for capacity in self._storage.capacities.values()
                if capacity.storage_class == claim.storage_class
                and capacity.nodes is not None
                and capacity.largest_volume >= claim.size
            )
            expected = Requirement(expected_capacity_label(claim.storage_class), "Exists")
            yield (*published, (expected,))

    @cached_property
    def _free(self) -> list[tuple[str, Volume]]:
        free = (item for item in self._storage.volumes.items() if item[1].available and not item[1].claim)
        return sorted(free, key=lambda item: (item[1].size, item[0]))

    @cached_property
    def _reserved(self) -> dict[str, list[tuple[str, Volume]]]:
        reserved: dict[str, list[tuple[str, Volume]]] = {}
        for name, volume in self._storage.volumes.items():
            reserved.setdefault(volume.claim, []).append((name, volume))
        return reserved

    @cached_property
    def _attachments(self) -> dict[tuple[str, str], set[str]]:
        found: dict[tuple[str, str], set[str]] = {}
        for attachment in self._storage.attachments.values():
            if (volume := self._storage.volumes.get(attachment.volume)) and volume.attachment and not volume.in_tree:
                found.setdefault((attachment.node, attachment.driver), set()).add(volume.attachment[1])
        return found


def expected_capacity_label(storage_class: str) -> str:
    """The label of a simulated new node for which a CSI driver is expected to publish enough free space.

    The spaces keep it apart from every real label.
    """
    return f"expected capacity of {storage_class}"


def _holds(volume: Volume, claim: Claim) -> bool:
    return (
        volume.storage_class == claim.storage_class
        and volume.size >= claim.size
        and volume.volume_mode == claim.volume_mode
        and volume.attributes_class == claim.attributes_class
        and not volume.deleting
    )


def _zone_terms(volume: Volume) -> Iterator[NodeTerms]:
    """Where a volume can be used, by each of its zone and region labels."""
    for key, stable in _ZONE_KEYS.items():
        # The scheduler skips a label in which any zone is blank.
        if all(zones := tuple(volume.labels.get(key, "").split("__"))):
            by_stable_key = (Requirement(key, "DoesNotExist"), Requirement(stable, "In", zones))
            yield ((Requirement(key, "In", zones),), by_stable_key, _WITHOUT_ZONE)
