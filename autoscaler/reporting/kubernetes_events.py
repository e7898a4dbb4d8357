"""Turns our events and verdicts into the Cluster Autoscaler's Kubernetes events. People search for these phrases."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from itertools import chain, zip_longest
from typing import TypeVar

from autoscaler.model.events import Event, EventKind
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.references import Ref
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.model.value import Value
from autoscaler.planning.scaleup.expanders import parse_ranking, rank_of
from autoscaler.reporting.nearest_group import nearest_first
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

T = TypeVar("T")


class KubernetesEvent(Value, frozen=True):
    subject: Ref
    """The object that the event is about. Without its UID, `kubectl describe` does not show the event."""
    reason: str
    message: str
    warning: bool = False
    topic: str = ""
    """Tells apart events that share an object and a reason, as those of different groups do on the status ConfigMap."""

    @property
    def key(self) -> Hashable:
        return self.subject, self.reason, self.topic


# For each event kind: the Kubernetes event's reason, its message, and whether it is a warning.
_ON_STATUS = {
    EventKind.GREW: ("ScaledUpGroup", "Scale-up: group {0.group} size set to {0.after} instead of {0.before}", False),
    EventKind.GROW_FAILED: ("FailedToScaleUpGroup", "Scale-up failed for group {0.group}: {0}", True),
    EventKind.LAUNCH_FAILED: ("ScaleUpFailed", "Failed adding {0.count} nodes to group {0.group}: {0}", True),
    EventKind.TIMED_OUT: ("ScaleUpTimedOut", "Nodes added to group {0.group} failed to register: {0}", True),
    EventKind.WITHDREW: ("DeleteUnregistered", "Removed unregistered nodes: {0}", False),
    EventKind.WITHDRAW_FAILED: ("DeleteUnregisteredFailed", "Failed to remove unregistered nodes: {0}", True),
    EventKind.REMOVED: ("ScaleDown", "Scale-down: {0}", False),
    EventKind.MINIMUM_SCHEDULED: ("ScheduledMinimum", "{0}", False),
}
_ON_NODES = {
    EventKind.REMOVAL_STARTED: ("ScaleDown", "marked the node as toBeDeleted/unschedulable", False),
    EventKind.REMOVAL_ABORTED: ("ScaleDownFailed", "{0}", True),
    EventKind.REMOVE_FAILED: ("ScaleDownFailed", "{0}", True),
    EventKind.MARK_FAILED: ("ClusterAutoscalerCleanup", "{0}", True),
    EventKind.RELEASED: ("ClusterAutoscalerCleanup", "marking the node as schedulable", False),
    EventKind.INTERRUPTED: ("InterruptionNotice", "{0}", True),
    EventKind.REPLACING: ("ReplacementStarted", "{0}", False),
    EventKind.REPLACEMENT_ABANDONED: ("ReplacementFailed", "{0}", True),
}
_ON_PODS = {
    EventKind.EVICTED: ("ScaleDown", "deleting pod for node scale down", False),
    EventKind.EVICTION_FAILED: ("ScaleDownFailed", "failed to delete pod for ScaleDown: {0}", True),
}
_ON_QUEUES = {ReasonCode.OVERSHARED: "QuotaOvershared", ReasonCode.REVERTED: "QuotaReverted"}


def about_cluster(events: Sequence[Event], report: Report, settings: Settings) -> Iterator[KubernetesEvent]:
    """The events on nodes and on our two ConfigMaps."""
    grown = {event.group for event in events if event.kind is EventKind.GREW and event.pods}
    if grown and "priority" in settings.expander:
        yield from _about_priorities(grown, report, settings)
    for event in events:
        if event.kind in _ON_STATUS and settings.write_status_configmap:
            reason, text, warning = _ON_STATUS[event.kind]
            if event.kind is EventKind.WITHDRAW_FAILED and event.cause == "unfilled":
                reason, text = "FailedToRevertScaleUp", "Failed to revert scale-up: {0}"
            reason += "Empty" if event.cause == "empty" else ""
            subject = _config_map(settings, settings.status_config_map_name)
            yield KubernetesEvent(subject, reason, text.format(event), warning, ",".join((event.group, *event.nodes)))
        if event.kind in _ON_NODES:
            reason, text, warning = _ON_NODES[event.kind]
            subject = Ref("v1", "Node", "", event.nodes[0], event.node_uid)
            yield KubernetesEvent(subject, reason, text.format(event), warning)


def _about_priorities(grown: Set[str], report: Report, settings: Settings) -> Iterator[KubernetesEvent]:
    subject = _config_map(settings, PRIORITY_CONFIG_MAP)
    try:
        ranking = parse_ranking(report.snapshot.cluster.priorities or "")
    except ValueError:
        return
    unlisted = [state.id for state in report.plan.groups if math.isinf(rank_of(ranking, state.id))]
    if unlisted:
        text = f"Priority expander: node groups not found in its configuration come last: {', '.join(unlisted)}"
        yield KubernetesEvent(subject, "PriorityConfigMapNotMatchedGroup", text, True)
    if chosen := sorted(grown & set(unlisted)):
        text = f"Priority expander: no priorities info found for the groups that were chosen: {', '.join(chosen)}"
        yield KubernetesEvent(subject, "PriorityConfigMapNoGroupMatched", text, True)


def about_pods(events: Iterable[Event], report: Report) -> Iterator[tuple[Pod, str, str, bool]]:
    """Each pod with its reason, message and whether it is a warning. Events are interleaved, so a flood hides none."""
    maxima = {state.id: state.group.max for state in report.plan.groups}

    def of(event: Event) -> Iterator[tuple[Pod, str, str, bool]]:
        if event.kind is EventKind.GREW:
            change = f"{event.group} {event.before}->{event.after} (max: {maxima.get(event.group, event.after)})"
            reason, text, warning = "TriggeredScaleUp", f"pod triggered scale-up: [{{{change}}}]", False
        else:
            reason, text, warning = _ON_PODS[event.kind]
            text = text.format(event)
        return ((pod, reason, text, warning) for pod in real(event.pods))

    return in_turns(of(event) for event in events if event.kind is EventKind.GREW or event.kind in _ON_PODS)


def standing(report: Report, settings: Settings) -> Iterator[KubernetesEvent]:
    """Events for ongoing conditions, such as an unhealthy cluster or a Kueue queue whose quota is not updated."""
    plan = report.plan
    for figures in plan.quotas:
        if trouble := figures.trouble:
            reason = _ON_QUEUES.get(trouble.why, "QuotaAnnotationInvalid")
            message = f"The quota is left alone: {trouble}. {trouble.remedy}"
            yield KubernetesEvent(figures.queue.ref, reason, message, True, message)
    for problem in (*plan.problems, *report.problems):
        if problem.subject == PRIORITY_CONFIG_MAP:
            subject = _config_map(settings, PRIORITY_CONFIG_MAP)
            yield KubernetesEvent(subject, "PriorityConfigMapInvalid", problem.message, True, problem.message)
    if not settings.write_status_configmap:
        return
    subject = _config_map(settings, settings.status_config_map_name)
    if plan.halted and plan.halted.why is ReasonCode.CLUSTER_UNHEALTHY:
        yield KubernetesEvent(subject, "ClusterUnhealthy", "Cluster is unhealthy", True)
    if settings.max_nodes_total and any(
        (ReasonCode.CLUSTER_LIMIT, "max-nodes-total") in verdict.obstacle_kinds for verdict in plan.pods
    ):
        text = f"Max total nodes in cluster reached: {settings.max_nodes_total}"
        yield KubernetesEvent(subject, "MaxNodesTotalReached", text, True)


def refusal(verdict: Verdict) -> str:
    """The message of NotTriggerScaleUp, nearest group first. Reasons that differ only in details count together."""
    alike: dict[str, list[tuple[Reason, int]]] = defaultdict(list)
    for reason, groups in nearest_first(verdict):
        alike[re.split(r": | \(", str(reason))[0]].append((reason, len(groups)))
    counted = [(sum(n for _, n in found), found[0][0] if len(found) == 1 else gist) for gist, found in alike.items()]
    reasons = ", ".join(f"{count} {text}" for count, text in counted)
    return f"pod didn't trigger scale-up: {reasons or 'there is no node group'}"


def pod_subject(pod: Pod) -> Ref:
    return Ref("v1", "Pod", pod.namespace, pod.name, pod.uid)


def real(pods: Iterable[Pod]) -> Iterator[Pod]:
    return (pod for pod in pods if pod.traits.rank is Rank.REAL)


def in_turns(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return filter(None, chain.from_iterable(zip_longest(*sources)))


def _config_map(settings: Settings, name: str) -> Ref:
    return Ref("v1", "ConfigMap", settings.namespace, name, uid="")
