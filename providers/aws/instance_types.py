"""The resources of EC2's instance types. They never change, so each type is fetched once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from autoscaler.provider import Refused
from providers.aws.lookup_cache import LookupCache
from providers.aws.session import AwsClient

GPU = "nvidia.com/gpu"
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_PAGE = 100
_HOST_NETWORK_PODS = 2
"""kube-proxy and the network plugin run on every node, and need no address of their own."""


@dataclass(frozen=True)
class InstanceType:
    name: str
    arch: str
    cpu: int
    """In millicores. Memory and the instance store are in bytes."""
    memory: int
    gpus: int = 0
    interfaces: int = 0
    """Network interfaces on the default network card, the only card that the VPC CNI plugin uses."""
    addresses_per_interface: int = 0
    instance_store: int = 0
    local_disks: int = 0

    @property
    def eni_pods(self) -> int:
        """How many pods get an IP address, or 0 if EC2 does not say. Each interface keeps one address for itself."""
        if not (self.interfaces and self.addresses_per_interface):
            return 0
        return self.interfaces * (self.addresses_per_interface - 1) + _HOST_NETWORK_PODS


class InstanceTypes:
    """A cache of instance types. Only the listing's thread uses it."""

    def __init__(self, aws: AwsClient, recovered: Callable[[], None]) -> None:
        self._aws = aws
        self._known: dict[str, InstanceType] = {}
        self._batches: LookupCache[tuple[str, ...], Mapping[str, InstanceType]] = LookupCache(self._fetch, recovered)
        self._batch_of: dict[str, tuple[str, ...]] = {}

    def prepare(self, names: Set[str]) -> None:
        """Splits the new types into batches that are fetched together. Call it once in each listing."""
        self._batches.next_listing()
        self._batch_of = {name: batch for batch in batches(names - self._known.keys(), _PAGE) for name in batch}

    def look_up(self, names: Sequence[str]) -> Mapping[str, InstanceType]:
        """The named types, without those that the region does not offer. Raises `ProviderError`."""
        for name in names:
            if name not in self._known:
                self._known.update(self._batches.get(self._batch_of.get(name, (name,))))
        if found := {name: self._known[name] for name in names if name in self._known}:
            return found
        raise Refused(f"EC2 knows no instance type {names[0]} in this region")

    def _fetch(self, names: tuple[str, ...]) -> Mapping[str, InstanceType]:
        # A filter is used because one unknown name in the InstanceTypes parameter fails the whole call.
        filters = [{"Name": "instance-type", "Values": names}]
        pages = self._aws.pages("ec2", "describe_instance_types", Filters=filters, MaxResults=_PAGE)
        return {found["InstanceType"]: _instance_type(found) for page in pages for found in page["InstanceTypes"]}


def batches(names: Iterable[str], size: int) -> Iterator[tuple[str, ...]]:
    ordered = sorted(names)
    return (tuple(ordered[start : start + size]) for start in range(0, len(ordered), size))


def _instance_type(found: Mapping[str, Any]) -> InstanceType:
    gpus = [gpu for gpu in found.get("GpuInfo", {}).get("Gpus", ()) if gpu.get("Manufacturer") == "NVIDIA"]
    supported = found["ProcessorInfo"]["SupportedArchitectures"]
    network = found.get("NetworkInfo", {})
    cards = {card.get("NetworkCardIndex"): card for card in network.get("NetworkCards", ())}
    return InstanceType(
        name=found["InstanceType"],
        arch=next((arch for name, arch in _ARCHITECTURES.items() if name in supported), ""),
        cpu=found["VCpuInfo"]["DefaultVCpus"] * 1000,
        memory=found["MemoryInfo"]["SizeInMiB"] * 2**20,
        # A type with a fraction of a GPU has a Count of 0, and one logical device.
        gpus=sum(gpu.get("Count") or gpu.get("LogicalGpuCount", 0) for gpu in gpus),
        interfaces=cards.get(network.get("DefaultNetworkCardIndex", 0), network).get("MaximumNetworkInterfaces", 0),
        addresses_per_interface=network.get("Ipv4AddressesPerInterface", 0),
        instance_store=found.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0) * 10**9,
        local_disks=sum(disk.get("Count", 0) for disk in found.get("InstanceStorageInfo", {}).get("Disks", ())),
    )
