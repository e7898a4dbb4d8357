"""Where one class of pods fits, by all the hard rules of the default scheduler, and why not elsewhere."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import and_

import numpy as np

from autoscaler.model.nodes import CORDON_TAINT, Taint
from autoscaler.model.pods import HostPort, Pod, Shape, repels
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.masks import Mask, from_flags, lowest, mask_of, to_flags, union
from autoscaler.scheduling.pod_groups import PodGroup
from autoscaler.scheduling.pod_index import Placement
from autoscaler.scheduling.rule import CapacityRule, ExclusionRule, FixedRule, Obstacles, Rule, itself
from autoscaler.scheduling.simulated_cluster import SimulatedCluster
from autoscaler.scheduling.topology import SpreadRule, topology_rules
from autoscaler.scheduling.volumes import volume_rules

_CORDON = Taint(CORDON_TAINT)


class Fit:
    """It follows its own placements. Make a new one after any other change to the board."""

    def __init__(self, simulation: SimulatedCluster, pod_group: PodGroup) -> None:
        self._simulation, self._pod_group, self._done = simulation, pod_group, 0
        self.rules = list(self._all_rules(pod_group.pods[0]))
        self._moving = [rule for rule in self.rules if rule.moves]
        self._capacities = [rule for rule in self.rules if isinstance(rule, CapacityRule)]
        self._standing = self._narrow()

    @property
    def allowed(self) -> Mask:
        """The slots that take the next pod, whatever their role."""
        mask = self._standing
        for rule in self._moving:
            mask &= rule.allowed
        return mask

    @property
    def allowed_in_turn(self) -> Mask:
        """With those slots too that its spread bars only until other domains have caught up."""
        mask = self._standing
        for rule in self._moving:
            mask &= rule.keyed if isinstance(rule, SpreadRule) else rule.allowed
        return mask

    def obstacles(self, among: Mask) -> Obstacles:
        """The most telling one for each of these slots that does not take the next pod."""
        for rule in self.rules:
            if refused := among & ~rule.allowed:
                yield from rule.explain(refused)
                among ^= refused

    def crowding(self, index: int) -> int:
        """How many of the pods that it is spread against share the slot's domains."""
        return sum(rule.level(index) for rule in self.rules if isinstance(rule, SpreadRule))

    @property
    def left(self) -> PodGroup:
        """The pods that have not been put anywhere."""
        return self._pod_group.after(self._done)

    @property
    def wanting(self) -> int:
        return len(self._pod_group.pods) - self._done

    def fill(self, within: Mask = -1) -> "Fit":
        """Put the pods, in order, on the first destinations that take them."""
        within &= self._simulation.destinations
        while placements := self._first_fit(self._standing & within):
            self._bind(placements)
        return self

    def try_place(self, index: int) -> None:
        """Put the next pod on this slot, if it fits."""
        if self.wanting and self.allowed >> index & 1:
            for rule in self._moving:
                rule.placed(index)
            self._bind([(index, self._pod_group.pods[self._done : self._done + 1])])

    def _first_fit(self, roomy: Mask) -> list[Placement]:
        """The rules follow pod by pod. The board is told of all at once, which is much quicker."""
        pods, done, moving = self._pod_group.pods, self._done, self._moving
        placements: list[Placement] = []
        seats: dict[int, float] = {}
        while done < len(pods):
            allowed = roomy
            for rule in moving:
                allowed &= rule.allowed
            if not allowed:
                break
            index = lowest(allowed)
            left = seats.get(index) or min([rule.seats(index) for rule in self._capacities])
            count = 1 if moving else int(left)
            placements.append((index, pods[done : done + count]))
            done += count
            seats[index] = left - count
            if left - count < 1:
                roomy ^= 1 << index
            for rule in moving:
                rule.placed(index)
        return placements

    def _bind(self, placements: Sequence[Placement]) -> None:
        self._simulation.bind(placements)
        self._done += sum(len(pods) for _, pods in placements)
        if self.wanting:
            for rule in self._capacities:
                rule.recount()
            self._standing = self._narrow()

    def _narrow(self) -> Mask:
        """What the rules allow that do not move."""
        mask = self._simulation.nodes.everything
        for rule in self.rules:
            if not rule.moves:
                mask &= rule.allowed
        return mask

    def _all_rules(self, pod: Pod) -> Iterator[Rule]:
        """In the order in which their reasons are most telling."""
        simulation, shape, volumes = self._simulation, pod.shape, self._pod_group.volumes
        nodes = simulation.nodes
        if shape.unmodelled:
            yield ExclusionRule(-1, Reason(ReasonCode.UNMODELLED, shape.unmodelled))
        if volumes.unusable:
            yield ExclusionRule(-1, volumes.unusable)
        if nodes.cordoned and repels(_CORDON, shape.tolerations):
            yield ExclusionRule(nodes.cordoned, Reason(ReasonCode.CORDONED))
        yield FixedRule(nodes.matching(shape.node_terms), self._unmet_terms)
        yield FixedRule(nodes.tolerated(shape.tolerations), self._untolerated)
        yield ResourceRule(simulation, shape)
        for port in shape.ports:
            holders = (where for other, where in simulation.ports.where.items() if _clash(port, other))
            yield ExclusionRule(
                union(map(mask_of, holders)), Reason(ReasonCode.HOST_PORT, f"{port.port}/{port.protocol}"), itself
            )
        yield from volume_rules(simulation, pod, volumes)
        yield from topology_rules(simulation, pod)

    def _unmet_terms(self, refused: Mask) -> Obstacles:
        nodes, terms = self._simulation.nodes, self._pod_group.shape.node_terms
        alike = [refused]
        for rule in chain(*terms):
            met = nodes.matching(((rule,),))
            alike = [part for whole in alike for part in (whole & met, whole & ~met) if part]
        for part in alike:
            node = nodes[lowest(part)]
            unmet = tuple(tuple(rule for rule in term if not rule.admits(node.label(rule.key))) for term in terms)
            yield Reason(ReasonCode.NODE_AFFINITY, describe_terms(unmet)), part

    def _untolerated(self, refused: Mask) -> Obstacles:
        nodes = self._simulation.nodes
        for taint in nodes.repelling(self._pod_group.shape.tolerations):
            if part := refused & nodes.tainted[taint]:
                yield Reason(ReasonCode.TAINT, str(taint)), part
                refused ^= part


class ResourceRule(CapacityRule):
    def __init__(self, simulation: SimulatedCluster, shape: Shape) -> None:
        self._needs = [
            (resource, need, simulation.free(resource)[: len(simulation.nodes)]) for resource, need in shape.requests
        ]
        self.recount()

    def explain(self, refused: Mask) -> Obstacles:
        for resource, need, free in self._needs:
            if short := refused & from_flags(free < need):
                refused ^= short
                nearby = free[: short.bit_length()].clip(min=0)
                for have in np.unique(nearby[to_flags(short, len(nearby))]).tolist():
                    yield Reason(ReasonCode.INSUFFICIENT, resource, need, int(have)), short & from_flags(nearby == have)

    def seats(self, index: int) -> float:
        seats: float = min([free.item(index) // need for _, need, free in self._needs])
        return seats

    def recount(self) -> None:
        self.allowed = from_flags(reduce(and_, (free >= need for _, need, free in self._needs)))


def _clash(one: HostPort, other: HostPort) -> bool:
    same_port = (one.port, one.protocol) == (other.port, other.protocol)
    return same_port and (one.ip == other.ip or "0.0.0.0" in (one.ip, other.ip))
