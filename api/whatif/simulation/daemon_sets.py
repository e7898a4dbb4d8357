"""The simulated DaemonSet controller."""

from functools import partial

from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.scheduler import Scheduler
from autoscaler.model.nodes import Node
from autoscaler.model.pods import Pod

LATENCY = 0.05
"""Seconds until a node has its pods. It is longer than the scheduler's, so pods that were waiting come first."""


class DaemonSets:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        cluster.watchers["Node"].append(self._see_node)
        cluster.watchers["Pod"].append(self._see_pod)
        cluster.watchers["DaemonSet"].append(self._see_daemon_set)

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            for key in [key for key, node in self._scheduler.pinned.items() if node == old.name]:
                self._cluster.put("Pod", key, None)
        elif new and (not old or set(old.taints) - set(new.taints)):
            self._cover_soon(new.name)

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new and old.node and old.traits.daemon:
            self._cover_soon(old.node)

    def _see_daemon_set(self, old: Pod | None, new: Pod | None) -> None:
        """Pods of a changed DaemonSet are all replaced at once."""
        if old and old.owner and not (new and (new.shape, new.owner) == (old.shape, old.owner)):
            for pod in list(self._cluster.pods_of(old.owner).values()):
                self._cluster.terminate(pod)
        for name in self._cluster.nodes:
            self._cover_soon(name)

    def _cover_soon(self, node: str) -> None:
        if self._cluster.tables["DaemonSet"]:
            self._cluster.clock.after(LATENCY, partial(self._cover, node))

    def _cover(self, name: str) -> None:
        cluster = self._cluster
        if not (node := cluster.nodes.get(name)):
            return
        present = {str(pod.owner) for pod in cluster.pods_on(name).values() if pod.traits.daemon}
        for key, daemon in cluster.state.snapshot().daemons.items():
            is_missing = str(daemon.owner) not in present and f"{key}-{name}" not in cluster.pods
            if is_missing and daemon.shape.is_meant_for(node):
                pod = cluster.create_pod(daemon, f"{daemon.name}-{name}", daemon.owner)
                self._scheduler.pinned[pod.key] = name
