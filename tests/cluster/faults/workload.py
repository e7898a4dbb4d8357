"""A workload whose right size is known at every moment, and the checks that no harm has come to it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, count, pairwise, zip_longest

from api.sandbox.controller import Informer
from autoscaler.model.nodes import DELETION_TAINT
from tests.cluster.faults.device_driver import DeviceDriver
from tests.cluster.shrinking import marked
from tests.rig import CAPI, Group, daemon_set, deployment, devices, pdb, rule, wait_for

EVICTIONS, EVICTION_WINDOW = 3, 6
FLAGS = (
    f"--max-evictions-per-workload={EVICTIONS}",
    f"--eviction-window={EVICTION_WINDOW}s",
    # Every node that is not full may go, so the right size is the least that holds the pods.
    "--scale-down-utilization-threshold=0.8",
    "--scale-down-gpu-utilization-threshold=0.8",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=1s",
    "--scale-down-delay-after-failure=2s",
    "--node-delete-delay-after-taint=500ms",
    "--unremovable-node-recheck-timeout=2s",
    "--max-drain-parallelism=3",
    "--initial-node-group-backoff-duration=3s",
    "--scan-interval=1s",
    "--consolidate",
    "--steer-scale-in",
)
_UNMANAGED = {f"{CAPI}/cluster-api-autoscaler-node-group-{bound}-size": None for bound in ("min", "max")}


@dataclass
class Tenant:
    """A Deployment with a group of its own."""

    group: Group
    per_node: int
    small: tuple
    large: tuple
    """The bounds of its replicas at low and at high tide."""
    pinned_nodes: int = 0
    claims_gpus: bool = False
    """If so, devices and not cores bound the pods on a node."""
    replicas: int = 0
    peak_need: int = 0
    interrupted: bool = False
    tainted: set = field(default_factory=set)
    """These three are since it was last at rest."""
    checked: int = 0
    """How much of the group's history."""

    @property
    def need(self):
        return self.pinned_nodes + math.ceil(self.replicas / self.per_node)

    @property
    def requests(self):
        if self.claims_gpus:
            return {"cpu": "100m", **devices.from_template("gpu")}
        return {"cpu": f"{3800 // self.per_node}m"}

    def check_purchases(self):
        """A node that is being drained is no capacity, so demand that returns in mid-drain may buy one for it."""
        most, history = self.peak_need + len(self.tainted) * self.interrupted, self.group.history[self.checked :]
        raised = [after for before, after in pairwise(history) if after > before]
        assert max(raised, default=0) <= most, f"{self.group.name} bought too much: {history}, for a need of {most}"
        self.checked += len(history) - 1


class Workload:
    def __init__(self, cluster, random):
        self._cluster, self._random, self._costs = cluster, random, count(1)
        cluster.grant(rule(CAPI, "machinesets/scale", "get update"), rule("", "pods", "patch"))

        def add(name, size=0, **options):
            timing = {"boot_seconds": random.uniform(0.2, 2.5), "delete_seconds": random.uniform(0.2, 1.5)}
            timing |= {"controller_seconds": random.uniform(0.3, 2), "naming_seconds": random.uniform(0.05, 1)}
            return cluster.add_group(name, size, max=20, **timing, **options)

        self.pool = Tenant(add("pool", kind="MachinePool"), 1, (0, 0), (1, 3))
        train = add("train", annotations={"nodetide.io/devices": f"{devices.DRIVER}=2 capacity:memory=80Gi"})
        DeviceDriver(cluster, "train", gpus=2, delay=random.uniform(0.2, 2))
        cluster.create(devices.device_class(), devices.claim_template("gpu"))
        self.tenants = [
            Tenant(add("web"), 4, (6, 8), (15, 20)),
            Tenant(add("api", kind="MachineSet"), 2, (2, 2), (5, 7)),
            Tenant(add("batch", 1, delete_order="Oldest"), 1, (0, 0), (2, 4), pinned_nodes=1),
            Tenant(train, 2, (0, 2), (3, 6), claims_gpus=True),
            self.pool,
        ]
        self._bystander = add("bystander", 1, annotations=_UNMANAGED)
        self.groups = [self._bystander, *(tenant.group for tenant in self.tenants)]
        # It is on the oldest node of a group that ends its oldest first, so a decrement without a mark would hit it.
        # No other pod fits beside it, or the right size would depend on where the scheduler puts them.
        pin = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        cluster.create(deployment("pinned", cpu=1, pool="batch", annotations=pin), daemon_set("agent", cpu="50m"))
        cluster.create(pdb("api", maxUnavailable=1))
        for tenant in self.tenants:
            name = tenant.group.name
            cluster.create(deployment(name, 0, pool=name, stop_seconds=0.5, **tenant.requests))
        (self._pinned,) = wait_for(lambda: cluster.running("pinned"))
        cluster.callback(Informer(cluster.admin, "Node", self._notice).stop)

    def turn(self, high):
        """Sets every Deployment to a size for high or low tide. Raises `AdminError`, and may then be repeated."""
        unsettled = self.unsettled()
        for tenant in self.tenants:
            name, replicas = tenant.group.name, self._random.randint(*(tenant.large if high else tenant.small))
            tenant.check_purchases()
            tenant.interrupted, tenant.replicas = name in unsettled, replicas
            if not tenant.interrupted:
                tenant.peak_need, tenant.tainted = 0, set()
            tenant.peak_need = max(tenant.peak_need, tenant.need)
            if not high:
                self._spare_some_on_each_node(name, replicas)
            self._cluster.admin.patch("Deployment", name, {"spec": {"replicas": replicas}})

    def unsettled(self):
        """What is amiss with each group that is not at its right size with all its pods running."""
        nodes, running, amiss = self._cluster.nodes(), self._cluster.running(), {}
        for tenant in self.tenants:
            name = tenant.group.name
            own = [node for node in nodes if node["metadata"]["labels"]["pool"] == name]
            pods = self._admit(tenant, [pod for pod in running if pod["metadata"]["labels"]["app"] == name])
            found = {"target": tenant.group.replicas, "nodes": len(own), "closed": sum(map(_closed, own)), "pods": pods}
            if found != {"target": tenant.need, "nodes": tenant.need, "closed": 0, "pods": tenant.replicas}:
                amiss[name] = found | {"needs": (tenant.need, tenant.replicas)}
        return amiss

    def leftovers(self):
        machines = [machine for group in self.groups for machine in marked(self._cluster, group)]
        nodes = [
            node
            for node in self._cluster.nodes()
            if node["spec"].get("taints")
            or node["spec"].get("unschedulable")
            or any(key.startswith("nodetide.io/") for key in node["metadata"]["annotations"])
        ]
        return [(one["metadata"]["name"], one["metadata"]["annotations"], one["spec"]) for one in machines + nodes]

    def check_unharmed(self):
        for group in self.groups:
            assert not group.pods_lost + group.pods_cut_short, f"pods went with a node of {group.name}"
            assert not group.unmarked_victims, f"the wrong Machine went: {group.unmarked_victims}"
        for tenant in self.tenants:
            tenant.check_purchases()
        assert self._bystander.history == [1]
        assert [pod["metadata"]["uid"] for pod in self._cluster.running("pinned")] == [self._pinned["metadata"]["uid"]]

    def _admit(self, tenant, pods):
        """Deletes the pods that their node has no room for, as a kubelet would refuse them, and counts the rest.

        The scheduler can overfill a node when a binding takes effect but its reply is lost in a restart.
        """
        surplus = [name for names in _by_node(pods) for name in names[tenant.per_node :]]
        for name in surplus:
            self._cluster.admin.delete("Pod", name)
        return len(pods) - len(surplus)

    def _spare_some_on_each_node(self, app, replicas):
        """A ReplicaSet would empty whole nodes, and leave little to drain."""
        by_node = _by_node(self._cluster.running(app) if replicas else ())
        cost = {"controller.kubernetes.io/pod-deletion-cost": str(next(self._costs))}
        for name in list(filter(None, chain(*zip_longest(*by_node))))[:replicas]:
            self._cluster.admin.patch("Pod", name, {"metadata": {"annotations": cost}})

    def _notice(self, _, node):
        for tenant in self.tenants:
            if node["metadata"]["labels"]["pool"] == tenant.group.name and _closed(node):
                tenant.tainted.add(node["metadata"]["name"])


def _by_node(pods):
    names = defaultdict(list)
    for pod in pods:
        names[pod["spec"]["nodeName"]].append(pod["metadata"]["name"])
    return list(names.values())


def _closed(node):
    return any(taint["key"] == DELETION_TAINT for taint in node["spec"].get("taints", ()))
