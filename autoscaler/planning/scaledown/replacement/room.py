"""The room that replacements can count on: ready nodes, upcoming nodes, and the nodes that they add themselves."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.scheduling.masks import Mask
from autoscaler.scheduling.simulated_nodes import Role


class Room:
    """Works on the scale-down simulation. A trial of that simulation undoes every change that is made here."""

    def __init__(self, eligibility: Eligibility, options: Sequence[ExpansionOption]) -> None:
        self._context = context = eligibility.context
        self.relocation = eligibility.relocation
        self.simulation = self.relocation.simulation
        self.options = {option.state.id: option for option in options}
        self._ceilings, self._floors = SizeLimits(context), eligibility.floors()
        self.added: Counter[str] = self._ceilings.added
        """By group: the nodes that are added so far."""
        # Upcoming nodes count, so that no node is bought twice, even by a leader that never heard of the first.
        waiting = list(self.relocation.waiting)
        # A mistyped target may promise a billion. One for each pod and each node is the most that could be used.
        node_infos = context.cluster.node_infos.values()
        most_upcoming = len(waiting) + sum(1 + len(info.pods) for info in node_infos)
        for option in options:
            self._append(option, Role.UPCOMING, min(option.state.awaited, most_upcoming) + len(option.state.starting))
            waiting += self.relocation.vacate(option.state.starting)
        self.relocation.place(waiting, self.simulation.nodes.roles[Role.UPCOMING])

    def why_cannot_add(self, state: GroupState) -> Reason | None:
        return self._ceilings.why_full(state)

    def add(self, group: str) -> Mask:
        """Add a node to a group for which `why_cannot_add` has no objection, and return it."""
        for limits in (self._ceilings, self._floors):
            limits.add(group, 1)
            self.simulation.on_undo(partial(limits.add, group, -1))
        self._append(self.options[group], Role.PLANNED, 1)
        return 1 << len(self.simulation.nodes) - 1

    def give_up(self, info: NodeInfo) -> Reason | None:
        """Count the node as removed, or say which minimum forbids that."""
        state = self._context.group_of[info.node.name]
        if reason := self._floors.why_needed(state, info.node):
            return reason
        self._floors.take(state, info.node)
        self.simulation.on_undo(partial(self._floors.take, state, info.node, -1))
        return None

    def add_successors(self, info: NodeInfo) -> Reason | None:
        """Make room for a node's pods, and keep its group at its minimum, with the fewest nodes of that group."""
        relocation, state = self.relocation, self._context.group_of[info.node.name]
        left = relocation.place_choosily(relocation.vacate([info.node.name]), ~relocation.due)
        while left or self.give_up(info):
            if reason := self.why_cannot_add(state):
                return Reason(ReasonCode.CANNOT_SURGE, state.id, until=reason.until, detail=str(reason))
            still_left = relocation.place(left, self.add(state.id))
            if left and len(still_left) == len(left):
                return Reason(ReasonCode.NO_ROOM, left[0].key, detail="not even on a new node of its group")
            left = still_left
        return None

    def groups_used_since(self, first_placement: int) -> set[str]:
        """The groups whose upcoming or added nodes took pods, from this position in the simulation's placements."""
        nodes = (self.simulation.nodes[index] for index, _ in self.simulation.placed[first_placement:])
        return {node.group for node in nodes if node.role is not Role.OPEN}

    def _append(self, option: ExpansionOption, role: Role, count: int) -> None:
        if count:
            first = len(self.simulation.nodes)
            self.simulation.add([option.node(role, number) for number in range(first, first + count)])
