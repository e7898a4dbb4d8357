"""Pod groups against expansion options as matrices, so that one estimate covers all node groups at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.units import CPU, GPU_RESOURCES, MEMORY
from autoscaler.planning.groups.prices import WEIGHTS
from autoscaler.planning.scaleup.expansion_options import ExpansionOption
from autoscaler.scheduling.devices.amounts import device_columns, device_seats
from autoscaler.scheduling.pod_groups import PodGroup

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class FitMatrix:
    """Which pods fit which options. In arrays of resources, those are the last axis, with CPU and memory first.

    After the named `resources` comes a column for each kind of DRA device that the pods claim.
    """

    pod_groups: Sequence[PodGroup]
    options: Sequence[ExpansionOption]
    fits: Flags
    """By pod group (rows) and expansion option (columns)."""
    headroom: Numbers

    @cached_property
    def resources(self) -> list[str]:
        return list(dict.fromkeys((CPU, MEMORY, *(name for one in self.pod_groups for name, _ in one.shape.requests))))

    @cached_property
    def need(self) -> Numbers:
        named = [[one.shape.request(name) for name in self.resources] for one in self.pod_groups]
        return np.hstack([np.array(named, np.float64), self._devices[0]])

    @cached_property
    def counts(self) -> Numbers:
        return np.array([len(one.pods) for one in self.pod_groups], np.float64)

    @cached_property
    def sizes(self) -> Numbers:
        """The weighted size of one pod of each pod group. It is never zero, so that serving any pod has a value."""
        weights = np.array([WEIGHTS.get(name, 0.0) for name in self.resources])
        devices = np.array([one.devices.least_devices for one in self.pod_groups]) * WEIGHTS[GPU_RESOURCES[0]]
        sizes: Numbers = self.need[:, : len(weights)] @ weights + devices + 1e-3
        return sizes

    @cached_property
    def room(self) -> Numbers:
        named = [[one.room.get(name, 0) for name in self.resources] for one in self.options]
        return np.hstack([np.array(named, np.float64), self._devices[1]])

    @cached_property
    def _devices(self) -> tuple[Numbers, Numbers]:
        return device_columns(self.pod_groups, [one.template_node for one in self.options])

    @cached_property
    def prices(self) -> Numbers:
        return np.array([one.state.price for one in self.options], np.float64)

    @cached_property
    def per_node(self) -> Numbers:
        """By pod group and option: how many of these pods fill one node. At least one, even where they do not fit."""
        most = np.array([[1.0 if one.exclusive_per_node else np.inf] for one in self.pod_groups])
        most = np.minimum(most, device_seats(self.pod_groups, [one.template_node for one in self.options]))
        for need, room in zip(self.need.T, self.room.T, strict=True):
            most = np.minimum(most, np.where(need[:, None] > 0, room / np.maximum(need, 1)[:, None], np.inf))
        return np.array(np.floor(most).clip(min=1.0), np.float64)

    @cached_property
    def rough_node_counts(self) -> Numbers:
        """For each expansion option, about how many nodes would hold all the pods that fit it."""
        pods = self.fits * self.counts[:, None]
        volume, room = pods.T @ self.need, np.maximum(self.room, 1)
        # Every node but the last wastes about half of the smallest pod. Packing each pod group alone is an upper bound.
        usable = np.maximum(room - self.need.min(axis=0) / 2, room / 2)
        with_gaps = np.minimum((1 + (volume - room) / usable).max(axis=1), (pods / self.per_node).sum(axis=0))
        by_volume = np.maximum((volume / room).max(axis=1), with_gaps)
        by_pod_group = (pods / self.per_node).max(axis=0)
        for rivals in self._rivals():
            by_pod_group = np.maximum(by_pod_group, pods[rivals].sum(axis=0))
        over_half = 2 * self.need[:, None, :2] > self.room[None, :, :2]
        by_bulk = (pods[:, :, None] * over_half).sum(axis=0).max(axis=1)
        nodes: Numbers = np.ceil(np.maximum(np.maximum(by_volume, by_pod_group), by_bulk) - 1e-9)
        return nodes

    def _rivals(self) -> Iterator[list[int]]:
        """Sets of rows whose pods exclude each other from a node, for example by using the same host port."""
        users: defaultdict[Hashable, list[int]] = defaultdict(list)
        for row, pod_group in enumerate(self.pod_groups):
            for use in pod_group.exclusive_per_node:
                users[use].append(row)
        return (rows for rows in users.values() if len(rows) > 1)
