"""Stands in for the executor in a dry run: it sends nothing, and tells each decision once."""

from collections.abc import Callable, Hashable, Sequence

from autoscaler.model.facts import Did, Fact
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Action, Grow, Withdraw
from autoscaler.model.snapshot import Activity


class Rehearsal:
    """No purchase shows in a later snapshot, so none can time out, and the same one is planned in every loop."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._would: list[Fact] = []
        self._told: set[Hashable] = set()

    def activity(self) -> Activity:
        return Activity()

    def carry_out(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, Grow):
                before = action.group.target
                grew = Fact(
                    Did.GREW,
                    self._clock(),
                    action.group.id,
                    (),
                    action.pods,
                    before,
                    action.target,
                    action.target - before,
                )
                self._would.append(grew)
            elif isinstance(action, Withdraw):
                count = len(action.instances) or action.unfilled
                self._would.append(Fact(Did.WITHDREW, self._clock(), action.group.id, count=count))

    def follow(self, memory: Memory, facts: Sequence[Fact]) -> Sequence[Fact]:
        current = {(one.did, one.group, one.nodes, one.after, one.count): one for one in (*self._would, *facts)}
        news = [fact for key, fact in current.items() if key not in self._told]
        self._would, self._told = [], set(current)
        return news

    def close(self, memory: Memory, deadline: float) -> None:
        """Nothing is under way."""
