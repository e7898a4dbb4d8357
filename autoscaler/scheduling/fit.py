"""Where one class of pods fits, by all the hard rules of the default scheduler, and why not elsewhere."""

from collections.abc import Iterator

from autoscaler.model.nodes import CORDON_TAINT, Taint
from autoscaler.model.pods import HostPort, Pod, repels
from autoscaler.model.reasons import Reason, Why
from autoscaler.model.selectors import describe_terms
from autoscaler.scheduling.bits import Mask, from_flags, lowest, mask_of, union
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.demands import Demand
from autoscaler.scheduling.rule import Exclusion, Fixed, Rule, itself
from autoscaler.scheduling.topology import SpreadRule, topology_rules
from autoscaler.scheduling.volumes import volume_rules

_CORDON = Taint(CORDON_TAINT)


class Fit:
    """It follows its own placements. Make a new one after any other change to the board."""

    def __init__(self, board: Board, demand: Demand) -> None:
        self._board, self._demand, self._done = board, demand, 0
        self._needs = [(resource, need, board.free(resource)) for resource, need in demand.shape.requests]
        enough = [free[: len(board.slots)] >= need for _, need, free in self._needs]
        for flags in enough[1:]:
            enough[0] &= flags
        self._room = Fixed(from_flags(enough[0]), self._shortage)
        self._rules = list(self._all_rules(demand.pods[0]))
        self._moving = [rule for rule in self._rules if rule.moves]
        self._fixed = board.slots.everything
        for rule in self._rules:
            if not rule.moves:
                self._fixed &= rule.allowed

    @property
    def allowed(self) -> Mask:
        """Whatever their role."""
        mask = self._fixed
        for rule in self._moving:
            mask &= rule.allowed
        return mask

    @property
    def allowed_in_turn(self) -> Mask:
        """With those slots too that its spread bars only until other domains have caught up."""
        mask = self._fixed
        for rule in self._moving:
            mask &= rule.keyed if isinstance(rule, SpreadRule) else rule.allowed
        return mask

    def reason(self, index: int) -> Reason | None:
        return next(self.reasons(index), None)

    def reasons(self, index: int) -> Iterator[Reason]:
        """One for each rule that keeps the next pod off this slot, the most telling first."""
        return (rule.reason(index) for rule in self._rules if not rule.allowed >> index & 1)

    def crowding(self, index: int) -> int:
        """How many of the pods that it is spread against share the slot's domains."""
        return sum(rule.level(index) for rule in self._rules if isinstance(rule, SpreadRule))

    @property
    def left(self) -> Demand:
        """The pods that have not been put anywhere."""
        return self._demand.after(self._done)

    @property
    def wanting(self) -> int:
        return len(self._demand.pods) - self._done

    def fill(self, within: Mask = -1) -> "Fit":
        """Put the pods, in order, on the first destinations that take them."""
        within &= self._board.destinations
        while self.wanting and (allowed := self.allowed & within):
            index = lowest(allowed)
            self._put(index, 1 if self._moving else min(int(free[index] // need) for _, need, free in self._needs))
        return self

    def offer(self, index: int) -> None:
        """Put the next pod on this slot, if it fits."""
        if self.wanting and self.allowed >> index & 1:
            self._put(index, 1)

    def _put(self, index: int, most: int) -> None:
        pods = self._demand.pods[self._done : self._done + most]
        self._done += len(pods)
        self._board.bind(index, pods)
        for _, need, free in self._needs:
            if free[index] < need:
                self._fixed &= ~(1 << index)
                self._room.allowed &= ~(1 << index)
                break
        for rule in self._moving:
            rule.placed(index)

    def _all_rules(self, pod: Pod) -> Iterator[Rule]:
        """In the order in which their reasons are most telling."""
        board, shape, volumes = self._board, pod.shape, self._demand.volumes
        slots = board.slots
        if shape.unmodelled:
            yield Exclusion(-1, Reason(Why.UNMODELLED, shape.unmodelled))
        if volumes.unusable:
            yield Exclusion(-1, volumes.unusable)
        if slots.cordoned and repels(_CORDON, shape.tolerations):
            yield Exclusion(slots.cordoned, Reason(Why.CORDONED))
        yield Fixed(slots.matching(shape.node_terms), self._unmet_terms)
        yield Fixed(slots.tolerated(shape.tolerations), self._untolerated)
        yield self._room
        for port in shape.ports:
            holders = (where for other, where in board.ports.where.items() if _clash(port, other))
            yield Exclusion(union(map(mask_of, holders)), Reason(Why.HOST_PORT, f"{port.port}/{port.protocol}"), itself)
        yield from volume_rules(board, pod, volumes)
        yield from topology_rules(board, pod)

    def _unmet_terms(self, index: int) -> Reason:
        slot = self._board.slots[index]
        unmet = tuple(
            tuple(rule for rule in term if not rule.admits(slot.label(rule.key)))
            for term in self._demand.shape.node_terms
        )
        return Reason(Why.NODE_AFFINITY, describe_terms(unmet))

    def _untolerated(self, index: int) -> Reason:
        tolerations = self._demand.shape.tolerations
        taints = self._board.slots[index].taints
        return Reason(Why.TAINT, str(next(taint for taint in taints if repels(taint, tolerations))))

    def _shortage(self, index: int) -> Reason:
        resource, need, free = next(one for one in self._needs if one[2][index] < one[1])
        return Reason(Why.INSUFFICIENT, resource, need, max(0, int(free[index])))


def _clash(one: HostPort, other: HostPort) -> bool:
    same_port = (one.port, one.protocol) == (other.port, other.protocol)
    return same_port and (one.ip == other.ip or "0.0.0.0" in (one.ip, other.ip))
