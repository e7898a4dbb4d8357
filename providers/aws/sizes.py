"""What EC2's instance types have. That never changes, so each is asked for once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from autoscaler.model.units import CPU, MEMORY, Resources
from autoscaler.provider import Refused
from providers.aws.memo import Memo
from providers.aws.session import Aws

GPU = "nvidia.com/gpu"
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_PAGE = 100


@dataclass(frozen=True)
class Machine:
    type: str
    arch: str
    resources: Resources


class Sizes:
    """Only the listing's thread uses it."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._known: dict[str, Machine] = {}
        self._batches: Memo[tuple[str, ...], None] = Memo(self._fetch)
        self._batch_of: dict[str, tuple[str, ...]] = {}

    def prepare(self, types: Set[str]) -> None:
        """Call it once a listing, so that new types are fetched together."""
        self._batches.next_listing()
        self._batch_of = {name: batch for batch in batches(types - self._known.keys(), _PAGE) for name in batch}

    def smallest(self, types: Sequence[str], most_cpu: float) -> Machine:
        """What each of these types has at least, under the name of the smallest. Raises `ProviderError`."""
        for name in types:
            if name not in self._known:
                self._batches.get(self._batch_of.get(name, (name,)))
        # A type that the region does not offer cannot be launched either.
        machines = [self._known[name] for name in types if name in self._known]
        if not machines:
            raise Refused(f"EC2 knows no instance type {types[0]} in this region")
        least = {name: min(machine.resources.get(name, 0) for machine in machines) for name in (CPU, MEMORY, GPU)}
        least[CPU] = int(min(least[CPU], most_cpu))
        first = min(machines, key=lambda machine: (machine.resources[CPU], machine.resources[MEMORY]))
        arch = first.arch if all(machine.arch == first.arch for machine in machines) else ""
        return Machine(first.type, arch, {name: amount for name, amount in least.items() if amount})

    def _fetch(self, types: tuple[str, ...]) -> None:
        # As a filter, because one unknown name in the InstanceTypes parameter fails the whole call.
        filters = [{"Name": "instance-type", "Values": types}]
        for page in self._aws.pages("ec2", "describe_instance_types", Filters=filters, MaxResults=_PAGE):
            self._known.update((found["InstanceType"], _machine(found)) for found in page["InstanceTypes"])


def batches(names: Iterable[str], size: int) -> Iterator[tuple[str, ...]]:
    ordered = sorted(names)
    return (tuple(ordered[start : start + size]) for start in range(0, len(ordered), size))


def _machine(found: Mapping[str, Any]) -> Machine:
    gpus = [gpu for gpu in found.get("GpuInfo", {}).get("Gpus", ()) if gpu.get("Manufacturer") == "NVIDIA"]
    supported = found["ProcessorInfo"]["SupportedArchitectures"]
    return Machine(
        found["InstanceType"],
        next((arch for name, arch in _ARCHITECTURES.items() if name in supported), ""),
        {
            CPU: found["VCpuInfo"]["DefaultVCpus"] * 1000,
            MEMORY: found["MemoryInfo"]["SizeInMiB"] * 2**20,
            # A type with a part of a GPU has a count of 0, and one device.
            GPU: sum(gpu.get("Count") or gpu.get("LogicalGpuCount", 0) for gpu in gpus),
        },
    )
