"""The zones that new nodes will be in: where a group spans several, and where a purchase opens one."""

from collections import Counter
from collections.abc import Sequence, Set

from msgspec.structs import replace

from autoscaler.model.nodes import ZONE
from autoscaler.model.pods import Pod
from autoscaler.planning.layout import slot_of
from autoscaler.planning.limits import Limits
from autoscaler.planning.misses import fruitless, miss_keys
from autoscaler.planning.offers import Offer
from autoscaler.planning.scene import Scene
from autoscaler.planning.templates import names_zone
from autoscaler.scheduling.bits import Mask, mask_of, members, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import classify
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Slot


def aimed(scene: Scene, offers: Sequence[Offer], pods: Sequence[Pod]) -> Sequence[Offer]:
    """Expects a group that spans zones to grow in the one that helps most of the pods that have no surer group.

    With one fixed zone, pods that need another would wait for good. If the nodes land elsewhere, they count as misses.
    """
    if not pods or not (
        choices := {i: found for i, offer in enumerate(offers) if (found := zonal_probes(scene, offer))}
    ):
        return offers
    probes = [*(offer.probe for offer in offers), *(probe for found in choices.values() for probe in found)]
    owners = [*range(len(offers)), *(index for index, found in choices.items() for _ in found)]
    board = Board(scene.cluster, [*probes, *(slot_of(scene, host, {}) for host in scene.cluster.hosts.values())])
    limits, barred = Limits(scene), fruitless(scene, offers)
    sure = mask_of(index for index, offer in enumerate(offers) if index not in choices and limits.headroom(offer.state))
    helped: Counter[int] = Counter()
    for demand in classify(board, pods):
        allowed = Fit(board, demand).allowed
        ruled_out = union(barred.get(key, 0) for key in miss_keys(scene.cluster, demand.pods))
        if not allowed & sure & ~ruled_out:
            for index in members(allowed & (1 << len(probes)) - 1):
                helped[index] += 0 if ruled_out >> owners[index] & 1 else len(demand.pods)
    best = list(range(len(offers)))
    for index, owner in enumerate(owners):
        if helped[index] > helped[best[owner]]:
            best[owner] = index
    return [Offer(offer.state, offer.template, probes[index]) for offer, index in zip(offers, best, strict=True)]


def newly_opened(scene: Scene, offers: Sequence[Offer], pods: Sequence[Pod], growing: Set[str]) -> list[Mask]:
    """The offers that a purchase might do without, if some pod spreads over zones.

    Those of each zone that gets its first nodes; then those of all zones without nodes, lest one stand in for another.
    """
    if not any(rule.topology_key == ZONE for pod in pods for rule in pod.shape.spread):
        return []
    zones = [offer.probe.labels.get(ZONE, "") for offer in offers]
    empty = {*zones} - {"", *(zone for zone, offer in zip(zones, offers, strict=True) if offer.state.awaited)}
    empty -= {host.node.labels.get(ZONE, "") for host in scene.cluster.hosts.values()}
    opened = empty & {zone for zone, offer in zip(zones, offers, strict=True) if offer.state.id in growing}
    choices = [*({zone} for zone in sorted(opened)), empty] if opened else []
    return list(dict.fromkeys(mask_of(i for i, zone in enumerate(zones) if zone in choice) for choice in choices))


def zonal_probes(scene: Scene, offer: Offer) -> list[Slot]:
    """One for each zone of a group that has several. The emptiest is first, as clouds fill them evenly."""
    samples = {node.labels[ZONE]: node.labels for node in scene.samples[offer.state.id] if ZONE in node.labels}
    if not samples.keys() - {offer.probe.labels.get(ZONE)}:
        return []
    sizes = Counter(scene.cluster.hosts[name].node.labels.get(ZONE) for name in offer.state.members)
    return [
        replace(offer.probe, labels={**offer.probe.labels, **{key: labels[key] for key in labels if names_zone(key)}})
        for _, labels in sorted(samples.items(), key=lambda sample: (sizes[sample[0]], sample[0]))
    ]
