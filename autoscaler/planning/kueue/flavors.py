"""Which nodes count for which of a queue's flavors.

Kueue never looks at a node's taints: it adds the flavor's labels to a Job's node selector, and the Job may bring
tolerations of its own. So tainted nodes count where the flavor declares or tolerates their taints, and also where its
Jobs could not run without them.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from autoscaler.model.nodes import Taint
from autoscaler.model.pods import Toleration
from autoscaler.model.quota import Flavor, NodePool, Queue
from autoscaler.scheduling.masks import Mask, mask_of, union
from autoscaler.scheduling.simulated_nodes import Role, SimulatedNode, SimulatedNodes

_SYSTEM_TAINTS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly")
"""No Job is assumed to tolerate these."""


class Match(NamedTuple):
    """The pools that a flavor matches."""

    selected: Mask
    """The pools that have the flavor's labels."""
    tolerated: Mask
    """The selected pools whose taints the flavor declares or tolerates."""
    only_choice: Mask
    """If the flavor tolerates no selected pool: the tainted pools that its Jobs must run on."""
    with_devices: Mask
    """Further pools that the flavor's Jobs need for an extended resource, such as GPUs."""

    @property
    def usable(self) -> Mask:
        return self.tolerated | self.only_choice | self.with_devices


_NO_MATCH = Match(0, 0, 0, 0)


class FlavorMatcher:
    def __init__(self, pools: Sequence[NodePool], flavors: Mapping[str, Flavor]) -> None:
        self._pools, self._flavors = pools, flavors
        self._nodes = SimulatedNodes(
            SimulatedNode(one.name, Role.TEMPLATE, one.labels, one.taints, {}, (), {}, {}) for one in pools
        )
        self._system = union(mask for taint, mask in self._nodes.tainted.items() if taint.key in _SYSTEM_TAINTS)
        self._pools_with = cache(self._find_pools_with)
        self._match = cache(self._find_match)

    def matches(self, queue: Queue) -> list[list[Match]]:
        """The pools that each of the queue's flavors matches, by resource group and flavor."""
        rows = []
        for flavors in queue.resource_groups:
            # All flavors of a resource group cover the same resources.
            covered = (each.resource for one in flavors[:1] for each in one.quota_entries)
            devices = frozenset(resource for resource in covered if "/" in resource)
            rows.append([self._match(one.flavor, devices) for one in flavors])
        return rows

    def assign(self, queue: Queue, candidates: Mask) -> list[list[Mask]]:
        """By resource group and flavor: the pools that count for it.

        In one resource group, a pool counts for one flavor only: the first of those with the strongest claim to it.
        A resource is in one group only, so a node may give its CPU to a flavor of one and its GPUs to one of another.
        """
        matches = self.matches(queue)
        # A Job that gets its GPUs from a tainted node also uses that node's CPU, in whichever resource group.
        needed = union(match.only_choice | match.with_devices for row in matches for match in row)
        assigned = []
        for row in matches:
            claims = [(one.tolerated, one.only_choice, one.with_devices, one.selected & needed) for one in row]
            masks, free = [0] * len(row), candidates
            for equally_strong in zip(*claims, strict=True):
                for position, claim in enumerate(equally_strong):
                    masks[position] |= claim & free
                    free &= ~claim
            assigned.append(masks)
        return assigned

    def taint_in_the_way(self, name: str, counted: Mask) -> Taint | None:
        """A taint that keeps pools with the flavor's labels from being among the `counted` ones."""
        flavor = self._flavors[name]
        left_out = self._nodes.matching((flavor.selector,)) & ~counted & ~self._system if flavor.selector else 0
        taints = self._nodes.repelling(flavor.tolerations) if left_out else ()
        return next((taint for taint in taints if self._nodes.tainted[taint] & left_out), None)

    def _find_match(self, name: str, devices: frozenset[str]) -> Match:
        """`devices` are the extended resources that the flavor has a quota for."""
        flavor = self._flavors.get(name)
        if flavor is None:
            return _NO_MATCH
        selected = self._nodes.matching((flavor.selector,))
        tolerated = selected & self._nodes.tolerated(flavor.tolerations)
        open_to_jobs = selected & ~self._system
        # A pod that requests a device is assumed to tolerate the taint of that name, as the admission plugin
        # ExtendedResourceToleration ensures.
        for_devices = tuple(Toleration(device, "Exists") for device in sorted(devices))
        surely_tolerated = self._nodes.tolerated(flavor.tolerations + for_devices)
        with_devices = 0
        for device in devices:
            pools = open_to_jobs & self._pools_with(device)
            with_devices |= (pools & surely_tolerated) or pools
        only_choice = 0 if tolerated else (with_devices or open_to_jobs)
        return Match(selected, tolerated, only_choice, with_devices & ~tolerated)

    def _find_pools_with(self, resource: str) -> Mask:
        return mask_of(index for index, pool in enumerate(self._pools) if pool.allocatable.get(resource))
