"""Which of a node's pods must be evicted before the node is removed, and which pods block the removal."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter

from autoscaler.model.plan import Evict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.existing_nodes import movable_pods
from autoscaler.planning.scaledown.availability import Availability

TERMINATION_MARGIN = 30.0
"""Seconds that a terminating pod is allowed on top of its grace period."""
_REPLACED_BY = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")


class DrainRules:
    def __init__(self, context: PlanningContext) -> None:
        self._context, self._settings = context, context.settings
        self.workloads = Availability(context)
        default_stage = (0, self._settings.max_graceful_termination_sec)
        self._stages = sorted(self._settings.drain_priority_config) or [default_stage]

    def stuck_at(self, pod: Pod) -> float:
        """When a terminating pod counts as stuck, and stops blocking its node's removal.

        The grace period starts only once the kubelet hears of the deletion, and volumes are flushed after that. So,
        like the Cluster Autoscaler, we allow the grace period a second time.
        """
        return pod.ends_at + self._grace(pod) + TERMINATION_MARGIN

    def is_stuck(self, pod: Pod) -> bool:
        return pod.ends_at > 0 and self.stuck_at(pod) < self._context.now

    def pods_to_drain(self, info: NodeInfo) -> list[Pod]:
        """The pods that must be gone before the node goes."""
        return [pod for pod in movable_pods(info.pods) if not self.is_stuck(pod)] if info.occupied else []

    def evictions(self, pods: Sequence[Pod]) -> list[Evict]:
        return [self._eviction(pod) for pod in pods if not pod.ends_at]

    def daemons_to_evict(self, info: NodeInfo, was_occupied: bool) -> list[Pod]:
        settings = self._settings
        usual = settings.daemonset_eviction_for_empty_nodes
        if was_occupied:
            usual = settings.daemonset_eviction_for_occupied_nodes
        daemons = (pod for pod in info.pods if pod.traits.daemon and not pod.traits.protected)
        return [pod for pod in daemons if (usual if pod.traits.evict_daemon is None else pod.traits.evict_daemon)]

    def stage_of(self, pod: Pod) -> tuple[int, int]:
        """The priority band that a pod is drained in, and the longest grace period there."""
        return self._stages[bisect_right(self._stages, pod.shape.priority or 0, lo=1, key=itemgetter(0)) - 1]

    def blocker(self, info: NodeInfo) -> Reason | None:
        """Why a pod blocks the node's drain until somebody changes something."""
        return next(self.blockers(info), None)

    def blockers(self, info: NodeInfo) -> Iterator[Reason]:
        return (reason for pod in movable_pods(info.pods) for reason in self._pod_blockers(pod))

    def obstacle(self, pods: Sequence[Pod]) -> Reason | None:
        """Why a drain cannot start for now: a used-up disruption budget, or a workload's last ready pod."""
        last = (
            pod for pod in pods if not pod.ends_at and self.guards_availability(pod) and self.workloads.ready(pod) <= 1
        )
        return self.spent_budget(pods) or next((Reason(ReasonCode.LAST_READY, pod.key) for pod in last), None)

    def spent_budget(self, pods: Sequence[Pod]) -> Reason | None:
        budgets = (budget for pod in pods if not pod.ends_at for budget in self.workloads.budgets(pod))
        return next((Reason(ReasonCode.BUDGET, budget.key) for budget in budgets if budget.allowed < 1), None)

    def guards_availability(self, pod: Pod) -> bool:
        """Whether the pod needs another ready replica to be evicted. Expendable pods do not: one might never come."""
        return self.workloads.must_stay_available(pod) and not self._context.is_expendable(pod)

    def _eviction(self, pod: Pod) -> Evict:
        limit = pod.traits.max_evictions or self._settings.max_evictions_per_workload
        most = limit.of(self.workloads.replicas(pod)) if limit else None
        return Evict(pod, self._grace(pod), self._context.cluster.workload_of(pod), most)

    def _longest_grace(self, pod: Pod) -> float:
        """A setting of zero means no limit. Sent to the API server, zero would delete the pod without waiting."""
        return self.stage_of(pod)[1] or math.inf

    def _grace(self, pod: Pod) -> int:
        return int(min(pod.traits.grace_seconds, self._longest_grace(pod)))

    def _pod_blockers(self, pod: Pod) -> Iterator[Reason]:
        context, traits = self._context, pod.traits
        if pod.ends_at:
            if pod.ends_at > context.now + self._longest_grace(pod) + TERMINATION_MARGIN:
                yield Reason(ReasonCode.UNTIL_COMPLETION, pod.key)
            return
        if traits.safe_to_evict == "on-completion":
            yield Reason(ReasonCode.UNTIL_COMPLETION, pod.key)
            return
        if traits.protected:
            yield Reason(ReasonCode.NOT_SAFE_TO_EVICT, pod.key)
        if traits.bad_annotation:
            yield Reason(ReasonCode.BAD_ANNOTATION, f"{pod.key} {traits.bad_annotation}")
        if len(self.workloads.budgets(pod)) > 1:
            yield Reason(ReasonCode.TWO_BUDGETS, pod.key)
        if context.is_expendable(pod):
            return
        if reason := self._controller_blocker(pod):
            yield reason
        if not traits.safe_to_evict:
            yield from self._waivable_blockers(pod)

    def _controller_blocker(self, pod: Pod) -> Reason | None:
        owner = pod.owner
        if not (owner and owner.builtin and owner.kind in _REPLACED_BY):
            return None
        controller = self._context.cluster.controllers.get(owner)
        if controller is None:
            return Reason(ReasonCode.CONTROLLER_MISSING, pod.key)
        if owner.kind in _REPLACED_BY[:2] and controller.replicas < self._settings.min_replica_count:
            return Reason(ReasonCode.FEW_REPLICAS, pod.key, have=controller.replicas)
        return None

    def _waivable_blockers(self, pod: Pod) -> Iterator[Reason]:
        """The rules that `safe-to-evict: "true"` waives."""
        settings, owner = self._settings, pod.owner
        is_custom = owner and not (owner.builtin and owner.kind in _REPLACED_BY)
        if owner is None or (is_custom and settings.skip_nodes_with_custom_controller_pods):
            yield Reason(ReasonCode.NOT_REPLICATED, pod.key)
        if settings.skip_nodes_with_local_storage and pod.traits.local_volume:
            yield Reason(ReasonCode.LOCAL_STORAGE, pod.key, detail=pod.traits.local_volume)
        if settings.skip_nodes_with_system_pods and pod.namespace == "kube-system" and not self.workloads.budgets(pod):
            until = pod.created + settings.blocking_system_pod_distruption_timeout
            if self._context.now < until:
                yield Reason(ReasonCode.SYSTEM_POD, pod.key, until=until)
