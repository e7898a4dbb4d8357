"""Which devices a request selects. An expression is evaluated once for each kind of device.

Real devices all differ, by a UUID or a bus address. Two are of one kind if they agree in all that an expression reads.
"""

import re
from functools import lru_cache

from autoscaler.model.devices import Capacity, Device, DeviceRequest, qualified
from autoscaler.model.value import Value

Devices = tuple[Device, ...]
Reads = frozenset[str] | None
"""The attributes and capacities that an expression reads. None if its text does not show which."""

_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|(?:attributes|capacity)\[["']([\w.-]+)["']\]"""
    r"""(?:\.\??(\w++)(?!\s*\()|\[["'](\w+)["']\]))"""
)


class Selection(Value, frozen=True):
    devices: Devices = ()
    error: str = ""
    """A selector fails on some device. The scheduler then gives up on the pod."""


class Matcher:
    """Remembers its answers by the identity of each tuple of devices, which it keeps alive for that reason."""

    def __init__(self) -> None:
        self._layouts: dict[tuple[int, Reads], Devices] = {}
        self._unique: dict[Devices, Devices] = {}
        self._verdicts: dict[tuple[str, int], tuple[bool | str, ...]] = {}
        self._selections: dict[tuple[DeviceRequest, int], Selection] = {}
        self._seen: dict[int, Devices] = {}

    def select(self, request: DeviceRequest, devices: Devices) -> Selection:
        """`request` includes the selectors of its class, first."""
        if (found := self._selections.get(key := (request, id(devices)))) is None:
            self._seen[id(devices)] = devices
            found = self._selections[key] = self._select(request, devices)
        return found

    def _select(self, request: DeviceRequest, devices: Devices) -> Selection:
        positions = list(range(len(devices)))
        for expression in request.selectors:
            if not positions:
                break
            verdicts = self._evaluate(expression, devices)
            positions = [position for position in positions if verdicts[position]]
            for position in positions:
                if isinstance(error := verdicts[position], str):
                    return Selection(error=error)
        if request.capacity:
            positions = [one for one in positions if consumption(request, devices[one]) is not None]
        return Selection(devices if len(positions) == len(devices) else tuple(devices[one] for one in positions))

    def _evaluate(self, expression: str, devices: Devices) -> tuple[bool | str, ...]:
        reads = _reads(expression)
        if (layout_key := (id(devices), reads)) not in self._layouts:
            kinds = tuple(_kind(device, reads) for device in devices)
            self._layouts[layout_key] = self._unique.setdefault(kinds, kinds)
        kinds = self._layouts[layout_key]
        if (key := (expression, id(kinds))) not in self._verdicts:
            self._verdicts[key] = tuple(_verdict(expression, kind) for kind in kinds)
        return self._verdicts[key]


def consumption(request: DeviceRequest, device: Device) -> list[tuple[Capacity, int]] | None:
    """How much of each capacity the request would consume. None if the device could never provide that."""
    asked = {qualified(name, device.driver): amount for name, amount in request.capacity}
    amounts = []
    for capacity in device.capacity:
        amount = _rounded_up(capacity, asked.pop(capacity.name, None))
        if amount is None or amount > capacity.value:
            return None
        amounts.append((capacity, amount))
    return None if asked else amounts


def _rounded_up(capacity: Capacity, asked: int | None) -> int | None:
    """The least amount that the request policy allows."""
    if asked is None:
        return capacity.value if capacity.default is None else capacity.default
    if capacity.valid_values:
        return next((one for one in capacity.valid_values if one >= asked), None)
    amount = max(asked, capacity.min)
    if capacity.step:
        amount += -(amount - capacity.min) % capacity.step
    return amount if capacity.max is None or amount <= capacity.max else None


@lru_cache(maxsize=1024)
def _reads(expression: str) -> Reads:
    found = _PLAIN_READ.findall(expression)
    if len(found) != len(re.findall(r"\bdevice\b", expression)):
        return None
    return frozenset(f"{domain}/{field or key}" for domain, field, key in found if domain)


def _kind(device: Device, reads: Reads) -> Device:
    if reads is None:
        return Device(device.driver, "", "", device.attributes, device.capacity, shareable=device.shareable)
    if not reads:
        return Device(device.driver)
    attributes = tuple([one for one in device.attributes if one[0] in reads])
    return Device(device.driver, "", "", attributes, tuple([one for one in device.capacity if one.name in reads]))


@lru_cache(maxsize=32_768)
def _verdict(expression: str, kind: Device) -> bool | str:
    from autoscaler.scheduling.devices.cel import evaluate

    return evaluate(expression, kind)
