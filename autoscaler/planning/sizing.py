"""Sizes all groups for a set of pods: what to add to which, and where each pod would then go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from autoscaler.model.nodes import HOSTNAME
from autoscaler.model.plan import Verdict
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.snapshot import total_requests
from autoscaler.planning import misses
from autoscaler.planning.buyer import Buyer
from autoscaler.planning.expanders import CHEAPEST, Ranking
from autoscaler.planning.growth import Growth
from autoscaler.planning.guesses import StorageGuesses
from autoscaler.planning.layout import host_to_plan_on, passengers, slot_of
from autoscaler.planning.limits import Limits
from autoscaler.planning.offers import Offer, least_price
from autoscaler.planning.packing import count_pods, hardest_first, pack
from autoscaler.planning.refusals import Refusals
from autoscaler.planning.scene import Scene
from autoscaler.planning.zones import newly_opened
from autoscaler.scheduling.bits import Mask, members, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand, classify
from autoscaler.scheduling.fit import Fit
from autoscaler.scheduling.slots import Role, Slot

MOST_PURCHASES = 8
MOST_TRIMS = 3
WORTH_A_ZONE = 0.75
"""Of two purchases, with and without a new zone, one is clearly cheaper if it costs less than this share."""


@dataclass(frozen=True)
class Sizing:
    added: Mapping[str, int]
    """Nodes, by group."""
    placed: Sequence[tuple[Slot, Sequence[Pod]]]
    unserved: Sequence[Verdict]
    put_off: Counter[str] = field(default_factory=Counter)
    """The nodes that some of the unserved are expected to get once the others are bound."""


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
        self._guesses = StorageGuesses(scene)
        offers = [self._guesses.applied_to(offer) for offer in offers]
        self._scene, self._offers, self._ranking = scene, offers, ranking
        self.limits = Limits(scene)
        self._empty: dict[str, list[Slot]] = {offer.state.id: [] for offer in offers}
        """Each group's nodes that are as good as new. They are laid out with its awaited and planned ones."""
        offer_of = {offer.state.id: offer for offer in offers}
        slots = [offer.probe for offer in offers]
        for name in sorted(scene.cluster.hosts.keys() - scene.unclaimed):
            host, state = host_to_plan_on(scene, name), scene.group_of.get(name)
            offer, slot = state and offer_of.get(state.id), slot_of(scene, host, nominated)
            if offer and name in offer.state.starting:
                slot = offer.finished(slot)
            if offer:
                slot = self._guesses.applied_to_node(slot, offer)
            if offer and slot.role is not Role.CLOSED and not (host.occupied or name in nominated or name in vacated):
                self._empty[offer.state.id].append(replace(slot, group=offer.state.id))
            else:
                slots.append(slot)
        self.board = Board(scene.cluster, slots)
        self._growth = Growth(self.board, offers, self.limits, scene.settings)
        self._probes = self.board.slots.roles[Role.PROBE]
        self._barred: dict[str, Mask] = {}
        self._shunned: Mask = 0
        self._thrifty = scene.settings.expander[:1] == (CHEAPEST,)
        self.vacate(vacated)

    def vacate(self, nodes: Set[str]) -> None:
        """Close these occupied nodes, and take their pods off the board. A trial around it undoes that."""
        for index, slot in enumerate(self.board.slots):
            if slot.name in nodes:
                self.board.vacate(index, passengers(slot.pods))

    def size(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool = False) -> Sizing:
        """`at_least` are nodes that are added anyway. With `learn`, new nodes that did not take the pods are noted."""
        whole = self._size_by_zones(pods, at_least, learn)
        # These bounds are applied last, since they should slow a purchase down and not move it to a worse group.
        delayed = self._delayed_nodes(whole, at_least)
        if not delayed:
            return whole
        placed = [(slot, there) for slot, there in whole.placed if slot.name not in delayed]
        later: defaultdict[Reason, list[Pod]] = defaultdict(list)
        dropped: dict[str, str] = {}
        for slot, there in whole.placed:
            if slot.name in delayed:
                later[delayed[slot.name]] += there
                dropped[slot.name] = slot.group
        added = Counter(whole.added) - Counter(dropped.values())
        return Sizing(added, placed, [*whole.unserved, *(Verdict(tuple(some), why) for why, some in later.items())])

    def _delayed_nodes(self, sizing: Sizing, at_least: Mapping[str, int]) -> dict[str, Reason]:
        """By name: the planned nodes that are left to a later loop, and why."""
        planned: defaultdict[str, defaultdict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for slot, pods in sizing.placed:
            if slot.role is Role.PLANNED:
                planned[slot.group][slot.name] += pods
        step = self._scene.settings.max_nodes_per_scaleup
        delayed: dict[str, Reason] = {}
        for group, nodes in planned.items():
            held = self._guesses.held_for_trial(self._scene.groups[group], nodes)
            reasons = dict.fromkeys(held, Reason(Why.TRIAL_NODE, group))
            if step:
                others = [name for name in nodes if name not in reasons]
                reasons |= dict.fromkeys(others[step:], Reason(Why.STEP_LIMIT, have=step))
            delayed |= dict(islice(reasons.items(), sizing.added[group] - at_least.get(group, 0)))
        return delayed

    def _size_by_zones(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool) -> Sizing:
        """A zone's first node binds all pods that spread to use the zone, where nodes may be dear or too small."""
        best = self._size(pods, at_least, learn)
        growing = {*best.added, *best.put_off}
        choices = newly_opened(self._scene, self._offers, pods, growing) if growing else []
        if not (choices and self._may_improve(best)):
            return best
        for zones in choices:
            before, self._shunned = self._shunned, self._shunned | zones
            other = self._size(pods, at_least, learn=False)
            if self._is_better(other, best):
                best = other
            else:
                self._shunned = before
        self._shunned = 0
        return best

    def _may_improve(self, sizing: Sizing) -> bool:
        """Pods that do not spread need their new nodes whichever zones there are, which bounds what can be saved."""
        if sizing.put_off or any(pod.shape.spread for one in sizing.unserved for pod in one.pods):
            return True
        on_new = (pods for slot, pods in sizing.placed if slot.role is Role.PLANNED and not pods[0].shape.spread)
        least = least_price(self._offers, total_requests(chain.from_iterable(on_new)))
        return self._thrifty and least < WORTH_A_ZONE * self._cost(sizing)

    def _is_better(self, one: Sizing, other: Sizing) -> bool:
        """No pod may fare worse. Some then get a node at all, or sooner at a like price, or it is clearly cheaper."""
        waiting, waiting_otherwise = _ids(one.unserved), _ids(other.unserved)
        refused, refused_otherwise = _refused(one), _refused(other)
        if not (waiting <= waiting_otherwise and refused <= refused_otherwise):
            return False
        if refused < refused_otherwise:
            return True
        if waiting < waiting_otherwise:
            return WORTH_A_ZONE * self._cost(one) <= self._cost(other)
        return self._thrifty and self._cost(one) < WORTH_A_ZONE * self._cost(other)

    def _cost(self, sizing: Sizing) -> float:
        nodes = sizing.put_off + Counter(sizing.added)
        return sum(self._scene.groups[group].price * count for group, count in nodes.items())

    def _size(self, pods: Sequence[Pod], at_least: Mapping[str, int], learn: bool) -> Sizing:
        """After each purchase the pods are packed from scratch onto all the nodes chosen so far, as in the next loop.

        Only that counts: a new node may open a zone, or draw other pods than those that it was meant for.
        """
        demands = self._in_order(classify(self.board, sorted(pods, key=lambda pod: (pod.created, pod.name, pod.key))))
        buyer = Buyer(self._growth, self._ranking, self._barred_for)
        first_placed = len(self.board.placed)
        chosen = proposed = Counter(at_least)
        waiting: set[int] = set()
        for number in range(MOST_PURCHASES + 1):
            with self._packed(buyer, demands, proposed, at_least) as (used, left):
                if number == 0:
                    if learn and left:
                        misses.note_misses(self._scene, self.board, self._offers, self._guesses, left)
                    self._barred = misses.fruitless(self._scene, self._offers)
                elif used == chosen or waiting <= _ids(left):
                    break
                chosen, waiting, laid_out = used, _ids(left), len(self.board.slots)
                left = buyer.buy(left)
                if len(self.board.slots) == laid_out:
                    return Sizing(chosen, self._placed(first_placed), self._explain(left))
                proposed = +self.limits.added
        with self._packed(buyer, demands, chosen, at_least) as (used, left):
            placed = self._placed(first_placed)
            # With no pod ahead of them, waiting would change nothing.
            unserved = self._put_off(buyer, left) if placed else self._explain(left)
            return Sizing(used, placed, unserved, self.limits.added - used)

    @contextmanager
    def _packed(
        self, buyer: Buyer, demands: list[Demand], planned: Counter[str], at_least: Mapping[str, int]
    ) -> Iterator[tuple[Counter[str], list[Demand]]]:
        """Gives the planned nodes that take pods, and the pods that are left over."""
        board, first_new = self.board, len(self.board.slots)
        for trims_left in range(MOST_TRIMS, -1, -1):
            with board.trial():
                self._lay_out(planned, count_pods(demands))
                could_do_better = self._might_fit if len(board.slots) > first_new else lambda _: False
                left = pack(board, demands, could_do_better, buyer.growable)
                new = members(board.slots.roles[Role.PLANNED])
                idle = [index for index in new if board.pods[index] is board.slots[index].pods]
                used = (planned - Counter(board.slots[index].group for index in idle)) | Counter(at_least)
                # Nodes that took no pod made no difference to the others, unless they were a domain of their own.
                harmless = used.keys() == planned.keys() and not any(map(_spreads_over_hosts, demands))
                if used == planned or harmless or not trims_left:
                    self._growth.take_back(idle, planned - used)
                    yield used, left
                    return
            planned = used

    def _placed(self, first: int) -> list[tuple[Slot, Sequence[Pod]]]:
        return [(self.board.slots[index], pods) for index, pods in self.board.placed[first:]]

    def _put_off(self, buyer: Buyer, left: list[Demand]) -> list[Verdict]:
        """Other pending pods would take the room that is bought for these. They get theirs once those are bound."""
        first = len(self.board.placed)
        refused = self._explain(buyer.buy(left))
        later = tuple(pod for _, pods in self._placed(first) for pod in pods)
        return [*refused, Verdict(later, Reason(Why.PUT_OFF))] if later else refused

    def _lay_out(self, planned: Mapping[str, int], most_awaited: int) -> None:
        for group, offer in enumerate(self._offers):
            if empty := self._empty[offer.state.id]:
                self.board.add(empty)
            if offer.state.awaited:
                self._growth.add([group] * min(offer.state.awaited, most_awaited), Role.AWAITED)
            if count := planned.get(offer.state.id):
                self._growth.add([group] * count)

    def _in_order(self, demands: list[Demand]) -> list[Demand]:
        if len(demands) == 1:
            return demands
        return sorted(
            demands, key=lambda one: hardest_first(one, (Fit(self.board, one).allowed & self._probes).bit_count())
        )

    def _might_fit(self, left: list[Demand]) -> bool:
        """Whether some of these pods would fit a node of a group that has new ones on the board."""
        slots = self.board.slots
        present = {slot.group for slot in slots if slot.role is not Role.PROBE}
        groups = union(1 << index for index, offer in enumerate(self._offers) if offer.state.id in present)
        return any(Fit(self.board, demand).allowed & groups for demand in left)

    def _barred_for(self, demand: Demand) -> Mask:
        keys = misses.miss_keys(self._scene.cluster, demand.pods) if self._barred else ()
        return self._shunned | union(self._barred.get(key, 0) for key in keys)

    def _explain(self, demands: Sequence[Demand]) -> list[Verdict]:
        if not demands:
            return []
        refusals = Refusals(self._scene, self._offers, self.limits, self._shunned)
        return [refusals.verdict(Fit(self.board, demand), self._barred_for(demand)) for demand in demands]


def _spreads_over_hosts(demand: Demand) -> bool:
    return any(rule.topology_key == HOSTNAME for rule in demand.shape.spread)


def _ids(holders: Sequence[Demand | Verdict]) -> set[int]:
    return {id(pod) for holder in holders for pod in holder.pods}


def _refused(sizing: Sizing) -> set[int]:
    return _ids([one for one in sizing.unserved if one.reason.why is Why.NO_GROUP])
