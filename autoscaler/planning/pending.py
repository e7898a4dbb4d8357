"""Which pending pods may add a node."""

from collections import defaultdict
from dataclasses import dataclass

from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Stage
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning.consumers import waits_for_request
from autoscaler.planning.scene import Scene


@dataclass(frozen=True)
class Pending:
    wanted: list[Pod]
    nominated: dict[str, list[Pod]]
    """By node. They take its room already."""
    passed_over: list[Verdict]

    def wanting(self, pods: list[Pod]) -> "Pending":
        """These pods were passed over, and may add a node after all."""
        if not pods:
            return self
        keys = {pod.key for pod in pods}
        rest = (Verdict(tuple(pod for pod in one.pods if pod.key not in keys), one.reason) for one in self.passed_over)
        return Pending([*self.wanted, *pods], self.nominated, [one for one in rest if one.pods])


def sort_pending(scene: Scene) -> Pending:
    wanted: list[Pod] = []
    passed_over: defaultdict[Reason, list[Pod]] = defaultdict(list)
    for pod in scene.cluster.pending.values():
        reason = _why_not(scene, pod)
        (passed_over[reason] if reason else wanted).append(pod)
    for reason in passed_over:
        scene.wake_at(reason.until)
    nominated = {reason.subject: pods for reason, pods in passed_over.items() if reason.why is Why.NOMINATED}
    return Pending(wanted, nominated, [Verdict(tuple(pods), reason) for reason, pods in passed_over.items()])


def _why_not(scene: Scene, pod: Pod) -> Reason | None:
    settings, traits = scene.settings, pod.traits
    # The scheduler is making room for it there, or is waiting for its volume, on a node that may look empty.
    if (pod.nominated or pod.claims) and (node := scene.cluster.destination(pod)) and not scene.is_expendable(pod):
        return Reason(Why.NOMINATED, node)
    if pod.stage is Stage.GATED:
        return Reason(Why.GATED)
    if settings.allowed_scheduler_names and traits.scheduler not in settings.allowed_scheduler_names:
        return Reason(Why.OTHER_SCHEDULER, traits.scheduler)
    if pod.stage is Stage.UNSEEN and traits.scheduler not in settings.bypassed_scheduler_names:
        return Reason(Why.NOT_MARKED)
    if scene.is_expendable(pod):
        return Reason(Why.EXPENDABLE, need=settings.expendable_pods_priority_cutoff, have=pod.shape.priority or 0)
    if traits.daemon:
        return Reason(Why.DAEMON)
    delay = max(settings.new_pod_scale_up_delay, traits.scale_up_delay)
    if delay and scene.now < pod.created + delay:
        return Reason(Why.TOO_NEW, need=delay, until=pod.created + delay)
    if traits.provisioning_request and settings.enable_provisioning_requests:
        return waits_for_request(scene, pod)
    return None
