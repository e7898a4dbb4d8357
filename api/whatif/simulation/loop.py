"""The service's loop on the simulated clock: the production planner, run when the service would run it."""

import math
from itertools import chain

from api.whatif.simulation.cloud import Cloud
from api.whatif.simulation.cluster import Cluster
from api.whatif.simulation.executor import SimulatedExecutor
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod, SchedulingStage
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.planner import plan
from autoscaler.settings import Settings
from autoscaler.wakeup import Bursts

FIRST_IDLE_GAP, LONGEST_IDLE_GAP = 60.0, 3600.0
"""While nothing changes, loops repeat their plan. So they are run at doubling gaps, and when a timer runs out."""
WORK_PER_SECOND, WORK_IN_RESERVE = 60.0, 1_000_000.0
"""A loop's work is its nodes plus its pending pods. A token bucket of these sizes bounds the time that a replay takes.

Small clusters and short spans never empty it. A cluster of 1,000 nodes that is busy all day gets a loop every 17 s.
"""


class SimulatedLoop:
    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        executor: SimulatedExecutor,
        settings: Settings,
        memory: Memory,
        own_pod: str,
        every_loop: bool,
    ) -> None:
        self._cluster, self._cloud, self._executor, self._settings = cluster, cloud, executor, settings
        self._clock, self._own_pod = cluster.clock, own_pod
        self.memory, self.plan, self.snapshot = memory, Plan(), Snapshot()
        self.count = 0
        self._ran_at = self._clock.now
        self._bursts = Bursts()
        self._next_scan = self._clock.now + 0.5
        self._idle_gap = FIRST_IDLE_GAP
        self._reasons_lapse_at = math.inf
        self._every_loop = every_loop
        self._paid_until = -math.inf
        """The token bucket: when it will have refilled by the work done so far."""
        self.delayed, self.longest_gap = 0, 0.0
        """How many loops had to wait for the bucket, and the longest gap before one of them."""
        cluster.changed = self._see_change
        cloud.changed = lambda: self._bursts.nudge(self._clock.now)

    @property
    def due_at(self) -> float:
        return max(self._called_at, self._affordable_at)

    @property
    def _affordable_at(self) -> float:
        return -math.inf if self._every_loop else self._paid_until - WORK_IN_RESERVE / WORK_PER_SECOND

    @property
    def _called_at(self) -> float:
        is_eager = self._settings.frequent_loops_enabled or self.memory.progress.removals
        called = self._bursts.over_at if is_eager else math.inf
        return max(self._clock.now, min(called, self._next_scan, self.plan.wake_at or math.inf))

    def passing_reasons(self) -> list[Reason]:
        """The reasons for keeping a node that end at a known time.

        The service notices their end in its periodic loops, so the plan sets no timer for most of them.
        """
        reasons = chain(self.plan.nodes.values(), self.memory.progress.consolidation.reasons.values())
        return [reason for reason in reasons if reason.until > self._ran_at]

    def run(self) -> None:
        now, executor, interval = self._clock.now, self._executor, self._settings.scan_interval
        cluster = self._cluster.state.snapshot()
        self.snapshot = Snapshot(cluster, self._cloud.groups(), executor.activity(), own_pod=self._own_pod)
        self.plan, self.memory = plan(self.snapshot, self.memory, self._settings, now)
        if now <= self._affordable_at:
            self.delayed, self.longest_gap = self.delayed + 1, max(self.longest_gap, now - self._ran_at)
        work = len(cluster.node_infos) + len(cluster.pending)
        self._paid_until = max(self._paid_until, now) + work / WORK_PER_SECOND
        self.count, self._ran_at = self.count + 1, now
        self._bursts.clear()
        if now >= self._reasons_lapse_at:
            self._idle_gap = FIRST_IDLE_GAP
        self._reasons_lapse_at = min((reason.until for reason in self.passing_reasons()), default=math.inf)
        scan = self.memory.progress.scan
        # With scale-down switched off or paused, no scan ever sees the cluster, and its revision stays negative.
        if not self._every_loop and (scan.revision < 0 or scan.revision == cluster.revision):
            gap = min(self._idle_gap, self._reasons_lapse_at - now)
            self._next_scan = now + math.ceil(gap / interval) * interval
            self._idle_gap = min(2 * self._idle_gap, LONGEST_IDLE_GAP)
        else:
            self._next_scan = now + interval
        for action in self.plan.actions:
            executor.carry_out(action)
            self._bursts.poke(now)
        for hint in self.plan.hints:
            executor.give_hint(hint)

    def _see_change(self, item: object, is_urgent: bool) -> None:
        now, interval = self._clock.now, self._settings.scan_interval
        needs_room = is_urgent and isinstance(item, Pod) and item.stage is SchedulingStage.UNSCHEDULABLE
        if needs_room or self.memory.progress.removals:
            self._bursts.poke(now)
        elif is_urgent:
            self._bursts.nudge(now)
        next_tick = self._ran_at + ((now - self._ran_at) // interval + 1) * interval
        self._next_scan, self._idle_gap = min(self._next_scan, next_tick), FIRST_IDLE_GAP
