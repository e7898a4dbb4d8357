"""Plans for pods that attract and repel each other, set against a plain greedy purchase and a brute-force search.

Neither shares code with planning. Set BASELINE_CASES to try more seeds.
"""

import os
import random
from dataclasses import dataclass

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.rules import HOST, near
from tests.world import World

CASES = int(os.environ.get("BASELINE_CASES", "60"))
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Machine:
    cpu: int
    memory: int
    price: float

    @property
    def name(self):
        return f"c{self.cpu}m{self.memory}"


@dataclass(frozen=True)
class App:
    """CPU is in millicores and memory in GiB. `near` names an app, which may be this one."""

    name: str
    count: int
    cpu: int
    memory: int
    tenant: str = ""
    near: str = ""
    one_per_node: bool = False

    def add_to(self, world):
        def term(*rules):
            return {"topologyKey": HOST, "labelSelector": {"matchExpressions": list(rules)}}

        def app(name):
            return term({"key": "app", "operator": "In", "values": [name]})

        others = term(
            {"key": "tenant", "operator": "Exists"}, {"key": "tenant", "operator": "NotIn", "values": [self.tenant]}
        )
        affinity = {
            "podAffinity": {REQUIRED: [app(self.near)] if self.near else []},
            "podAntiAffinity": {REQUIRED: [others] * bool(self.tenant) + [app(self.name)] * self.one_per_node},
        }
        labels = {"tenant": self.tenant} if self.tenant else {}
        world.pods(
            self.name, self.count, cpu=f"{self.cpu}m", memory=f"{self.memory}Gi", labels=labels, affinity=affinity
        )

    def fits(self, machine, present, all_nodes):
        if sum(one.cpu for one in (self, *present)) > machine.cpu * 1000:
            return False
        if sum(one.memory for one in (self, *present)) > machine.memory:
            return False
        if self.tenant and any(one.tenant not in ("", self.tenant) for one in present):
            return False
        if self.one_per_node and self in present:
            return False
        is_first = self.near == self.name and not any(self in pods for _, pods in all_nodes)
        return not self.near or is_first or any(one.name == self.near for one in present)


def menu(chance):
    shapes = chance.sample([(cpu, cpu * ratio) for cpu in (4, 8, 16, 32) for ratio in (2, 4, 8)], chance.randint(2, 7))
    return [Machine(cpu, memory, (cpu + 0.134 * memory) * chance.uniform(0.9, 1.1)) for cpu, memory in shapes]


def workloads(chance, count, most_pods):
    tenants = chance.choice((0, 3, count))
    apps = []
    for number in range(count):
        name, tenant = f"app{number}", f"t{chance.randrange(tenants)}" if tenants and chance.random() < 0.8 else ""
        near = chance.choice(("", "", "", name, "earlier"))
        if near == "earlier":
            partner = chance.choice(apps) if apps else None
            near, tenant = (partner.name, partner.tenant) if partner else ("", tenant)
        size = chance.choice((250, 900, 1900, 3000)), chance.choice((1, 2, 6))
        apps.append(App(name, chance.randint(1, most_pods), *size, tenant, near, not near and chance.random() < 0.2))
    return apps


def plan_for(machines, apps):
    """The price of what is bought, and how many pods get no node."""
    world = World(scale_down_enabled=False)
    for one in machines:
        world.group(one.name, max=1000, cpu=one.cpu, memory=f"{one.memory}Gi", price=one.price)
    for app in apps:
        app.add_to(world)
    outcome = world.step()
    assert world.step().grown == {}
    pending = sum(len(one.pods) for one in outcome.plan.pods if one.reason.why is not ReasonCode.GROWING)
    return sum(one.price * outcome.grown.get(one.name, 0) for one in machines), pending


def greedy(machines, apps):
    """Each pod, largest first, takes the first node with room, or else the cheapest new one."""
    nodes, by_price = [], sorted(machines, key=lambda one: one.price)
    left = sorted((app for app in apps for _ in range(app.count)), key=lambda app: -app.cpu - 134 * app.memory)
    while True:
        waiting = []
        for app in left:
            if (home := next((pods for machine, pods in nodes if app.fits(machine, pods, nodes)), None)) is not None:
                home.append(app)
            elif machine := next((one for one in by_price if app.fits(one, [], nodes)), None):
                nodes.append((machine, [app]))
            else:
                waiting.append(app)
        if len(waiting) == len(left):
            return sum(machine.price for machine, _ in nodes), len(waiting)
        left = waiting


def can_place_all(machines, pods, nodes=()):
    """Tries every node for every pod. An app comes after the one that it must be near, so one order is enough."""
    if not pods:
        return True
    app, rest = pods[0], pods[1:]
    for index, (machine, present) in enumerate((*nodes, *((one, ()) for one in machines))):
        placed = (*nodes[:index], (machine, (*present, app)), *nodes[index + 1 :])
        if app.fits(machine, present, nodes) and can_place_all(machines, rest, placed):
            return True
    return False


@pytest.mark.parametrize("seed", range(CASES))
def test_no_plan_costs_much_more_than_a_greedy_one_that_serves_as_many_pods(seed):
    chance = random.Random(seed)
    machines, apps = menu(chance), workloads(chance, chance.choice((3, 8, 30)), chance.choice((2, 6)))
    (price, pending), (greedy_price, greedy_pending) = plan_for(machines, apps), greedy(machines, apps)
    assert pending <= greedy_pending
    assert pending < greedy_pending or price <= 1.1 * greedy_price


@pytest.mark.parametrize("seed", range(CASES))
def test_no_pod_is_left_pending_where_a_search_places_them_all(seed):
    chance = random.Random(seed)
    machines, apps = menu(chance)[:3], workloads(chance, 3, 3)
    possible = can_place_all(machines, [app for app in apps for _ in range(app.count)])
    assert (plan_for(machines, apps)[1] == 0) == possible


SIZES = [Machine(cpu, 4 * cpu, float(cpu)) for cpu in (4, 8, 16, 32)]


@pytest.mark.parametrize("jobs", [5, 80, 96, 200])
@pytest.mark.parametrize("together", [False, True])
def test_each_exclusive_job_gets_the_smallest_node_that_holds_it(jobs, together):
    apps = [App(f"job{n}", 2, 1900, 1, tenant=f"job{n}", near=f"job{n}" * together) for n in range(jobs)]
    assert plan_for(SIZES, apps) == (4 * jobs, 0)


@pytest.mark.parametrize(
    ("apps", "price"),
    [
        ([App("lead", 1, 1000, 1), App("rest", 4, 1500, 1, near="lead")], 8),
        ([App("ring", 5, 3000, 1, near="ring")], 16),
        ([App("a", 1, 3000, 1), App("b", 1, 3000, 1, near="a"), App("c", 1, 3000, 1, near="b")], 16),
    ],
)
def test_pods_that_must_share_a_node_get_one_that_holds_them_all(apps, price):
    assert plan_for(SIZES, apps) == (price, 0)


def test_followers_of_a_single_pod_are_all_sized_with_it():
    apps = [App("a", 4, 5000, 1), App("b", 1, 1000, 1, near="a"), App("c", 4, 3000, 1, near="b")]
    assert plan_for(SIZES, [*apps, App("other", 4, 1000, 1, tenant="t")])[1] == 0


def test_pods_that_share_a_node_take_a_smaller_one_when_the_best_group_is_full():
    world = World()
    world.group("small")
    world.group("large", cpu=32, max=0)
    world.pods("db", cpu=1)
    world.pods("web", 4, cpu=1, **near("db"))
    outcome = world.step()
    assert (outcome.grown, outcome.verdict("db-0").reason.why) == ({"small": 1}, ReasonCode.GROWING)


def test_pods_of_different_priority_share_a_node_under_a_tight_limit():
    world = World(max_nodes_total=2)
    world.group("small")
    world.group("large", cpu=8)
    world.pods("db", cpu=1, priority=100)
    world.pods("web", 2, cpu=3, **near("db"))
    assert world.step().grown == {"large": 1}
