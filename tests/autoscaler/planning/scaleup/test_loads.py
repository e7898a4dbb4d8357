"""A tight purchase is made once: later loops keep each node's load."""

import random

import pytest

from autoscaler.model.reasons import ReasonCode
from tests.autoscaler.planning.scaleup.tight import CPUS, nominate, tight_world, turn_ready
from tests.world import World


def two_kinds_of_load(**settings):
    """Its pods fill nine nodes exactly. Neither first fit nor spreading them evenly finds that packing again."""
    world = tight_world(6, **settings)
    world.pods("half", 6, cpu=10)
    return world


def test_the_purchase_is_tighter_than_packing_afresh_would_be():
    assert two_kinds_of_load().step().grown == {"pool": 9}
    assert two_kinds_of_load(expander=("least-waste",)).step().grown["pool"] > 9


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("nominate_pods", [True, False])
def test_nothing_is_bought_again_while_the_nodes_come_one_by_one(restarts, nominate_pods):
    world = two_kinds_of_load(nominate_pods=nominate_pods)
    world.step()

    def loop():
        world.wait(3)
        if restarts:
            world.restart()
        nominate(world)
        assert world.groups["pool"].target == 9

    loop()
    for _ in range(9):
        [node] = world.join("pool", 1, ready=False)
        loop()
        turn_ready(world, node)
        loop()


def test_a_pod_that_is_made_again_takes_the_place_of_the_old_one():
    world = two_kinds_of_load()
    world.step()
    world.delete("Pod", "default/large-0")
    world.pods("large-again", cpu=CPUS["large"])
    assert world.step().grown == {}


@pytest.mark.parametrize("pool", ["absent", "full"])
def test_a_high_priority_pod_that_no_group_can_take_causes_no_second_purchase(pool):
    world = two_kinds_of_load()
    world.group("full", max=0)
    world.pods("urgent", pool=pool, priority=1000)
    assert [world.step().grown for _ in range(3)] == [{"pool": 9}, {}, {}]


def test_loads_give_way_to_a_higher_priority_when_the_group_cannot_grow():
    world = tight_world()
    world.change("pool", max=2)
    world.step()
    world.pods("urgent", cpu=20, priority=1000)
    assert world.step().verdict("urgent-0").reason.why is ReasonCode.GROWING


def test_pods_that_land_elsewhere_than_planned_get_a_small_top_up():
    world = tight_world()
    world.step()
    first, _ = world.join("pool")
    world.bind("large-0", first)
    world.bind("large-1", first)
    assert [world.step().grown, world.step().grown] == [{"pool": 1}, {}]


def test_no_load_is_stored_once_the_pods_are_bound():
    world = tight_world()
    world.step()
    assert world.memory.durable.groups["pool"].loads
    nodes = world.join("pool", ready=False)
    planned = nominate(world)
    turn_ready(world, *nodes)
    for pod, node in planned.items():
        world.bind(pod, node)
    world.step()
    assert not world.memory.durable.groups["pool"].loads


@pytest.mark.parametrize("seed", range(15))
def test_any_mix_is_bought_once_and_its_nominations_fit_their_nodes(seed):
    chance, world = random.Random(seed), World(scale_down_enabled=False)
    sizes = {"small": 4, "medium": 8, "large": 16}
    for group, cpu in sizes.items():
        most = 100 if group == "small" else chance.choice((1, 3, 100))
        world.group(group, cpu=cpu, memory=f"{4 * cpu}Gi", max=most, price=cpu * chance.uniform(0.8, 1.2))
    requests = {}
    for app in "abcdef":
        cpu, memory = chance.choice((300, 700, 1100, 1900, 2600)), chance.choice((1, 3, 7))
        requests |= dict.fromkeys(
            world.pods(app, chance.randint(1, 12), cpu=f"{cpu}m", memory=f"{memory}Gi"), (cpu, memory)
        )
    bought = world.step().grown
    assert all(count <= world.groups[group].max for group, count in bought.items())
    planned = {}
    for group in chance.sample(sorted(bought) * 2, 2 * len(bought)):
        world.join(group, chance.randint(1, 3), ready=False)
        if chance.random() < 0.5:
            world.restart()
        planned |= nominate(world)
    for group in bought:
        world.join(group, ready=False)
    planned |= nominate(world)
    assert {name: group.target for name, group in world.groups.items() if group.target} == bought
    assert planned.keys() == requests.keys()
    for node in set(planned.values()):
        cpu, memory = map(sum, zip(*(requests[pod] for pod in planned if planned[pod] == node), strict=True))
        size = sizes[node.partition("-")[0]]
        assert cpu <= 1000 * size
        assert memory <= 4 * size
