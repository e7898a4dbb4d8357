"""Measures a simulation: what the machines cost, what the pods asked for, and how long they waited."""

from collections import Counter
from collections.abc import Mapping

from api.whatif.simulation.clock import Clock
from api.whatif.simulation.cluster import Cluster
from autoscaler.model.devices import DynamicResources
from autoscaler.model.nodes import Node, capacity_with_gpus
from autoscaler.model.plan import GroupState
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.model.units import CPU, GPU_RESOURCES
from autoscaler.planning.groups.prices import size_of
from autoscaler.scheduling.devices.usage import templated_devices


class Gauge:
    """A quantity that changes in steps, with its integral over time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.value = 0.0
        self.reset()

    def reset(self) -> None:
        self.peak, self._sum, self._since = self.value, 0.0, self._clock.now

    def add(self, change: float) -> None:
        self._sum, self._since = self.integral, self._clock.now
        self.value += change
        self.peak = max(self.peak, self.value)

    @property
    def integral(self) -> float:
        """The value times seconds, since the last reset."""
        return self._sum + self.value * (self._clock.now - self._since)


class Meter:
    """DaemonSet pods come with the nodes, so they count neither as demand nor as waiting."""

    def __init__(self, cluster: Cluster, states: Mapping[str, GroupState]) -> None:
        self._cluster, self._states, clock = cluster, states, cluster.clock
        self.hourly_cost, self.hourly_floor = Gauge(clock), Gauge(clock)
        self.cores_bought, self.cores_wanted = Gauge(clock), Gauge(clock)
        self.pods_wanted, self.pods_waiting, self.nodes = Gauge(clock), Gauge(clock), Gauge(clock)
        self.nodes_in = {group: Gauge(clock) for group in states}
        self.added: Counter[str] = Counter()
        self.removed: Counter[str] = Counter()
        self.resized_at = clock.now
        """When a machine was last asked for, turned ready or was removed."""
        self._waits: list[float] = []
        self._waiting_since: dict[str, float] = {}
        sizes = ((one.price, size_of(capacity_with_gpus(one.template))) for one in states.values() if one.template)
        self._best_rate = min((price / size for price, size in sizes if price and size), default=0.0)
        cluster.watchers["Pod"].append(self._see_pod)
        cluster.watchers["Node"].append(self._see_node)

    def reset(self) -> None:
        """Forget what has happened so far."""
        totals = (gauge for gauge in vars(self).values() if isinstance(gauge, Gauge))
        for gauge in (*totals, *self.nodes_in.values()):
            gauge.reset()
        self.added, self.removed, self._waits = Counter(), Counter(), []

    @property
    def waits(self) -> list[float]:
        """The seconds that each pod spent without a node. One that is still waiting counts with its wait so far."""
        return [*self._waits, *(self._cluster.clock.now - since for since in self._waiting_since.values())]

    def resized(self, group: str, change: int) -> None:
        state, self.resized_at = self._states[group], self._cluster.clock.now
        self.nodes.add(change)
        self.nodes_in[group].add(change)
        self.hourly_cost.add(change * state.price)
        self.cores_bought.add(change * state.template.capacity.get(CPU, 0) / 1000 if state.template else 0)
        (self.added if change > 0 else self.removed)[group] += abs(change)

    def demanded(self, pod: Pod, count: int) -> None:
        if pod.stage is not SchedulingStage.GATED:
            self.pods_wanted.add(count)
            self.cores_wanted.add(count * pod.shape.request(CPU) / 1000)
            claimed = templated_devices(pod, DynamicResources(templates=self._cluster.tables["ResourceClaimTemplate"]))
            size = size_of(dict(pod.shape.requests)) + size_of({GPU_RESOURCES[0]: claimed})
            self.hourly_floor.add(count * self._best_rate * size)

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.ready and not old.ready:
            self.resized_at = self._cluster.clock.now

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.node:
            if not old and not new.traits.daemon and new.stage is not SchedulingStage.GATED:
                self._waiting_since[new.key] = self._cluster.clock.now
                self.pods_waiting.add(1)
        elif old and (since := self._waiting_since.pop(old.key, None)) is not None:
            self._waits.append(self._cluster.clock.now - since)
            self.pods_waiting.add(-1)
