"""Adds new nodes to a simulated cluster within the size limits. An enclosing trial undoes every change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.scaleup.balance import alike
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.scheduling.masks import Mask, mask_of, members
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode
from autoscaler.settings import Settings


class PlannedNodes:
    """A group is named by its index in `options`. Its template node has the same index, so one mask serves both."""

    def __init__(
        self, simulation: SimulatedCluster, options: Sequence[ExpansionOption], limits: SizeLimits, settings: Settings
    ) -> None:
        self.simulation, self.options, self.settings, self._limits = simulation, options, settings, limits
        self.open: Mask = 0
        """The groups that have not been found full since `reopen`."""
        self.alike = cache(self._find_alike)

    def reopen(self) -> None:
        self.open = self.open_for(0)

    def open_for(self, barred: Mask) -> Mask:
        """The groups that can grow just now, without the barred ones."""
        return mask_of(filter(self.headroom, range(len(self.options)))) & ~barred

    def headroom(self, group: int) -> int:
        return self._limits.headroom(self.options[group].state)

    def cluster_headroom(self, group: int) -> int:
        return self._limits.cluster_headroom(self.options[group].state)

    def planned_size(self, group: int) -> int:
        state = self.options[group].state
        return state.target + self._limits.added[state.id]

    def grow(self, group: int, count: int, peers: Mask) -> int:
        """Add up to `count` nodes and return how many. With balancing, each goes to the smallest similar peer."""
        choices = 1 << group
        if self.settings.balance_similar_node_groups and peers & ~choices:
            choices |= peers & self.alike(group)
        was_open = self.open
        if added := self.add(islice(self._smallest_in_turn(choices), count)):
            self.simulation.on_undo(partial(setattr, self, "open", was_open))
        return added

    def add(self, groups: Iterable[int], role: Role = Role.PLANNED) -> int:
        """Add a node for each of `groups` and return how many. A lazy `groups` sees the limits change as it goes."""
        simulation, limits = self.simulation, self._limits
        nodes: list[SimulatedNode] = []
        for number, group in enumerate(groups, len(simulation.nodes)):
            nodes.append(self.options[group].node(role, number))
            if role is Role.PLANNED:
                limits.add(nodes[-1].group, 1)
        for name, count in Counter(node.group for node in nodes if role is Role.PLANNED).items():
            simulation.on_undo(partial(limits.add, name, -count))
        simulation.add(nodes)
        return len(nodes)

    def take_back(self, idle: Sequence[int], surplus: Counter[str]) -> None:
        """Close `surplus` of each group's unused planned nodes, and free their share of the limits."""
        simulation, left = self.simulation, surplus.copy()
        for index in idle:
            if left[group := simulation.nodes[index].group]:
                left[group] -= 1
                simulation.vacate(index, simulation.pods[index])
                self._limits.add(group, -1)
                simulation.on_undo(partial(self._limits.add, group, 1))

    def _smallest_in_turn(self, choices: Mask) -> Iterator[int]:
        while choices & self.open:
            chosen = min(members(choices & self.open), key=self.planned_size)
            if self.headroom(chosen):
                yield chosen
            else:
                self.open &= ~(1 << chosen)

    def _find_alike(self, group: int) -> Mask:
        ours = self.options[group]
        return mask_of(i for i, other in enumerate(self.options) if i == group or alike(ours, other, self.settings))
