"""Estimates a scale-up for a set of pods: how many nodes each group adds, and where each pod would go."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo, total_requests
from autoscaler.planning.context import PlanningContext
from autoscaler.planning.groups.limits import SizeLimits
from autoscaler.planning.placement.existing_nodes import expected_node_info, movable_pods, simulated_node_of
from autoscaler.planning.placement.packing import count_pods, hardest_first, pack
from autoscaler.planning.scaleup.backlog import repack_backlog
from autoscaler.planning.scaleup.expanders import CHEAPEST, Ranking
from autoscaler.planning.scaleup.expansion_options import ExpansionOption, least_price
from autoscaler.planning.scaleup.group_selector import GroupSelector
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps, miss_keys
from autoscaler.planning.scaleup.loads import LoadKeeper, Loads
from autoscaler.planning.scaleup.planned_nodes import PlannedNodes
from autoscaler.planning.scaleup.refusals import Refusals
from autoscaler.planning.scaleup.storage_guesses import StorageGuesses
from autoscaler.planning.scaleup.streams import expected_pods
from autoscaler.planning.scaleup.zones import avoidable_zones
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.masks import Mask, members, union
from autoscaler.scheduling.pod_groups import PodGroup, group_pods
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode

MAX_ROUNDS = 8
MAX_TRIMS = 3
OVERDUE_AFTER = 30.0
"""Seconds past its grace period after which a terminating pod is taken to be stuck, and to keep its room."""
CLEARLY_CHEAPER = 0.75
"""A scale-up that avoids a new zone, or opens one, is clearly cheaper if it costs less than this share of the other."""


@dataclass(frozen=True)
class Estimate:
    added: Mapping[str, int]
    """The number of new nodes, by group."""
    placed: Sequence[tuple[SimulatedNode, Sequence[Pod]]]
    unserved: Sequence[Verdict]
    put_off: Counter[str] = field(default_factory=Counter)
    """By group: the nodes that postponed pods are expected to get once the other pods are bound."""
    loads: Loads = field(default_factory=dict)
    """The placed pods that later estimates should keep where they are."""
    contested: Set[str] = frozenset()
    """The groups that more than one kind of these pods fits."""
    for_stream: bool = False
    """Some of the new nodes were chosen for pods that are yet to come."""


class Estimator:
    """Estimates on one simulated cluster, which each estimate leaves unchanged. `vacated` nodes count as drained."""

    def __init__(
        self,
        context: PlanningContext,
        options: Sequence[ExpansionOption],
        ranking: Ranking,
        nominated: Mapping[str, Sequence[Pod]],
        vacated: Set[str],
        ineffective: IneffectiveScaleUps,
    ) -> None:
        self._guesses, self._ineffective = StorageGuesses(context), ineffective
        options = [self._guesses.applied_to(option) for option in options]
        self._context, self._options, self._ranking = context, options, ranking
        self.limits = SizeLimits(context)
        self._empty: dict[str, list[SimulatedNode]] = {option.state.id: [] for option in options}
        """Each group's empty nodes. They join the simulation together with the group's upcoming and planned nodes."""
        option_of = {option.state.id: option for option in options}
        nodes = [option.template_node for option in options]
        for name in sorted(context.cluster.node_infos.keys() - context.unclaimed):
            info, state = _without_leavers(context, expected_node_info(context, name)), context.group_of.get(name)
            option = option_of.get(state.id) if state else None
            node = simulated_node_of(context, info, nominated)
            if option and name in option.state.starting:
                node = option.finished(node)
            if option:
                node = self._guesses.applied_to_node(node, option)
            if option and node.role is not Role.CLOSED and not (info.occupied or name in nominated or name in vacated):
                self._empty[option.state.id].append(replace(node, group=option.state.id))
            else:
                nodes.append(node)
        self.simulation = SimulatedCluster(context.cluster, nodes, context.bound_pods)
        self._planned_nodes = PlannedNodes(self.simulation, options, self.limits, context.settings)
        self._template_nodes = self.simulation.nodes.roles[Role.TEMPLATE]
        self._barred: dict[str, Mask] = {}
        self._avoided: Mask = 0
        self._minimizes_cost = context.settings.expander[:1] == (CHEAPEST,)
        self.vacate(vacated)

    @property
    def empty_nodes(self) -> list[SimulatedNode]:
        """The existing nodes that are not in `simulation` between estimates."""
        return [*chain.from_iterable(self._empty.values())]

    def vacate(self, nodes: Set[str]) -> None:
        """Simulate draining these nodes: close them and take their pods off. An enclosing trial undoes this."""
        for index, node in enumerate(self.simulation.nodes):
            if node.name in nodes:
                self.simulation.vacate(index, movable_pods(node.pods))

    def size(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool = False) -> Estimate:
        """The scale-up for these pods, which adds `at_least` in any case. `learn` records ineffective scale-ups."""
        whole = self._estimate_by_zones(pods, at_least, learn)
        # Delays are applied last, because they should slow a scale-up down and not move it to a worse group.
        delayed = self._delayed_nodes(whole, at_least)
        if not delayed:
            return whole
        placed = [(node, there) for node, there in whole.placed if node.name not in delayed]
        later: defaultdict[Reason, list[Pod]] = defaultdict(list)
        dropped: dict[str, str] = {}
        for node, there in whole.placed:
            if node.name in delayed:
                later[delayed[node.name]] += there
                dropped[node.name] = node.group
        added = Counter(whole.added) - Counter(dropped.values())
        return dataclasses.replace(
            whole,
            added=added,
            placed=placed,
            unserved=[*whole.unserved, *(Verdict(tuple(some), why) for why, some in later.items())],
        )

    def _delayed_nodes(self, estimate: Estimate, at_least: Mapping[str, int]) -> dict[str, Reason]:
        """By name: the planned nodes that are left to a later loop, and why."""
        planned: defaultdict[str, defaultdict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for node, pods in estimate.placed:
            if node.role is Role.PLANNED:
                planned[node.group][node.name] += pods
        step = self._context.settings.max_nodes_per_scaleup
        delayed: dict[str, Reason] = {}
        for group, nodes in planned.items():
            held = self._guesses.held_for_trial(self._context.groups[group], nodes)
            reasons = dict.fromkeys(held, Reason(ReasonCode.TRIAL_NODE, group))
            if step:
                others = [name for name in nodes if name not in reasons]
                reasons |= dict.fromkeys(others[step:], Reason(ReasonCode.STEP_LIMIT, have=step))
            delayed |= dict(islice(reasons.items(), estimate.added[group] - at_least.get(group, 0)))
        return delayed

    def _estimate_by_zones(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool) -> Estimate:
        """Estimate with and without new zones. A zone's first node forces spread pods into it, whatever that costs."""
        best = self._estimate(pods, at_least, learn)
        growing = {*best.added, *best.put_off}
        choices = avoidable_zones(self._context, self._options, pods, growing) if growing else []
        if not (choices and self._may_improve(best)):
            return best
        for zones in choices:
            before, self._avoided = self._avoided, self._avoided | zones
            other = self._estimate(pods, at_least, learn=False)
            if self._is_better(other, best):
                best = other
            else:
                self._avoided = before
        self._avoided = 0
        return best

    def _may_improve(self, estimate: Estimate) -> bool:
        """Whether avoiding a zone could help. Pods that do not spread need their nodes anyway, so they save nothing."""
        if estimate.put_off or any(pod.shape.spread for one in estimate.unserved for pod in one.pods):
            return True
        on_new = (pods for node, pods in estimate.placed if node.role is Role.PLANNED and not pods[0].shape.spread)
        least = least_price(self._options, total_requests(chain.from_iterable(on_new)))
        return self._minimizes_cost and least < CLEARLY_CHEAPER * self._cost(estimate)

    def _is_better(self, one: Estimate, other: Estimate) -> bool:
        """Whether `one` harms no pod, and serves more pods, is sooner at a similar cost, or is clearly cheaper."""
        waiting, waiting_otherwise = _ids(one.unserved), _ids(other.unserved)
        refused, refused_otherwise = _refused(one), _refused(other)
        if not (waiting <= waiting_otherwise and refused <= refused_otherwise):
            return False
        if refused < refused_otherwise:
            return True
        if waiting < waiting_otherwise:
            return CLEARLY_CHEAPER * self._cost(one) <= self._cost(other)
        return self._minimizes_cost and self._cost(one) < CLEARLY_CHEAPER * self._cost(other)

    def _cost(self, estimate: Estimate) -> float:
        nodes = estimate.put_off + Counter(estimate.added)
        return sum(self._context.groups[group].price * count for group, count in nodes.items())

    def _estimate(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool) -> Estimate:
        oldest_first = sorted(pods, key=lambda pod: (pod.created, pod.name, pod.key))
        pod_groups, contested = self._in_order(group_pods(self.simulation, oldest_first))
        loads = {group: known for group in self._context.groups if (known := self._context.recall(group).loads)}
        estimate = self._estimate_in_rounds(pod_groups, loads, at_least, learn)
        # Loads must not keep room from pods of higher priority, since the scheduler would give it to those.
        lowest = min((pods[0].shape.priority or 0 for _, pods in estimate.placed), default=0)
        if loads and (passed_over := _refused_above(estimate, lowest)):
            afresh = self._estimate_in_rounds(pod_groups, {}, at_least, learn=False)
            # A pod that fits nowhere anyway is no reason to give up the loads, and to buy for their pods again.
            if _refused_above(afresh, lowest) < passed_over:
                estimate = afresh
        return dataclasses.replace(estimate, contested=contested)

    def _estimate_in_rounds(
        self, pod_groups: list[PodGroup], loads: Loads, at_least: Mapping[str, int], learn: bool
    ) -> Estimate:
        """Add nodes in rounds. After each round, place all the pods again, as the next loop will.

        Only that placement counts, because a new node may open a zone, or attract other pods than it was added for.
        """
        selector = GroupSelector(self._planned_nodes, self._ranking, self._barred_for, self._context.avoided_groups)
        keeper = LoadKeeper(self._context, self.simulation, pod_groups)
        first = len(self.simulation.placed)

        def place(has_new_nodes: bool) -> list[PodGroup]:
            could_do_better = self._might_fit if has_new_nodes else lambda _: False
            return pack(self.simulation, keeper.place(loads, pod_groups), could_do_better, selector.growable)

        chosen = proposed = Counter(at_least)
        if loads and learn and self._minimizes_cost and len(pod_groups) > 1:
            with self._packed(place, pod_groups, chosen, at_least) as (_, left):
                if changed := repack_backlog(self._context, self.simulation, self._options, pod_groups, left):
                    loads = keeper.loads_since(first, loads, changed)
        chosen_loads = loads
        waiting: set[int] = set()
        for number in range(MAX_ROUNDS + 1):
            with self._packed(place, pod_groups, proposed, at_least) as (used, left):
                if number == 0:
                    if learn and left:
                        self._ineffective.note(self.simulation, self._options, self._guesses, left)
                        selector.expected = expected_pods(self._context, pod_groups, self._placed(first))
                    self._barred = self._ineffective.barred_options(self._options)
                elif used == chosen or waiting <= _ids(left):
                    break
                chosen, chosen_loads, waiting, laid_out = used, loads, _ids(left), len(self.simulation.nodes)
                left = selector.buy(left)
                new_loads = keeper.loads_since(first, loads)
                if len(self.simulation.nodes) == laid_out:
                    placed, unserved = self._placed(first), self._explain(left)
                    return Estimate(chosen, placed, unserved, loads=new_loads, for_stream=selector.chose_for_stream)
                # Other expanders buy one group after another. Packing afresh drops nodes that a later one made idle.
                if CHEAPEST in self._context.settings.expander:
                    loads = new_loads
                proposed = +self.limits.added
        loads = chosen_loads
        with self._packed(place, pod_groups, chosen, at_least) as (used, left):
            placed, loads = self._placed(first), keeper.loads_since(first, loads)
            # If no pod was placed, postponing the rest would change nothing.
            unserved = self._postpone(selector, left) if placed else self._explain(left)
            return Estimate(
                used, placed, unserved, self.limits.added - used, loads, for_stream=selector.chose_for_stream
            )

    @contextmanager
    def _packed(
        self,
        place: Callable[[bool], list[PodGroup]],
        pod_groups: list[PodGroup],
        planned: Counter[str],
        at_least: Mapping[str, int],
    ) -> Iterator[tuple[Counter[str], list[PodGroup]]]:
        """Pack the pods in a trial. Yields the planned nodes that took pods, by group, and the pods left over."""
        simulation, first_new = self.simulation, len(self.simulation.nodes)
        for trims_left in range(MAX_TRIMS, -1, -1):
            with simulation.trial():
                self._lay_out(planned, count_pods(pod_groups))
                left = place(len(simulation.nodes) > first_new)
                new = members(simulation.nodes.roles[Role.PLANNED])
                idle = [index for index in new if simulation.pods[index] is simulation.nodes[index].pods]
                used = (planned - Counter(simulation.nodes[index].group for index in idle)) | Counter(at_least)
                # Dropping unused nodes needs no repacking, unless one of them was a topology domain of its own.
                harmless = used.keys() == planned.keys() and not any(map(_spreads_over_nodes, pod_groups))
                if used == planned or harmless or not trims_left:
                    self._planned_nodes.take_back(idle, planned - used)
                    yield used, left
                    return
            planned = used

    def _placed(self, first: int) -> list[tuple[SimulatedNode, Sequence[Pod]]]:
        return [(self.simulation.nodes[index], pods) for index, pods in self.simulation.placed[first:]]

    def _postpone(self, selector: GroupSelector, left: list[PodGroup]) -> list[Verdict]:
        """Postpone these pods until the others are bound, which would otherwise take the nodes added for these."""
        first = len(self.simulation.placed)
        refused = self._explain(selector.buy(left))
        later = tuple(pod for _, pods in self._placed(first) for pod in pods)
        return [*refused, Verdict(later, Reason(ReasonCode.PUT_OFF))] if later else refused

    def _lay_out(self, planned: Mapping[str, int], most_upcoming: int) -> None:
        for group, option in enumerate(self._options):
            if empty := self._empty[option.state.id]:
                self.simulation.add(empty)
            if option.state.awaited:
                self._planned_nodes.add([group] * min(option.state.awaited, most_upcoming), Role.UPCOMING)
            if count := planned.get(option.state.id):
                self._planned_nodes.add([group] * count)

    def _in_order(self, pod_groups: list[PodGroup]) -> tuple[list[PodGroup], frozenset[str]]:
        """The pod groups, hardest to place first, and the node groups that more than one of them fits."""
        if len(pod_groups) == 1:
            return pod_groups, frozenset()
        choices = {id(one): Fit(self.simulation, one).allowed & self._template_nodes for one in pod_groups}
        wanted = contested = 0
        for groups in choices.values():
            contested |= wanted & groups
            wanted |= groups
        ordered = sorted(pod_groups, key=lambda one: hardest_first(one, choices[id(one)].bit_count()))
        return ordered, frozenset(self._options[group].state.id for group in members(contested))

    def _might_fit(self, left: list[PodGroup]) -> bool:
        """Whether any of these pods would fit a fresh node of a group that has new nodes in the simulation."""
        nodes = self.simulation.nodes
        present = {node.group for node in nodes if node.role is not Role.TEMPLATE}
        groups = union(1 << index for index, option in enumerate(self._options) if option.state.id in present)
        return any(Fit(self.simulation, pod_group).allowed & groups for pod_group in left)

    def _barred_for(self, pod_group: PodGroup) -> Mask:
        keys = miss_keys(self._context.cluster, pod_group.pods) if self._barred else ()
        return self._avoided | union(self._barred.get(key, 0) for key in keys)

    def _explain(self, pod_groups: Sequence[PodGroup]) -> list[Verdict]:
        if not pod_groups:
            return []
        refusals = Refusals(self._context, self._options, self.limits, self._avoided)
        return [refusals.verdict(Fit(self.simulation, one), self._barred_for(one)) for one in pod_groups]


def _without_leavers(context: PlanningContext, info: NodeInfo) -> NodeInfo:
    """The node without the terminating pods that will be gone before a new node could boot."""
    if not info.ending:
        return info
    earliest, latest = context.now - OVERDUE_AFTER, context.now + context.typical_boot_time
    staying = NodeInfo.of(
        info.node, (pod for pod in info.pods if pod.stays_with_node or not earliest < pod.ends_at < latest)
    )
    return replace(staying, occupied=info.occupied)


def _refused_above(estimate: Estimate, priority: int) -> list[int]:
    """The priorities above this one of the real pods that no group can take, highest first."""
    refused = (pod for one in estimate.unserved if one.reason.why is ReasonCode.NO_GROUP for pod in one.pods)
    priorities = (pod.shape.priority or 0 for pod in refused if not pod.traits.rank)
    return sorted((one for one in priorities if one > priority), reverse=True)


def _spreads_over_nodes(pod_group: PodGroup) -> bool:
    return any(rule.topology_key == HOSTNAME for rule in pod_group.shape.spread)


def _ids(holders: Sequence[PodGroup | Verdict]) -> set[int]:
    return {id(pod) for holder in holders for pod in holder.pods}


def _refused(estimate: Estimate) -> set[int]:
    return _ids([one for one in estimate.unserved if one.reason.why is ReasonCode.NO_GROUP])
