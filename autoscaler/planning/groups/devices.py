"""The DRA devices of a group's next node, learned from the nodes that it has."""

import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.model.devices import Attribute, Device

Devices = tuple[Device, ...]

_NAMES_HARDWARE = re.compile("uuid|serial", re.IGNORECASE)


def learn_devices(samples: Sequence[Devices]) -> Devices:
    """For each driver, the devices of the node with the median number of them, as they would be on a new node."""
    learned: list[Device] = []
    for driver in sorted({device.driver for devices in samples for device in devices}):
        own = sorted(([one for one in devices if one.driver == driver] for devices in samples), key=len)
        learned += _as_new(own[len(own) // 2], _identifying_attributes(own))
    return tuple(learned)


def unpublished(present: Devices, expected: Devices) -> Devices:
    """The expected devices of the drivers that have published none."""
    drivers = {device.driver for device in present}
    return tuple(device for device in expected if device.driver not in drivers)


def as_published(present: Devices, expected: Devices) -> Devices:
    """A starting node's devices, once its drivers have published them all."""
    complete = tuple(device for device in present if not device.pool_incomplete)
    return complete + unpublished(complete, expected)


def as_unclaimed(devices: Devices) -> Devices:
    """A node's devices as they were before any claim was allocated from them."""
    return tuple(_as_new(devices, set()))


def _identifying_attributes(samples: Sequence[Sequence[Device]]) -> set[str]:
    """Those that name one piece of hardware, by their name or because no two of three or more nodes share a value."""
    nodes: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for number, devices in enumerate(samples):
        for name, value in (attribute for device in devices for attribute in device.attributes):
            if isinstance(value, str):
                nodes[name][value].add(number)
    return {
        name
        for name, by_value in nodes.items()
        if _NAMES_HARDWARE.search(name.partition("/")[2])
        or (len(set().union(*by_value.values())) > 2 and all(len(one) == 1 for one in by_value.values()))
    }


def _as_new(devices: Sequence[Device], identifying: set[str]) -> list[Device]:
    """Healthy, in pools that no claim is allocated from, and with identities that no selector can name."""
    stand_ins: dict[Attribute, str] = {}

    def stand_in(value: Attribute) -> str:
        # No pool's name has a space. Equal values stay equal, for constraints.
        return stand_ins.setdefault(value, f"new {len(stand_ins)}")

    return [
        replace(
            device,
            pool=stand_in(device.pool),
            attributes=tuple((key, stand_in(one) if key in identifying else one) for key, one in device.attributes),
            taints=(),
            pool_incomplete=False,
        )
        for device in devices
    ]
