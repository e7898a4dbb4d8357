"""Explains why a pod is pending and why a node stays, from the plan's reasons. These views name workloads."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from api.http import schema
from api.http.views import decision, reason_view
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.report import Report

_NOT_EXAMINED = Reason(ReasonCode.NOT_EXAMINED)
# Reasons that block a group which the pod would otherwise fit. They are the most useful, so they are listed first.
_HELD_BACK = (
    ReasonCode.GROUP_AT_MAX,
    ReasonCode.CLUSTER_LIMIT,
    ReasonCode.BACKED_OFF,
    ReasonCode.GROUP_UNHEALTHY,
    ReasonCode.PAUSED,
    ReasonCode.FRUITLESS,
)
_WAITING = frozenset({ReasonCode.UNNEEDED, ReasonCode.COOLDOWN, ReasonCode.QUEUED})
# Reasons for which a node is needed or unmanaged, and shown as "staying". Most others are shown as "blocked".
_WANTED = frozenset(
    {
        ReasonCode.UNMANAGED,
        ReasonCode.UTILIZED,
        ReasonCode.GROUP_AT_MIN,
        ReasonCode.CLUSTER_MINIMUM,
        ReasonCode.STARTING,
        ReasonCode.NOT_EXAMINED,
        ReasonCode.NO_ROOM,
        ReasonCode.RECEIVES,
    }
)


@dataclass(slots=True)
class _PendingPods:
    pod: Pod
    verdict: Verdict
    count: int = 0


def explain_pod(report: Report, namespace: str, name: str, dry_run: bool, now: float) -> schema.PodExplanation | None:
    def is_among(pods: tuple[Pod, ...]) -> bool:
        return any(pod.namespace == namespace for pod in pods if pod.name == name)

    view = schema.PodExplanation(now, dry_run, f"{namespace}/{name}")
    if verdict := next((verdict for verdict in report.plan.pods if is_among(verdict.pods)), None):
        view.reason, view.ruled_out = reason_view(verdict.reason), _ruled_out(verdict, None)
        if verdict.reason.why is ReasonCode.GROWING:
            view.group = verdict.reason.subject
            memory = report.memory.durable.groups.get(view.group)
            view.growing_since = memory.grown_at if memory and memory.grown_at else None
        return view
    if view.pod in report.snapshot.cluster.pending:
        view.reason = reason_view(report.plan.halted or _NOT_EXAMINED)
        return view
    view.node = next((node for node, info in report.snapshot.cluster.node_infos.items() if is_among(info.pods)), None)
    return view if view.node else None


def explain_node(report: Report, name: str, dry_run: bool, now: float) -> schema.NodeExplanation | None:
    if not (info := report.snapshot.cluster.node_infos.get(name)):
        return None
    group = next((state.id for state in report.plan.groups if name in state.members), "")
    return schema.NodeExplanation(now, dry_run, _node(report, name, group, dry_run), len(info.pods))


def overview(report: Report, dry_run: bool, most: int | None = None, most_named: int | None = None) -> schema.Overview:
    """The /explain view. `most` limits the workloads; `most_named` limits the reasons of each, and their groups."""
    found: dict[Hashable, _PendingPods] = {}
    for verdict in report.plan.pods:
        why = verdict.reason.why.name
        for pod in verdict.pods:
            key = pod.owner or pod.identity, pod.shape, why
            alike = found.get(key) or found.setdefault(key, _PendingPods(pod, verdict))
            alike.count += 1
    chosen = heapq.nsmallest(
        most or len(found),
        found.values(),
        key=lambda one: (one.verdict.reason.why is not ReasonCode.NO_GROUP, -one.count),
    )
    return schema.Overview(
        dry_run=dry_run,
        pending=[
            schema.PendingWorkload(
                report.snapshot.cluster.workload_of(one.pod),
                one.pod.key,
                one.count,
                reason_view(one.verdict.reason),
                _ruled_out(one.verdict, most_named),
            )
            for one in chosen
        ],
        pending_left_out=len(found) - len(chosen),
        nodes=[_node(report, name, state.id, dry_run) for state in report.plan.groups for name in state.members],
        decisions=[decision(event, str(event), dry_run) for event in reversed(report.events)],
    )


def _ruled_out(verdict: Verdict, most: int | None) -> list[schema.RuledOut]:
    ordered = sorted(verdict.ruled_out, key=lambda entry: (entry[0].why not in _HELD_BACK, -len(entry[1])))[:most]
    return [schema.RuledOut(reason_view(reason), len(groups), list(groups[:most])) for reason, groups in ordered]


def _node(report: Report, name: str, group: str, dry_run: bool) -> schema.NodeView:
    reason = report.plan.nodes.get(name) or report.plan.halted or _NOT_EXAMINED
    if dry_run and name in report.memory.progress.removals:
        reason = Reason(ReasonCode.REHEARSED)
    return schema.NodeView(name, group, _state_of(reason.why), reason_view(reason), report.plan.unneeded.get(name))


def _state_of(why: ReasonCode) -> Literal["leaving", "unneeded", "blocked", "staying"]:
    if why in (ReasonCode.LEAVING, ReasonCode.REHEARSED):
        return "leaving"
    if why in _WAITING:
        return "unneeded"
    return "staying" if why in _WANTED else "blocked"
