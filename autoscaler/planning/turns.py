"""Whose turn it is to be evicted. Drains run side by side, and each must count what the others have taken."""

from collections import Counter
from collections.abc import Iterable

from autoscaler.model.memory import Removal
from autoscaler.model.plan import Evict
from autoscaler.model.pods import Pod
from autoscaler.planning.blockers import PodRules


class Turns:
    """It counts the pods that still look fine, though their eviction may have been accepted."""

    def __init__(self, rules: PodRules) -> None:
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

    def _count(self, pod: Pod, against_budgets: bool) -> None:
        if pod.ready and pod.uid not in self._counted:
            self._counted.add(pod.uid)
            self._by_workload[self._workloads.name(pod)] += 1
        if against_budgets:
            self._by_budget.update(budget.key for budget in self._workloads.budgets(pod))
