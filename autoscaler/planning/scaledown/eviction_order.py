"""Whose turn it is to be evicted. Drains run side by side, and each must count what the others have taken."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from autoscaler.model.memory import Removal
from autoscaler.model.plan import Evict
from autoscaler.model.pods import Owner, Pod
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.scaledown.drain_rules import DrainRules

MOST_PEERS = 3


class EvictionOrder:
    """It counts the pods that still look fine, though their eviction may have been accepted."""

    def __init__(self, context: PlanningContext, rules: DrainRules) -> None:
        self._context = context
        self._rules, self._workloads = rules, rules.workloads
        self._by_workload: Counter[str] = Counter()
        self._by_budget: Counter[str] = Counter()
        self._counted: set[str] = set()

    def recall(self, removal: Removal, pods: Iterable[Pod]) -> None:
        """A failed eviction may have gone through all the same. Budgets need no such care: the server keeps them."""
        for pod in pods:
            if not pod.ends_at and (pod.uid in removal.evicted or pod.uid in removal.retry_at):
                self._count(pod, against_budgets=pod.uid in removal.evicted)

    def take(self, eviction: Evict) -> bool:
        """Whether the pod may go now. If so, it counts as going."""
        pod, workloads = eviction.pod, self._workloads
        others_going = self._by_workload[eviction.workload] - (pod.uid in self._counted)
        if self._rules.guards_availability(pod) and workloads.ready(pod) - others_going <= 1:
            return False
        # A pod that is not ready takes nothing from its budget. The API server decides by its policy for those.
        if pod.ready and any(budget.allowed <= self._by_budget[budget.key] for budget in workloads.budgets(pod)):
            return False
        self._count(pod, against_budgets=True)
        return True

    def peers(self, pod: Pod) -> tuple[str, ...]:
        """Some of the ready replicas that are to serve while this pod goes, if its workload must stay available."""
        if not self._rules.guards_availability(pod):
            return ()
        ready = self._ready_by_workload.get(self._workloads.name(pod), ())
        return tuple(islice((one.name for one in ready if one.uid not in self._counted), MOST_PEERS))

    @cached_property
    def _ready_by_workload(self) -> dict[str, list[Pod]]:
        by_owner: dict[Owner, list[Pod]] = {}
        for info in self._context.cluster.node_infos.values():
            for pod in info.pods if info.node.ready else ():
                if pod.ready and pod.owner and not pod.ends_at:
                    by_owner.setdefault(pod.owner, []).append(pod)
        ready: dict[str, list[Pod]] = {}
        for pods in by_owner.values():
            ready.setdefault(self._workloads.name(pods[0]), []).extend(pods)
        return ready

    def _count(self, pod: Pod, against_budgets: bool) -> None:
        if pod.ready and pod.uid not in self._counted:
            self._counted.add(pod.uid)
            self._by_workload[self._workloads.name(pod)] += 1
        if against_budgets:
            self._by_budget.update(budget.key for budget in self._workloads.budgets(pod))
