"""Works out what replacing a set of nodes would save, and whether that is worth its evictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.snapshot import NodeInfo, total_requests
from autoscaler.planning.decisions import Decisions
from autoscaler.planning.placement.existing_nodes import movable_pods
from autoscaler.planning.placement.pending_pods import PendingPods
from autoscaler.planning.scaledown.eligibility import Eligibility
from autoscaler.planning.scaledown.replacement.room import Room
from autoscaler.planning.scaleup.estimator import Estimator
from autoscaler.planning.scaleup.expansion_options import least_price
from autoscaler.planning.scaleup.ineffective import IneffectiveScaleUps
from autoscaler.planning.scaleup.purchasing import Purchasing
from autoscaler.scheduling.masks import Mask

MAX_TOP_UPS = 2
"""The scheduler does not pack as tightly as an estimate may. Pods that first fit leaves over get further nodes."""
_NOTHING_CHEAPER = Reason(ReasonCode.NOTHING_CHEAPER)


@dataclass(frozen=True)
class Saving:
    nodes: tuple[str, ...]
    added: Mapping[str, int]
    surplus: float
    """The hourly saving, less the least that would be worth the evictions."""


class Savings:
    def __init__(
        self, eligibility: Eligibility, room: Room, pending: PendingPods, eviction_weights: Mapping[str, int]
    ) -> None:
        self._eviction_weights = eviction_weights
        self._eligibility, self._context, self._room, self._pending = eligibility, eligibility.context, room, pending
        self._estimates: dict[tuple[str, ...], Mapping[str, int]] = {}

    @property
    def estimates_made(self) -> int:
        return len(self._estimates)

    def weigh(self, nodes: Sequence[str], closed: Mask, may_add: bool = True, keep: bool = False) -> Saving | Reason:
        """Simulates the replacement, with no pod moving to a `closed` node. `keep` keeps one that pays."""
        node_infos = [self._context.cluster.node_infos[name] for name in nodes]
        with self._room.simulation.trial() as trial:
            added = self._move(node_infos, ~closed, may_add)
            if isinstance(added, Reason):
                return added
            if not (twins := self._twins(node_infos, added)):
                verdict = self._verdict(node_infos, added)
                trial.kept = keep and isinstance(verdict, Saving)
                return verdict
        others = [name for name in nodes if name not in twins]
        return self.weigh(others, closed, may_add, keep) if others else _NOTHING_CHEAPER

    def _move(self, node_infos: Sequence[NodeInfo], within: Mask, may_add: bool) -> Counter[str] | Reason:
        """Moves the pods, and returns the nodes that had to be added for them."""
        room, relocation, names = self._room, self._room.relocation, [info.node.name for info in node_infos]
        for info in node_infos:
            guest = relocation.guest(info.node.name)
            if guest and guest.node:
                return Reason(ReasonCode.RECEIVES, guest.key)
            if reason := relocation.promised(info.node.name) or room.give_up(info):
                return reason
        left = relocation.place_choosily(relocation.vacate(names), within)
        added: Counter[str] = Counter()
        if left and may_add and (reason := self._why_cannot_pay(node_infos, left)):
            return reason
        for _ in range(1 + MAX_TOP_UPS if may_add else 0):
            if not left:
                break
            more, before = self._estimate(names, left), len(left)
            for group in Counter(more).elements():
                if reason := room.why_cannot_add(self._context.groups[group]):
                    return Reason(ReasonCode.CHEAPER_UNAVAILABLE, group, detail=str(reason))
                room.add(group)
            added.update(more)
            left = relocation.place_choosily(left, within)
            if len(left) == before:
                break
        return relocation.why_left(left[0], within) if left else added

    def _why_cannot_pay(self, node_infos: Sequence[NodeInfo], pods: Sequence[Pod]) -> Reason | None:
        """A quick check that saves most estimates: whether even perfectly filled new nodes would save too little.

        Steady nodes set no bar here, so that a set which would pay without its twins is still found for them.
        """
        options = [option for option in self._room.options.values() if not option.state.cannot_grow]
        price = self._price(node_infos)
        unsteady = [info for info in node_infos if info.node.name in self._eviction_weights]
        return _why_too_small(price - least_price(options, total_requests(pods)), self._least_saving(unsteady), price)

    def _estimate(self, nodes: Sequence[str], pods: Sequence[Pod]) -> Mapping[str, int]:
        """The new nodes that scale-up would choose for these pods."""
        key = tuple(pod.key for pod in pods)
        if key not in self._estimates:
            with self._estimator.simulation.trial():
                self._estimator.vacate(set(nodes))
                self._estimates[key] = self._estimator.size(pods, {}).added
        return self._estimates[key]

    @cached_property
    def _estimator(self) -> Estimator:
        context = self._context.without_room()
        ineffective = IneffectiveScaleUps(context, Decisions(context))
        return Purchasing(context).estimator(context, self._pending, ineffective, frozenset())

    def _twins(self, node_infos: Sequence[NodeInfo], added: Counter[str]) -> set[str]:
        """The old nodes that new ones would merely duplicate. Those with most pods are the ones to keep."""
        context, twins = self._context, set()
        new = Counter(_kind(context.groups[group]) for group in added.elements())
        for info in sorted(node_infos, key=lambda info: -len(info.pods)):
            if new[kind := _kind(context.group_of[info.node.name])]:
                new[kind] -= 1
                twins.add(info.node.name)
        return twins

    def _verdict(self, node_infos: Sequence[NodeInfo], added: Counter[str]) -> Saving | Reason:
        context, eligibility = self._context, self._eligibility
        old = [context.group_of[info.node.name] for info in node_infos]
        new = [context.groups[group] for group in added.elements()]
        # An estimated price cannot be compared with a real one, and pods are not evicted on a guess.
        if new and len({state.price_is_estimate for state in (*old, *new)}) > 1:
            return Reason(ReasonCode.PRICES_DIFFER, new[0].id)
        pods = [pod for info in node_infos for pod in eligibility.rules.pods_to_drain(info)]
        if reason := eligibility.shortfall(pods):
            return reason
        price, least = self._price(node_infos), self._least_saving(node_infos)
        saving = price - sum(state.price for state in new)
        names = tuple(info.node.name for info in node_infos)
        return _why_too_small(saving, least, price) or Saving(names, added, saving - least)

    def _least_saving(self, node_infos: Sequence[NodeInfo]) -> float:
        """Nodes with more pods than their price suggests must save more, so that each eviction pays for itself."""
        pods = (pod for info in node_infos for pod in self._eligibility.rules.pods_to_drain(info))
        evictions = sum(self._eviction_weights.get(pod.node, 1) for pod in pods)
        price = max(self._price(node_infos), evictions * self._price_per_pod)
        return self._context.settings.consolidate_min_saving * price

    def _price(self, node_infos: Sequence[NodeInfo]) -> float:
        return sum(self._context.group_of[info.node.name].price for info in node_infos)

    @cached_property
    def _price_per_pod(self) -> float:
        """What a pod costs on the median node. A mean would let a few GPU nodes set the bar for all the others."""
        node_infos = self._context.cluster.node_infos
        occupied = ((state, node_infos[name]) for name, state in self._context.group_of.items())
        prices = [state.price / len(movable_pods(info.pods)) for state, info in occupied if info.occupied]
        return median(prices or [0.0])


def _why_too_small(saving: float, least: float, price: float) -> Reason | None:
    if saving <= 0:
        return _NOTHING_CHEAPER
    if saving < least:
        return Reason(ReasonCode.SMALL_SAVING, need=round(least / price, 2), have=round(saving / price, 2))
    return None


def _kind(state: GroupState) -> tuple[float, frozenset[tuple[str, int]]]:
    return state.price, frozenset(state.template.capacity.items() if state.template else ())
