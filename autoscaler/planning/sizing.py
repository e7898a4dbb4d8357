"""Sizes all groups for a set of pods: what to add to which, and where each pod would then go."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning import misses
from autoscaler.planning.buyer import Buyer
from autoscaler.planning.expanders import Ranking
from autoscaler.planning.layout import passengers, slot_of
from autoscaler.planning.limits import Limits
from autoscaler.planning.offers import Offer
from autoscaler.planning.packing import count_pods, pack, pod_size, precedence
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, members, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand, classify
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot

MOST_PASSES = 8
TRIMMING_PASSES = 4


@dataclass(frozen=True)
class Sizing:
    added: Mapping[str, int]
    """Nodes, by group."""
    placed: Sequence[tuple[Slot, Sequence[Pod]]]
    unserved: Sequence[Verdict]


class Sizer:
    """Holds one board, which each call leaves as it found it. The pods on `vacated` nodes are not on it."""

    def __init__(
        self,
        scene: Scene,
        offers: Sequence[Offer],
        ranking: Ranking,
        nominated: Mapping[str, Sequence[Pod]],
        vacated: Set[str],
    ) -> None:
        self._scene, self._offers, self._ranking = scene, offers, ranking
        self.limits = Limits(scene)
        self._empty: dict[str, list[Slot]] = {offer.state.id: [] for offer in offers}
        """Each group's nodes that are as good as new. They are laid out with its awaited and planned ones."""
        offer_of = {offer.state.id: offer for offer in offers}
        slots = [offer.probe for offer in offers]
        for name in sorted(scene.cluster.hosts):
            host, state = scene.cluster.hosts[name], scene.group_of.get(name)
            offer, slot = state and offer_of.get(state.id), slot_of(scene, host, nominated)
            if offer and name in offer.state.starting:
                slot = offer.finished(host)
            if offer and slot.role is not Role.CLOSED and not (host.occupied or name in nominated or name in vacated):
                self._empty[offer.state.id].append(replace(slot, group=offer.state.id))
            else:
                slots.append(slot)
        self.board = Board(scene.cluster, slots)
        self._probes = self.board.slots.roles[Role.PROBE]
        self._barred: dict[str, Mask] = {}
        for index, slot in enumerate(slots):
            if slot.name in vacated:
                self.board.vacate(index, passengers(slot.pods))

    def size(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool = False) -> Sizing:
        """`at_least` are nodes that are added anyway. With `learn`, new nodes that the pods passed by are remembered.

        Each pass packs the pods from scratch onto all the nodes chosen so far, as the next loop will. The plan stands
        when a pass needs no further node and leaves none empty.
        """
        board = self.board
        demands = self._in_order(classify(board, sorted(pods, key=lambda pod: (pod.created, pod.name, pod.namespace))))
        seed = len(pods) + sum(offer.state.target for offer in self._offers)
        buyer = Buyer(board, self._offers, self.limits, self._scene.settings, self._ranking, self._barred_for, seed)
        wanted, best, fewest = Counter(at_least), Sizing({}, (), ()), len(pods) + 1
        for number in range(MOST_PASSES):
            with board.trial():
                first_new, first_placed = len(board.slots), len(board.placed)
                self._lay_out(buyer, wanted, len(pods))
                left = pack(board, demands, self._might_fit if len(board.slots) > first_new else lambda _: False)
                if number == 0:
                    if learn and left:
                        misses.note_misses(self._scene, board, self._offers, left)
                    self._barred = misses.fruitless(self._scene, self._offers)
                laid_out = len(board.slots)
                left = buyer.buy(left)
                planned = members(board.slots.roles[Role.PLANNED])
                used = Counter(board.slots[i].group for i in planned if board.pods[i] is not board.slots[i].pods)
                used |= Counter(at_least)
                if count_pods(left) <= fewest:
                    placed = [(board.slots[index], pods) for index, pods in board.placed[first_placed:]]
                    best, fewest = Sizing(used, placed, list(map(self._explain, left))), count_pods(left)
                elif len(board.slots) == laid_out:
                    break
                if len(board.slots) == laid_out and (used == wanted or number >= TRIMMING_PASSES):
                    break
                wanted = used if number < TRIMMING_PASSES else +self.limits.added
        return best

    def _lay_out(self, buyer: Buyer, planned: Mapping[str, int], most_awaited: int) -> None:
        for group, offer in enumerate(self._offers):
            for slot in self._empty[offer.state.id]:
                self.board.add(slot)
            for _ in range(min(offer.state.awaited, most_awaited)):
                buyer.add_node(group, Role.AWAITED)
            for _ in range(planned.get(offer.state.id, 0)):
                buyer.add_node(group)

    def _in_order(self, demands: list[Demand]) -> list[Demand]:
        """By priority; then those with few groups to go to, lest others take their place; then large first."""

        def key(demand: Demand) -> tuple[tuple[int, int], int, bool, float, str]:
            choices = (Fit(self.board, demand).allowed & self._probes).bit_count()
            return precedence(demand), choices, demand.plain, -pod_size(demand), demand.pods[0].key

        return sorted(demands, key=key) if len(demands) > 1 else demands

    def _might_fit(self, left: list[Demand]) -> bool:
        """Whether some of these pods would fit a node of a group that has new ones on the board."""
        slots = self.board.slots
        present = {slot.group for slot in slots if slot.role is not Role.PROBE}
        groups = union(1 << index for index, offer in enumerate(self._offers) if offer.state.id in present)
        return any(Fit(self.board, demand).allowed & groups for demand in left)

    def _barred_for(self, demand: Demand) -> Mask:
        workloads = {misses.workload_of(pod) for pod in demand.pods} if self._barred else ()
        return union(self._barred.get(workload, 0) for workload in workloads)

    def _explain(self, demand: Demand) -> Verdict:
        fit, barred = Fit(self.board, demand), self._barred_for(demand)
        ruled_out: dict[Reason, list[str]] = {}
        for index, offer in enumerate(self._offers):
            reason = fit.reason(index) or self.limits.why_full(offer.state)
            if not reason:
                reason = (
                    Reason(Why.FRUITLESS, have=misses.TOLERATED + 1) if barred >> index & 1 else Reason(Why.DISTURBS)
                )
            ruled_out.setdefault(reason, []).append(offer.state.id)
        if unknown := [state.id for state in self._scene.groups.values() if not state.template]:
            ruled_out[Reason(Why.NO_TEMPLATE)] = unknown
        groups = tuple((reason, tuple(sorted(ids))) for reason, ids in ruled_out.items())
        return Verdict(demand.pods, Reason(Why.NO_GROUP), groups)
