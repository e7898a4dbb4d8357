"""The cluster as a scratch pad: nodes and pods are put on it and taken off, and a trial undoes itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.pods import Disk, HostPort, Pod
from autoscaler.model.snapshot import Cluster, total_requests
from autoscaler.model.storage import VolumeId
from autoscaler.scheduling.bits import Mask
from autoscaler.scheduling.census import Census, Ledger, Placement, Repellers, Tally, Whereabouts, shift
from autoscaler.scheduling.claims import Claims
from autoscaler.scheduling.levels import Gauge, Levels
from autoscaler.scheduling.slots import Role, Slot, Slots

L = TypeVar("L", bound=Ledger)
Column = NDArray[np.float64]
"""One number for each slot. Floats hold every real amount exactly, and cannot overflow on an absurd one."""
FEW_SLOTS = 8
"""A workload on no more than these is counted afresh each time."""


@dataclass
class Trial:
    kept: bool = False


class Board:
    """Each index of pods is built when a rule first needs it, so a cluster pays only for the rules that it uses."""

    def __init__(self, cluster: Cluster, slots: Iterable[Slot]) -> None:
        self.cluster = cluster
        self.slots = Slots(slots)
        self.pods: list[tuple[Pod, ...]] = [slot.pods for slot in self.slots]
        self.placed: list[Placement] = []
        """What was put where, in order."""
        self.leaving: Mask = 0
        self.taken_volumes: set[str] = set()
        self._columns: dict[str, Column] = {}
        self._first_values: dict[str, Callable[[Slot], float]] = {}
        self._ledgers: list[Ledger] = []
        self._touched: list[int] = []
        """The slots whose pods have changed, in order. A new list begins when slots are taken away."""
        self._gauges: dict[tuple[int, str, bool], Gauge] = {}
        self._undo: list[Callable[[], object]] = []

    @property
    def destinations(self) -> Mask:
        roles = self.slots.roles
        return self.slots.everything & ~(roles[Role.CLOSED] | roles[Role.PROBE] | self.leaving)

    def free(self, resource: str) -> Column:
        """It may be longer than there are slots."""
        column = self._columns.get(resource)
        return self.column(resource, lambda slot: slot.room(resource)) if column is None else column

    def column(self, name: str, first_value: Callable[[Slot], float]) -> Column:
        if name not in self._columns:
            self._first_values[name] = first_value
            self._columns[name] = np.fromiter(map(first_value, self.slots), np.float64)
        return self._columns[name]

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        trial, depth = Trial(), len(self._undo)
        try:
            yield trial
        finally:
            while not trial.kept and len(self._undo) > depth:
                self._undo.pop()()

    def add(self, slots: Sequence[Slot]) -> None:
        first, end = len(self.pods), len(self.pods) + len(slots)
        self.slots.extend(slots)
        self.pods += (slot.pods for slot in slots)
        for name, column in self._columns.items():
            if end > len(column):
                column = self._columns[name] = np.resize(column, 2 * end)
            column[first:end] = [*map(self._first_values[name], slots)]
        self._post([*enumerate(self.pods[first:], first)], 1)
        self._undo.append(partial(self._truncate, first))

    def bind(self, placements: Sequence[Placement]) -> None:
        """Put pods of one shape on slots, whether they fit or not."""
        if placements:
            self._undo.append(partial(self._unbind, placements, {index: self.pods[index] for index, _ in placements}))
            self.placed += placements
            self._count(placements, 1)
            for index, pods in placements:
                self.pods[index] += tuple(pods)

    def vacate(self, index: int, pods: Sequence[Pod]) -> None:
        """Close a slot as a removal would, and take these of its pods off it."""
        self._undo.append(partial(self._reopen, index, pods, self.pods[index], self.leaving))
        self.leaving |= 1 << index
        self._count_mixed(index, pods, -1)
        gone = set(map(id, pods))
        self.pods[index] = tuple(pod for pod in self.pods[index] if id(pod) not in gone)

    def levels(self, where: Whereabouts, key: str, eligible: Mask, with_ending: bool) -> Levels:
        """`where` is from one of this board's indexes."""
        if (gauge := self._gauges.get(name := (id(where), key, with_ending))) is None:
            gauge = Gauge(self.slots, key, where, with_ending)
            if len(where) > FEW_SLOTS:
                self._gauges[name] = gauge
        return gauge.read(eligible, self._touched)

    def take_volume(self, name: str) -> None:
        self.taken_volumes.add(name)
        self.on_undo(partial(self.taken_volumes.discard, name))

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo.append(step)

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.cluster.storage)

    @cached_property
    def census(self) -> Census:
        return self._open(Census(self.cluster.namespaces))

    @cached_property
    def repellers(self) -> Repellers:
        return self._open(Repellers())

    @cached_property
    def ports(self) -> Tally[HostPort]:
        return self._open(Tally(attrgetter("shape.ports")))

    @cached_property
    def disks(self) -> Tally[Disk]:
        return self._open(Tally(attrgetter("shape.disks")))

    @cached_property
    def claimants(self) -> Tally[str]:
        return self._open(Tally(attrgetter("claims")))

    @cached_property
    def attached(self) -> "Attached":
        return self._open(Attached(self))

    def _open(self, ledger: L) -> L:
        ledger.count(enumerate(self.pods), 1)
        self._ledgers.append(ledger)
        return ledger

    def _post(self, placements: Sequence[Placement], step: int) -> None:
        self._touched += [index for index, _ in placements]
        for ledger in self._ledgers:
            ledger.count(placements, step)

    def _count(self, placements: Sequence[Placement], step: int) -> None:
        for resource, amount in placements[0][1][0].shape.requests:
            free, each = self.free(resource).data, amount * step
            for index, pods in placements:
                free[index] -= each * len(pods)
        self._post(placements, step)

    def _count_mixed(self, index: int, pods: Sequence[Pod], step: int) -> None:
        for resource, amount in total_requests(pods).items():
            self.free(resource)[index] -= amount * step
        self._post([(index, pods)], step)

    def _unbind(self, placements: Sequence[Placement], before: Mapping[int, tuple[Pod, ...]]) -> None:
        del self.placed[-len(placements) :]
        self._count(placements, -1)
        for index, pods in before.items():
            self.pods[index] = pods

    def _reopen(self, index: int, pods: Sequence[Pod], before: tuple[Pod, ...], leaving: Mask) -> None:
        self._count_mixed(index, pods, 1)
        self.pods[index], self.leaving = before, leaving

    def _truncate(self, size: int) -> None:
        self._post([*enumerate(self.pods[size:], size)], -1)
        del self.pods[size:]
        self._touched = []
        self.slots.truncate(size)


class Attached:
    """How many more volumes each CSI driver can attach to each slot. A volume counts once, however many pods use it."""

    def __init__(self, board: Board) -> None:
        self.where: dict[VolumeId, Whereabouts] = {}
        self._board = board

    def spare(self, driver: str) -> Column:
        def at_first(slot: Slot) -> float:
            return slot.attach_limits.get(driver, np.inf) - len(self._board.claims.lingering(slot.name, driver))

        return self._board.column(f"attach {driver}", at_first)

    def count(self, placements: Iterable[Placement], step: int) -> None:
        claims, slots = self._board.claims, self._board.slots
        for index, pods in placements:
            for pod in pods:
                for driver, volume in claims.attachments(pod) if pod.claims or pod.shape.disks else ():
                    where = self.where.setdefault((driver, volume), {})
                    was_there = index in where
                    shift(where, index, step)
                    if was_there != (index in where) and volume not in claims.lingering(slots[index].name, driver):
                        self.spare(driver)[index] -= step
