"""Volume rules: which nodes can reach a volume, whether a claim can be bound, and how many volumes a node attaches."""

import math
from collections.abc import Iterator

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.claims import AttachNeeds, UnboundClaim, VolumeNeeds
from autoscaler.scheduling.free_volumes import FreeVolumes
from autoscaler.scheduling.masks import Mask, from_flags, mask_of, members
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


class BindingRule(Rule):
    """Each unbound claim needs a free volume of its own that the node can reach, or a class that makes one there."""

    def __init__(self, simulation: SimulatedCluster, claims: tuple[UnboundClaim, ...]) -> None:
        self._simulation, self._claims = simulation, claims
        self._options: list[tuple[FreeVolumes, Mask]] = []
        """For each claim: its free volumes, and the nodes where its class can make a new one."""
        for claim in claims:
            provisionable = simulation.nodes.everything
            for terms in claim.provisioned_on:
                provisionable &= simulation.nodes.matching(terms)
            self._options.append((simulation.free_volumes(claim), provisionable))
        self.is_dynamic = any(claim.volumes for claim in claims)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        classes = dict.fromkeys(claim.storage_class for claim in self._claims)
        yield Reason(ReasonCode.VOLUME_UNAVAILABLE, ", ".join(classes)), refused

    def placed(self, index: int) -> None:
        simulation, affected = self._simulation, 0
        for name in self._choose(index) or ():
            simulation.take_volume(name, index)
            affected |= simulation.nodes.matching(simulation.cluster.storage.volumes[name].node_terms)
        if affected & ~itself(index):
            self._update()
        elif self._choose(index) is None:
            self.allowed &= ~itself(index)

    def _choose(self, index: int) -> set[str] | None:
        chosen: set[str] = set()
        for volumes, provisionable in self._options:
            if found := volumes.smallest(index, chosen):
                chosen.add(found)
            elif not provisionable >> index & 1:
                return None
        return chosen

    def _update(self) -> None:
        self.allowed = certain = -1
        for volumes, provisionable in self._options:
            self.allowed &= provisionable | volumes.nodes_with_one()
            certain &= provisionable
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
