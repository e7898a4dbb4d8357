"""Puts groups' new nodes on a board, within the limits. A trial takes back all that it did."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from autoscaler.planning.balance import alike
from autoscaler.planning.limits import Limits
from autoscaler.planning.offers import Offer
from autoscaler.scheduling.bits import Mask, mask_of, members
from autoscaler.scheduling.board import Board
from autoscaler.scheduling.slots import Role, Slot
from autoscaler.settings import Settings


class Growth:
    """A group is its index among the offers. The board's first slots are their probes, so one mask stands for both."""

    def __init__(self, board: Board, offers: Sequence[Offer], limits: Limits, settings: Settings) -> None:
        self.board, self.offers, self.settings, self._limits = board, offers, settings, limits
        self.open: Mask = 0
        """The groups that have not been found full since `reopen`."""
        self.alike = cache(self._find_alike)

    def reopen(self) -> None:
        self.open = self.open_for(0)

    def open_for(self, barred: Mask) -> Mask:
        """The groups that can grow just now, without the barred ones."""
        return mask_of(filter(self.headroom, range(len(self.offers)))) & ~barred

    def headroom(self, group: int) -> int:
        return self._limits.headroom(self.offers[group].state)

    def cluster_headroom(self, group: int) -> int:
        return self._limits.cluster_headroom(self.offers[group].state)

    def planned_size(self, group: int) -> int:
        state = self.offers[group].state
        return state.target + self._limits.added[state.id]

    def grow(self, group: int, count: int, peers: Mask) -> int:
        """Returns how many were added. With balancing, each goes to the smallest of the group and its like `peers`."""
        choices = 1 << group
        if self.settings.balance_similar_node_groups and peers:
            choices |= peers & self.alike(group)
        was_open = self.open
        if added := self.add(islice(self._smallest_in_turn(choices), count)):
            self.board.on_undo(partial(setattr, self, "open", was_open))
        return added

    def add(self, groups: Iterable[int], role: Role = Role.PLANNED) -> int:
        """One node for each of `groups`, which may look at the limits as it goes. Returns how many."""
        board, limits = self.board, self._limits
        slots: list[Slot] = []
        for number, group in enumerate(groups, len(board.slots)):
            slots.append(self.offers[group].node(role, number))
            if role is Role.PLANNED:
                limits.add(slots[-1].group, 1)
        for name, count in Counter(slot.group for slot in slots if role is Role.PLANNED).items():
            board.on_undo(partial(limits.add, name, -count))
        board.add(slots)
        return len(slots)

    def take_back(self, idle: Sequence[int], surplus: Counter[str]) -> None:
        """Close so many of each group's idle planned nodes, and free their share of the limits."""
        board, left = self.board, surplus.copy()
        for index in idle:
            if left[group := board.slots[index].group]:
                left[group] -= 1
                board.vacate(index, board.pods[index])
                self._limits.add(group, -1)
                board.on_undo(partial(self._limits.add, group, 1))

    def _smallest_in_turn(self, choices: Mask) -> Iterator[int]:
        while choices & self.open:
            chosen = min(members(choices & self.open), key=self.planned_size)
            if self.headroom(chosen):
                yield chosen
            else:
                self.open &= ~(1 << chosen)

    def _find_alike(self, group: int) -> Mask:
        ours = self.offers[group]
        return mask_of(i for i, other in enumerate(self.offers) if i == group or alike(ours, other, self.settings))
