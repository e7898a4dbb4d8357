"""Each queue's share of the pools: a figure for every flavor and resource, and how it was reached."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from msgspec.structs import replace

from autoscaler.model.quota import (
    BASIS_ANNOTATION,
    SHARE_ANNOTATION,
    Counted,
    Figure,
    Flavor,
    FlavorFigures,
    FlavorQuotas,
    NodePool,
    Queue,
    QueueFigures,
    ResourceQuotaEntry,
    Supply,
)
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.units import GPU_RESOURCES, LARGEST
from autoscaler.planning.kueue.flavors import FlavorMatcher
from autoscaler.scheduling.masks import Mask, from_flags, mask_of, members, to_flags, union

_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")
_WHOLE = Fraction(100)
_NOTHING = Supply((), 0, {})


def counts_live_nodes(queue: Queue) -> bool:
    return queue.basis.strip().lower() == "current"


@dataclass(frozen=True)
class _QueueShare:
    queue: Queue
    percent: Fraction
    mistake: Reason | None
    masks: Sequence[Sequence[Mask]]
    """By resource group and flavor: the pools that the queue counts."""

    @property
    def binding(self) -> bool:
        return self.queue.share is not None and not self.mistake

    def reservations(self) -> Iterator[tuple[str, str, Mask]]:
        for flavors, masks in zip(self.queue.resource_groups, self.masks, strict=True):
            for one, mask in zip(flavors, masks, strict=True):
                yield from ((one.flavor, quota_entry.resource, mask) for quota_entry in one.quota_entries if mask)


class Shares:
    """`unreadable_group` names a group whose capacity could not be read, and that any flavor might match."""

    def __init__(self, pools: Sequence[NodePool], flavors: Mapping[str, Flavor], unreadable_group: str) -> None:
        self._pools, self._flavors, self._unreadable_group = pools, flavors, unreadable_group
        self._matcher = FlavorMatcher(pools, flavors)
        self._members = mask_of(i for i, pool in enumerate(pools) if pool.group and pool.counted is Counted.LIVE)
        self._supply = cache(self._add_up)

    def figures(self, queues: Sequence[Queue]) -> tuple[QueueFigures, ...]:
        claims = [self._claim(queue) for queue in queues]
        excess = self._excess([claim for claim in claims if claim.binding])
        return tuple(self._figures(claim, claim.mistake or excess.get(claim.queue.ref.uid)) for claim in claims)

    def _claim(self, queue: Queue) -> _QueueShare:
        percent, mistake = _read_share(queue)
        return _QueueShare(queue, percent, mistake, self._matcher.assign(queue, self._candidates(queue)))

    def _candidates(self, queue: Queue) -> Mask:
        """The pools that the queue may count. Where a group counts as a whole, its live nodes do not count again."""
        return -1 if counts_live_nodes(queue) else ~self._members

    def _excess(self, claims: Sequence[_QueueShare]) -> dict[str, Reason]:
        """The queues, by UID, whose shares of one resource of the same nodes add up to over 100%, in any flavors."""
        claimed: defaultdict[str, defaultdict[Mask, float]] = defaultdict(lambda: defaultdict(float))
        for claim in claims:
            percent = float(claim.percent)
            for _, resource, mask in claim.reservations():
                claimed[resource][mask] += percent
        size = len(self._pools)
        loads = {
            resource: sum((to_flags(mask, size) * percent for mask, percent in shares.items()), np.zeros(size))
            for resource, shares in claimed.items()
        }
        over = {resource: from_flags(load > 100 + 1e-8) for resource, load in loads.items()}
        if not any(over.values()):
            return {}
        excess = {}
        for claim in claims:
            for flavor, resource, mask in claim.reservations():
                if mask & over[resource]:
                    total = round(float(loads[resource][to_flags(mask, size)].max()), 6)
                    subject = f"{resource} of flavor {flavor}"
                    excess[claim.queue.ref.uid] = Reason(ReasonCode.OVERSHARED, subject, have=total)
                    break
        return excess

    def _figures(self, claim: _QueueShare, trouble: Reason | None) -> QueueFigures:
        live_only = counts_live_nodes(claim.queue)
        part = claim.percent / 100
        counted = union(mask for row in claim.masks for mask in row) | ~self._candidates(claim.queue)

        def of(one: FlavorQuotas, mask: Mask) -> FlavorFigures:
            if one.flavor not in self._flavors:
                missing = Reason(ReasonCode.NO_FLAVOR, one.flavor)
                return FlavorFigures(one.flavor, _NOTHING, tuple(_unknown(each, missing) for each in one.quota_entries))
            supply = self._supply(mask, live_only)
            figures = tuple(self._figure(each, supply, part, bool(mask)) for each in one.quota_entries)
            if taint := self._matcher.taint_in_the_way(one.flavor, counted):
                left_out = Reason(ReasonCode.TAINT, str(taint))
                figures = tuple(replace(figure, caveat=figure.caveat or left_out) for figure in figures)
            return FlavorFigures(one.flavor, supply, figures)

        groups = tuple(tuple(map(of, *pair)) for pair in zip(claim.queue.resource_groups, claim.masks, strict=True))
        return QueueFigures(claim.queue, float(claim.percent), live_only, groups, trouble)

    def _figure(self, quota_entry: ResourceQuotaEntry, supply: Supply, part: Fraction, matched: bool) -> Figure:
        resource = quota_entry.resource
        total = supply.total.get(resource)
        # Groups must declare GPUs, so missing GPUs mean zero. Any other missing resource may just be undeclared.
        if total is None and matched and resource not in GPU_RESOURCES:
            return _unknown(quota_entry, Reason(ReasonCode.NOT_REPORTED, resource))
        if not total and self._unreadable_group:
            return _unknown(quota_entry, Reason(ReasonCode.UNREADABLE_CAPACITY, self._unreadable_group))
        share = min(LARGEST, math.floor((total or 0) * part))
        floor = min(quota_entry.held, quota_entry.nominal)
        return Figure(quota_entry, share, max(share, floor), Reason(ReasonCode.QUOTA_HELD) if floor > share else None)

    def _add_up(self, mask: Mask, live_only: bool) -> Supply:
        total: Counter[str] = Counter()
        groups, live = [], 0
        for pool in (self._pools[index] for index in members(mask)):
            is_live = pool.counted is Counted.LIVE
            nodes = pool.nodes if is_live or not live_only else 0
            for resource in pool.allocatable:
                total[resource] += nodes * pool.room(resource)
            live += is_live
            if not (is_live or live_only):
                groups.append(replace(pool, group=pool.name))
        return Supply(tuple(groups), live, dict(total))


def _read_share(queue: Queue) -> tuple[Fraction, Reason | None]:
    if queue.share is None:
        return _WHOLE, None
    found = _PERCENTAGE.fullmatch(queue.share.strip())
    if not found or Fraction(found[1]) > _WHOLE:
        return _WHOLE, Reason(ReasonCode.BAD_SHARE, f"{SHARE_ANNOTATION} is {queue.share[:40]!r}")
    if not counts_live_nodes(queue) and queue.basis.strip().lower() not in ("", "maximum"):
        return Fraction(found[1]), Reason(ReasonCode.BAD_BASIS, f"{BASIS_ANNOTATION} is {queue.basis[:40]!r}")
    return Fraction(found[1]), None


def _unknown(quota_entry: ResourceQuotaEntry, why: Reason) -> Figure:
    return Figure(quota_entry, None, quota_entry.nominal, why)
