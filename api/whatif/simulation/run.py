"""Wires the simulated parts together around the production planner, and runs them."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from api.whatif.planner_input import PlannerInput
from api.whatif.simulation import budgets
from api.whatif.simulation.clock import Clock
from api.whatif.simulation.cloud import Cloud
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.controllers import Controllers
from api.whatif.simulation.daemon_sets import DaemonSets
from api.whatif.simulation.demand import Change, Timings, Workload
from api.whatif.simulation.executor import SimulatedExecutor
from api.whatif.simulation.loop import SimulatedLoop
from api.whatif.simulation.meter import Meter
from api.whatif.simulation.scheduler import Scheduler
from api.whatif.simulation.volumes import Volumes
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.planning.groups.assessment import assess

WORKLOAD_KINDS = ("Deployment", "Rollout", "StatefulSet", "ReplicaSet", "ReplicationController", "Job")


class Simulation:
    """It starts from `given` and plays `changes`, which are in the order of their times. A seed repeats a run."""

    def __init__(self, given: PlannerInput, changes: Sequence[Change], timings: Timings, seed: int = 0) -> None:
        rng = random.Random(seed)
        self.clock = Clock(given.now)
        self.cluster = cluster = Cluster(self.clock, timings, rng)
        self.groups = assess(given.snapshot, given.memory, given.settings, given.now)[0].groups
        """As they were at the start. Their prices and templates hold for the whole run."""
        self.meter = Meter(cluster, self.groups)
        scheduler = Scheduler(cluster, rng)
        Volumes(cluster)
        self._load(given)
        self._budgets = budgets.Budgets(cluster)
        self._budgets.adopt()
        self._controllers = Controllers(cluster, rng, self.meter.demanded)
        described = {f"{one.kind}/{one.key}" for one in changes if isinstance(one.item, Workload)}
        self._controllers.adopt(given.snapshot.cluster, described)
        DaemonSets(cluster, scheduler)
        cloud = Cloud(cluster, given.snapshot.groups, self.groups, given.interrupted, timings, self.meter.resized)
        self.meter.reset()
        records = given.snapshot.activity.eviction_records
        self.executor = SimulatedExecutor(cluster, cloud, self._budgets, given.settings, records)
        self.loop = SimulatedLoop(
            cluster, cloud, self.executor, given.settings, given.memory, given.snapshot.own_pod, timings.every_loop
        )
        self._changes = iter(changes)
        self._await_next_change()

    def run_until(self, moment: float) -> None:
        clock, loop = self.clock, self.loop
        while (step := min(clock.next_timer, loop.due_at)) < moment:
            clock.advance(step)
            if loop.due_at <= step:
                loop.run()
        clock.now = moment

    def _load(self, given: PlannerInput) -> None:
        cluster = self.cluster
        for kind, table in given.tables.items():
            # Their status is written by controllers that are not simulated, so they would never be served.
            if kind not in ("Pod", "ProvisioningRequest"):
                for key, item in table.items():
                    if kind == "Node" and not item.created:
                        # A node that was assumed has no age, and would never expire. It has just finished starting.
                        item = replace(item, created=given.now - given.settings.max_node_startup_time)
                    cluster.put(kind, key, item)
        for key, pod in given.tables["Pod"].items():
            if pod and (pod.node in cluster.nodes if pod.node else not pod.traits.daemon):
                self._load_pod(key, pod)

    def _load_pod(self, key: str, pod: Pod) -> None:
        if pod.stage is SchedulingStage.UNSCHEDULABLE:
            pod = replace(pod, stage=SchedulingStage.UNSEEN, created=pod.created or self.clock.now - 1)
        self.cluster.put("Pod", key, pod)
        if pod.ends_at:
            self.cluster.delete_at(pod, pod.ends_at)
        elif pod.node and not pod.ready and self.cluster.nodes[pod.node].ready:
            self.cluster.start_soon(pod)

    def _await_next_change(self) -> None:
        if change := next(self._changes, None):
            self.clock.at(change.at, lambda: self._apply(change))

    def _apply(self, change: Change) -> None:
        if change.kind == "Pod":
            self._controllers.put_pod(change.key, change.item)
        elif change.kind in WORKLOAD_KINDS:
            self._controllers.put_workload(f"{change.kind}/{change.key}", change.item)
        elif change.kind == budgets.KIND:
            self._budgets.put(change.key, change.item)
        else:
            self.cluster.put(change.kind, change.key, change.item)
        self._await_next_change()
