"""Sorts pending pods into those that may trigger a scale-up and those that are passed over."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as replace_fields

from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.placement.request_consumers import waits_for_request


@dataclass(frozen=True)
class PendingPods:
    wanted: list[Pod]
    nominated: dict[str, list[Pod]]
    """By node: the pending pods that already count against its room."""
    passed_over: list[Verdict]
    floating: Sequence[Pod] = ()
    """The virtual pods among `wanted`: they exist only in the plan, and are tied to no node."""

    def with_room_held(self, pods: Mapping[str, Sequence[Pod]]) -> "PendingPods":
        """A copy in which these pods count against their node's room, as nominated pods do."""
        held = {node: [*self.nominated.get(node, ()), *some] for node, some in pods.items()}
        return replace(self, nominated=self.nominated | held)

    def with_floating(self, pods: Sequence[Pod]) -> "PendingPods":
        return replace(self, wanted=[*self.wanted, *pods], floating=pods)

    def with_wanted(self, pods: list[Pod]) -> "PendingPods":
        """A copy in which these pods, which were passed over, may trigger a scale-up after all."""
        if not pods:
            return self
        keys = {pod.key for pod in pods}
        rest = (Verdict(tuple(pod for pod in one.pods if pod.key not in keys), one.reason) for one in self.passed_over)
        return PendingPods([*self.wanted, *pods], self.nominated, [one for one in rest if one.pods])


def sort_pending(context: PlanningContext) -> PendingPods:
    wanted: list[Pod] = []
    passed_over: defaultdict[Reason, list[Pod]] = defaultdict(list)
    for pod in context.cluster.pending.values():
        if reason := _why_not(context, pod):
            passed_over[reason].append(pod)
        else:
            wanted.append(pod)
    nominated = {reason.subject: pods for reason, pods in passed_over.items() if reason.why is ReasonCode.NOMINATED}
    return PendingPods(wanted, nominated, [Verdict(tuple(pods), reason) for reason, pods in passed_over.items()])


def _chosen_node(context: PlanningContext, pod: Pod) -> str:
    """The node that the scheduler has chosen. It never nominates one that is not ready: that is ours, or is stale."""
    is_ours = pod.nominated == context.memory.transient.nominations.get(pod.uid)
    if pod.nominated and (is_ours or pod.nominated not in context.usable):
        pod = replace_fields(pod, nominated="")
    return context.cluster.destination(pod)


def _why_not(context: PlanningContext, pod: Pod) -> Reason | None:
    settings, traits = context.settings, pod.traits
    # The scheduler has chosen a node, and is waiting for a preemption or a volume. That node may look empty.
    if (pod.nominated or pod.claims) and (node := _chosen_node(context, pod)) and not context.is_expendable(pod):
        return Reason(ReasonCode.NOMINATED, node)
    if pod.stage is SchedulingStage.GATED:
        return Reason(ReasonCode.GATED)
    if settings.allowed_scheduler_names and traits.scheduler not in settings.allowed_scheduler_names:
        return Reason(ReasonCode.OTHER_SCHEDULER, traits.scheduler)
    if pod.stage is SchedulingStage.UNSEEN and traits.scheduler not in settings.bypassed_scheduler_names:
        return Reason(ReasonCode.NOT_MARKED)
    if context.is_expendable(pod):
        cutoff = settings.expendable_pods_priority_cutoff
        return Reason(ReasonCode.EXPENDABLE, need=cutoff, have=pod.shape.priority or 0)
    if traits.daemon:
        return Reason(ReasonCode.DAEMON)
    delay = max(settings.new_pod_scale_up_delay, traits.scale_up_delay)
    if delay and context.now < pod.created + delay:
        return Reason(ReasonCode.TOO_NEW, need=delay, until=pod.created + delay)
    if traits.provisioning_request and settings.enable_provisioning_requests:
        return waits_for_request(context, pod)
    return None
