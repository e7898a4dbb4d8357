"""The ResourceSlices that a simulated node's DRA drivers publish."""

from collections.abc import Iterator, Sequence

from autoscaler.client.api import Json
from autoscaler.model.devices import Attribute, Device, Version
from autoscaler.model.units import CPU, format_quantity

API_VERSION = "resource.k8s.io/v1"
_MAX_DEVICES_PER_SLICE = 128


def resource_slices(node: str, devices: Sequence[Device]) -> Iterator[Json]:
    """One pool for each driver, named after the node."""
    for driver in dict.fromkeys(device.driver for device in devices):
        own = [_device(device) for device in devices if device.driver == driver]
        starts = range(0, len(own), _MAX_DEVICES_PER_SLICE)
        for number, start in enumerate(starts):
            yield {
                "apiVersion": API_VERSION,
                "kind": "ResourceSlice",
                "metadata": {"name": f"{node}-{driver}-{number}"},
                "spec": {
                    "driver": driver,
                    "nodeName": node,
                    "pool": {"name": node, "generation": 1, "resourceSliceCount": len(starts)},
                    "devices": own[start : start + _MAX_DEVICES_PER_SLICE],
                },
            }


def _device(device: Device) -> Json:
    return {
        "name": device.name,
        "attributes": {name: _attribute(value) for name, value in device.attributes},
        # Like CPU, a capacity is kept in thousandths.
        "capacity": {one.name: {"value": format_quantity(CPU, one.value)} for one in device.capacity},
    }


def _attribute(value: Attribute) -> Json:
    if isinstance(value, Version):
        return {"version": value.version}
    return {{bool: "bool", int: "int", str: "string"}[type(value)]: value}
