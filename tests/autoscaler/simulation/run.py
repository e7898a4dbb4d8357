"""One seeded run of the service in a cluster where everything goes wrong, watched for harm that it must never do."""

import contextlib
import heapq
import itertools
import random
from collections import Counter, defaultdict

from autoscaler.client.errors import RequestError
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.model.nodes import CORDONED, DELETION_TAINT, REMOVING, UPSTREAM
from autoscaler.model.plan import Withdraw
from autoscaler.settings import Settings
from tests.autoscaler.simulation.controllers import MIN_SIZE, Controllers, is_ending, is_ready, name_of, owner_of
from tests.autoscaler.simulation.replica import WATCHED, Replica
from tests.autoscaler.simulation.server import LATEST_WRITE, Client, Killed, Server
from tests.rig import DELETE_MARK, taint

LIMIT, WINDOW = 2, 30
SETTINGS = Settings(
    scan_interval=2,
    scale_down_unneeded_time=4,
    scale_down_delay_after_add=0,
    scale_down_delay_after_failure=4,
    scale_down_utilization_threshold=0.75,
    initial_node_group_backoff_duration=5,
    max_node_group_backoff_duration=5,
    node_delete_delay_after_taint=2,
    max_drain_parallelism=3,
    max_pod_eviction_time=30,
    max_evictions_per_workload=EvictionLimit(LIMIT),
    eviction_window=WINDOW,
)
WRITE_FAULTS = {None: 70, "not sent": 2, "forbidden": 2, "throttled": 2, "lost": 7, "answer lost": 7, "late": 7}
WRITE_FAULTS |= {"killed before": 1, "killed after": 2}
READ_FAULTS = {None: 95, "not sent": 2, "lost": 2, "killed before": 1}
ADMIN_TAINT = taint("admin", effect="PreferNoSchedule")
SERVICES = {"pair": 2, "web": 4}


def mark_of(machine):
    return machine["metadata"].get("annotations", {}).get(DELETE_MARK, "")


def has_hard_taint(node):
    return any(one["key"] == DELETION_TAINT for one in node["spec"].get("taints", ()))


class Run:
    """`harm` lists what was seen, and `tally` what happened, so that a test can tell that enough did."""

    def __init__(self, seed):
        self.rng, self.server = random.Random(seed), Server()
        self.harm, self.tally = [], Counter()
        self.rough, self.replica = True, None
        self.controllers = controllers = Controllers(self.server, self.rng, self._see_victim)
        self.server.witnesses.append(self._see_write)
        self._client = Client(self.server, self._fault, self._meanwhile, self._later)
        self._late, self._serial, self._stalled = [], itertools.count(), {}
        self._paid, self._cordoned, self._tainted = set(), set(), set()
        self._cancelled, self._withdrawn = set(), set()
        self._evictions, self._hurt_at = defaultdict(list), {}
        controllers.add_group("a", 4, 1)
        controllers.add_group("b", 3, 0)
        for name, replicas in {**SERVICES, "batch": 4, "intruder": 0}.items():
            controllers.add_workload(name, replicas)
        self._routine = {self._turn: 12, self._watch: 14, controllers.machine_deployments: 3}
        self._routine |= {controllers.machine_sets: 3, controllers.machines: 3, controllers.replica_sets: 3}
        self._routine |= {controllers.scheduler: 4, controllers.kubelets: 4, self._tidy: 0.3}
        self._trouble = {self._demand: 0.6, self._intrude: 0.6, self._stall: 0.3, self._meddle: 1.2, self._admin: 0.6}
        self._own = {self._work: 22, self._write_state: 2}

    def go(self, steps):
        for _ in range(steps):
            self.tally["steps"] += 1
            try:
                if self.replica:
                    self._step(self._own | ({self._restart: 0.2} if self.rough else {}))
                else:
                    self._step({self._start: 20})
            except Killed:
                self.tally["kills"] += 1
                self.replica = None

    def calm_down(self):
        """The trouble ends, and the service has a quarter of an hour to clear up."""
        self.rough, quiet_since, deadline = False, self.server.now, self.server.now + 900
        while self.server.now < min(quiet_since + 20, deadline):
            self.go(10)
            quiet_since = self.server.now if self._leftovers() else quiet_since
        self.harm += [f"leftover taint or mark: {name}" for name in self._leftovers()]

    def _leftovers(self):
        nodes = (
            node
            for node in self.server.all("Node")
            if has_hard_taint(node)
            or {REMOVING, CORDONED} & node["metadata"].get("annotations", {}).keys()
            or (node["spec"].get("unschedulable") and name_of(node) not in self._cordoned)
        )
        return [name_of(one) for one in (*nodes, *filter(mark_of, self.server.all("Machine")))]

    def _step(self, more):
        self.server.now += self.rng.uniform(0, 0.4)
        while self._late and self._late[0][0] <= self.server.now:
            with contextlib.suppress(RequestError):
                heapq.heappop(self._late)[2]()
        self._pick(self._routine | more | (self._trouble if self.rough else {}))()

    def _pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def _meanwhile(self):
        for _ in range(self.rng.choice((0, 0, 1, 3))):
            self._step({})

    def _fault(self, method, path):
        fault = self._pick(READ_FAULTS if method == "GET" else WRITE_FAULTS) if self.rough else None
        self.tally[fault] += 1
        return fault

    def _later(self, write):
        heapq.heappush(self._late, (self.server.now + self.rng.uniform(0, LATEST_WRITE), next(self._serial), write))

    # The service.

    def _start(self):
        with contextlib.suppress(RequestError):
            self.replica = Replica(self.server, self._client, SETTINGS, lambda: self._step({}))
            self._stalled = {}

    def _restart(self):
        replica, self.replica = self.replica, None
        replica.executor.close(replica.memory, 0)
        while replica.tasks and self.rng.random() < 0.9:
            replica.tasks.pop(0)()

    def _turn(self):
        if self.replica:
            self._see_turn(self.replica.turn())

    def _watch(self):
        for kind in WATCHED:
            if self.replica and self.rng.random() < 0.6 and self.server.now > self._stalled.get(kind, 0):
                self.replica.catch_up(kind)

    def _work(self):
        if tasks := self.replica.tasks:
            try:
                tasks.pop(self.rng.randrange(len(tasks)))()
            finally:
                self.server.looked_at.clear()

    def _write_state(self):
        self.replica.write_state()

    # Everyone else.

    def _stall(self):
        self._stalled[self.rng.choice(WATCHED)] = self.server.now + self.rng.uniform(2, 45)

    def _demand(self):
        self.server.update(
            self.server.objects["ReplicaSet"]["batch"], spec={"replicas": self.rng.choice((0, 3, 8, 24))}
        )

    def _intrude(self):
        """A pod is bound in spite of the taint. Nothing can save one that comes after the last look at its node."""
        server, workload = self.server, self.server.objects["ReplicaSet"]["intruder"]
        for node in filter(has_hard_taint, server.all("Node")):
            machine = server.objects["Machine"][name_of(node)]
            if not (mark_of(machine) or is_ending(machine) or self._late or name_of(node) in server.looked_at):
                self.tally["intruders"] += 1
                self.controllers.add_pod(workload, name_of(node), annotations={f"{UPSTREAM}safe-to-evict": "false"})
                server.update(workload, spec={"replicas": workload["spec"]["replicas"] + 1})
                return

    def _meddle(self):
        server, rng = self.server, self.rng
        group = rng.choice(server.all("MachineDeployment"))
        replicas = group["spec"]["replicas"]
        machines = [one for one in self.controllers.children("Machine", name_of(group)) if not is_ending(one)]
        deed = self._pick({"touch": 3, "edit": 2, "minimum": 2, "grow": 2, "remediate": 1, "remove": 1})
        if deed == "touch":
            server.update(group, status={"replicas": len(machines)})
        elif deed == "edit":
            server.update(group, spec={"minReadySeconds": next(self._serial)})
        elif deed == "minimum":
            server.update(group, metadata={"annotations": {MIN_SIZE: str(rng.randrange(4))}})
        elif deed == "grow":
            server.update(group, spec={"replicas": min(9, replicas + rng.randint(1, 2))})
        elif machines and replicas and not mark_of(machine := rng.choice(machines)):
            if deed == "remediate":
                self._hurt(machine)
                self.controllers.end(machine)
            else:
                server.update(machine, metadata={"annotations": {DELETE_MARK: "yes"}})
                server.update(group, spec={"replicas": replicas - 1})

    def _admin(self):
        if nodes := self.server.all("Node"):
            node = self.rng.choice([node for node in nodes if has_hard_taint(node)] + nodes[:2])
            name, spec = name_of(node), node["spec"]
            if name not in self._tainted:
                self._tainted.add(name)
                self.server.update(node, spec={"taints": [*spec.get("taints", ()), ADMIN_TAINT]})
            node = self.rng.choice(nodes)
            if not node["spec"].get("unschedulable") and len(self._cordoned & set(map(name_of, nodes))) < 2:
                self._cordoned.add(name_of(node))
                self.server.update(node, spec={"unschedulable": True})

    def _tidy(self):
        """Others clear up after themselves."""
        server = self.server
        server.update(server.objects["ReplicaSet"]["intruder"], spec={"replicas": 0})
        for group, machine_set in zip(server.all("MachineDeployment"), server.all("MachineSet"), strict=True):
            machines = [one for one in self.controllers.children("Machine", name_of(group)) if not is_ending(one)]
            if len(machines) == group["spec"]["replicas"] == machine_set["spec"]["replicas"]:
                for machine in (one for one in machines if mark_of(one) == "yes"):
                    server.update(machine, metadata={"annotations": {DELETE_MARK: None}})

    def _hurt(self, machine):
        self._hurt_at |= {owner_of(pod): self.server.now for pod in self.controllers.pods_on(name_of(machine))}

    # What must never be seen.

    def _expect(self, holds, harm, subject):
        if not holds:
            self.harm.append(f"{harm}: {name_of(subject)} at step {self.tally['steps']}")

    def _see_turn(self, events):
        self.tally.update(event.kind for event in events)
        for action in self.replica.plan.actions:
            if isinstance(action, Withdraw) and action.unfilled:
                group = action.group
                self._cancelled.add((group.id.rpartition("/")[2], group.target, group.target - action.unfilled))

    def _see_victim(self, machine):
        if mark_of(machine) == "yes":
            return self._hurt(machine)
        self.tally["removed"] += 1
        # Nothing can stop a Machine from joining after its withdrawal, and a stalled watch can hide its Node.
        if name_of(machine) in self._withdrawn and mark_of(machine):
            return self._hurt(machine)
        node = self.server.objects["Node"].get(name_of(machine))
        self._expect(not node or (mark_of(machine) and has_hard_taint(node)), "wrong Machine removed", machine)
        return self._expect(not self.controllers.pods_on(name_of(machine)), "pod lost with its node", machine)

    def _see_write(self, old, new):
        kind, name = new["kind"], name_of(new)
        if kind == "Node":
            self._expect(name not in self._cordoned or new["spec"].get("unschedulable"), "cordon lifted", new)
            self._expect(name not in self._tainted or ADMIN_TAINT in new["spec"].get("taints", ()), "taint lifted", new)
        elif kind == "Machine" and not mark_of(new):
            self._paid.discard(name)
            self._withdrawn.discard(name)
        elif kind == "Machine" and name not in self.server.objects["Node"]:
            self._withdrawn.add(name)
        elif kind == "MachineDeployment" and (cut := old["spec"]["replicas"] - new["spec"]["replicas"]) > 0:
            least = int(new["metadata"]["annotations"][MIN_SIZE])
            self._expect(new["spec"]["replicas"] >= least, "group under its minimum", new)
            marked = {name_of(one) for one in self.controllers.children("Machine", name) if "nodetide" in mark_of(one)}
            # A replica that has no Machine is given up without a mark.
            change = name, old["spec"]["replicas"], new["spec"]["replicas"]
            self._expect(change in self._cancelled or len(marked - self._paid) >= cut, "double decrement", new)
            self._cancelled.discard(change)
            self._paid |= marked
        elif kind == "Pod":
            self._see_eviction(old)

    def _see_eviction(self, pod):
        workload, now = owner_of(pod), self.server.now
        self.tally["evictions"] += 1
        self._evictions[workload].append(now)
        self._expect(sum(at > now - WINDOW for at in self._evictions[workload]) <= LIMIT, "over the limit", pod)
        self._expect(not pod["metadata"]["annotations"], "protected pod evicted", pod)
        # A stalled watch can hide from the service what others have just done to a workload.
        if workload in SERVICES and is_ready(pod) and now > self._hurt_at.get(workload, 0) + 70:
            ready = sum(map(is_ready, self.controllers.children("Pod", workload)))
            self._expect(ready > 1, "last ready pod evicted", pod)
