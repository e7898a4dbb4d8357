"""The histogram of how long pods waited for a node, worked out from one report to the next."""

from prometheus_client import CollectorRegistry, Histogram

from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.model.snapshot import ClusterSnapshot

BUCKETS = (5, 15, 30, 60, 90, 120, 180, 300, 600, 900, 1800, 3600)


class PodWaits:
    """Counts each pod that a loop saw as unschedulable and a later loop saw bound. A deleted pod does not count."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._histogram = Histogram(
            "nodetide_pod_wait_seconds",
            "Time until a pod that was unschedulable got a node.",
            registry=registry,
            buckets=BUCKETS,
        )
        self._previous, self._previous_at = ClusterSnapshot(), 0.0
        self._waiting_since: dict[str, float] = {}
        """By pod UID."""

    def observe(self, cluster: ClusterSnapshot, now: float) -> None:
        if cluster.pending is not self._previous.pending:
            before = self._waiting_since
            self._waiting_since = {
                pod.uid: before.get(pod.uid) or self._start_of_wait(pod)
                for pod in cluster.pending.values()
                if pod.stage is SchedulingStage.UNSCHEDULABLE
            }
            if ended := before.keys() - self._waiting_since.keys():
                changed = (
                    info for name, info in cluster.node_infos.items() if info is not self._previous.node_infos.get(name)
                )
                for uid in ended.intersection(pod.uid for info in changed for pod in info.pods):
                    self._histogram.observe(max(0.0, now - before[uid]))
        self._previous, self._previous_at = cluster, now

    def _start_of_wait(self, pod: Pod) -> float:
        """Time behind a scheduling gate, as in a Kueue queue, is not spent waiting for a node."""
        earlier = self._previous.pending.get(pod.key)
        was_gated = earlier is not None and earlier.stage is SchedulingStage.GATED
        return max(pod.created, self._previous_at) if was_gated else pod.created
