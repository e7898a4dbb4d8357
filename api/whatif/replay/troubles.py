"""What went wrong during a replay. Without this, a run whose pods got no node would merely look cheap."""

from collections.abc import Iterable

from autoscaler.model.health import Problem
from autoscaler.model.plan import Plan, Verdict
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.reporting.nearest_group import nearest_first

MOST_OF_EACH = 3


class Troubles:
    """Keeps the first few subjects of problems, and the first few workloads that no group could take."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        """`problems` are those of the files."""
        self._problems: dict[str, str] = {}
        self._unserved: dict[str, str] = {}
        self._note_problems(problems)

    @property
    def notes(self) -> list[str]:
        return [*self._problems.values(), *self._unserved.values()]

    def observe(self, plan: Plan, cluster: ClusterSnapshot) -> None:
        self._note_problems(plan.problems)
        for verdict in plan.pods:
            if verdict.reason.why is ReasonCode.NO_GROUP and len(self._unserved) < MOST_OF_EACH:
                workload = cluster.workload_of(verdict.pods[0])
                self._unserved.setdefault(workload, _unserved_note(workload, verdict))

    def _note_problems(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            if len(self._problems) < MOST_OF_EACH:
                self._problems.setdefault(problem.subject, f"{problem.subject}: {problem.message}.")


def _unserved_note(workload: str, verdict: Verdict) -> str:
    note = f"{workload} had pods that no node group could take."
    if ruled_out := nearest_first(verdict):
        reason, groups = ruled_out[0]
        note += f" The nearest was {groups[0]}: {reason}."
    return note
