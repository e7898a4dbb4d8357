"""Puts ResourceSlices together into the devices of each node, and tracks which devices are allocated."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from autoscaler.cluster.devices import PoolSlice, Reach
from autoscaler.model.devices import AllocatedDevice, Device, DynamicResources, NetworkDevices, ResourceClaim

Pool = tuple[str, str]


class DeviceState:
    """A change costs only the work for its own pool or claim."""

    def __init__(self) -> None:
        self._slices: defaultdict[Pool, dict[str, PoolSlice]] = defaultdict(dict)
        self._reaches: dict[Pool, list[Reach]] = {}
        self._devices: dict[Reach, dict[Pool, tuple[Device, ...]]] = {}
        self._changed_pools: set[Pool] = set()
        self._network: tuple[NetworkDevices, ...] = ()
        self._allocated: dict[str, tuple[AllocatedDevice, ...]] = {}
        self._allocated_copy: Mapping[str, tuple[AllocatedDevice, ...]] | None = None

    def put_slice(self, key: str, old: PoolSlice | None, new: PoolSlice | None) -> None:
        if old:
            del self._slices[old.pool][key]
            self._changed_pools.add(old.pool)
        if new:
            self._slices[new.pool][key] = new
            self._changed_pools.add(new.pool)

    def put_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for device in old.devices if old else ():
            holders = list(self._allocated.pop(device.id))
            holders.remove(device)
            if holders:
                self._allocated[device.id] = tuple(holders)
        for device in new.devices if new else ():
            self._allocated[device.id] = (*self._allocated.get(device.id, ()), device)
        self._allocated_copy = None

    def rebuild_pools(self) -> set[str]:
        """Returns the names of the nodes whose devices may have changed."""
        changed: set[Reach] = set()
        for pool in self._changed_pools:
            for reach in self._reaches.pop(pool, ()):
                changed.add(reach)
                del self._devices[reach][pool]
                if not self._devices[reach]:
                    del self._devices[reach]
            if not self._slices[pool]:
                del self._slices[pool]
                continue
            by_reach: defaultdict[Reach, list[Device]] = defaultdict(list)
            for reach, device in _pool_devices(self._slices[pool]):
                by_reach[reach].append(device)
            for reach, devices in by_reach.items():
                self._devices.setdefault(reach, {})[pool] = tuple(devices)
            self._reaches[pool] = list(by_reach)
            changed.update(by_reach)
        self._changed_pools = set()
        nodes = {reach for reach in changed if isinstance(reach, str)}
        if changed - nodes:
            selectors = sorted((reach for reach in self._devices if not isinstance(reach, str)), key=str)
            self._network = tuple(NetworkDevices(self.devices_of(terms), terms) for terms in selectors)
        return nodes

    def devices_of(self, reach: Reach) -> tuple[Device, ...]:
        pools = self._devices.get(reach)
        if not pools:
            return ()
        first, *others = (pools[pool] for pool in sorted(pools))
        return sum(others, first)

    def snapshot(self, copy: Callable[[str], dict[str, Any]], unreadable: str) -> DynamicResources:
        if self._allocated_copy is None:
            self._allocated_copy = dict(self._allocated)
        classes = copy("DeviceClass")
        return DynamicResources(
            classes,
            copy("ResourceClaim"),
            copy("ResourceClaimTemplate"),
            self._network,
            self._allocated_copy,
            unreadable,
            {one.extended_resource: name for name, one in classes.items() if one.extended_resource},
        )


def _pool_devices(slices: Mapping[str, PoolSlice]) -> Iterator[tuple[Reach, Device]]:
    """The devices of a pool's newest generation. A pool that has two devices of one name is invalid, and has none."""
    generation = max(one.generation for one in slices.values())
    current = [slices[key] for key in sorted(slices) if slices[key].generation == generation]
    devices = [entry for one in current for entry in one.devices]
    if len({device.name for _, device in devices}) < len(devices):
        return
    totals = {name: total for one in current for name, total in one.counters.items()}
    incomplete = len(current) != current[0].slice_count
    for reach, device in devices:
        if device.counters or incomplete:
            counters = tuple(replace(one, total=totals.get(one.name, 0)) for one in device.counters)
            device = replace(device, counters=counters, pool_incomplete=incomplete)
        yield reach, device
