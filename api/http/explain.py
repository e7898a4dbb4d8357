"""Explains why a pod is pending and why a node stays, from the plan's reasons. These views name workloads."""

import heapq
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from api.http import schema
from api.http.views import decision, reason_view
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.reporting.costs import cost_by_namespace
from autoscaler.reporting.nearest_group import nearest_first
from autoscaler.reporting.node_states import state_of
from autoscaler.reporting.report import Report

MOST_EXPLAINED = 200
"""Further workloads get only their nearest reason, or the view would grow with workloads times node groups."""
MOST_RESULTS = 10
LONGEST_QUERY = 400
# A kind, spelt in any way that kubectl takes or prints.
_KIND = re.compile(r"(?:(?P<pod>pods?|po)|(?P<node>nodes?|no))[/ ]")
_NOT_EXAMINED = Reason(ReasonCode.NOT_EXAMINED)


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
    """The /explain view. `most` limits the workloads; `most_named` limits each list of reasons or groups."""
    found: dict[Hashable, _PendingPods] = {}
    for verdict in report.plan.pods:
        why = verdict.reason.why.name
        for pod in verdict.pods:
            key = pod.owner or pod.key, pod.shape, why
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
                _ruled_out(one.verdict, most_named if position < MOST_EXPLAINED else 1),
            )
            for position, one in enumerate(chosen)
        ],
        pending_left_out=len(found) - len(chosen),
        nodes=[
            _node(report, name, state.id, dry_run, most_named) for state in report.plan.groups for name in state.members
        ],
        decisions=[decision(event, str(event), dry_run) for event in reversed(report.events)],
    )


def namespace_costs(report: Report) -> list[schema.NamespaceCost]:
    """The most expensive namespace first."""
    costs = cost_by_namespace(report.plan.groups, report.snapshot.cluster)
    views = (schema.NamespaceCost(name, round(cost.hourly, 6), cost.is_estimate) for name, cost in costs.items())
    return sorted(views, key=lambda view: (-view.hourly, view.namespace))


def _ruled_out(verdict: Verdict, most: int | None) -> list[schema.RuledOut]:
    return [
        schema.RuledOut(reason_view(reason), len(groups), list(groups[:most]), list(map(reason_view, reason.others)))
        for reason, groups in nearest_first(verdict)[:most]
    ]


def _node(report: Report, name: str, group: str, dry_run: bool, most: int | None = None) -> schema.NodeView:
    reason = report.plan.nodes.get(name) or report.plan.halted or _NOT_EXAMINED
    if dry_run and name in report.memory.progress.removals:
        reason = Reason(ReasonCode.REHEARSED)
    others = [reason_view(other) for other in reason.others[:most]]
    due = report.memory.progress.due.get(name)
    return schema.NodeView(
        name=name,
        group=group,
        state=state_of(reason),
        reason=reason_view(reason),
        unneeded_since=report.plan.unneeded.get(name),
        others=others,
        others_left_out=len(reason.others) - len(others),
        due=schema.DueView(due.cause.value, str(due)) if due else None,
        expires_at=report.memory.progress.expires_at.get(name),
    )


def search(report: Report, query: str, dry_run: bool, now: float) -> schema.SearchResults:
    """The pods and nodes whose names hold every word of the query. `pod/` or `node/` in front selects one kind."""
    query, cluster = query[:LONGEST_QUERY].strip().lower(), report.snapshot.cluster
    kind = _KIND.match(query)
    words = query[kind.end() if kind else 0 :].split()
    pod_keys: list[str] = []
    node_names: list[str] = []
    if words and not (kind and kind["node"]):
        bound = (pod.key for info in cluster.node_infos.values() for pod in info.pods)
        pod_keys = _matching((*cluster.pending, *bound), words)
    if words and not (kind and kind["pod"]):
        node_names = _matching(cluster.node_infos, words)
    pods = (explain_pod(report, *_split(key), dry_run, now) for key in _best(pod_keys, words[-1:]))
    nodes = (explain_node(report, name, dry_run, now) for name in _best(node_names, words[-1:]))
    return schema.SearchResults(
        pods=[pod for pod in pods if pod],
        pods_left_out=max(0, len(pod_keys) - MOST_RESULTS),
        nodes=[node.node for node in nodes if node],
        nodes_left_out=max(0, len(node_names) - MOST_RESULTS),
    )


def _matching(names: Iterable[str], words: Sequence[str]) -> list[str]:
    found = list(names)
    for word in set(words):
        found = [name for name in found if word in name]
    return found


def _best(names: Sequence[str], exact: Sequence[str]) -> list[str]:
    """The first names, but with an exact match in front, with or without its namespace."""
    return heapq.nsmallest(MOST_RESULTS, names, key=lambda name: name not in exact and _split(name)[1] not in exact)


def _split(key: str) -> tuple[str, str]:
    namespace, _, name = key.rpartition("/")
    return namespace, name
