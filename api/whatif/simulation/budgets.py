"""The simulated disruption controller, which keeps each PodDisruptionBudget's status up to date."""

from collections import Counter

from api.whatif import manifests
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.demand import Budget, scaled
from autoscaler.cluster.selectors import label_selector
from autoscaler.model.pods import Identity, Pod
from autoscaler.model.selectors import matches
from autoscaler.model.workloads import DisruptionBudget

KIND = "PodDisruptionBudget"


def budget_of(manifest: manifests.Budget) -> Budget | None:
    """None for a snapshot's budget. That has only its status, from which the simulation works the limit out."""
    spec = manifest.spec
    if spec.min_available is None and spec.max_unavailable is None and manifest.metadata.uid:
        return None
    return Budget(label_selector(spec.selector), spec.min_available, spec.max_unavailable)


class Budgets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._specs: dict[str, dict[str, Budget]] = {}
        """By namespace, then by key."""
        self._expected: Counter[str] = Counter()
        self._healthy: Counter[str] = Counter()
        cluster.watchers["Pod"].append(self._see_pod)

    def adopt(self) -> None:
        """A snapshot has only each budget's status. It is taken to allow as many pods to be unavailable as then."""
        for key, budget in list(self._cluster.tables[KIND].items()):
            self._count_pods(key, Budget(budget.selector))
            unavailable = self._expected[key] - self._healthy[key]
            self.put(key, Budget(budget.selector, max_unavailable=budget.allowed + unavailable * bool(budget.allowed)))

    def put(self, key: str, spec: Budget | None) -> None:
        specs = self._specs.setdefault(key.partition("/")[0], {})
        if spec:
            specs[key] = spec
            self._count_pods(key, spec)
            self._publish(key, spec)
        else:
            specs.pop(key, None)
            self._cluster.put(KIND, key, None)

    def allows_eviction(self, pod: Pod) -> bool:
        return not pod.ready or all(self._cluster.tables[KIND][key].allowed for key in self._covering(pod.identity))

    def _covering(self, identity: Identity) -> list[str]:
        specs = self._specs.get(identity.namespace, {})
        return [key for key, spec in specs.items() if matches(spec.selector, identity.labels)]

    def _count_pods(self, key: str, spec: Budget) -> None:
        namespace = key.partition("/")[0]
        self._expected[key] = self._healthy[key] = 0
        for pod in self._cluster.pods.values():
            if pod.identity.namespace == namespace and matches(spec.selector, pod.identity.labels):
                self._count(key, pod, 1)

    def _count(self, key: str, pod: Pod | None, step: int) -> None:
        if pod and not pod.ends_at:
            self._expected[key] += step
            self._healthy[key] += step * pod.ready

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if self._specs and (pod := new or old):
            for key in self._covering(pod.identity):
                self._count(key, old, -1)
                self._count(key, new, 1)
                # An evicted pod is still expected, though its replacement does not exist yet.
                self._publish(key, self._specs[pod.namespace][key], self._replicas_of(pod))

    def _replicas_of(self, pod: Pod) -> int:
        owner = pod.owner
        controller = owner and self._cluster.tables[owner.kind].get(owner.key)
        return getattr(controller, "replicas", 0)

    def _publish(self, key: str, spec: Budget, least_expected: int = 0) -> None:
        expected = max(self._expected[key], least_expected)
        if spec.max_unavailable is not None:
            needed = expected - scaled(spec.max_unavailable, expected, round_up=True)
        else:
            needed = scaled(spec.min_available or 0, expected, round_up=True)
        namespace, _, name = key.partition("/")
        allowed = max(0, self._healthy[key] - max(0, needed))
        self._cluster.put(KIND, key, DisruptionBudget(namespace, name, spec.selector, allowed))
