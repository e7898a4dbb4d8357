"""Which pending pods may add a node."""

from collections import defaultdict
from dataclasses import dataclass

from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Stage
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning.scene import Scene


@dataclass(frozen=True)
class Pending:
    wanted: list[Pod]
    nominated: dict[str, list[Pod]]
    """By node. They take its room already."""
    passed_over: list[Verdict]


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


def is_nominated(scene: Scene, pod: Pod) -> bool:
    """A scheduler is making room for it on a node or, since Kubernetes 1.35, is preparing to bind it there.

    In the second case it was never marked unschedulable, and may wait minutes for a volume on a node that looks empty.
    """
    return pod.nominated in scene.cluster.hosts and not scene.is_expendable(pod)


def _why_not(scene: Scene, pod: Pod) -> Reason | None:
    settings, traits = scene.settings, pod.traits
    if pod.nominated and is_nominated(scene, pod):
        return Reason(Why.NOMINATED, pod.nominated)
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
    if traits.provisioning_request and settings.enable_provisioning_requests:
        return Reason(Why.CONSUMES_REQUEST, traits.provisioning_request)
    delay = max(settings.new_pod_scale_up_delay, traits.scale_up_delay)
    if delay and scene.now < pod.created + delay:
        return Reason(Why.TOO_NEW, need=delay, until=pod.created + delay)
    return None
