"""The mix of nodes that the `cheapest` expander buys."""

import pytest

from tests.autoscaler.planning.rules import HOST, ZONE, apart, ranking, spread
from tests.world import World


def test_the_cheapest_nodes_are_bought_even_if_only_one_placement_fits_them():
    world = World()
    world.group("small", cpu=4, price=1.0)
    world.group("large", cpu=8, price=2.1)
    # Two small nodes hold these as 3+1 and 3+1. Nominations keep the scheduler from pairing the small pods.
    world.pods("first", 2, cpu=1, age=10)
    world.pods("second", 2, cpu=3)
    assert world.step().grown == {"small": 2}


def test_two_small_nodes_are_bought_where_they_cost_less_than_a_large_one():
    world = World()
    world.group("small", cpu=4, price=1.0)
    world.group("large", cpu=8, price=2.1)
    world.pods("web", 4, cpu=2)
    assert world.step().grown == {"small": 2}


def test_the_last_few_pods_get_a_small_node():
    world = World()
    world.group("small", cpu=4, price=1.2)
    world.group("large", cpu=32, price=8.0)
    world.pods("web", 67, cpu=1)
    assert world.step().grown == {"large": 2, "small": 1}


def test_a_job_of_thousands_of_pods_still_ends_on_a_small_node():
    world = World()
    world.group("small", cpu=4, price=1.2, max=1000)
    world.group("large", cpu=32, price=8.0, max=1000)
    world.pods("web", 3203, cpu=1)
    assert world.step().grown == {"large": 100, "small": 1}


def test_pods_that_all_differ_in_size_get_little_more_than_they_request():
    world = World()
    world.group("small", cpu=4, price=4.4)
    world.group("large", cpu=16, memory="64Gi", price=16.0)
    requests = range(500, 1500, 5)
    for millis in requests:
        world.pods(f"app-{millis}", cpu=f"{millis}m")
    grown = world.step().grown
    assert 1 <= (4 * grown.get("small", 0) + 16 * grown["large"]) * 1000 / sum(requests) < 1.1


def test_under_a_cluster_limit_a_cheap_group_is_used_up_although_it_cannot_serve_all():
    world = World(max_nodes_total=6)
    world.group("cheap", price=1.0, max=2)
    world.group("dear", price=3.0)
    world.pods("web", 14, **apart("web", HOST))
    assert world.step().grown == {"cheap": 2, "dear": 4}


def test_zones_that_are_ahead_take_their_turn_once_the_others_have_caught_up():
    world = World()
    for zone in "abc":
        world.group(zone, size=1, max=100, labels={ZONE: zone})
        world.pods("filler", node=f"{zone}-0", cpu=3)
    world.pods("web", node="a-0", cpu=1, **spread("web", ZONE, 1))
    world.pods("web", 89, cpu=3, **spread("web", ZONE, 1))
    assert world.step().grown == {"a": 29, "b": 30, "c": 30}


def test_many_workloads_that_want_the_same_host_port_get_small_nodes():
    world = World()
    world.group("small", cpu=2, price=3.0, max=1000)
    world.group("large", cpu=64, memory="256Gi", price=64.0, max=1000)
    for number in range(400):
        [name] = world.pods(f"game-{number}", cpu=f"{1000 + number}m")
        world.edit("Pod", f"default/{name}", lambda pod: pod["spec"]["containers"][0].update(ports=[{"hostPort": 80}]))
    assert world.step().grown == {"small": 400}


def test_pods_that_need_a_node_each_share_the_nodes_of_larger_spread_pods():
    world = World()
    for zone in "abc":
        world.group(zone, size=1, max=100, labels={ZONE: zone})
        world.pods("filler", node=f"{zone}-0", cpu=4)
    world.pods("web", 90, cpu=1, **spread("web", ZONE, 1))
    world.pods("cache", 30, cpu="500m", **apart("cache", HOST), **spread("cache", ZONE, 1))
    assert world.step().grown == {"a": 10, "b": 10, "c": 10}


def test_a_node_that_would_hold_all_the_spread_pods_is_not_bought_once_for_each_zone():
    world = World()
    for zone in "abc":
        world.group(f"small-{zone}", size=1, cpu=8, price=8.4, labels={ZONE: zone})
        world.group(f"large-{zone}", cpu=24, memory="48Gi", price=24.0, labels={ZONE: zone})
        world.pods("filler", node=f"small-{zone}-0", cpu=8)
    world.pods("web", 24, cpu=1, **spread("web", ZONE, 1))
    assert world.step().grown == {"small-a": 1, "small-b": 1, "small-c": 1}


@pytest.mark.parametrize("expander", ["cheapest", "price", "priority"])
def test_the_expander_chooses_among_like_groups_in_every_zone(expander):
    world = World(expander=(expander,))
    world.add(ranking("10: [spot]\n1: [demand]"))
    for zone in "abc":
        for kind, price in (("demand", 3.0), ("spot", 1.0)):
            world.group(f"{kind}-{zone}", price=price, labels={ZONE: zone}, identity_labels=("pool",))
    world.pods("web", 12, cpu=2, **spread("web", ZONE, 1))
    assert world.step().grown == {"spot-a": 2, "spot-b": 2, "spot-c": 2}


def test_the_dear_node_that_a_few_pods_of_a_large_job_need_is_bought_only_for_them():
    world = World(max_nodes_per_scaleup=0)
    world.group("cheap", cpu=2, price=2.0, max=5000)
    world.group("dear", cpu=8, price=100.0, max=5000)
    world.pods("batch", 1500, cpu=2)
    world.pods("picky", 40, cpu=2, nodeSelector={"pool": "dear"})
    assert world.step().grown == {"cheap": 1500, "dear": 10}
