"""Nodes counted by state, once, so that the status ConfigMap, the metrics and /status agree."""

import time

from autoscaler.model.plan import GroupState
from autoscaler.model.value import Value
from autoscaler.report import Report


class Census(Value, frozen=True):
    ready: int
    starting: int
    unready: int
    deleting: int
    awaited: int
    given_up: int

    @property
    def registered(self) -> int:
        return self.ready + self.starting + self.unready + self.deleting


def count_group(state: GroupState) -> Census:
    return Census(
        len(state.ready), len(state.starting), len(state.unready), len(state.deleting), state.awaited, state.given_up
    )


def count_cluster(report: Report) -> Census:
    """With the nodes that are in no group."""
    groups = report.plan.groups
    members = {name for state in groups for name in state.members}
    others = [host.node for name, host in report.snapshot.cluster.hosts.items() if name not in members]
    return Census(
        sum(len(state.ready) for state in groups) + sum(node.ready and not node.deleting for node in others),
        sum(len(state.starting) for state in groups),
        sum(len(state.unready) for state in groups) + sum(not (node.ready or node.deleting) for node in others),
        sum(len(state.deleting) for state in groups) + sum(node.deleting for node in others),
        sum(state.awaited for state in groups),
        sum(state.given_up for state in groups),
    )


def count_unneeded(state: GroupState, report: Report) -> int:
    return sum(name in report.plan.unneeded for name in state.members) if report.plan.unneeded else 0


def rfc3339(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
