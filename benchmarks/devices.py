"""A GPU cluster under Dynamic Resource Allocation. As with a real driver, no two devices have the same attributes."""

import random
from collections.abc import Iterator

from autoscaler.model.groups import Instance, NodeGroup
from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.units import parse_resources
from benchmarks.clusters import BORN, Json
from tests.rig import builders, devices

DEVICES_PER_NODE = 8
MODELS = {"small": "24Gi", "medium": "48Gi", "large": "80Gi", "huge": "141Gi"}
GROUPS, WORKLOADS = 12, 50
_ROOM = {"cpu": "96", "memory": "1024Gi", "pods": "110"}
_NUMA = f"{devices.DRIVER}/numa"


class DeviceGenerator:
    """Three in four of the nodes' devices are allocated."""

    def __init__(self, nodes: int, seed: int) -> None:
        self._random = random.Random(seed)
        self._names = [[f"node-{number}" for number in range(index, nodes, GROUPS)] for index in range(GROUPS)]

    def groups(self) -> tuple[NodeGroup, ...]:
        room = parse_resources(_ROOM)
        return tuple(
            NodeGroup(
                f"group-{index}",
                0,
                1000,
                len(names),
                tuple(Instance(name, provider_id=f"simulated://{name}") for name in names),
                NodeTemplate(room, room),
                price=10.0 * (1 + index % len(MODELS)),
            )
            for index, names in enumerate(self._names)
        )

    def objects(self) -> Iterator[Json]:
        yield devices.device_class()
        for index, names in enumerate(self._names):
            model = list(MODELS)[index % len(MODELS)]
            for name in names:
                yield _born(builders.node(name, _ROOM["cpu"], _ROOM["memory"], providerID=f"simulated://{name}"))
                gpus = [self._gpu(number, model) for number in range(DEVICES_PER_NODE)]
                yield devices.resource_slice(name, gpus)
                for gpu in gpus[: self._random.randint(4, DEVICES_PER_NODE)]:
                    pod, claim = _pod_and_claim(f"{name}-{gpu['name']}", name, 4, [devices.wanted()], [])
                    yield from (pod, claim | devices.allocated(name, [gpu["name"]], [pod]))

    def pending(self, pods: int) -> Iterator[Json]:
        """Each has a claim of its own, for 1 to 4 devices. Some have alternatives, and some a constraint."""
        for workload in range(WORKLOADS):
            model = f"device.attributes['{devices.DRIVER}'].model == '{self._random.choice(list(MODELS))}'"
            selector = self._random.choice([model, devices.memory_over(f"{self._random.randrange(10, 100, 10)}Gi")])
            count, cpu = self._random.choice([1, 1, 1, 2, 4]), self._random.randint(2, 10)
            wanted = devices.wanted(count, selector)
            request = [wanted, devices.wanted(2 * count)] if workload % 10 == 0 else wanted
            constraints = [{"matchAttribute": _NUMA}] if count > 1 and workload % 2 else []
            for number in range(pods // WORKLOADS):
                yield from _pod_and_claim(f"job-{workload}-{number}", "", cpu, [request], constraints)

    def _gpu(self, number: int, model: str) -> Json:
        attributes = {
            "model": model,
            "index": number,
            "numa": number // 4,
            "uuid": f"{self._random.getrandbits(128):x}",
        }
        return devices.device(f"gpu-{number}", MODELS[model], attributes | {"firmware": {"version": "1.2.3"}})


def _pod_and_claim(
    name: str, node: str, cpu: int, requests: list[object], constraints: list[Json]
) -> tuple[Json, Json]:
    pod = _born(builders.pod(name, cpu=cpu, memory="32Gi", node=node, **devices.from_template("gpus")))
    condition = (
        builders.condition("Ready", True) if node else builders.condition("PodScheduled", False, "Unschedulable")
    )
    pod["status"] = {
        "conditions": [condition],
        "resourceClaimStatuses": [{"name": "devices", "resourceClaimName": name}],
    }
    return pod, devices.claim(name, *requests, constraints=constraints)


def _born(obj: Json) -> Json:
    obj["metadata"] |= {"uid": obj["metadata"]["name"], "creationTimestamp": BORN}
    return obj
