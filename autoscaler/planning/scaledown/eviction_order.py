"""Which pods may be evicted now. Drains run in parallel, so each must count the evictions of the others."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from autoscaler.model.memory import Removal
from autoscaler.model.plan import Evict
from autoscaler.model.pods import Owner, Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.scaledown.drain_rules import DrainRules

MAX_PEERS = 3


class EvictionOrder:
    """Counts the pods that still look ready although their eviction may have been accepted."""

    def __init__(self, context: PlanningContext, rules: DrainRules) -> None:
        self._context = context
        self._rules, self._workloads = rules, rules.workloads
        self._by_workload: Counter[str] = Counter()
        self._by_budget: Counter[str] = Counter()
        self._counted: set[str] = set()

    def recall(self, removal: Removal, pods: Iterable[Pod]) -> None:
        """Counts earlier evictions. A failed one may have succeeded, but the API server enforces budgets anyway."""
        for pod in pods:
            if not pod.ends_at and (pod.uid in removal.evicted or pod.uid in removal.retry_at):
                self._count(pod, against_budgets=pod.uid in removal.evicted)

    def take(self, eviction: Evict) -> bool:
        """Whether the pod may be evicted now. If so, the eviction is counted."""
        pod, workloads = eviction.pod, self._workloads
        others_going = self._by_workload[eviction.workload] - (pod.uid in self._counted)
        if self._rules.guards_availability(pod) and workloads.ready(pod) - others_going <= 1:
            return False
        # An unready pod uses none of its budget. The API server applies the unhealthyPodEvictionPolicy to it.
        if pod.ready and any(budget.allowed <= self._by_budget[budget.key] for budget in workloads.budgets(pod)):
            return False
        self._count(pod, against_budgets=True)
        return True

    def peers(self, pod: Pod) -> tuple[str, ...]:
        """A few ready replicas that keep serving while this pod is evicted, if its workload must stay available."""
        if not self._rules.guards_availability(pod):
            return ()
        ready = self._ready_by_workload.get(self._context.cluster.workload_of(pod), ())
        return tuple(islice((one.name for one in ready if one.uid not in self._counted), MAX_PEERS))

    @cached_property
    def _ready_by_workload(self) -> dict[str, list[Pod]]:
        by_owner: dict[Owner, list[Pod]] = {}
        for info in self._context.cluster.node_infos.values():
            if not info.node.ready:
                continue
            for pod in info.pods:
                if pod.ready and pod.owner and not pod.ends_at:
                    by_owner.setdefault(pod.owner, []).append(pod)
        ready: dict[str, list[Pod]] = {}
        for pods in by_owner.values():
            ready.setdefault(self._context.cluster.workload_of(pods[0]), []).extend(pods)
        return ready

    def _count(self, pod: Pod, against_budgets: bool) -> None:
        if pod.ready and pod.uid not in self._counted:
            self._counted.add(pod.uid)
            self._by_workload[self._context.cluster.workload_of(pod)] += 1
        if against_budgets:
            self._by_budget.update(budget.key for budget in self._workloads.budgets(pod))
