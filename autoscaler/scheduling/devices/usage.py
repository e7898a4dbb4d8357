"""How much of some devices the cluster's real ResourceClaims hold."""

from collections import defaultdict
from collections.abc import Iterable

from autoscaler.model.devices import Device, DynamicResources, count_gpus, is_gpu
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import NodeInfo
from autoscaler.model.units import GPU_RESOURCES, Resources, gpu_count
from autoscaler.scheduling.devices.allocator import Usage, charge, counter_charges


def real_usage(devices: Iterable[Device], resources: DynamicResources) -> Usage:
    usage: Usage = {}
    for device in devices:
        if holders := resources.allocated.get(device.id):
            usage[device.id] = 1
            charge(usage, counter_charges(device), 1)
            charge(usage, [(f"{device.id} {name}", share, 0) for one in holders for name, share in one.consumed], 1)
    return usage


def templated_devices(pod: Pod, resources: DynamicResources) -> int:
    """The fewest devices that the pod's claim templates ask for."""
    specs = (resources.templates.get(entry.template) for entry in pod.resource_claims)
    return sum(spec.least_devices for spec in specs if spec)


def _unrecorded_gpus(pods: Iterable[Pod], resources: DynamicResources) -> int:
    """The devices of bound pods that have no ResourceClaim objects, as in a replay. They are taken to be GPUs."""
    unrecorded = (pod for pod in pods if not any(entry.claim for entry in pod.resource_claims))
    return sum(templated_devices(pod, resources) for pod in unrecorded)


def requested_with_gpus(info: NodeInfo, resources: DynamicResources) -> Resources:
    """The node's requests, with the GPUs that claims hold. It goes with `capacity_with_gpus`."""
    if not info.node.devices or gpu_count(info.node.capacity):
        return info.requested
    gpus = count_gpus(device for device in info.node.devices if device.id in resources.allocated)
    gpus = min(gpus + _unrecorded_gpus(info.pods, resources), count_gpus(info.node.devices))
    return {**info.requested, GPU_RESOURCES[0]: gpus} if gpus else info.requested


def device_utilization(node: Node, resources: DynamicResources, pods: Iterable[Pod] = ()) -> dict[str, float]:
    """By driver: the share of the node's devices that is allocated.

    A device that is partitioned or shared counts by the counter or capacity of which most is taken.
    """
    usage = real_usage(node.devices, resources)
    shares: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for device in node.devices:
        limits = [(device.id, 1)]
        if device.counters:
            limits = [(name, total) for name, _, total in counter_charges(device)]
        elif device.shareable and device.capacity:
            limits = [(f"{device.id} {one.name}", one.value) for one in device.capacity]
        known = shares[device.driver].get(device.whole, 0.0)
        shares[device.driver][device.whole] = max(known, *(usage.get(name, 0) / (total or 1) for name, total in limits))
    unrecorded = dict.fromkeys((one.driver for one in node.devices if is_gpu(one)), _unrecorded_gpus(pods, resources))
    used = {driver: sum(each.values()) + unrecorded.get(driver, 0) for driver, each in shares.items()}
    return {driver: min(1.0, used[driver] / len(each)) for driver, each in shares.items()}
