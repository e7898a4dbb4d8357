"""What protects a pod's workload: its replicas and its disruption budgets."""

from collections import Counter
from functools import cached_property
from itertools import chain

from autoscaler.model.pods import Identity, Pod
from autoscaler.model.selectors import SelectorIndex, matches
from autoscaler.model.workloads import DisruptionBudget
from autoscaler.planning.context import PlanningContext


class Availability:
    def __init__(self, context: PlanningContext) -> None:
        self._context, self._cluster = context, context.cluster
        self._budgets_of: dict[Identity, list[DisruptionBudget]] = {}

    def replicas(self, pod: Pod) -> int:
        return max(1, self._counts[0][self._cluster.workload_of(pod)])

    def ready(self, pod: Pod) -> int:
        """The ready pods of this pod's workload, not counting those on other nodes that are failing."""
        name = self._cluster.workload_of(pod)
        unreliable = sum(node != pod.node for node in self._on_failing_nodes.get(name, ()))
        return self._counts[1][name] - unreliable

    def must_stay_available(self, pod: Pod) -> bool:
        """Whether the pod's workload must keep a ready replica. Jobs are exempt: their last pod would never go."""
        is_job = pod.owner is not None and pod.owner.kind == "Job"
        return pod.ready and not is_job and not pod.traits.daemon and self.replicas(pod) > 1

    def budgets(self, pod: Pod) -> list[DisruptionBudget]:
        identity = pod.identity
        if identity not in self._budgets_of:
            candidates = self._budget_index.candidates(identity.namespace, identity.labels)
            self._budgets_of[identity] = [one for one in candidates if matches(one.selector, identity.labels)]
        return self._budgets_of[identity]

    @cached_property
    def _budget_index(self) -> SelectorIndex[DisruptionBudget]:
        index: SelectorIndex[DisruptionBudget] = SelectorIndex()
        for budget in self._cluster.budgets.values():
            index.add(budget, budget.selector, (budget.namespace,))
        return index

    @cached_property
    def _on_failing_nodes(self) -> dict[str, list[str]]:
        """By workload: the node of each pod that looks ready, though that node is unready, being deleted or gone."""
        ending = {name for state in self._context.groups.values() for name in state.deleting}
        node_infos = self._cluster.node_infos.values()
        failing = (
            info.pods for info in node_infos if not info.node.ready or info.node.deleting or info.node.name in ending
        )
        unreliable: dict[str, list[str]] = {}
        for pod in chain(self._cluster.orphans.values(), *failing):
            if pod.ready and pod.owner and not pod.ends_at:
                unreliable.setdefault(self._cluster.workload_of(pod), []).append(pod.node)
        return unreliable

    @cached_property
    def _counts(self) -> tuple[Counter[str], Counter[str]]:
        """Replicas and ready pods, by workload. If a controller cannot be read, its pods count as its replicas."""
        controllers = self._cluster.controllers
        replicas: Counter[str] = Counter()
        ready: Counter[str] = Counter()
        for controller in controllers.values():
            if controller.owner.kind != "Job":
                replicas[controller.workload] += controller.replicas
        for owner, pod_count in self._cluster.pod_counts.items():
            name = controllers[owner].workload if owner in controllers else str(owner)
            ready[name] += pod_count.ready
            if owner not in controllers or owner.kind == "Job":
                replicas[name] += pod_count.live
        return replicas, ready
