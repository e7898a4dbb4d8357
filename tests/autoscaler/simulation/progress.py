"""One seeded run beside slow controllers and a cheap group that fails in changing ways, watched for pods that wait.

The dearer group has room and its Machines boot, so every pod must get a node in the provision time and one back-off.
"""

import random
from collections import Counter

from autoscaler.client.errors import Rejected
from autoscaler.model.events import EventKind
from autoscaler.model.groups import PRICE_ANNOTATION
from autoscaler.model.reasons import ReasonCode
from autoscaler.settings import Settings
from tests.autoscaler.simulation.controllers import PODS_PER_NODE, is_ending, name_of, owner_of
from tests.autoscaler.simulation.habits import Fault, RealisticControllers
from tests.autoscaler.simulation.replica import WATCHED, Replica
from tests.autoscaler.simulation.run import mark_of
from tests.autoscaler.simulation.server import Client, Server
from tests.rig import CAPI, DELETE_MARK

PROVISION_TIME = BACKOFF = 70
SETTINGS = Settings(
    max_node_provision_time=PROVISION_TIME,
    max_node_startup_time=PROVISION_TIME,
    initial_node_group_backoff_duration=BACKOFF,
    max_node_group_backoff_duration=BACKOFF,
    scale_down_unneeded_time=20,
    scale_down_unready_time=20,
    scale_down_delay_after_add=0,
    scale_down_delay_after_failure=10,
    node_delete_delay_after_taint=1,
)
MAX_SIZE = f"{CAPI}/cluster-api-autoscaler-node-group-max-size"
LONGEST_STALL = 6
STALE_FOR = 45
"""Seconds for which an explanation may be out of date: a deletion is not slow at first, and controllers lag."""
MOST_CONFLICTS = 90
"""In a minute. Without pacing there would be 300."""


class ProgressRun:
    """`harm` lists what was seen, and `tally` what happened, so that a test can tell that enough did."""

    def __init__(self, seed):
        self.rng, self.server = rng, server = random.Random(seed), Server()
        self.harm, self.tally = [], Counter()
        self.controllers = controllers = RealisticControllers(server, rng, self._see_victim)
        self._maximum = {"cheap": rng.choice((2, 4, 30)), "dear": 60}
        for price, (name, most) in enumerate(self._maximum.items(), 1):
            controllers.add_group(name, 1, rng.randrange(2))
            annotations = {PRICE_ANNOTATION: str(price), MAX_SIZE: str(most)}
            server.update(self._group(name), metadata={"annotations": annotations})
        for name in ("web", "batch"):
            controllers.add_workload(name, 2)
        self._loops = (controllers.machine_deployments, controllers.machine_sets, controllers.machines)
        self._stalled_until, self._untrue_since, self._pending_since = {}, {}, {}
        self._conflicts = []
        self._faulty, self._pinned = set(), None
        self._start()

    def go(self, seconds):
        events = {self._change_faults: 0.012, self._demand: 0.025, self._delete_machine: 0.008, self._start: 0.004}
        for _ in range(seconds):
            for event, chance in events.items():
                if self.rng.random() < chance:
                    event()
            self._second()
            # The loop wakes again whenever a write has ended.
            for _ in range(5):
                self._see_events(self.replica.turn())
                wrote = len(self.replica.tasks) > 1
                while self.replica.tasks:
                    self.replica.tasks.pop(0)()
                if not wrote:
                    break
            self.replica.write_state()
            self._check_waits()
            self._check_explanations()

    def _second(self):
        server, controllers = self.server, self.controllers
        server.now += 1
        for loop in self._loops:
            if server.now >= self._stalled_until.get(loop, 0):
                loop()
                if self.rng.random() < 0.1:
                    self._stalled_until[loop] = server.now + self.rng.uniform(0, LONGEST_STALL)
        if self._pinned is not None and self._group("cheap")["spec"]["replicas"] > self._pinned:
            server.update(self._group("cheap"), spec={"replicas": self._pinned})
        controllers.replica_sets()
        controllers.scheduler()
        controllers.kubelets()
        for kind in WATCHED:
            if self.rng.random() < 0.8:
                self.replica.catch_up(kind)

    def _group(self, name):
        return self.server.objects["MachineDeployment"][name]

    def _start(self):
        self.replica = Replica(self.server, Client(self.server, self._obstruct), SETTINGS, self._second)

    # The adversaries.

    def _change_faults(self):
        rng, server, faults = self.rng, self.server, self.controllers.faults
        faults["cheap"] = set(rng.sample(list(Fault), rng.randint(1, 3)))
        if faults["cheap"] & {Fault.NEVER_JOINS, Fault.NEVER_READY} and rng.random() < 0.6:
            faults["cheap"].add(Fault.HEALTH_CHECK)
        faults["dear"] = {Fault.FINALIZER} if rng.random() < 0.3 else set()
        self._faulty.add("cheap")
        self._pinned = self._group("cheap")["spec"]["replicas"] if Fault.REVERTS in faults["cheap"] else None
        self.tally.update(faults["cheap"])
        for number, machine in enumerate(self.controllers.children("Machine", "cheap")):
            mark = "yes" if Fault.FOREIGN_MARK in faults["cheap"] and not number else None
            if mark_of(machine) in ("", "yes"):
                server.update(machine, metadata={"annotations": {DELETE_MARK: mark}})

    def _demand(self):
        replicas = self.rng.choice((0, 1, 2, 3, 5)) * PODS_PER_NODE
        self.server.update(self.server.objects["ReplicaSet"]["batch"], spec={"replicas": replicas})

    def _delete_machine(self):
        if machines := [one for one in self.server.all("Machine") if not is_ending(one)]:
            self.controllers.end(machine := self.rng.choice(machines))
            if not self.controllers.pods_on(name_of(machine)):
                # It may have been on its way, which counts as a failure of its group.
                self._faulty.add(owner_of(machine))

    def _obstruct(self, method, path):
        if method == "PUT" and path.endswith("/cheap/scale") and Fault.CONFLICTS in self.controllers.faults["cheap"]:
            raise Rejected("conflict", 409)

    # What must never be seen.

    def _expect(self, holds, harm):
        if not holds:
            self.harm.append(f"{harm} at {self.server.now % 1e5:.0f}s, with {dict(self.controllers.faults)}")

    def _see_events(self, events):
        self.tally.update(event.kind for event in events)
        self._conflicts += {event.at for event in events if event.kind is EventKind.CONFLICT}
        self._expect(sum(at > self.server.now - 60 for at in self._conflicts) <= MOST_CONFLICTS, "writes are not paced")

    def _see_victim(self, machine):
        ours = not mark_of(machine) and self._pinned is None
        self._expect(not (ours and self.controllers.pods_on(name_of(machine))), f"busy {name_of(machine)} ended")

    def _check_waits(self):
        now, before = self.server.now, self._pending_since
        self._pending_since = {name: before.get(name, now) for name in map(name_of, self.controllers.pods_on(""))}
        self.tally["long waits"] += sum(
            now - before[name] > PROVISION_TIME for name in before - self._pending_since.keys()
        )
        for name, since in self._pending_since.items():
            self._expect(now - since <= PROVISION_TIME + BACKOFF, f"{name} is still pending")

    def _check_explanations(self):
        claims = set()
        for verdict in self.replica.plan.pods:
            refusals = {(reason.why, group) for reason, groups in verdict.ruled_out for group in groups}
            claims |= (
                refusals if len(refusals) == len(self._maximum) else {(verdict.reason.why, verdict.reason.subject)}
            )
        self.tally.update(why for why, _ in claims)
        now, untrue = self.server.now, (claim for claim in claims if not self._is_true(*claim))
        self._untrue_since = {claim: self._untrue_since.get(claim, now) for claim in untrue}
        for (why, subject), since in self._untrue_since.items():
            self._expect(now - since <= STALE_FOR, f"{why.name} is untrue of {subject or 'the cluster'}")

    def _is_true(self, why, subject):
        """By what the server holds. A claim about no group, such as that a pod fits a node, never holds for long."""
        subject = subject.rpartition("/")[2]
        if subject not in self._maximum:
            return False
        machines, replicas = self.controllers.children("Machine", subject), self._group(subject)["spec"]["replicas"]
        if why is ReasonCode.GROWING:
            starting = (one for one in machines if not (is_ending(one) or self.controllers.is_usable(one)))
            return replicas > len(machines) or any(self._is_within_time(one) for one in starting)
        if why is ReasonCode.GROUP_AT_MAX:
            return replicas >= self._maximum[subject]
        if why is ReasonCode.SLOW_DELETION:
            return any(map(is_ending, machines)) and max(replicas, len(machines)) >= self._maximum[subject]
        return (
            why in (ReasonCode.BACKED_OFF, ReasonCode.CONFLICTING, ReasonCode.GROUP_UNHEALTHY)
            and subject in self._faulty
        )

    def _is_within_time(self, machine):
        return self.controllers.age(machine["metadata"]["creationTimestamp"]) <= PROVISION_TIME
