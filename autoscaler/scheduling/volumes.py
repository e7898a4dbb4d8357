"""Rules about volumes: where they are, whether one can be had, and how many a node can attach."""

import math
from collections.abc import Iterator

from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.claims import Attach, Unbound, VolumeNeeds
from autoscaler.scheduling.masks import Mask, from_flags, mask_of, members, union
from autoscaler.scheduling.rule import CapacityRule, ExclusionRule, Obstacles, Rule, itself
from autoscaler.scheduling.simulated_cluster import SimulatedCluster


def volume_rules(simulation: SimulatedCluster, pod: Pod, needs: VolumeNeeds) -> Iterator[Rule]:
    for disk in pod.shape.disks:
        clashes = (
            where
            for other, where in simulation.disks.where.items()
            if other.id == disk.id and not (disk.shareable and other.shareable)
        )
        yield ExclusionRule(
            union(map(mask_of, clashes)), Reason(ReasonCode.VOLUME_IN_USE, disk.id), None if disk.shareable else itself
        )
    for claim in needs.exclusive:
        yield ExclusionRule(
            -1 if simulation.claimants.where.get(claim) else 0, Reason(ReasonCode.VOLUME_IN_USE, claim), lambda _: -1
        )
    for terms in needs.node_terms:
        yield ExclusionRule(
            ~simulation.nodes.matching(terms), Reason(ReasonCode.VOLUME_AFFINITY, describe_terms(terms[:1]))
        )
    if needs.unbound:
        yield BindingRule(simulation, needs.unbound)
    for attach in needs.attach:
        yield AttachLimitRule(simulation, attach)


class BindingRule(Rule):
    """Each unbound claim needs a free volume of its own that the node can reach, or a class that makes one there."""

    def __init__(self, simulation: SimulatedCluster, claims: tuple[Unbound, ...]) -> None:
        nodes, volumes = simulation.nodes, simulation.cluster.storage.volumes
        self._simulation, self._claims = simulation, claims
        self._reach = {name: nodes.matching(volumes[name].node_terms) for claim in claims for name in claim.volumes}
        self._made_on: list[Mask] = []
        for claim in claims:
            mask = nodes.everything
            for terms in claim.provisioned_on:
                mask &= nodes.matching(terms)
            self._made_on.append(mask)
        self.moves = bool(self._reach)
        self._update()

    def explain(self, refused: Mask) -> Obstacles:
        yield (
            Reason(ReasonCode.VOLUME_UNAVAILABLE, ", ".join(dict.fromkeys(one.storage_class for one in self._claims))),
            refused,
        )

    def placed(self, index: int) -> None:
        for name in self._choose(index) or ():
            self._simulation.take_volume(name)
        self._update()

    def _choose(self, index: int) -> set[str] | None:
        chosen: set[str] = set()
        for claim, made_on in zip(self._claims, self._made_on, strict=True):
            found = next(
                (name for name in self._free(claim) if name not in chosen and self._reach[name] >> index & 1), None
            )
            if found:
                chosen.add(found)
            elif not made_on >> index & 1:
                return None
        return chosen

    def _free(self, claim: Unbound) -> Iterator[str]:
        return (name for name in claim.volumes if name not in self._simulation.taken_volumes)

    def _update(self) -> None:
        self.allowed = certain = -1
        for claim, made_on in zip(self._claims, self._made_on, strict=True):
            self.allowed &= made_on | union(self._reach[name] for name in self._free(claim))
            certain &= made_on
        if len(self._claims) > 1:
            # Two claims may have been counting on the same volume.
            self.allowed &= ~mask_of(i for i in members(self.allowed & ~certain) if self._choose(i) is None)


class AttachLimitRule(CapacityRule):
    def __init__(self, simulation: SimulatedCluster, attach: Attach) -> None:
        self._attach = attach
        self._spare = simulation.attached.spare(attach.driver)[: len(simulation.nodes)]
        self._shared = [simulation.attached.where.setdefault((attach.driver, volume), {}) for volume in attach.shared]
        self.recount()

    def explain(self, refused: Mask) -> Obstacles:
        yield Reason(ReasonCode.ATTACH_LIMIT, self._attach.driver), refused

    def seats(self, index: int) -> float:
        own, lacking = self._attach.own, sum(index not in where for where in self._shared)
        spare: float = self._spare.item(index) - lacking
        if own:
            return spare / own
        return math.inf if spare >= 0 or not lacking else 0

    def recount(self) -> None:
        self.allowed = from_flags(self._spare >= self._attach.own + len(self._shared))
        self.allowed |= mask_of(index for where in self._shared for index in where if self.seats(index) >= 1)
