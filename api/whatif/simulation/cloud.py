"""The simulated cloud: node groups whose machines always come, and go when they are removed or interrupted."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.demand import Timings
from api.whatif.simulation.devices import Devices
from autoscaler.model.groups import Instance, InstanceState, NodeGroup
from autoscaler.model.nodes import DELETION_TAINT, HOSTNAME, SIMULATED_NOTICE, ZONE, Node, Taint
from autoscaler.model.plan import GroupState
from autoscaler.model.units import DISK
from autoscaler.planning.groups.templates import names_zone
from autoscaler.planning.scaleup.storage_guesses import PLENTY
from providers.stub.config import GroupSpec

NOT_READY = Taint("node.kubernetes.io/not-ready")
NOTICE = Taint(SIMULATED_NOTICE)
LAUNCHES_TOGETHER, LAUNCH_PAUSE = 5, 0.25
"""Machines that are asked for together do not all come at the same instant, which matters to the scheduler."""


class Cloud:
    """`resized(group, change)` is called when a group gains or loses machines, and `changed` after any change."""

    def __init__(
        self,
        cluster: Cluster,
        groups: Iterable[NodeGroup],
        states: Mapping[str, GroupState],
        interrupted: Mapping[str, GroupSpec],
        timings: Timings,
        resized: Callable[[str, int], None],
    ) -> None:
        self._cluster, self._states, self._timings, self._resized = cluster, states, timings, resized
        self._devices = Devices(cluster)
        self._interrupted = interrupted
        self._launched: Counter[str] = Counter()
        self.changed: Callable[[], None] = lambda: None
        self._instances: dict[str, dict[str, Instance]] = {name: {} for name in states}
        # These are the groups as listed. A state's group includes any scheduled minimum that holds at the start.
        self._groups = {group.id: replace(group, removal_hold="", launch_failure=None) for group in groups}
        self._group_of: dict[str, str] = {}
        self._stale = set(states)
        self._listed: tuple[NodeGroup, ...] = ()
        self._zones: dict[str, dict[str, dict[str, str]]] = {name: {} for name in states}
        """By group: the zones that its nodes were in at the start, each with the labels that name it."""
        self._serial, self._next_launch = itertools.count(1), 0.0
        for state in states.values():
            self._adopt(state)

    def groups(self) -> tuple[NodeGroup, ...]:
        if self._stale:
            for name in self._stale:
                instances = tuple(self._instances[name].values())
                self._groups[name] = replace(self._groups[name], target=len(instances), instances=instances)
            self._stale, self._listed = set(), tuple(self._groups.values())
        return self._listed

    def group_of(self, node: str) -> str:
        return self._group_of[node]

    def grow(self, group: str, target: int) -> None:
        clock = self._cluster.clock
        for _ in range(target - len(self._instances[group])):
            name = f"{group.rpartition('/')[2]}-simulated-{next(self._serial)}"
            self._set(group, Instance(name, InstanceState.CREATING))
            self._resized(group, 1)
            self._next_launch = max(self._next_launch, clock.now)
            queued = math.floor((self._next_launch - clock.now) / LAUNCH_PAUSE + 1e-3) * LAUNCH_PAUSE
            self._next_launch += LAUNCH_PAUSE / LAUNCHES_TOGETHER
            clock.after(queued + self._timings.boot - self._timings.unready, partial(self._register, group, name))
            self._launched[group] += 1
            if (spec := self._interrupted.get(group)) and self._launched[group] % spec.interrupt_every == 0:
                notice_in = queued + self._timings.boot + spec.interrupt_after
                clock.after(notice_in, partial(self._give_notice, name))
                clock.after(notice_in + spec.notice_period, partial(self._take_back, group, name))

    def remove(self, group: str, instances: Iterable[str]) -> None:
        for name in sorted(instances):
            if instance := self._instances[group].pop(name, None):
                self._stale.add(group)
                self._resized(group, -1)
                self._group_of.pop(instance.node_name, None)
                self._cluster.delete_node(instance.node_name)

    def _adopt(self, state: GroupState) -> None:
        """Machines that were being deleted go at once, and those that were asked for begin to boot."""
        for name, instance in state.members.items():
            if name in state.deleting:
                self._cluster.delete_node(name)
                continue
            self._set(state.id, Instance(instance.id, provider_id=instance.provider_id, node_name=name))
            self._resized(state.id, 1)
            labels = self._cluster.nodes[name].labels
            if ZONE in labels:
                self._zones[state.id][labels[ZONE]] = {key: value for key, value in labels.items() if names_zone(key)}
            if name in state.starting:
                self._cluster.clock.after(self._timings.unready, partial(self._become_ready, state.id, name))
        if state.template:
            self.grow(state.id, state.target)

    def _set(self, group: str, instance: Instance) -> None:
        self._instances[group][instance.id] = instance
        self._group_of[instance.node_name] = group
        self._stale.add(group)

    def _register(self, group: str, name: str) -> None:
        template, cluster = self._states[group].template, self._cluster
        if name not in self._instances[group] or not template:
            return
        labels = {**template.labels, **self._emptiest_zone(group), HOSTNAME: name}
        taints = (*template.taints, NOT_READY)
        # Few groups declare their disk, and the planner then expects it to be large enough.
        capacity, allocatable = ({DISK: PLENTY, **amounts} for amounts in (template.capacity, template.allocatable))
        node = Node(name, capacity, allocatable, labels, taints, uid=name, ready=False)
        cluster.put("Node", name, replace(node, created=cluster.clock.now))
        cluster.put("CSINode", name, template.attach_limits or None)
        self._devices.publish(name, template.devices)
        self._set(group, Instance(name, node_name=name))
        self.changed()
        cluster.clock.after(self._timings.unready, partial(self._become_ready, group, name))

    def _give_notice(self, name: str) -> None:
        if node := self._cluster.nodes.get(name):
            self._cluster.put("Node", name, replace(node, taints=(*node.taints, NOTICE)))
            self.changed()

    def _take_back(self, group: str, name: str) -> None:
        """The group keeps its target, so the cloud launches another machine."""
        if name in self._instances[group]:
            target = len(self._instances[group])
            self.remove(group, [name])
            self.grow(group, target)
            self.changed()

    def _emptiest_zone(self, group: str) -> Mapping[str, str]:
        """The labels of the zone that the next machine goes to, in a group that spans several."""
        zones, nodes = self._zones[group], self._cluster.nodes
        if len(zones) < 2:
            return {}
        members = (nodes[one.node_name] for one in self._instances[group].values() if one.node_name)
        sizes = Counter(node.labels.get(ZONE) for node in members)
        return zones[min(zones, key=lambda zone: sizes[zone])]

    def _become_ready(self, group: str, name: str) -> None:
        if (node := self._cluster.nodes.get(name)) and (template := self._states[group].template):
            # Startup taints go. Those of the group stay, and so do ours.
            taints = tuple(
                taint
                for taint in node.taints
                if taint in (*template.taints, NOTICE)
                or taint.key == DELETION_TAINT
                or taint.effect == "PreferNoSchedule"
            )
            self._cluster.put("Node", name, replace(node, taints=taints, ready=True))
