"""A simulated cluster, to which nodes and pods can be added. Changes made in a trial are undone unless it is kept."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import and_, attrgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.pods import Disk, HostPort, Pod, Shape
from autoscaler.model.snapshot import ClusterSnapshot, NodeInfo, total_requests
from autoscaler.model.storage import VolumeId
from autoscaler.scheduling.anti_affinity import AntiAffinityIndex
from autoscaler.scheduling.claims import ClaimResolver, UnboundClaim
from autoscaler.scheduling.devices.allocations import DeviceAllocations
from autoscaler.scheduling.devices.needs import needs_devices
from autoscaler.scheduling.free_volumes import FreeVolumes
from autoscaler.scheduling.masks import Mask, from_flags, to_flags
from autoscaler.scheduling.pod_index import (
    BoundPods,
    Placement,
    PodCounter,
    PodIndex,
    PodsByKey,
    PodsByUse,
    PodsPerNode,
    shift,
)
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode, SimulatedNodes
from autoscaler.scheduling.topology_counts import TopologyCounter, TopologyCounts

L = TypeVar("L", bound=PodCounter)
Column = NDArray[np.float64]
"""One number for each node. Floats hold every real amount exactly, and cannot overflow on an absurd one."""
FEW_NODES = 8
"""Pods on no more nodes than this are counted from scratch each time, which is cheaper than keeping a counter."""
_AMPLE = 2.0**40
"""The free amount of an extended resource that DRA provides on a node. Its devices are the limit."""


@dataclass
class Trial:
    kept: bool = False


class SimulatedCluster:
    """Each index of pods is built when a rule first needs it, so a cluster pays only for the rules that it uses.

    With `bound`, the pods that the snapshot shows are looked up there, and not indexed again for this simulation.
    """

    def __init__(
        self, cluster: ClusterSnapshot, nodes: Iterable[SimulatedNode], bound: BoundPods | None = None
    ) -> None:
        self.cluster, self._bound = cluster, bound
        self.nodes = SimulatedNodes(nodes)
        self.pods: list[tuple[Pod, ...]] = [node.pods for node in self.nodes]
        self.placed: list[Placement] = []
        """Every placement so far, in order."""
        self.leaving: Mask = 0
        self.taken_volumes: set[str] = set()
        self._takers: list[int] = []
        """The node that took each of `taken_volumes`, in order."""
        self._free_volumes: dict[UnboundClaim, FreeVolumes] = {}
        self._columns: dict[str, Column] = {}
        self._first_values: dict[str, Callable[[SimulatedNode], float]] = {}
        self._with_room: dict[tuple[tuple[str, int], ...], Mask] = {}
        self._by_free_amount: dict[tuple[str, Mask], list[tuple[int, Mask]]] = {}
        """These two hold answers until the next change, since many pods in a row often find no room."""
        self._counters: list[PodCounter] = []
        self._touched: list[int] = []
        """The nodes whose pods have changed, in order. A new list begins when nodes are removed."""
        self._topology_counters: dict[tuple[int, str, bool], TopologyCounter] = {}
        self._undo: list[Callable[[], object]] = []

    @property
    def destinations(self) -> Mask:
        roles = self.nodes.roles
        return self.nodes.everything & ~(roles[Role.CLOSED] | roles[Role.TEMPLATE] | self.leaving)

    def free(self, resource: str) -> Column:
        """The free amount of a resource on each node. The array may be longer than the list of nodes."""
        column = self._columns.get(resource)
        if column is not None:
            return column
        if resource in self.cluster.dynamic_resources.extended_resources:
            return self.column(resource, lambda node: node.room(resource) if node.allocatable.get(resource) else _AMPLE)
        return self.column(resource, lambda node: node.room(resource))

    def with_room(self, shape: Shape) -> Mask:
        """The nodes whose free resources cover the requests of such a pod."""
        if (mask := self._with_room.get(shape.requests)) is None:
            size = len(self.pods)
            enough = [self.free(resource)[:size] >= need for resource, need in shape.requests]
            mask = self._with_room[shape.requests] = from_flags(reduce(and_, enough))
        return mask

    def has_room_for(self, shape: Shape) -> bool:
        """Whether any destination has the resources for such a pod. It is far cheaper to ask than the pod's rules."""
        return bool(self.with_room(shape) & self.destinations)

    def by_free_amount(self, resource: str, nodes: Mask) -> list[tuple[int, Mask]]:
        """These nodes, split by how much of a resource they have free. The least comes first."""
        if (resource, nodes) not in self._by_free_amount:
            free = self.free(resource)[: nodes.bit_length()].clip(min=0)
            amounts = np.unique(free[to_flags(nodes, len(free))]).tolist()
            self._by_free_amount[resource, nodes] = [(int(one), nodes & from_flags(free == one)) for one in amounts]
        return self._by_free_amount[resource, nodes]

    def needs_devices(self, pod: Pod) -> bool:
        return needs_devices(pod, self.cluster.dynamic_resources)

    def column(self, name: str, first_value: Callable[[SimulatedNode], float]) -> Column:
        if name not in self._columns:
            self._first_values[name] = first_value
            self._columns[name] = np.fromiter(map(first_value, self.nodes), np.float64)
        return self._columns[name]

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        trial, depth = Trial(), len(self._undo)
        try:
            yield trial
        finally:
            while not trial.kept and len(self._undo) > depth:
                self._undo.pop()()

    def add(self, nodes: Sequence[SimulatedNode]) -> None:
        first, end = len(self.pods), len(self.pods) + len(nodes)
        self.nodes.extend(nodes)
        self._free_volumes.clear()
        self.pods += (node.pods for node in nodes)
        for name, column in self._columns.items():
            if end > len(column):
                column = self._columns[name] = np.resize(column, 2 * end)
            column[first:end] = [*map(self._first_values[name], nodes)]
        self._update_indexes([*enumerate(self.pods[first:], first)], 1)
        self._undo.append(partial(self._truncate, first))

    def bind(self, placements: Sequence[Placement]) -> None:
        """Put pods of one shape on nodes, without checking that they fit."""
        if placements:
            self._undo.append(partial(self._unbind, placements, {index: self.pods[index] for index, _ in placements}))
            self.placed += placements
            self._count(placements, 1)
            for index, pods in placements:
                self.pods[index] += tuple(pods)

    def vacate(self, index: int, pods: Sequence[Pod]) -> None:
        """Close a node as a removal would, and take these of its pods off it."""
        self._undo.append(partial(self._reopen, index, pods, self.pods[index], self.leaving))
        self.leaving |= 1 << index
        self._take_off(index, pods)

    def topology_counts(self, where: PodsPerNode, key: str, eligible: Mask, with_terminating: bool) -> TopologyCounts:
        """The pods in each domain of a topology key. `where` must come from one of this simulation's indexes."""
        name = (id(where), key, with_terminating)
        if (counter := self._topology_counters.get(name)) is None:
            counter = TopologyCounter(self.nodes, key, where, with_terminating)
            if len(where) > FEW_NODES:
                self._topology_counters[name] = counter
        return counter.read(eligible, self._touched)

    def free_volumes(self, claim: UnboundClaim) -> FreeVolumes:
        if claim not in self._free_volumes:
            by_affinity = self.claims.by_affinity(claim)
            self._free_volumes[claim] = FreeVolumes(self.nodes, claim, by_affinity, self.taken_volumes, self._takers)
        return self._free_volumes[claim]

    def take_volume(self, name: str, index: int) -> None:
        """Bind a free volume to the claim of a pod on this node."""
        self.taken_volumes.add(name)
        self._takers.append(index)
        self.on_undo(partial(self._give_back_volume, name))

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo.append(step)

    @cached_property
    def claims(self) -> ClaimResolver:
        return ClaimResolver(self.cluster.storage)

    @cached_property
    def pod_index(self) -> PodIndex:
        if self._bound is None:
            return self._register(PodIndex(self.cluster.namespaces, lambda _: {}))
        index_of = {info.node.name: index for index, info in self._unchanged_nodes().items()}
        at_first = partial(self._bound.selected, self.cluster, index_of=index_of)
        return self._register(PodIndex(self.cluster.namespaces, at_first), lambda _: ())

    @cached_property
    def anti_affinity_index(self) -> AntiAffinityIndex:
        return self._register(AntiAffinityIndex(self.cluster.namespaces), attrgetter("with_anti_affinity"))

    @cached_property
    def ports(self) -> PodsByUse[HostPort]:
        return self._register(PodsByUse(attrgetter("shape.ports"), attrgetter("port", "protocol")))

    @cached_property
    def disks(self) -> PodsByUse[Disk]:
        return self._register(PodsByUse(attrgetter("shape.disks"), attrgetter("id")), attrgetter("with_volumes"))

    @cached_property
    def claimants(self) -> PodsByKey[str]:
        return self._register(PodsByKey(attrgetter("claims")), attrgetter("with_volumes"))

    @cached_property
    def attached(self) -> "AttachedVolumes":
        return self._register(AttachedVolumes(self), attrgetter("with_volumes"))

    @cached_property
    def devices(self) -> DeviceAllocations:
        return self._register(DeviceAllocations(self.cluster, self.nodes))

    def _register(self, counter: L, relevant: Callable[[NodeInfo], Sequence[Pod]] = attrgetter("pods")) -> L:
        """Fill a new index and keep it up to date. Of the snapshot's pods, it needs to see only the `relevant`."""
        unchanged = self._unchanged_nodes()
        pods = (relevant(unchanged[index]) if index in unchanged else own for index, own in enumerate(self.pods))
        counter.count(enumerate(pods), 1)
        self._counters.append(counter)
        return counter

    def _unchanged_nodes(self) -> dict[int, NodeInfo]:
        """By index: the nodes that have just the pods that the snapshot shows on them."""
        found = (self.cluster.node_infos.get(node.name) for node in self.nodes)
        return {index: info for index, info in enumerate(found) if info and info.pods is self.pods[index]}

    def _forget_room(self) -> None:
        self._with_room.clear()
        self._by_free_amount.clear()

    def _update_indexes(self, placements: Sequence[Placement], step: int) -> None:
        self._forget_room()
        self._touched += [index for index, _ in placements]
        for counter in self._counters:
            counter.count(placements, step)

    def _count(self, placements: Sequence[Placement], step: int) -> None:
        for resource, amount in placements[0][1][0].shape.requests:
            free, each = self.free(resource).data, amount * step
            for index, pods in placements:
                free[index] -= each * len(pods)
        self._update_indexes(placements, step)

    def _count_mixed(self, index: int, pods: Sequence[Pod], step: int) -> None:
        for resource, amount in total_requests(pods).items():
            self.free(resource)[index] -= amount * step
        self._update_indexes([(index, pods)], step)

    def _take_off(self, index: int, pods: Sequence[Pod]) -> None:
        self._count_mixed(index, pods, -1)
        gone = set(map(id, pods))
        self.pods[index] = tuple(pod for pod in self.pods[index] if id(pod) not in gone)

    def _unbind(self, placements: Sequence[Placement], before: Mapping[int, tuple[Pod, ...]]) -> None:
        del self.placed[-len(placements) :]
        self._count(placements, -1)
        for index, pods in before.items():
            self.pods[index] = pods

    def _reopen(self, index: int, pods: Sequence[Pod], before: tuple[Pod, ...], leaving: Mask) -> None:
        self._count_mixed(index, pods, 1)
        self.pods[index], self.leaving = before, leaving

    def _truncate(self, size: int) -> None:
        self._update_indexes([*enumerate(self.pods[size:], size)], -1)
        del self.pods[size:]
        self._touched = []
        self.nodes.truncate(size)
        self._free_volumes.clear()

    def _give_back_volume(self, name: str) -> None:
        self.taken_volumes.discard(name)
        self._takers.pop()
        self._free_volumes.clear()


class AttachedVolumes:
    """How many more volumes each CSI driver can attach to each node. A volume counts once, however many pods use it."""

    def __init__(self, simulation: SimulatedCluster) -> None:
        self.where: dict[VolumeId, PodsPerNode] = {}
        self._simulation = simulation

    def spare(self, driver: str) -> Column:
        def at_first(node: SimulatedNode) -> float:
            return node.attach_limits.get(driver, np.inf) - len(self._simulation.claims.lingering(node.name, driver))

        return self._simulation.column(f"attach {driver}", at_first)

    def count(self, placements: Iterable[Placement], step: int) -> None:
        claims, nodes = self._simulation.claims, self._simulation.nodes
        for index, pods in placements:
            for pod in pods:
                if not (pod.claims or pod.shape.disks):
                    continue
                for driver, volume in claims.attachments(pod):
                    where = self.where.setdefault((driver, volume), {})
                    was_there = index in where
                    shift(where, index, step)
                    if was_there != (index in where) and volume not in claims.lingering(nodes[index].name, driver):
                        self.spare(driver)[index] -= step
