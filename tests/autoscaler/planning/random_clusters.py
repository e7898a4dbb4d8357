"""Seeded clusters that mix the scheduler's rules, and a plain judge of placements that shares no code with planning."""

import random
from collections import Counter
from dataclasses import dataclass, field

from tests.autoscaler.planning.rules import HOST, ZONE, apart, near, ranking, spread
from tests.rig import builders
from tests.world import World


@dataclass
class Machine:
    name: str
    cpu: int
    memory: int
    gpus: int
    zone: str
    tainted: bool
    size: int
    least: int
    most: int
    price: float | None


@dataclass
class App:
    """CPU is in millicores and memory in GiB. `apart` and `near` are a topology key and an app."""

    name: str
    count: int
    cpu: int
    memory: int
    gpus: int = 0
    selector: dict = field(default_factory=dict)
    tolerant: bool = False
    port: int = 0
    priority: int = 0
    apart: tuple = ()
    near: tuple = ()
    spread: tuple = ()

    def options(self):
        affinity = {}
        for rule, term in ((apart, self.apart), (near, self.near)):
            affinity |= rule(term[1], term[0])["affinity"] if term else {}
        return {
            "cpu": f"{self.cpu}m",
            "memory": f"{self.memory}Gi",
            "gpus": self.gpus,
            "nodeSelector": self.selector,
            "tolerations": [builders.toleration()] * self.tolerant,
            "container": {"ports": [{"containerPort": 80, "hostPort": self.port}] * bool(self.port)},
            "priority": self.priority,
            "affinity": affinity,
            **(spread(self.name, *self.spread) if self.spread else {}),
        }


class Case:
    def __init__(self, seed, expander):
        chance = random.Random(seed)
        priced = chance.random() < 0.5
        self.machines = {name: _machine(chance, name, priced) for name in "pqrst"[: chance.randint(1, 5)]}
        names = [f"app{number}" for number in range(chance.randint(1, 6))]
        self.apps = {name: _app(chance, name, names, list(self.machines)) for name in names}
        self.agent = App("agent", 0, chance.choice((100, 600)), 1, tolerant=True) if chance.random() < 0.4 else None
        self.filler = App("filler", 0, chance.choice((500, 1000)), 1, tolerant=True)
        self.fill = {name: chance.randint(0, 4) for name in self.machines}
        present = list(self.machines.values())
        self.settings = {"expander": expander, "balance_similar_node_groups": chance.random() < 0.4}
        for name, bound in (
            ("max_nodes_total", sum(one.size for one in present) + chance.randint(1, 8)),
            ("cores_total", (0, sum(one.size * one.cpu for one in present) + chance.randint(0, 60))),
            ("memory_total", (0, sum(one.size * one.memory for one in present) + chance.randint(0, 200))),
            ("enforce_node_group_min_size", True),
        ):
            if chance.random() < 0.12:
                self.settings[name] = bound
        self.ranking = "".join(f"{number}: ['^{name}$']\n" for number, name in enumerate(chance.sample("pqrst", 3)))

    def world(self, shuffle=None):
        """With `shuffle`, a seed, the same objects arrive in another order."""
        world = World(scale_down_enabled=False, **self.settings)
        machines, apps = list(self.machines.values()), list(self.apps.values())
        if shuffle is not None:
            for things in (machines, apps):
                random.Random(shuffle).shuffle(things)
        world.add(ranking(self.ranking))
        if self.agent:
            world.add(builders.daemon_set("agent", **self.agent.options()))
        for one in machines:
            taints = [builders.taint("dedicated")] * one.tainted
            shape = (one.cpu, f"{one.memory}Gi", one.gpus, {ZONE: one.zone}, taints)
            for node in world.group(one.name, one.size, one.least, one.most, *shape, price=one.price):
                for app in self.residents(one.name, old=True):
                    self.run(world, app, node)
        for app in apps:
            world.pods(app.name, app.count, **app.options())
        return world

    def join(self, world, group, count=None):
        for node in world.join(group, count):
            for app in self.residents(group, old=False):
                self.run(world, app, node)

    def run(self, world, app, node):
        world.pods(app.name, node=node, kind="DaemonSet" if app is self.agent else "ReplicaSet", **app.options())

    def residents(self, group, old):
        fillers = min(self.fill[group], self.machines[group].cpu - 1, self.machines[group].memory - 1)
        return [self.agent] * bool(self.agent) + [self.filler] * (fillers if old else 0)


class Judge:
    """All nodes are there from the start, and pods are placed one by one."""

    def __init__(self, case):
        self._case, self._nodes = case, {}

    def add(self, name, group, old):
        machine = self._case.machines[group]
        labels = {HOST: name, ZONE: machine.zone, "pool": group}
        self._nodes.setdefault(name, (machine, labels, self._case.residents(group, old)))

    def place(self, app, node):
        assert not (objection := self.objection(app, node)), f"{app.name} on {node}: {objection}"
        self._nodes[node][2].append(app)

    def objection(self, app, node):
        machine, labels, present = self._nodes[node]
        everyone = [(other, where) for _, where, pods in self._nodes.values() for other in pods]

        def beside(key):
            return [other for other, where in everyone if where[key] == labels[key]]

        for resource, room in (("cpu", machine.cpu * 1000), ("memory", machine.memory), ("gpus", machine.gpus)):
            if sum(getattr(one, resource) for one in (app, *present)) > room:
                return resource
        if not app.selector.items() <= labels.items() or (machine.tainted and not app.tolerant):
            return "selector or taint"
        if app.port and any(one.port == app.port for one in present):
            return "port"
        if app.apart and any(one.name == app.apart[1] for one in beside(app.apart[0])):
            return "anti-affinity"
        if any(one.apart == (key, app.name) for key in (HOST, ZONE) for one in beside(key)):
            return "another's anti-affinity"
        if app.near and not any(one.name == app.near[1] for one in beside(app.near[0])):
            first = app.near[1] == app.name and all(one is not app for one, _ in everyone)
            if not first:
                return "affinity"
        if app.spread:
            key, skew = app.spread
            domains = {where[key] for _, where, _ in self._nodes.values() if app.selector.items() <= where.items()}
            counts = Counter(where[key] for one, where in everyone if one is app)
            if counts[labels[key]] + 1 - min(counts[domain] for domain in domains) > skew:
                return "spread"
        return None


def _machine(chance, name, priced):
    cpu = chance.choice((2, 4, 4, 8, 16))
    memory, gpus = cpu * chance.choice((2, 4, 4, 8)), chance.choice((0, 0, 0, 0, 1, 4))
    size = chance.choice((0, 0, 1, 2))
    most = size + chance.choice((0, 2, 5, 40, 40, 40))
    price = round((cpu + memory / 8 + 20 * gpus) * chance.uniform(0.02, 0.06), 3) if priced else None
    least = min(most, chance.choice((0, 0, 2)))
    return Machine(name, cpu, memory, gpus, chance.choice("abc"), chance.random() < 0.15, size, least, most, price)


def _app(chance, name, apps, groups):
    app = App(name, chance.choice((1, 2, 3, 5, 8, 14)), chance.choice((100, 500, 900, 1500, 3000, 7000)), 1)
    app.memory, app.tolerant = chance.choice((1, 1, 2, 3, 6, 12)), chance.random() < 0.4
    for rule, share, value in (
        ("gpus", 0.1, 1),
        ("selector", 0.25, chance.choice(({"pool": chance.choice(groups)}, {ZONE: chance.choice("abc")}))),
        ("port", 0.1, chance.choice((80, 443))),
        ("priority", 0.2, chance.choice((10, 1000))),
        ("apart", 0.2, (chance.choice((HOST, HOST, ZONE)), chance.choice((name, chance.choice(apps))))),
        ("near", 0.12, (chance.choice((HOST, ZONE)), chance.choice(apps))),
        ("spread", 0.25, (chance.choice((HOST, ZONE, ZONE)), chance.choice((1, 1, 2)))),
    ):
        if chance.random() < share:
            setattr(app, rule, value)
    return app
