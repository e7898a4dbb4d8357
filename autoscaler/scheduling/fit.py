"""Which nodes a pod group fits, by all the filters of the default scheduler, and why it does not fit the others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from autoscaler.model.pods import HostPort, Pod, Shape
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.devices.rule import DeviceRule
from autoscaler.scheduling.masks import Mask, lowest, partition
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.pod_index import Placement
from autoscaler.scheduling.rule import CapacityRule, ExclusionRule, FixedRule, Obstacles, Rule, itself
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.topology import SpreadRule, topology_rules
from autoscaler.scheduling.volumes import volume_rules


class Fit:
    """Places one pod group. It tracks its own placements: make a new one after any other change to the simulation."""

    def __init__(self, simulation: SimulatedCluster, pod_group: PodGroup) -> None:
        self._simulation, self._pod_group, self._done = simulation, pod_group, 0
        self.rules = list(self._all_rules(pod_group.pods[0]))
        self._dynamic_rules = [rule for rule in self.rules if rule.is_dynamic]
        self._capacities = [rule for rule in self.rules if isinstance(rule, CapacityRule)]
        self._one_at_a_time = any(rule.one_at_a_time for rule in self._capacities)
        self._statically_allowed = self._apply_static_rules()

    @property
    def allowed(self) -> Mask:
        """The nodes that the next pod fits, whatever their role."""
        mask = self._statically_allowed
        for rule in self._dynamic_rules:
            mask &= rule.allowed
        return mask

    @property
    def allowed_in_turn(self) -> Mask:
        """Like `allowed`, plus the nodes that topology spread excludes only until other domains have caught up."""
        mask = self._statically_allowed
        for rule in self._dynamic_rules:
            mask &= rule.keyed if isinstance(rule, SpreadRule) else rule.allowed
        return mask

    def obstacles(self, among: Mask) -> Obstacles:
        """For each of these nodes that the next pod does not fit, the most informative reason."""
        for rule in self.rules:
            if refused := among & ~rule.allowed:
                yield from rule.explain(refused)
                among ^= refused

    def crowding(self, index: int) -> int:
        """How many pods that match the spread constraints are in this node's topology domains."""
        return sum(rule.pods_in_domain(index) for rule in self.rules if isinstance(rule, SpreadRule))

    @property
    def left(self) -> PodGroup:
        """The pods that have not been placed yet."""
        return self._pod_group.after(self._done)

    @property
    def unplaced(self) -> int:
        return len(self._pod_group.pods) - self._done

    def fill(self, within: Mask = -1) -> "Fit":
        """Put the pods, in order, on the first destinations that take them."""
        within &= self._simulation.destinations
        while self.unplaced and (placements := self._first_fit(self._statically_allowed & within)):
            self._bind(placements)
        return self

    def try_place(self, index: int) -> None:
        """Put the next pod on this node, if it fits."""
        if self.unplaced and self.allowed >> index & 1:
            for rule in self._dynamic_rules:
                rule.placed(index)
            self._bind([(index, self._pod_group.pods[self._done : self._done + 1])])

    def place_as_planned(self, plan: Iterable[tuple[int, Sequence[Pod]]]) -> PodGroup:
        """Put these of its pods on these nodes, as far as they fit. Returns all the others, and ends this `Fit`."""
        placements: list[Placement] = []
        left = self.left
        if self._one_at_a_time:
            plan = [(index, (pod,)) for index, pods in plan for pod in pods]
        for index, pods in plan:
            if self._statically_allowed >> index & 1:
                count = int(min(len(pods), *(rule.capacity(index) for rule in self._capacities)))
                if count := self._pass_dynamic_rules(index, count):
                    placements.append((index, pods[:count]))
                    if self._one_at_a_time:
                        self._bind(placements[-1:])
        if not self._one_at_a_time:
            self._simulation.bind(placements)
        placed = {id(pod) for _, pods in placements for pod in pods}
        return replace(self._pod_group, pods=tuple(pod for pod in left.pods if id(pod) not in placed))

    def _pass_dynamic_rules(self, index: int, count: int) -> int:
        """How many of so many pods the dynamic rules let onto this node, one after another."""
        for passed in range(count if self._dynamic_rules else 0):
            if not self.allowed >> index & 1:
                return passed
            for rule in self._dynamic_rules:
                rule.placed(index)
        return count

    def _first_fit(self, roomy: Mask) -> list[Placement]:
        """Choose nodes for the pods. Rules are updated pod by pod; the caller binds all at once, which is quicker."""
        pods, done, dynamic_rules = self._pod_group.pods, self._done, self._dynamic_rules
        placements: list[Placement] = []
        capacity: dict[int, float] = {}
        while done < len(pods):
            allowed = roomy
            for rule in dynamic_rules:
                allowed &= rule.allowed
            if not allowed:
                break
            index = lowest(allowed)
            left = capacity.get(index) or min([rule.capacity(index) for rule in self._capacities])
            count = 1 if dynamic_rules else int(left)
            placements.append((index, pods[done : done + count]))
            done += count
            capacity[index] = left - count
            if left - count < 1:
                roomy ^= 1 << index
            for rule in dynamic_rules:
                rule.placed(index)
            if self._one_at_a_time:
                break
        return placements

    def _bind(self, placements: Sequence[Placement]) -> None:
        self._simulation.bind(placements)
        self._done += sum(len(pods) for _, pods in placements)
        if self.unplaced:
            for rule in self._capacities:
                rule.recount()
            self._statically_allowed = self._apply_static_rules()

    def _apply_static_rules(self) -> Mask:
        """The nodes that pass every rule that does not change with each placed pod."""
        mask = self._simulation.nodes.everything
        for rule in self.rules:
            if not rule.is_dynamic:
                mask &= rule.allowed
        return mask

    def _all_rules(self, pod: Pod) -> Iterator[Rule]:
        """The rules that apply to the pod, those with the most informative reasons first."""
        simulation, shape, volumes = self._simulation, pod.shape, self._pod_group.volumes
        nodes = simulation.nodes
        if shape.unmodelled:
            yield ExclusionRule(-1, Reason(ReasonCode.UNMODELLED, shape.unmodelled))
        if volumes.unusable:
            yield ExclusionRule(-1, volumes.unusable)
        if cordoned := nodes.cordoned_against(shape.tolerations):
            yield ExclusionRule(cordoned, Reason(ReasonCode.CORDONED))
        yield FixedRule(nodes.matching(shape.node_terms), self._unmet_terms)
        yield FixedRule(nodes.tolerated(shape.tolerations), self._untolerated)
        yield ResourceRule(simulation, shape)
        for port in shape.ports:
            reason = Reason(ReasonCode.HOST_PORT, f"{port.port}/{port.protocol}")
            yield ExclusionRule(simulation.ports.nodes_in_conflict(port, _addresses_overlap), reason, itself)
        if simulation.needs_devices(pod):
            yield DeviceRule(simulation, simulation.devices.resolver.needs(pod))
        yield from volume_rules(simulation, pod, volumes)
        yield from topology_rules(simulation, pod)

    def _unmet_terms(self, refused: Mask) -> Obstacles:
        nodes, terms = self._simulation.nodes, self._pod_group.shape.node_terms
        for part in partition(refused, (nodes.matching(((rule,),)) for rule in chain(*terms))):
            node = nodes[lowest(part)]
            unmet = tuple(tuple(rule for rule in term if not rule.admits(node.label(rule.key))) for term in terms)
            yield Reason(ReasonCode.NODE_AFFINITY, describe_terms(unmet)), part

    def _untolerated(self, refused: Mask) -> Obstacles:
        nodes = self._simulation.nodes
        for taint in nodes.repelling(self._pod_group.shape.tolerations):
            if part := refused & nodes.tainted[taint]:
                yield Reason(ReasonCode.TAINT, str(taint)), part
                refused ^= part


def fill(simulation: SimulatedCluster, pod_group: PodGroup, preferred: Mask = -1) -> PodGroup:
    """Put the pods on the first nodes that take them, trying `preferred` nodes first. Returns the pods left over."""
    # In a scale-up most pods find every node full.
    if not simulation.has_room_for(pod_group.shape):
        return pod_group
    fit = Fit(simulation, pod_group).fill(preferred)
    return (fit.fill() if fit.unplaced and preferred != -1 else fit).left


class ResourceRule(CapacityRule):
    def __init__(self, simulation: SimulatedCluster, shape: Shape) -> None:
        self._simulation, self._shape = simulation, shape
        self.recount()

    def explain(self, refused: Mask) -> Obstacles:
        for resource, need in self._shape.requests:
            for have, nodes in self._simulation.by_free_amount(resource, refused) if refused else ():
                if have >= need:
                    break
                refused ^= nodes
                yield Reason(ReasonCode.INSUFFICIENT, resource, need, have), nodes

    def capacity(self, index: int) -> float:
        free = self._simulation.free
        capacity: float = min([free(resource).item(index) // need for resource, need in self._shape.requests])
        return capacity

    def recount(self) -> None:
        self.allowed = self._simulation.with_room(self._shape)


def _addresses_overlap(one: HostPort, other: HostPort) -> bool:
    return one.ip == other.ip or "0.0.0.0" in (one.ip, other.ip)
