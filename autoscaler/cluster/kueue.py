"""Converts Kueue's objects to the model. The fields that we read are the same in v1beta1 and v1beta2."""

from autoscaler.cluster import wire
from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Toleration
from autoscaler.model.quota import BASIS_ANNOTATION, SHARE_ANNOTATION, Flavor, FlavorQuotas, Queue, ResourceQuotaEntry
from autoscaler.model.selectors import equal_to
from autoscaler.model.units import parse_quantity

GROUP = "kueue.x-k8s.io"


class _Quota(wire.Wire, frozen=True):
    name: str
    nominal_quota: wire.Quantity
    lending_limit: wire.Quantity | None = None


class _FlavorQuotas(wire.Wire, frozen=True):
    name: str
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(wire.Wire, frozen=True):
    flavors: tuple[_FlavorQuotas, ...] = ()


class _QueueSpec(wire.Wire, frozen=True):
    resource_groups: tuple[_ResourceGroup, ...] | None = None


class _Usage(wire.Wire, frozen=True):
    name: str
    total: wire.Quantity = 0
    borrowed: wire.Quantity = 0


class _FlavorUsage(wire.Wire, frozen=True):
    name: str
    resources: tuple[_Usage, ...] = ()


class _QueueStatus(wire.Wire, frozen=True):
    flavors_reservation: tuple[_FlavorUsage, ...] | None = None


class QueueObject(wire.CustomObject, frozen=True):
    spec: _QueueSpec = _QueueSpec()
    status: _QueueStatus = _QueueStatus()


class _FlavorSpec(wire.Wire, frozen=True):
    node_labels: dict[str, str] | None = None
    node_taints: tuple[Taint, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None


class FlavorObject(wire.CustomObject, frozen=True):
    spec: _FlavorSpec = _FlavorSpec()


def read_queue(queue: QueueObject) -> Queue:
    meta = queue.metadata
    annotations = meta.annotations or {}
    share = annotations.get(SHARE_ANNOTATION)
    reserved = () if share is None else queue.status.flavors_reservation or ()
    held = {
        (flavor.name, one.name): parse_quantity(one.name, one.total) - parse_quantity(one.name, one.borrowed)
        for flavor in reserved
        for one in flavor.resources
    }

    def entry(flavor: str, quota: _Quota) -> ResourceQuotaEntry:
        name, limit = quota.name, quota.lending_limit
        lending_limit = None if limit is None else parse_quantity(name, limit)
        return ResourceQuotaEntry(
            name, parse_quantity(name, quota.nominal_quota), lending_limit, held.get((flavor, name), 0)
        )

    groups = tuple(
        tuple(FlavorQuotas(one.name, tuple(entry(one.name, quota) for quota in one.resources)) for one in flavors)
        for flavors in (group.flavors for group in queue.spec.resource_groups or ())
    )
    version = "" if share is None else meta.resource_version
    return Queue(queue.ref, groups, share, annotations.get(BASIS_ANNOTATION, ""), meta.generation, version)


def read_flavor(flavor: FlavorObject) -> Flavor:
    spec = flavor.spec
    declared = tuple(Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in spec.node_taints or ())
    return Flavor(equal_to(spec.node_labels or {}), declared + (spec.tolerations or ()))


def is_pressing(old: Queue | None, new: Queue | None) -> bool:
    """Whether a queue's change calls for a loop at once. A status update does only if a quota may now come down."""
    if not (old and new) or (old.generation, old.share, old.basis) != (new.generation, new.share, new.basis):
        return True
    return _fully_held(old) > _fully_held(new)


def _fully_held(queue: Queue) -> int:
    flavors = (flavor for group in queue.resource_groups for flavor in group)
    return sum(one.held >= one.nominal for flavor in flavors for one in flavor.quota_entries)
