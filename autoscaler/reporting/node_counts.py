"""Nodes counted by state, once, so that the status ConfigMap, the metrics and /status agree."""

from autoscaler.model.plan import GroupState
from autoscaler.model.value import Value
from autoscaler.reporting.report import Report


class NodeCounts(Value, frozen=True, kw_only=True):
    ready: int
    starting: int
    unready: int
    suspended: int = 0
    deleting: int
    awaited: int
    given_up: int
    unneeded: int

    @property
    def registered(self) -> int:
        return self.ready + self.starting + self.unready + self.suspended + self.deleting


def count_group(state: GroupState, report: Report) -> NodeCounts:
    unneeded, suspended = report.plan.unneeded, _count_suspended(state, report)
    return NodeCounts(
        ready=len(state.ready),
        starting=len(state.starting),
        unready=len(state.unready) - suspended,
        suspended=suspended,
        deleting=len(state.deleting),
        awaited=state.awaited,
        given_up=state.given_up,
        unneeded=sum(name in unneeded for name in state.members) if unneeded else 0,
    )


def count_cluster(report: Report) -> NodeCounts:
    """The counts for the whole cluster, including the nodes that are in no group."""
    groups = report.plan.groups
    members = {name for state in groups for name in state.members}
    others = [info.node for name, info in report.snapshot.cluster.node_infos.items() if name not in members]
    staying = [node for node in others if not node.deleting]
    awake = [node for node in staying if not node.suspended]
    suspended = sum(_count_suspended(state, report) for state in groups)
    return NodeCounts(
        ready=sum(len(state.ready) for state in groups) + sum(node.ready for node in awake),
        starting=sum(len(state.starting) for state in groups),
        unready=sum(len(state.unready) for state in groups) - suspended + sum(not node.ready for node in awake),
        suspended=suspended + len(staying) - len(awake),
        deleting=sum(len(state.deleting) for state in groups) + sum(node.deleting for node in others),
        awaited=sum(state.awaited for state in groups),
        given_up=sum(state.given_up for state in groups),
        unneeded=len(report.plan.unneeded),
    )


def _count_suspended(state: GroupState, report: Report) -> int:
    """How many of the group's unready nodes are suspended. They take no pods, but are not reported as faulty."""
    return sum(report.snapshot.cluster.node_infos[name].node.suspended for name in state.unready)
