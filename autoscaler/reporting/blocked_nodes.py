"""Tells kubectl users, by an event on the Node, what blocks its removal."""

from collections.abc import Hashable, Iterator

from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.references import Ref
from autoscaler.reporting.kubernetes_events import KubernetesEvent
from autoscaler.reporting.node_states import state_of
from autoscaler.reporting.report import Report

# These pass by themselves, or hold all nodes alike. An event for each node would be noise.
_UNREPORTED = frozenset(
    {
        ReasonCode.PAUSED,
        ReasonCode.OUT_OF_REACH,
        ReasonCode.CLUSTER_UNHEALTHY,
        ReasonCode.BUDGET_BUSY,
        ReasonCode.DISRUPTION_LIMIT,
    }
)


class BlockedNodes:
    """Remembers what each node was last told, so that it gets another event only when its obstacles change."""

    def __init__(self) -> None:
        self._told: dict[str, Hashable] = {}

    def events(self, report: Report) -> Iterator[KubernetesEvent]:
        """The events that are due. Each counts as sent once it has been drawn from the iterator."""
        node_infos = report.snapshot.cluster.node_infos
        self._told = {uid: told for info in node_infos.values() if (told := self._told.get(uid := info.node.uid))}
        for name, reason in report.plan.nodes.items():
            # An unneeded node is on hold only while a write to its group is under way.
            if not _is_reported(reason) or (reason.why is ReasonCode.GROUP_HOLD and name in report.plan.unneeded):
                continue
            uid, obstacles = node_infos[name].node.uid, frozenset((one.why, one.subject) for one in reason.obstacles)
            if self._told.get(uid) != obstacles:
                self._told[uid] = obstacles
                subject = Ref("v1", "Node", "", name, uid)
                if due := report.memory.progress.due.get(name):
                    text = _message(f"node is due for replacement {due}, but", reason)
                    yield KubernetesEvent(subject, "ReplacementBlocked", text, True)
                else:
                    yield KubernetesEvent(subject, "ScaleDownBlocked", _message("node cannot be removed:", reason))


def _is_reported(reason: Reason) -> bool:
    is_flag = reason.why is ReasonCode.SCALE_DOWN_OFF and reason.subject.startswith("--")
    return state_of(reason) == "blocked" and reason.why not in _UNREPORTED and not is_flag


def _message(opening: str, reason: Reason) -> str:
    """The obstacles come before the remedies, since a long message is cut off."""
    remedies = dict.fromkeys(one.remedy for one in reason.obstacles if one.remedy)
    return " ".join((f"{opening} {'; '.join(map(str, reason.obstacles))}.", *remedies))
