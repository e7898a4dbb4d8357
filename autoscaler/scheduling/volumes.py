"""Volume rules: which nodes can reach a volume, whether a claim can be bound, and how many volumes a node attaches."""

import math
from collections import deque
from collections.abc import Iterator, Set

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.claims import AttachNeeds, UnboundClaim, VolumeNeeds
from autoscaler.scheduling.masks import Mask, from_flags, lowest, mask_of, members, union
from autoscaler.scheduling.rule import CapacityRule, ExclusionRule, Obstacles, Rule, itself
from autoscaler.scheduling.simulated_cluster import SimulatedCluster


def volume_rules(simulation: SimulatedCluster, pod: Pod, needs: VolumeNeeds) -> Iterator[Rule]:
    for disk in pod.shape.disks:
        in_use = simulation.disks.nodes_in_conflict(disk, lambda one, other: not (one.shareable and other.shareable))
        reason = Reason(ReasonCode.VOLUME_IN_USE, disk.id)
        yield ExclusionRule(in_use, reason, None if disk.shareable else itself)
    for claim in needs.exclusive:
        excluded = -1 if simulation.claimants.where.get(claim) else 0
        yield ExclusionRule(excluded, Reason(ReasonCode.VOLUME_IN_USE, claim), lambda _: -1)
    for terms in needs.node_terms:
        reason = Reason(ReasonCode.VOLUME_AFFINITY, describe_terms(terms[:1]))
        yield ExclusionRule(~simulation.nodes.matching(terms), reason)
    if needs.unbound:
        yield BindingRule(simulation, needs.unbound)
    for attach in needs.attach:
        yield AttachLimitRule(simulation, attach)


class _ClaimOptions:
    """The volumes that one unbound claim could get, by the nodes that reach them."""

    def __init__(self, simulation: SimulatedCluster, claim: UnboundClaim) -> None:
        nodes = simulation.nodes
        self._names, self._taken = claim.volumes, simulation.taken_volumes
        self.provisionable = nodes.everything
        for terms in claim.provisioned_on:
            self.provisionable &= nodes.matching(terms)
        # Each queue has the positions in `claim.volumes` of volumes with the same node affinity.
        self._local: dict[int, list[deque[int]]] = {}
        """The queues that only one node reaches, by that node."""
        self._shared: list[tuple[Mask, deque[int]]] = []
        for terms, positions in simulation.claims.by_affinity(claim).items():
            reach = nodes.matching(terms)
            if reach.bit_count() == 1:
                self._local.setdefault(lowest(reach), []).append(deque(positions))
            elif reach:
                self._shared.append((reach, deque(positions)))

    def smallest(self, index: int, besides: Set[str]) -> str | None:
        """The smallest free volume that this node reaches."""
        queues = (*self._local.get(index, ()), *(queue for reach, queue in self._shared if reach >> index & 1))
        firsts = [position for queue in queues if (position := self._first_free(queue, besides)) is not None]
        return self._names[min(firsts)] if firsts else None

    def nodes_with_a_volume(self) -> Mask:
        local = (index for index, queues in self._local.items() if any(map(self._has_free, queues)))
        return union(map(itself, local)) | union(reach for reach, queue in self._shared if self._has_free(queue))

    def _has_free(self, queue: deque[int]) -> bool:
        while queue and self._names[queue[0]] in self._taken:
            queue.popleft()
        return bool(queue)

    def _first_free(self, queue: deque[int], besides: Set[str]) -> int | None:
        for position in queue if self._has_free(queue) else ():
            if self._names[position] not in self._taken and self._names[position] not in besides:
                return position
        return None


class BindingRule(Rule):
    """Each unbound claim needs a free volume of its own that the node can reach, or a class that makes one there."""

    def __init__(self, simulation: SimulatedCluster, claims: tuple[UnboundClaim, ...]) -> None:
        self._simulation, self._claims = simulation, claims
        self._options = [_ClaimOptions(simulation, claim) for claim in claims]
        self.is_dynamic = any(claim.volumes for claim in claims)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        classes = dict.fromkeys(claim.storage_class for claim in self._claims)
        yield Reason(ReasonCode.VOLUME_UNAVAILABLE, ", ".join(classes)), refused

    def placed(self, index: int) -> None:
        simulation, affected = self._simulation, 0
        for name in self._choose(index) or ():
            simulation.take_volume(name)
            affected |= simulation.nodes.matching(simulation.cluster.storage.volumes[name].node_terms)
        if affected & ~itself(index):
            self._update()
        elif self._choose(index) is None:
            self.allowed &= ~itself(index)

    def _choose(self, index: int) -> set[str] | None:
        chosen: set[str] = set()
        for options in self._options:
            if found := options.smallest(index, chosen):
                chosen.add(found)
            elif not options.provisionable >> index & 1:
                return None
        return chosen

    def _update(self) -> None:
        self.allowed = certain = -1
        for options in self._options:
            self.allowed &= options.provisionable | options.nodes_with_a_volume()
            certain &= options.provisionable
        if len(self._claims) > 1:
            # Two claims may have been counting on the same volume.
            self.allowed &= ~mask_of(i for i in members(self.allowed & ~certain) if self._choose(i) is None)


class AttachLimitRule(CapacityRule):
    def __init__(self, simulation: SimulatedCluster, attach: AttachNeeds) -> None:
        self._attach = attach
        self._spare = simulation.attached.spare(attach.driver)[: len(simulation.nodes)]
        self._shared = [simulation.attached.where.setdefault((attach.driver, volume), {}) for volume in attach.shared]
        self.recount()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(ReasonCode.ATTACH_LIMIT, self._attach.driver), refused

    def capacity(self, index: int) -> float:
        own, lacking = self._attach.own, sum(index not in where for where in self._shared)
        spare: float = self._spare.item(index) - lacking
        if own:
            return spare / own
        return math.inf if spare >= 0 or not lacking else 0

    def recount(self) -> None:
        self.allowed = from_flags(self._spare >= self._attach.own + len(self._shared))
        self.allowed |= mask_of(index for where in self._shared for index in where if self.capacity(index) >= 1)
