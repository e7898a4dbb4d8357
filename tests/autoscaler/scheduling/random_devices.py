"""Seeded random clusters in which ResourceClaims alone decide where a pod fits.

They use the alpha features whose `gates` are given. They leave out what kube-scheduler 1.34.3 has no right verdict on:

- It reports an error for a selector that fails, and for `All` under a constraint or with an incomplete pool.
- With `All` in any alternative but the first, it goes on with the first alternative after one device.
- With consumable capacity, it can crash on a request for several devices, or on a second shareable device.
- It keeps the counters of a partition that it has turned down for a taint or a constraint.
- It lets some equal values through a `distinctAttribute` constraint.
"""

import random

from autoscaler.model.nodes import ZONE
from tests.rig import builders, devices
from tests.rig.devices import DRIVER

PARTITIONS, TAINTS, EXTENDED_RESOURCE = "DRAPartitionableDevices", "DRADeviceTaints", "DRAExtendedResource"
CAPACITY = "DRAConsumableCapacity"
NIC, FABRIC, PARTS = "nic.example.com", "fabric.example.com", "parts.example.com"
NAMESPACE = "claims"
EXTENDED = "example.com/gpu"
ZONES = ["a", "b", "c"]
_OWN, _CAPACITY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
GPU_SELECTORS = [
    devices.memory_over("40Gi"),
    f"{_CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0",
    f"{_CAPACITY}.memory.add(quantity('1Gi')).isLessThan(quantity('44G'))",
    f"{_CAPACITY}.memory == quantity('81920Mi')",
    f"{_CAPACITY}['memory'].sub(1).asInteger() > 20000000000",
    f"{_OWN}.model == 'large'",
    f"{_OWN}.model.upperAscii().matches('^(SMALL|MID)')",
    f"{_OWN}.index in [0, 2]",
    f"{_OWN}.firmware.isGreaterThan(semver('1.9.0'))",
    f"{_OWN}.firmware.compareTo(semver('2.0.0')) < 0 && {_OWN}.firmware.major() > 0",
    f"has({_OWN}.fast) && {_OWN}.fast",
    f"{_OWN}.?fast.orValue(true)",
    f"cel.bind(gpu, {_OWN}, gpu.index > 0 && gpu.model != 'mid')",
    f"{_OWN}.exists(name, name == 'fast')",
    "!has(device.attributes['absent.example.com'].model)",
    "'numa' in device.attributes['topology.example.com']",
]
NUMA = "topology.example.com/numa"
TAINT = {"key": "example.com/hot", "value": "yes", "effect": "NoSchedule"}


class RandomDevices(random.Random):
    """`objects` are in an order in which to create them, with the status that they are to get."""

    def __init__(self, seed, nodes, pending, gates=()):
        super().__init__(seed)
        self.objects, self.relabelled, self._gates = [], {}, gates
        self._incomplete = seed % 3 == 2
        self._named = []
        self.add({"kind": "Namespace", "metadata": {"name": NAMESPACE}})["metadata"]["labels"] = {
            "resource.kubernetes.io/admin-access": "true"
        }
        self.add(
            devices.device_class("gpu", **({"extendedResourceName": EXTENDED} if EXTENDED_RESOURCE in gates else {}))
        )
        self.add(devices.device_class("nic", NIC))
        self.add(devices.device_class("fabric", FABRIC))
        self.add(devices.device_class("part", PARTS))
        self._network()
        for number in range(nodes):
            self._node(f"n{number}")
        for number in range(pending):
            self._pod(f"pending-{number}")

    def add(self, obj):
        obj["metadata"]["uid"] = f"uid-{len(self.objects)}"
        self.objects.append(obj)
        return obj

    def chance(self, share):
        return self.random() < share

    def _in_zone(self, zone):
        return {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}

    def _network(self):
        links = [devices.device(f"link-{number}") for number in range(3)]
        self.add(devices.resource_slice("anywhere", links[:1], driver=FABRIC, allNodes=True))
        self.add(devices.resource_slice("zonal", links, driver=FABRIC, nodeSelector=self._in_zone("a")))
        if PARTITIONS in self._gates:
            each = [link | {"nodeSelector": self._in_zone(zone)} for link, zone in zip(links, "bbc", strict=True)]
            self.add(devices.resource_slice("each", each, driver=FABRIC, perDeviceNodeSelection=True))
        held = self._hold("zonal", ["link-0"], driver=FABRIC, local=False)
        held["status"]["allocation"]["nodeSelector"] = self._in_zone("a")

    def _node(self, name):
        node = self.add(builders.node(name, cpu=64, labels={ZONE: self.choice(ZONES)}))
        if EXTENDED_RESOURCE in self._gates and self.chance(0.15):
            node["status"]["capacity"][EXTENDED] = self.choice(["1", "2"])
        if self.chance(0.9):
            self._gpus(name)
        if self.chance(0.6):
            nics = [
                devices.device(f"nic-{n}", attributes={NUMA: self.randint(0, 1)}) for n in range(self.randint(1, 2))
            ]
            if CAPACITY in self._gates:
                del nics[1:]
                self._share(name, nics[0])
            self.add(devices.resource_slice(name, nics, f"{name}-nic", NIC))

        if PARTITIONS in self._gates:
            self._partitions(name)

    def _partitions(self, node):
        def counters(value):
            return {"counters": {"slices": {"value": value}}}

        uses = ([{"counterSet": self.choice("ab"), **counters(self.choice("124"))}] for _ in range(5))
        parts = [devices.device(f"part-{number}", consumesCounters=use) for number, use in enumerate(uses)]
        sets = [{"name": name, **counters("4")} for name in "ab"]
        self.add(devices.resource_slice(node, parts, f"{node}-parts", PARTS, sharedCounters=sets))
        if self.chance(0.5):
            self._hold(node, ["part-0"], driver=PARTS)

    def _gpus(self, node):
        gpus = [self._gpu(number) for number in range(self.choice([1, 2, 2, 4, 4, 6]))]
        if self.chance(0.3):
            count = 3 if self._incomplete and self.chance(0.5) else 2
            self.add(devices.resource_slice(node, gpus[:1], f"{node}-first", generation=2, slices=count))
            self.add(devices.resource_slice(node, gpus[1:], f"{node}-second", generation=2, slices=count))
            self.add(devices.resource_slice(node, [self._gpu(7), self._gpu(8)], f"{node}-outdated"))
        else:
            self.add(devices.resource_slice(node, gpus))
        for gpu in gpus:
            if self.chance(0.2):
                self._hold(node, [gpu["name"]], **({"adminAccess": True} if self.chance(0.3) else {}))

    def _gpu(self, number):
        model, memory = self.choice([("small", "16Gi"), ("mid", "40Gi"), ("large", "80Gi"), ("large", "80Gi")])
        firmware = {"version": self.choice(["0.9.0", "1.9.0+build", "1.10.0", "2.0.0-rc.1", "2.0.0"])}
        attributes = {"model": model, f"{DRIVER}/index": number, "firmware": firmware}
        attributes |= {"fast": self.chance(0.5)} if self.chance(0.6) else {}
        attributes |= {NUMA: self.choice([0, 0, 1, 1, True, "0"])} if self.chance(0.85) else {}
        taints = {"taints": [TAINT]} if TAINTS in self._gates and self.chance(0.15) else {}
        return devices.device(f"gpu-{number}", memory, attributes, **taints)

    def _share(self, node, nic):
        stepped = {"default": "2", "validRange": {"min": "2", "max": "8", "step": "2"}}
        policy = self.choice([None, stepped, {"default": "1", "validValues": ["1", "4", "6"]}])
        nic["capacity"] = {"lanes": {"value": "10", **({"requestPolicy": policy} if policy else {})}}
        nic["allowMultipleAllocations"] = True
        if self.chance(0.6):
            share = {"shareID": f"{self.getrandbits(32):08x}-0000-4000-8000-000000000000"}
            self._hold(node, [nic["name"]], driver=NIC, consumedCapacity={"lanes": self.choice("468")}, **share)

    def _hold(self, pool, names, **fields):
        """An allocated claim. Its consumer is no pending pod, so that the scheduler does not deallocate it."""
        name, admin = f"held-{len(self.objects)}", {"adminAccess": True} if "adminAccess" in fields else {}
        consumers = [{"metadata": {"name": "user", "uid": "user"}}]
        self._named.append(name)
        claim = devices.claim(name, devices.wanted(**admin), namespace=NAMESPACE)
        return self.add(claim | devices.allocated(pool, names, consumers, **fields))

    def _pod(self, name):
        if EXTENDED_RESOURCE in self._gates and self.chance(0.1):
            limits = {"resources": {"limits": {EXTENDED: self.choice("123")}}}
            self.add(builders.pod(name, NAMESPACE, container=limits))
            return
        claims = []
        for number in range(self.choice([1, 1, 1, 2])):
            if self.chance(0.1):
                claims.append(self.choice(self._named))
            else:
                claims.append(self.add(self._claim(f"{name}-{number}"))["metadata"]["name"])
        entries = [{"name": claim, "resourceClaimName": claim} for claim in dict.fromkeys(claims)]
        self.add(builders.pod(name, NAMESPACE, resourceClaims=entries))

    def _claim(self, name):
        is_constrained = self.chance(0.3)
        may_take_all = not (is_constrained or self._incomplete)
        requests = [
            [self._wanted(may_take_all and not position, is_constrained) for position in range(self.randint(1, 3))]
            if self.chance(0.25)
            else self._wanted(may_take_all, is_constrained) | ({"adminAccess": True} if self.chance(0.1) else {})
            for _ in range(self.choice([1, 1, 2]))
        ]
        constraints = []
        if is_constrained:
            scope = self.choice([[], [], ["r0"], ["r0/a0"] if isinstance(requests[0], list) else []])
            constraints = [{"matchAttribute": self.choice([NUMA, NUMA, f"{DRIVER}/model"]), "requests": scope}]
        return devices.claim(name, *requests, namespace=NAMESPACE, constraints=constraints)

    def _wanted(self, may_take_all, is_constrained):
        parts = 40 if PARTITIONS in self._gates and not is_constrained else 0
        nics = 50 if CAPACITY in self._gates else 15
        of = self.choices(["gpu", "nic", "fabric", "part", "absent"], [70, nics, 12, parts, 2])[0]
        count = "All" if may_take_all and self.chance(0.15) else self.choice([1, 1, 1, 2, 2, 3])
        count = 1 if CAPACITY in self._gates else count
        expressions = self.sample(GPU_SELECTORS, self.choice([0, 1, 1])) if of == "gpu" else []
        fields = {}
        if TAINTS in self._gates and self.chance(0.3):
            fields["tolerations"] = [self.choice([TAINT, {"operator": "Exists"}, TAINT | {"value": "no"}])]
        if CAPACITY in self._gates and of == "nic" and self.chance(0.7):
            fields["capacity"] = {"requests": {"lanes": self.choice("13579")}}
        return devices.wanted(count, *expressions, of=of, **fields)
