"""The Cluster Autoscaler's events, worded from our facts and verdicts. People search for these exact phrases."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from itertools import chain, zip_longest
from typing import TypeVar

from autoscaler.model.facts import Did, Fact
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod, Rank
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import PRIORITY_CONFIG_MAP
from autoscaler.model.value import Value
from autoscaler.planning.expanders import parse_ranking, rank_of
from autoscaler.report import Report
from autoscaler.settings import Settings

T = TypeVar("T")


class Subject(Value, frozen=True):
    """The object that an event is about. Without its UID, `kubectl describe` does not show the event."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""


class Notice(Value, frozen=True):
    subject: Subject
    reason: str
    message: str
    warning: bool = False
    topic: str = ""
    """Tells apart events that share an object and a reason, as those of different groups do on the status ConfigMap."""

    @property
    def key(self) -> Hashable:
        return self.subject, self.reason, self.topic


# For each fact: the event's reason, its message, and whether it is a warning.
_ON_STATUS = {
    Did.GREW: ("ScaledUpGroup", "Scale-up: group {0.group} size set to {0.after} instead of {0.before}", False),
    Did.GROW_FAILED: ("FailedToScaleUpGroup", "Scale-up failed for group {0.group}: {0}", True),
    Did.LAUNCH_FAILED: ("ScaleUpFailed", "Failed adding {0.count} nodes to group {0.group}: {0}", True),
    Did.TIMED_OUT: ("ScaleUpTimedOut", "Nodes added to group {0.group} failed to register: {0}", True),
    Did.WITHDREW: ("DeleteUnregistered", "Removed unregistered nodes: {0}", False),
    Did.WITHDRAW_FAILED: ("DeleteUnregisteredFailed", "Failed to remove unregistered nodes: {0}", True),
    Did.REMOVED: ("ScaleDown", "Scale-down: {0}", False),
}
_ON_NODES = {
    Did.REMOVAL_STARTED: ("ScaleDown", "marked the node as toBeDeleted/unschedulable", False),
    Did.REMOVAL_ABORTED: ("ScaleDownFailed", "{0}", True),
    Did.REMOVE_FAILED: ("ScaleDownFailed", "{0}", True),
    Did.MARK_FAILED: ("ClusterAutoscalerCleanup", "{0}", True),
    Did.RELEASED: ("ClusterAutoscalerCleanup", "marking the node as schedulable", False),
}
_ON_PODS = {
    Did.EVICTED: ("ScaleDown", "deleting pod for node scale down", False),
    Did.EVICTION_FAILED: ("ScaleDownFailed", "failed to delete pod for ScaleDown: {0}", True),
}


def about_cluster(facts: Sequence[Fact], report: Report, settings: Settings) -> Iterator[Notice]:
    """The events on nodes and on our two ConfigMaps."""
    grown = {fact.group for fact in facts if fact.did is Did.GREW and fact.pods}
    if grown and "priority" in settings.expander:
        yield from _about_priorities(grown, report, settings)
    for fact in facts:
        if fact.did in _ON_STATUS and settings.write_status_configmap:
            reason, text, warning = _ON_STATUS[fact.did]
            if fact.did is Did.WITHDRAW_FAILED and fact.cause == "unfilled":
                reason, text = "FailedToRevertScaleUp", "Failed to revert scale-up: {0}"
            reason += "Empty" if fact.cause == "empty" else ""
            subject = _config_map(settings, settings.status_config_map_name)
            yield Notice(subject, reason, text.format(fact), warning, ",".join((fact.group, *fact.nodes)))
        if fact.did in _ON_NODES:
            reason, text, warning = _ON_NODES[fact.did]
            yield Notice(Subject("v1", "Node", "", fact.nodes[0], fact.node_uid), reason, text.format(fact), warning)


def _about_priorities(grown: Set[str], report: Report, settings: Settings) -> Iterator[Notice]:
    subject = _config_map(settings, PRIORITY_CONFIG_MAP)
    try:
        ranking = parse_ranking(report.snapshot.cluster.priorities or "")
    except ValueError:
        return
    unlisted = [state.id for state in report.plan.groups if math.isinf(rank_of(ranking, state.id))]
    if unlisted:
        text = f"Priority expander: node groups not found in its configuration come last: {', '.join(unlisted)}"
        yield Notice(subject, "PriorityConfigMapNotMatchedGroup", text, True)
    if chosen := sorted(grown & set(unlisted)):
        text = f"Priority expander: no priorities info found for the groups that were chosen: {', '.join(chosen)}"
        yield Notice(subject, "PriorityConfigMapNoGroupMatched", text, True)


def about_pods(facts: Iterable[Fact], report: Report) -> Iterator[tuple[Pod, str, str, bool]]:
    """Each pod with its reason, message and whether it is a warning. The facts take turns, so a flood hides none."""
    maxima = {state.id: state.group.max for state in report.plan.groups}

    def of(fact: Fact) -> Iterator[tuple[Pod, str, str, bool]]:
        if fact.did is Did.GREW:
            change = f"{fact.group} {fact.before}->{fact.after} (max: {maxima.get(fact.group, fact.after)})"
            reason, text, warning = "TriggeredScaleUp", f"pod triggered scale-up: [{{{change}}}]", False
        else:
            reason, text, warning = _ON_PODS[fact.did]
            text = text.format(fact)
        return ((pod, reason, text, warning) for pod in real(fact.pods))

    return in_turns(of(fact) for fact in facts if fact.did is Did.GREW or fact.did in _ON_PODS)


def standing(report: Report, settings: Settings) -> Iterator[Notice]:
    """Conditions, which hold for a while rather than happen."""
    plan = report.plan
    for problem in (*plan.problems, *report.problems):
        if problem.subject == PRIORITY_CONFIG_MAP:
            subject = _config_map(settings, PRIORITY_CONFIG_MAP)
            yield Notice(subject, "PriorityConfigMapInvalid", problem.message, True, problem.message)
    if not settings.write_status_configmap:
        return
    subject = _config_map(settings, settings.status_config_map_name)
    if plan.halted and plan.halted.why is Why.CLUSTER_UNHEALTHY:
        yield Notice(subject, "ClusterUnhealthy", "Cluster is unhealthy", True)
    if settings.max_nodes_total and any(
        reason.why is Why.CLUSTER_LIMIT and reason.subject == "max-nodes-total"
        for verdict in plan.pods
        for reason, _ in verdict.ruled_out
    ):
        text = f"Max total nodes in cluster reached: {settings.max_nodes_total}"
        yield Notice(subject, "MaxNodesTotalReached", text, True)


def refusal(verdict: Verdict) -> str:
    """The message of NotTriggerScaleUp. Reasons that differ only in their details are counted together."""
    alike: dict[str, list[tuple[Reason, int]]] = defaultdict(list)
    for reason, groups in verdict.ruled_out:
        alike[re.split(r": | \(", str(reason))[0]].append((reason, len(groups)))
    counted = [(sum(n for _, n in found), found[0][0] if len(found) == 1 else gist) for gist, found in alike.items()]
    counted.sort(key=lambda entry: -entry[0])
    reasons = ", ".join(f"{count} {text}" for count, text in counted)
    return f"pod didn't trigger scale-up: {reasons or 'there is no node group'}"


def pod_subject(pod: Pod) -> Subject:
    return Subject("v1", "Pod", pod.namespace, pod.name, pod.uid)


def real(pods: Iterable[Pod]) -> Iterator[Pod]:
    return (pod for pod in pods if pod.traits.rank is Rank.REAL)


def in_turns(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return filter(None, chain.from_iterable(zip_longest(*sources)))


def _config_map(settings: Settings, name: str) -> Subject:
    return Subject("v1", "ConfigMap", settings.namespace, name)
