"""The `status` key of the status ConfigMap, in the Cluster Autoscaler's YAML form.

It is filled into a template, because a YAML library takes a quarter of a second for 500 groups.
"""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache

import yaml

from autoscaler.clock import now as cluster_time
from autoscaler.clock import rfc3339
from autoscaler.model.groups import Failure
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.value import Value
from autoscaler.planning.groups.readiness import is_up
from autoscaler.reporting.node_counts import NodeCounts, count_cluster, count_group
from autoscaler.reporting.report import Report
from autoscaler.settings import Settings

REFRESH_EVERY = 60.0
LONGEST_ERROR_BYTES = 500


class _Section(Value, frozen=True):
    """The status of the cluster or of one group, without timestamps."""

    counts: NodeCounts
    healthy: bool
    scale_up: str
    without_gpus: int
    sizes: tuple[int, int, int] | None = None
    """A group's target, minimum and maximum."""
    failure: Failure | None = None

    @property
    def statuses(self) -> tuple[str, str, str]:
        """The `status` values of health, scaleDown and scaleUp."""
        scale_down = "CandidatesPresent" if self.counts.unneeded else "NoCandidates"
        return "Healthy" if self.healthy else "Unhealthy", scale_down, self.scale_up


class StatusText:
    def __init__(self, settings: Settings, clock: Callable[[], float] = cluster_time) -> None:
        self._settings, self._clock = settings, clock
        self._content: object = None
        self._rendered_at = -math.inf
        self._transitions: dict[tuple[str | None, int, str], str] = {}

    def render(self, report: Report) -> tuple[str, str] | None:
        """The YAML and the value of the last-updated annotation, or None if the previous ones are still current."""
        if not self._settings.write_status_configmap:
            return None
        now, plan = self._clock(), report.plan
        running, message = report.synced and bool(report.loops), str(plan.halted or "")
        of_groups = {state.id: _group_section(state, report, self._settings) for state in plan.groups}
        without_gpus = sum(section.without_gpus for section in of_groups.values())
        sections: dict[str | None, _Section] = {None: _cluster_section(report, without_gpus)}
        sections.update(of_groups.items())
        content = running, message, sections
        if content == self._content and now - self._rendered_at < REFRESH_EVERY:
            return None
        self._content, self._rendered_at = content, now

        probe_time = rfc3339(now)
        keys = [(name, *status) for name, section in sections.items() for status in enumerate(section.statuses)]
        self._transitions = {key: self._transitions.get(key, probe_time) for key in keys}
        cluster, *groups = (self._write(name, section, probe_time) for name, section in sections.items())
        stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%d %H:%M:%S.%f +0000 UTC")
        parts = (
            f"autoscalerStatus: {'Running' if running else 'Initializing'}\nclusterWide:\n{cluster}",
            f"message: {_scalar(message)}\n" if message else "",
            "nodeGroups:\n" if groups else "",
            *(f"- {group[2:]}" for group in groups),
            f"time: {stamp}\n",
        )
        return "".join(parts), stamp

    def _write(self, name: str | None, section: _Section, probe_time: str) -> str:
        def optional(indent: int, key: str, value: object, present: object) -> str:
            return f"{' ' * indent}{key}: {value}\n" if present else ""

        counts, sizes, statuses = section.counts, section.sizes, section.statuses
        target, least, most = sizes or (0, 0, 0)
        health, down, up = (
            f'    lastProbeTime: "{probe_time}"\n    lastTransitionTime: "{self._transitions[name, *status]}"\n'
            for status in enumerate(statuses)
        )
        return (
            "  health:\n"
            f"{optional(4, 'cloudProviderTarget', target, sizes)}{health}"
            f"{optional(4, 'maxSize', most, sizes)}{optional(4, 'minSize', least, sizes)}"
            "    nodeCounts:\n"
            f"      longUnregistered: {counts.given_up}\n"
            "      registered:\n"
            f"{optional(8, 'beingDeleted', counts.deleting, counts.deleting)}"
            f"        notStarted: {counts.starting}\n"
            f"        ready: {counts.ready}\n"
            f"        suspended: {counts.suspended}\n"
            f"        total: {counts.registered}\n"
            "        unready:\n"
            f"          resourceUnready: {section.without_gpus}\n"
            f"          total: {counts.unready}\n"
            f"      unregistered: {counts.awaited}\n"
            f"    status: {statuses[0]}\n"
            f"{optional(2, 'name', _scalar(name or ''), sizes)}"
            "  scaleDown:\n"
            f"{optional(4, 'candidates', counts.unneeded, counts.unneeded)}{down}"
            f"    status: {statuses[1]}\n"
            "  scaleUp:\n"
            f"{_backoff_info(section.failure) if sizes else ''}{up}"
            f"    status: {statuses[2]}\n"
        )


def _cluster_section(report: Report, without_gpus: int) -> _Section:
    counts, halted = count_cluster(report), report.plan.halted
    scale_up = "InProgress" if counts.awaited or counts.starting else "NoActivity"
    healthy = not (halted and halted.why is ReasonCode.CLUSTER_UNHEALTHY)
    return _Section(counts, healthy, scale_up, without_gpus)


def _group_section(state: GroupState, report: Report, settings: Settings) -> _Section:
    if state.awaited or state.starting:
        scale_up = "InProgress"
    else:
        scale_up = "Unhealthy" if not state.healthy else "Backoff" if state.backoff else "NoActivity"
    sizes = state.target, state.group.min, state.group.max
    failure = state.backoff.failure if state.backoff else None
    # Only missing GPUs can make a node that is up count as unready.
    without_gpus = sum(is_up(report.snapshot.cluster.node_infos[name].node, settings) for name in state.unready)
    return _Section(count_group(state, report), state.healthy, scale_up, without_gpus, sizes, failure)


def _backoff_info(failure: Failure | None) -> str:
    if not failure:
        return "    backoffInfo: {}\n"
    message = failure.message.encode()[:LONGEST_ERROR_BYTES].decode(errors="ignore")
    text = f"    backoffInfo:\n      errorCode: {_scalar(failure.code)}\n"
    return f"{text}      errorMessage: {_scalar(message)}\n" if message else text


@lru_cache(maxsize=4096)
def _scalar(text: str) -> str:
    """On one line, and quoted where YAML needs it."""
    return yaml.safe_dump([" ".join(text.split())], width=math.inf)[2:-1]
