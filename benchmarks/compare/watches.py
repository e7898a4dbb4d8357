"""What happens to pods and machines, and when, as watches on the API server show it."""

import time
from collections.abc import Mapping

from api.sandbox.admin import Object
from api.sandbox.controller import Informer
from benchmarks.compare.gauge import Gauge
from tests.rig import CAPI, Cluster


class PodWatch:
    """Counts pods, those of DaemonSets aside."""

    def __init__(self, cluster: Cluster) -> None:
        self.pending = Gauge()
        """Pods that have no node."""
        self.running = Gauge()
        self.marked_at: dict[str, float] = {}
        """When the scheduler first marked each pod unschedulable. No autoscaler acts before that."""
        cluster.callback(Informer(cluster.admin, "Pod", self._notice).stop)

    def _notice(self, event: str, pod: Object) -> None:
        meta, status, now = pod["metadata"], pod["status"], time.monotonic()
        if any(owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences", ())):
            return
        exists = event != "DELETED"
        self.pending.set(meta["uid"], exists and "nodeName" not in pod["spec"], now)
        self.running.set(meta["uid"], exists and status["phase"] == "Running", now)
        if any(condition.get("reason") == "Unschedulable" for condition in status.get("conditions", ())):
            self.marked_at.setdefault(meta["uid"], now)


class MachineWatch:
    """Counts the Machines of the groups in `prices`, each from its creation until it is gone."""

    def __init__(self, cluster: Cluster, prices: Mapping[str, float]) -> None:
        self.count, self.cost = Gauge(), Gauge()
        self.slowest_boot = 0.0
        """Seconds that a Machine took to get its Node. An overloaded host makes the simulated ones late."""
        self._prices = prices
        self._booting_since: dict[str, float] = {}
        cluster.callback(Informer(cluster.management, "Machine", self._notice).stop)

    def _notice(self, event: str, machine: Object) -> None:
        meta, now = machine["metadata"], time.monotonic()
        if price := self._prices.get(meta["labels"][f"{CAPI}/deployment-name"]):
            exists = event != "DELETED"
            self.count.set(meta["uid"], exists, now)
            self.cost.set(meta["uid"], price if exists else 0, now)
            if "nodeRef" not in machine.get("status", {}):
                self._booting_since.setdefault(meta["uid"], now)
            else:
                self.slowest_boot = max(self.slowest_boot, now - self._booting_since.pop(meta["uid"], now))
