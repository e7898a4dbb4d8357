"""Seeded random clusters that mix every scheduling rule, as manifests that the API server accepts.

Values come from small pools, so that pods, nodes and volumes often collide, and amounts often fit exactly.
"""

import random

from autoscaler.model.nodes import BETA_LABELS, CORDON_TAINT, HOSTNAME, REGION, ZONE
from tests.autoscaler.scheduling.random_storage import RandomStorage

NAMESPACES = {"red": {"team": "a", "live": "yes"}, "green": {"team": "a"}, "blue": {"team": "b"}}
POD_LABELS = {"app": ["web", "db", "cache", "queue"], "tier": ["front", "back"], "version": ["1", "2", ""]}
NODE_LABELS = {
    "rack": ["r1", "r2", "r3", "r4", ""],
    "disk": ["ssd", "hdd"],
    "cores": ["2", "8", "016", "many", "9223372036854775808", "0000000000000000000004"],
}
TAINTS = [
    {"key": key, "value": value, "effect": effect}
    for key, value in (("dedicated", "a"), ("dedicated", "b"), ("spot", ""))
    for effect in ("NoSchedule", "NoExecute", "PreferNoSchedule")
]
AMOUNTS = {
    "cpu": ["0", "100m", "250m", "0.5", "1"],
    "memory": ["0", "256Mi", "0.1Gi", "0.4Gi", "0.9Gi", "1Gi", "5e8"],
    "ephemeral-storage": ["1Gi", "4G"],
    "hugepages-2Mi": ["2Mi", "4Mi"],
    "nvidia.com/gpu": ["0", "1", "2"],
}
OVERHEAD = {"cpu": "750m", "memory": "1Gi"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DELETED = "2030-01-01T00:00:00Z"


class RandomCluster(random.Random):
    """`objects` are in an order in which to create them, with the status and the deletion that they are to get."""

    def __init__(self, seed, nodes, residents, pending):
        super().__init__(seed)
        self.objects, self.relabelled = [], {}
        self.names = [f"n{number}" for number in range(nodes)]
        self.zones = [f"east-1-{letter}" for letter in "abcd"[: self.randint(2, 4)]]
        self.storage = RandomStorage(self)
        for name, labels in NAMESPACES.items():
            self.add("Namespace", name, labels=labels)
        self.add("RuntimeClass", "sandbox", handler="sandbox", overhead={"podFixed": OVERHEAD})
        for name in self.names:
            self._node(name)
        for number in range(residents):
            self._pod(f"resident-{number}", self.choice(self.names))
        for number in range(pending):
            self._pod(f"pending-{number}")
        self.storage.finish()

    def add(self, kind, name, namespace=None, labels=None, annotations=None, deleted=False, **body):
        meta = {"name": name, "uid": f"uid-{len(self.objects)}", "labels": labels or {}}
        meta |= {"annotations": annotations or {}, **({"namespace": namespace} if namespace else {})}
        self.objects.append(
            {"kind": kind, "metadata": meta | ({"deletionTimestamp": DELETED} if deleted else {}), **body}
        )
        return self.objects[-1]

    def chance(self, share):
        return self.random() < share

    def some(self, options, most=2):
        return self.sample(list(options), self.randint(1, min(most, len(options))))

    def maybe(self, share, /, **fields):
        """Each field, with this chance."""
        return {key: value for key, value in fields.items() if self.chance(share)}

    def labels(self, pool, share):
        return {key: self.choice(values) for key, values in pool.items() if self.chance(share)}

    def expression(self, pool):
        key, operator = self.choice(list(pool)), self.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        return {"key": key, "operator": operator, **({"values": self.some(pool[key], 3)} if "In" in operator else {})}

    def selector(self, pool):
        if self.chance(0.08):
            return {}
        key = self.choice(list(pool))
        by_label = {"matchLabels": {key: self.choice(pool[key])}} if self.chance(0.6) else {}
        count = self.choice([0, 0, 1] if by_label else [1, 1, 2])
        return by_label | {"matchExpressions": [self.expression(pool) for _ in range(count)]}

    def node_selector(self):
        return {"nodeSelectorTerms": [self._node_term() for _ in range(self.randint(1, 3))]}

    def _node_term(self):
        pool = {ZONE: self.zones, HOSTNAME: self.names, **NODE_LABELS}
        expressions = [self.expression(pool) for _ in range(self.choice([0, 1, 1, 1, 2]))]
        if self.chance(0.3):
            bound = self.choice(["2", "4", "8", "few", "9223372036854775808"])
            expressions.append({"key": "cores", "operator": self.choice(["Gt", "Lt"]), "values": [bound]})
        name = {"key": "metadata.name", "operator": self.choice(["In", "NotIn"]), "values": [self.choice(self.names)]}
        return {"matchExpressions": expressions, **self.maybe(0.2, matchFields=[name])}

    def _node(self, name):
        room = {
            "cpu": self.choice(["2", "4", "6500m", "16", "32", "32", "64", "64"]),
            "memory": self.choice(["2Gi", "4Gi", "8G", "32Gi", "64Gi", "64Gi", "64Gi"]),
            "pods": self.choice(["3", "5", *["110"] * 8]),
            **self.maybe(0.85, **{"ephemeral-storage": "9Gi", "hugepages-2Mi": "8Mi", "nvidia.com/gpu": "3"}),
        }
        labels = self.labels(NODE_LABELS, 0.85) | self.maybe(0.95, **{HOSTNAME: name}) | self.storage.join(name)
        taints = {(one["key"], one["effect"]): one for one in self.some(TAINTS)} if self.chance(0.15) else {}
        spec = {"taints": list(taints.values()), **self.maybe(0.08, unschedulable=True)}
        self.add("Node", name, labels=labels, spec=spec, status={"capacity": room, "allocatable": room})

    def _pod(self, name, node=""):
        namespace = self.choice(["red", "red", "green", "blue"])
        labels = self.labels(POD_LABELS, 0.8)
        spec = self._containers()
        pod = self.add("Pod", name, namespace, labels, deleted=bool(node) and self.chance(0.15), spec=spec)
        self._placement(spec, labels, resident=bool(node))
        spec["volumes"] = self.storage.volumes_for(pod, node) if self.chance(0.45) else []
        if node:
            spec["nodeName"], pod["status"] = node, self._status(spec)
        if self.chance(0.15):
            self.relabelled[name] = self.labels(POD_LABELS, 0.7)

    def _containers(self):
        ports = [(port, protocol) for port in (80, 443) for protocol in ("TCP", "UDP")]
        self.shuffle(ports)
        host_network = self.chance(0.05)

        def container(name, **fields):
            if ports and self.chance(0.6 if host_network else 0.12):
                port, protocol = ports.pop()
                entry = {"containerPort": port, **({"protocol": protocol} if protocol != "TCP" else {})}
                entry |= self.maybe(0.8, hostPort=port)
                fields["ports"] = [entry | self.maybe(0.6, hostIP=self.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2"]))]
            return {"name": name, "image": "simulated", "resources": self._resources(), **fields}

        spec = {
            "hostNetwork": host_network,
            "containers": [container(f"main-{number}") for number in range(self.choice([1, 1, 2]))],
            "initContainers": [
                container(f"init-{number}", **self.maybe(0.5, restartPolicy="Always"))
                for number in range(self.choice([0, 0, 0, 1, 2, 3]))
            ],
        }
        if self.chance(0.1):
            spec |= {"runtimeClassName": "sandbox", "overhead": OVERHEAD}
        if self.chance(0.08):
            # No less than the containers can add up to.
            whole = {"cpu": "5", **self.maybe(0.5, memory="5Gi")}
            spec["resources"] = {self.choice(["requests", "limits"]): whole}
            if self.chance(0.2) and "limits" in spec["resources"]:
                whole["hugepages-2Mi"] = "20Mi"
        return spec

    def _resources(self):
        common = self.labels({name: AMOUNTS[name] for name in ("cpu", "memory")}, 0.7)
        scarce = self.labels({name: AMOUNTS[name] for name in AMOUNTS if name not in ("cpu", "memory")}, 0.04)
        if "hugepages-2Mi" in scarce:
            common.setdefault("cpu", "100m")
        return {"requests": common, "limits": scarce} if self.chance(0.8) else {"limits": common | scarce}

    def _status(self, spec):
        def held():
            return self.labels({"cpu": ["100m", "1500m", "3"], "memory": ["1Mi", "3Gi"]}, 0.7)

        def statuses(containers):
            return [
                {"name": one["name"], **self.maybe(0.75, resources={"requests": held()}, allocatedResources=held())}
                for one in containers
            ]

        if self.chance(0.75):
            return self.maybe(0.15, phase=self.choice(["Running", "Succeeded", "Failed"]))
        resize = {"type": "PodResizePending", "status": "True", "reason": self.choice(["Infeasible", "Deferred"])}
        return {
            "containerStatuses": statuses(spec["containers"]),
            "initContainerStatuses": statuses(spec["initContainers"]),
            **self.maybe(0.7, conditions=[resize]),
        }

    def _placement(self, spec, labels, resident):
        affinity = spec["affinity"] = {}
        if self.chance(0.5):
            spec["tolerations"] = [self._toleration() for _ in range(self.randint(1, 3))]
        if self.chance(0.08):
            spec["nodeSelector"] = self.labels({ZONE: self.zones, "disk": NODE_LABELS["disk"]}, 0.6)
        if self.chance(0.18):
            affinity["nodeAffinity"] = {REQUIRED: self.node_selector()}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.chance(0.1 if resident else 0.16):
                keys = [HOSTNAME, HOSTNAME, "rack", ZONE if not resident or self.chance(0.3) else HOSTNAME]
                affinity[kind] = {
                    REQUIRED: [self._pod_term(keys, labels, resident) for _ in range(self.choice([1, 1, 2]))]
                }
            elif self.chance(0.05):
                wish = {"weight": 1, "podAffinityTerm": self._pod_term([ZONE], labels, resident)}
                affinity[kind] = {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}
        if self.chance(0.28):
            keys = self.some([ZONE, HOSTNAME, "rack", BETA_LABELS[ZONE], REGION][: self.choice([3, 3, 5])])
            spec["topologySpreadConstraints"] = [self._spread(key, labels) for key in keys]

    def _toleration(self):
        taint = self.choice([*TAINTS, {"key": CORDON_TAINT, "value": "", "effect": "NoSchedule"}])
        effect = self.maybe(0.5, effect=taint["effect"])
        return effect | self.choice(
            [
                {"operator": "Exists"},
                {"key": taint["key"], "operator": "Exists"},
                {"key": taint["key"], "value": taint["value"], **self.maybe(0.5, operator="Equal")},
            ]
        )

    def _selecting(self, labels, *key_fields):
        """A label selector that often matches the pod itself, and keys to add to it."""
        if self.chance(0.04):
            return {}
        own = {"matchLabels": {key: labels[key] for key in self.some(labels)}} if labels else {}
        selector = own if self.chance(0.5) else self.selector(POD_LABELS)
        used = {*selector.get("matchLabels", ()), *(one["key"] for one in selector.get("matchExpressions", ()))}
        field = self.choice(key_fields)
        keys = [key for key in POD_LABELS if key not in used or field == "mismatchLabelKeys"]
        return {"labelSelector": selector, **({field: self.some(keys)} if keys and self.chance(0.3) else {})}

    def _pod_term(self, keys, labels, resident):
        scope = self.selector({"team": ["a", "b"], "live": ["yes"]})
        if scope and not resident:
            # Every namespace here passes this. It keeps out a fault of kube-scheduler 1.34, which takes
            # a pending pod's selector of nothing but NotIn and DoesNotExist to match all namespaces.
            scope["matchExpressions"].append({"key": "team", "operator": "Exists"})
        return {
            "topologyKey": self.choice(keys),
            **self._selecting(labels, "matchLabelKeys", "mismatchLabelKeys"),
            **self.maybe(0.25, namespaces=self.some([*NAMESPACES, "absent"]), namespaceSelector=scope),
        }

    def _spread(self, key, labels):
        hard = self.chance(0.9)
        return {
            "topologyKey": key,
            "maxSkew": self.choice([1, 1, 1, 2, 3]),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
            **self._selecting(labels, "matchLabelKeys"),
            **self.maybe(0.3 * hard, minDomains=self.randint(1, 6)),
            **self.maybe(
                0.6,
                nodeAffinityPolicy=self.choice(["Honor", "Ignore"]),
                nodeTaintsPolicy=self.choice(["Honor", "Honor", "Ignore"]),
            ),
        }
