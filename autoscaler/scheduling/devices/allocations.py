"""The devices that are in use in a simulated cluster, and the nodes on which further claims can be allocated.

A real allocation holds its devices throughout, as the scheduler preempts no pod to free a device. The claims of the
pods that the simulation places are allocated and freed with those pods.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from autoscaler.model.devices import ClaimSpec, DeviceRequest, NetworkDevices
from autoscaler.model.pods import Pod
from autoscaler.model.snapshot import ClusterSnapshot
from autoscaler.scheduling.devices.allocator import (
    Budget,
    Candidates,
    Charge,
    Choice,
    Usage,
    allocate,
    charge,
    count_copies,
)
from autoscaler.scheduling.devices.matching import Devices, Matcher
from autoscaler.scheduling.devices.needs import ClaimNeed, NeedsResolver, needs_devices
from autoscaler.scheduling.devices.usage import real_usage
from autoscaler.scheduling.masks import Mask, lowest, mask_of, members, partition
from autoscaler.scheduling.pod_index import Placement
from autoscaler.scheduling.simulated_nodes import SimulatedNode, SimulatedNodes

Claims = tuple[ClaimSpec, ...]


@dataclass
class Allocation:
    """A simulated allocation of one claim."""

    index: int
    name: str
    local: list[Charge] = field(default_factory=list)
    remote: list[Charge] = field(default_factory=list)
    is_local: bool = False
    """One of its devices is local to the node, so that only pods on that node can share it."""
    networks: list[NetworkDevices] = field(default_factory=list)
    consumers: int = 0


@dataclass
class _Feasible:
    """The nodes on which some claims can be allocated, as of a position in the log of changed nodes."""

    nodes: Mask
    position: int


@dataclass
class _NodeState:
    """Some devices and their usage. The new nodes of a group are in few different states, and share the answers."""

    devices: Devices
    is_full: bool
    copies: dict[tuple[Claims, int], int] = field(default_factory=dict)


class DeviceAllocations:
    def __init__(self, cluster: ClusterSnapshot, nodes: SimulatedNodes) -> None:
        self.resolver, self.matcher = NeedsResolver(cluster), Matcher()
        self.shared: dict[str, Allocation] = {}
        """The simulated allocations of claims that pods name, and so may share."""
        self._resources, self._nodes = cluster.dynamic_resources, nodes
        self._network_of = {id(device): one for one in self._resources.network for device in one.devices}
        self._network_usage = real_usage(chain(*(one.devices for one in self._resources.network)), self._resources)
        self._usage: dict[int, tuple[SimulatedNode, Usage]] = {}
        self._held: dict[tuple[int, int], list[list[Allocation]]] = {}
        """By node index and pod identity. A simulation may put one pod object on a node several times."""
        self.budgets: defaultdict[Claims, Budget] = defaultdict(Budget)
        self._changed: list[int] = []
        self._states: dict[int, _NodeState] = {}
        self._unique_states: dict[tuple[int, frozenset[tuple[str, int]]], _NodeState] = {}
        self._feasible: dict[Claims, _Feasible] = {}
        self._networks: dict[Claims, list[NetworkDevices]] = {}

    def count(self, placements: Iterable[Placement], step: int) -> None:
        """Follows the simulation, which also calls it for each node that it adds or takes away."""
        for index, pods in placements:
            self._changed.append(index)
            self._states.pop(index, None)
            for pod in pods:
                if needs_devices(pod, self._resources):
                    (self._allocate if step > 0 else self._free)(index, pod)

    def feasible(self, claims: Claims) -> Mask:
        """The nodes on which all these claims can be allocated together."""
        nodes = self._feasible_with_networks(claims) if self.networks(claims) else self._feasible_locally(claims)
        return 0 if self.budgets[claims].is_spent else nodes

    def _feasible_locally(self, claims: Claims) -> Mask:
        size, needs_free = len(self._nodes), not all(one.admin_access for one in requests_of(claims))
        known = self._feasible.get(claims)
        stale = {index for index in self._changed[known.position :] if index < size} if known else range(size)
        equipped = (index for index in stale if self._nodes[index].devices)
        roomy = (index for index in equipped if not (needs_free and self._state(index).is_full))
        fitting = mask_of(index for index in roomy if self.copies(claims, index, 1))
        nodes = (known.nodes & ~mask_of(stale) & self._nodes.everything if known else 0) | fitting
        self._feasible[claims] = _Feasible(nodes, len(self._changed))
        return nodes

    def copies(self, claims: Claims, index: int, most: int) -> int:
        """How many pods with these claims the node takes, up to `most`."""
        known, key = {} if self.networks(claims) else self._state(index).copies, (claims, most)
        if (copies := known.get(key)) is None:
            candidates, usage = self.candidates(claims, index), self.usage(claims, index)
            copies = known[key] = count_copies(claims, candidates, usage, self.budgets[claims], most)
        return copies

    def _state(self, index: int) -> _NodeState:
        if (state := self._states.get(index)) is None:
            devices, usage = self._nodes[index].devices, self._local_usage(index)
            key = id(devices), frozenset(item for item in usage.items() if item[1])
            if (state := self._unique_states.get(key)) is None:
                is_full = all(usage.get(device.id) and not device.shareable for device in devices)
                state = self._unique_states[key] = _NodeState(devices, is_full)
            self._states[index] = state
        return state

    def reach(self, allocation: Allocation) -> Mask:
        nodes = 1 << allocation.index if allocation.is_local else -1
        for network in allocation.networks:
            nodes &= self._nodes.matching(network.node_terms)
        return nodes

    def networks(self, claims: Claims) -> list[NetworkDevices]:
        """The sets of network devices in which these claims select something, or on which a selector fails."""
        if claims not in self._networks:
            self._networks[claims] = [
                network
                for network in self._resources.network
                for found in [[self.matcher.select(one, network.devices) for one in requests_of(claims)]]
                if any(one.devices or one.error for one in found)
            ]
        return self._networks[claims]

    def visible(self, claims: Claims, index: int) -> list[Devices]:
        """The node's own devices, and those network devices that it reaches and that matter to these claims."""
        networks = (one for one in self.networks(claims) if self._nodes.matching(one.node_terms) >> index & 1)
        return [self._nodes[index].devices, *(one.devices for one in networks)]

    def candidates(self, claims: Claims, index: int) -> Candidates:
        visible, select = self.visible(claims, index), self.matcher.select

        def selected(request: DeviceRequest) -> Devices:
            if request.count is None and any(one.pool_incomplete for one in chain(*visible)):
                return ()
            if len(visible) == 1:
                return select(request, visible[0]).devices
            found = [select(request, devices) for devices in visible]
            return () if any(one.error for one in found) else tuple(chain(*(one.devices for one in found)))

        return selected

    def usage(self, claims: Claims, index: int) -> Usage:
        local = self._local_usage(index)
        return self._network_usage | local if self.networks(claims) else local

    def _feasible_with_networks(self, claims: Claims) -> Mask:
        """One allocation changes the answer for many nodes. Nodes without devices differ only in what they reach."""
        equipped = mask_of(index for index, node in enumerate(self._nodes) if node.devices)
        reaches = (self._nodes.matching(network.node_terms) for network in self.networks(claims))
        alike = partition(self._nodes.everything & ~equipped, reaches)
        parts = chain(alike, (1 << index for index in members(equipped)))
        return sum(part for part in parts if self.copies(claims, lowest(part), 1))

    def _local_usage(self, index: int) -> Usage:
        node, known = self._nodes[index], self._usage.get(index)
        # An index goes to another node once a trial has been undone.
        if known is None or known[0] is not node:
            known = self._usage[index] = node, real_usage(node.devices, self._resources)
        return known[1]

    def _allocate(self, index: int, pod: Pod) -> None:
        """A pod that is put where its claims cannot be allocated holds nothing."""
        real = (self._resources.claims.get(entry.claim) for entry in pod.resource_claims)
        if pod.node == self._nodes[index].name and all(one and one.node_terms is not None for one in real):
            return
        needs = [need for need in self.resolver.needs(pod).claims if need.applies_on(self._nodes[index].allocatable)]
        for need in needs:
            if need.node_terms is not None:
                self.shared.setdefault(need.name, Allocation(index, need.name))
        held = [self.shared[need.name] for need in needs if need.name in self.shared]
        if wanted := [need for need in needs if need.name not in self.shared]:
            claims = tuple(need.spec for need in wanted)
            chosen = allocate(claims, self.candidates(claims, index), self.usage(claims, index), self.budgets[claims])
            held += self._record(index, wanted, chosen) if chosen is not None else ()
        for allocation in held:
            allocation.consumers += 1
        self._held.setdefault((index, id(pod)), []).append(held)

    def _record(self, index: int, needs: Sequence[ClaimNeed], chosen: Sequence[Choice]) -> list[Allocation]:
        allocations = [Allocation(index, need.name) for need in needs]
        for choice in chosen:
            allocation = allocations[choice.claim]
            charges = () if choice.request.admin_access else choice.charges
            if network := self._network_of.get(id(choice.device)):
                allocation.networks.append(network)
                allocation.remote += charges
            else:
                allocation.is_local = True
                allocation.local += charges
        for allocation in allocations:
            self._charge(allocation, 1)
            if allocation.name:
                self.shared[allocation.name] = allocation
        return allocations

    def _free(self, index: int, pod: Pod) -> None:
        if stack := self._held.get((index, id(pod))):
            for allocation in stack.pop():
                allocation.consumers -= 1
                if not allocation.consumers:
                    self._charge(allocation, -1)
                    self.shared.pop(allocation.name, None)

    def _charge(self, allocation: Allocation, step: int) -> None:
        if allocation.local:
            charge(self._local_usage(allocation.index), allocation.local, step)
            self._changed.append(allocation.index)
            self._states.pop(allocation.index, None)
        charge(self._network_usage, allocation.remote, step)


def requests_of(claims: Iterable[ClaimSpec]) -> list[DeviceRequest]:
    return [request for claim in claims for alternatives in claim.requests for request in alternatives]
