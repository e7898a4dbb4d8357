"""What a pod's PersistentVolumeClaims ask of a node, in a form that pods with claims of their own can share."""

from collections.abc import Callable, Iterator, Set
from functools import cached_property

from autoscaler.model.nodes import BETA_LABELS, REGION, ZONE
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.selectors import EVERYWHERE, NODE_NAME, NodeTerms, Requirement, matches
from autoscaler.model.storage import Claim, Storage, Volume
from autoscaler.model.value import Value

_ZONE_KEYS = {key: stable for stable in (ZONE, REGION) for key in (stable, BETA_LABELS[stable])}
_WITHOUT_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_KEYS)


class Unbound(Value, frozen=True):
    """A claim that is bound when its pod is scheduled: to one of `volumes`, or else to a new one."""

    storage_class: str
    volumes: tuple[str, ...]
    """Smallest first."""
    provisioned_on: tuple[NodeTerms, ...]
    """A node must match each."""


class Attach(Value, frozen=True):
    driver: str
    own: int
    shared: tuple[str, ...]
    """Volumes that other pods use too, and that may be on a node already."""


class VolumeNeeds(Value, frozen=True):
    unusable: Reason | None = None
    node_terms: tuple[NodeTerms, ...] = ()
    """A node must match each."""
    unbound: tuple[Unbound, ...] = ()
    attach: tuple[Attach, ...] = ()
    exclusive: tuple[str, ...] = ()
    """Claims that only one pod may use, and that others want too."""


class Claims:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._unbound: dict[tuple[Claim, tuple[str, ...]], Unbound] = {}

    def needs(self, keys: tuple[str, ...], is_shared: Callable[[str], bool]) -> VolumeNeeds:
        terms: list[NodeTerms] = []
        unbound: list[tuple[int, Unbound]] = []
        attached: dict[str, dict[str, bool]] = {}
        for key in keys:
            if trouble := self._trouble(key):
                return VolumeNeeds(Reason(Why.CLAIM_UNUSABLE, f"{key} {trouble}"))
            claim = self._storage.claims[key]
            if claim.bound:
                terms.extend(_reach(self._storage.volumes[claim.volume]))
            else:
                unbound.append((claim.size, self._options(key, claim)))
            if attachment := self.attachment(key):
                attached.setdefault(attachment[0], {})[attachment[1]] = is_shared(key)
        return VolumeNeeds(
            node_terms=tuple(dict.fromkeys(one for one in terms if one != EVERYWHERE)),
            unbound=tuple(one for _, one in sorted(unbound, key=lambda sized: sized[0])),
            attach=tuple(
                Attach(driver, sum(not shared for shared in volumes.values()), tuple(filter(volumes.get, volumes)))
                for driver, volumes in attached.items()
            ),
            exclusive=tuple(
                key for key in keys if "ReadWriteOncePod" in self._storage.claims[key].access_modes and is_shared(key)
            ),
        )

    def attachment(self, key: str) -> tuple[str, str] | None:
        """The CSI driver of a claim, and what tells its volume from that driver's others."""
        if (claim := self._storage.claims.get(key)) is None:
            return None
        if volume := self._storage.volumes.get(claim.volume):
            return (volume.driver, volume.handle) if volume.driver else None
        storage_class = self._storage.classes.get(claim.storage_class)
        return (storage_class.provisioner, f"claim {key}") if storage_class and storage_class.provisioner else None

    def lingering(self, node: str, driver: str) -> Set[str]:
        """Volumes with a VolumeAttachment. They take a place on the node even when no pod there uses them."""
        return self._attachments.get((node, driver), frozenset())

    def _trouble(self, key: str) -> str:
        claim = self._storage.claims.get(key)
        if claim is None:
            return "was not found"
        if claim.unusable:
            return "is lost or being deleted"
        if claim.bound:
            return "" if claim.volume in self._storage.volumes else "is bound to a volume that was not found"
        storage_class = self._storage.classes.get(claim.storage_class)
        return "" if storage_class and storage_class.waits_for_pod and not claim.volume else "is not bound yet"

    def _options(self, key: str, claim: Claim) -> Unbound:
        reserved = tuple(name for name in self._reserved.get(key, ()) if _holds(self._storage.volumes[name], claim))
        if (claim, reserved) not in self._unbound:
            volumes = () if claim.selected_node else reserved[:1] or tuple(self._matching(claim))
            self._unbound[claim, reserved] = Unbound(claim.storage_class, volumes, tuple(self._provisioned_on(claim)))
        return self._unbound[claim, reserved]

    def _matching(self, claim: Claim) -> Iterator[str]:
        for name, volume in self._free:
            if _holds(volume, claim) and matches(claim.selector, volume.labels):
                yield name

    def _provisioned_on(self, claim: Claim) -> Iterator[NodeTerms]:
        storage_class = self._storage.classes[claim.storage_class]
        yield storage_class.node_terms if storage_class.provisioner else ()
        if claim.selected_node:
            yield ((Requirement(NODE_NAME, "In", (claim.selected_node,)),),)
        if self._storage.tracks_capacity.get(storage_class.provisioner):
            yield tuple(
                capacity.nodes
                for capacity in self._storage.capacities.values()
                if capacity.storage_class == claim.storage_class
                and capacity.nodes is not None
                and capacity.largest_volume >= claim.size
            )

    @cached_property
    def _free(self) -> list[tuple[str, Volume]]:
        free = (item for item in self._storage.volumes.items() if item[1].available and not item[1].claim)
        return sorted(free, key=lambda item: (item[1].size, item[0]))

    @cached_property
    def _reserved(self) -> dict[str, list[str]]:
        reserved: dict[str, list[str]] = {}
        for name, volume in self._storage.volumes.items():
            reserved.setdefault(volume.claim, []).append(name)
        return reserved

    @cached_property
    def _attachments(self) -> dict[tuple[str, str], set[str]]:
        found: dict[tuple[str, str], set[str]] = {}
        for attachment in self._storage.attachments.values():
            if (volume := self._storage.volumes.get(attachment.volume)) and volume.driver:
                found.setdefault((attachment.node, attachment.driver), set()).add(volume.handle)
        return found


def _holds(volume: Volume, claim: Claim) -> bool:
    return (
        volume.storage_class == claim.storage_class
        and volume.size >= claim.size
        and volume.volume_mode == claim.volume_mode
        and volume.access_modes >= claim.access_modes
    )


def _reach(volume: Volume) -> Iterator[NodeTerms]:
    """Where a volume can be used: by its node affinity, and by each of its zone labels."""
    yield volume.node_terms
    for key, stable in _ZONE_KEYS.items():
        if key in volume.labels:
            zones = tuple(zone.strip() for zone in volume.labels[key].split("__"))
            by_stable_key = (Requirement(key, "DoesNotExist"), Requirement(stable, "In", zones))
            yield ((Requirement(key, "In", zones),), by_stable_key, _WITHOUT_ZONE)
