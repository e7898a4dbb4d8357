"""Tracks the size limits of each group and of the cluster while a plan adds or removes nodes."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping

from autoscaler.model.nodes import Node, NodeTemplate, capacity_with_gpus
from autoscaler.model.plan import GroupState
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.units import CPU, GIB, MEMORY, gpu_count
from autoscaler.planning.context import PlanningContext
from autoscaler.settings import Settings

_NODES, _CORES, _MEMORY = "max-nodes-total", "cores-total", "memory-total"
_UNITS = {_CORES: 1000, _MEMORY: GIB}
_DEFAULTS = {_CORES: Settings.cores_total[1], _MEMORY: Settings.memory_total[1]}


class SizeLimits:
    """Cluster totals count every Node, managed or not, and every upcoming node. Each total is named after its flag."""

    def __init__(self, context: PlanningContext) -> None:
        settings = context.settings
        self._gpu_labels = {state.group.gpu_label for state in context.groups.values()} if settings.gpu_total else set()
        self._bounds = {
            _NODES: (0, settings.max_nodes_total or sys.maxsize),
            _CORES: settings.cores_total,
            _MEMORY: settings.memory_total,
        } | {f"gpu-total={kind}": (least, most) for kind, least, most in settings.gpu_total}
        self._default_limits = {
            name: most * _UNITS[name] for name, most in _DEFAULTS.items() if self._bounds[name][1] == most
        }
        self._ceilings: dict[str, list[tuple[str, int, int]]] = {}
        """By group, for each total that its nodes add to: the name, the highest value, and what one node adds."""
        self._of_template = {
            state.id: self._amounts(state.template) if state.template else {_NODES: 1}
            for state in context.groups.values()
        }
        self.added: Counter[str] = Counter()
        """By group: the nodes that the plan adds. Negative for nodes that it removes."""
        node_infos = context.cluster.node_infos
        # The index stands for the Nodes and the settings: a new one is made whenever either changes.
        key = context.node_index, self._gpu_labels
        self._totals = context.memory.caches.node_totals.get(key, lambda: self._add_up(context)).copy()
        # An unclaimed node counts among the upcoming ones, and a starting one as what its template promises.
        for name in context.unclaimed:
            self._count(self._amounts(node_infos[name].node), -1)
        for name, state in context.group_of.items():
            if name in state.starting and state.template:
                self._count(self._amounts(node_infos[name].node), -1)
                self._count(self._of_template[state.id], 1)
        for state in context.groups.values():
            # Upcoming amounts that alone exceed a default limit count against their own group only.
            outsized = self._count(self._of_template[state.id], state.awaited)
            self._ceilings[state.id] = [
                (name, self._bounds[name][1] * _UNITS.get(name, 1) - outsized.get(name, 0), amount)
                for name, amount in self._of_template[state.id].items()
                if amount
            ]

    def add(self, group: str, count: int) -> None:
        self.added[group] += count
        self._count(self._of_template[group], count)

    def headroom(self, state: GroupState) -> int:
        """How many more nodes the group can have."""
        return 0 if state.cannot_grow else max(0, min(self._group_room(state), self.cluster_headroom(state)))

    def cluster_headroom(self, state: GroupState) -> int:
        return max(0, min(self._cluster_rooms(state)))

    def why_full(self, state: GroupState) -> Reason | None:
        if state.cannot_grow:
            return state.cannot_grow
        if self._group_room(state) <= 0:
            return Reason(ReasonCode.GROUP_AT_MAX, have=state.group.max)
        rooms = zip(self._ceilings[state.id], self._cluster_rooms(state), strict=True)
        reached = (name for (name, _, _), room in rooms if room <= 0)
        return next((Reason(ReasonCode.CLUSTER_LIMIT, name, have=self._bounds[name][1]) for name in reached), None)

    def take(self, state: GroupState, node: Node, step: int = 1) -> None:
        self.added[state.id] -= step
        self._count(self._amounts(node), -step)

    def discount(self, nodes: Iterable[Node]) -> None:
        """Takes nodes that are being deleted out of the totals, so that they do not help to meet a minimum."""
        for node in nodes:
            self._count(self._amounts(node), -1)

    def why_needed(self, state: GroupState, node: Node) -> Reason | None:
        """The minimum that removing this node would break. Failed and overdue nodes do not count towards a minimum."""
        if state.group.target - state.given_up + self.added[state.id] <= state.group.min:
            if (peak := state.peak) and peak.nodes == state.group.min:
                return Reason(ReasonCode.SCHEDULED_MIN, peak.window, have=peak.nodes, until=peak.closes)
            return Reason(ReasonCode.GROUP_AT_MIN, have=state.group.min)
        for name, amount in self._amounts(node).items():
            if amount and self._totals[name] - amount < self._bounds[name][0] * _UNITS.get(name, 1):
                return Reason(ReasonCode.CLUSTER_MINIMUM, name)
        return None

    def _add_up(self, context: PlanningContext) -> Counter[str]:
        """The totals of all the Nodes, as they are."""
        totals: Counter[str] = Counter()
        for info in context.cluster.node_infos.values():
            for name, amount in self._amounts(info.node).items():
                if not self._is_outsized(name, amount):
                    totals[name] += amount
        return totals

    def _is_outsized(self, name: str, amount: int) -> bool:
        """An amount that alone exceeds a default limit is a mistake."""
        return name in self._default_limits and abs(amount) > self._default_limits[name]

    def _group_room(self, state: GroupState) -> int:
        return state.group.max - state.target - state.held_over_target - self.added[state.id]

    def _cluster_rooms(self, state: GroupState) -> list[int]:
        """How many more of the group's nodes each of its `_ceilings` leaves room for."""
        totals = self._totals
        return [(most - totals[name]) // amount for name, most, amount in self._ceilings[state.id]]

    def _amounts(self, node: Node | NodeTemplate) -> Mapping[str, int]:
        if node.labels.get("type") == "virtual-kubelet":
            return {_NODES: 1}
        amounts = {_NODES: 1, _CORES: node.capacity.get(CPU, 0), _MEMORY: node.capacity.get(MEMORY, 0)}
        for label in self._gpu_labels:
            if (name := f"gpu-total={node.labels.get(label)}") in self._bounds:
                amounts[name] = gpu_count(capacity_with_gpus(node))
        return amounts

    def _count(self, amounts: Mapping[str, int], times: int) -> Mapping[str, int]:
        """Adds to the totals. An outsized amount is returned instead."""
        outsized = {}
        for name, amount in amounts.items():
            if self._is_outsized(name, amount * times):
                outsized[name] = amount * times
            else:
                self._totals[name] += amount * times
        return outsized
