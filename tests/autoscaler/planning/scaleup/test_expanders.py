"""Which groups grow: expanders, prices, balancing and zones."""

import pytest

from autoscaler.model.nodes import ZONE
from autoscaler.model.reasons import ReasonCode
from autoscaler.settings import EXPANDERS
from tests.autoscaler.planning.rules import apart, ranking, spread
from tests.rig.builders import daemon_set
from tests.world import World


def sizes(*chain, **prices):
    world = World(expander=chain)
    for name, cpu in (("small", 2), ("medium", 4), ("large", 16)):
        world.group(name, cpu=cpu, memory=f"{4 * cpu}Gi", price=prices.get(name))
    return world


def zones(*present, **settings):
    """A group in each zone, with this many full nodes."""
    world = World(**settings)
    for zone, size in zip("abc", present, strict=False):
        for node in world.group(zone, size, labels={ZONE: zone}, identity_labels=("pool",)):
            world.pods("filler", node=node, cpu=4)
    return world


@pytest.mark.parametrize(
    ("chain", "prices", "grown"),
    [
        (("cheapest",), {}, {"medium": 2}),
        (("cheapest",), {"small": 1, "medium": 2, "large": 3}, {"large": 1}),
        (("cheapest",), {"small": 1, "medium": 2, "large": 0}, {"large": 1}),
        (("least-waste",), {"small": 1, "medium": 2, "large": 3}, {"medium": 2}),
        (("least-nodes",), {}, {"large": 1}),
        (("price",), {"small": 1, "medium": 1.5, "large": 8}, {"medium": 2}),
        (("price",), {"large": 100}, {"large": 1}),
        (("price", "least-nodes"), {}, {"large": 1}),
        (("most-pods", "least-nodes"), {}, {"large": 1}),
        (("most-pods",), {}, {"medium": 2}),
    ],
)
def test_each_expander_buys_what_its_name_says(chain, prices, grown):
    world = sizes(*chain, **prices)
    world.pods("web", 6, cpu=1.3, memory="5Gi")
    assert world.step().grown == grown


def test_most_pods_takes_the_group_that_serves_them_all():
    world = sizes("most-pods")
    world.pods("web", 4, cpu=1)
    world.pods("db", cpu=8)
    assert world.step().grown == {"large": 1}


def test_random_tries_every_group_and_repeats_itself_on_the_same_input():
    def choice(pods):
        world = sizes("random")
        world.pods("web", pods)
        return tuple(world.step().grown)

    assert {choice(pods) for pods in range(1, 18)} == {("small",), ("medium",), ("large",)}
    assert len({choice(3) for _ in range(5)}) == 1


def test_cheapest_mixes_sizes_rather_than_leave_a_large_node_mostly_idle():
    world = sizes("cheapest", small=2.4, medium=4.8, large=16)
    world.pods("web", 18, cpu=1)
    assert world.step().grown == {"large": 1, "small": 1}


@pytest.mark.parametrize("expander", ["cheapest", "least-waste", "price", "most-pods", "least-nodes", "priority"])
def test_plain_pods_buy_no_gpu_node_when_a_plain_one_will_do(expander):
    world = World(expander=(expander,))
    world.group("gpu", gpus=1)
    world.group("plain", cpu=5, memory="20Gi")
    world.pods("web", 2, cpu=4, memory="16Gi")
    assert world.step().grown == {"plain": 2}


@pytest.mark.parametrize("expander", EXPANDERS)
def test_small_pods_use_the_room_beside_a_pod_that_has_one_choice(expander):
    world = sizes(expander)
    world.pods("db", cpu=9)
    world.pods("web", 4, cpu=1.5)
    assert world.step().grown == {"large": 1}


@pytest.mark.parametrize("expander", EXPANDERS)
def test_daemon_sets_rule_out_the_group_that_they_fill(expander):
    world = sizes(expander)
    world.add(daemon_set("agent", cpu="600m"))
    world.pods("web", cpu="3600m")
    assert world.step().grown == {"large": 1}


def test_an_estimate_is_marked_and_is_on_the_scale_of_known_prices():
    outcome = sizes("cheapest", small=0.1).plan()
    assert (outcome.group("small").price_is_estimate, outcome.group("large").price_is_estimate) == (False, True)
    assert outcome.group("large").price == pytest.approx(0.8)


def ranked(text, *rest):
    world = sizes("priority", *rest)
    if text is not None:
        world.add(ranking(text))
    world.pods("web", 2, cpu=1)
    return world


@pytest.mark.parametrize(
    "text",
    [
        "10:\n  - .*\n50:\n  - .*large.*\n",
        "# spot first\r\n50:\r\n- arg # unanchored\r\n10: ['.*']\r\n",
        "\ufeff---\n50: [large]\n",
        '{"50": ["^large$"], "9": ["small"]}',
        "-5: [large]\n-20: ['.*']",
        "010: [large]\n9: [small]",
        "50: [large]\n10: [small]\n50: [nothing]",
        "50: [no, 1.10, '(?i)LARGE']\n60: []",
        "50: &best [large]\n40: *best",
    ],
)
def test_priorities_are_read_as_people_type_them(text):
    outcome = ranked(text).step()
    assert (outcome.grown, outcome.plan.problems) == ({"large": 1}, ())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (None, "does not exist"),
        ("", "`priorities` must map"),
        ("- large", "`priorities` must map"),
        ("high: [large]", "line 1: a priority must be an integer"),
        ("50: large", "priority 50 must have a list"),
        ("50: [[large]]", "priority 50 must have a list"),
        ("50:\n- '*large*'", "line 2: '*large*' is not an RE2 pattern"),
        ("50: ['(?!small)']", "not an RE2 pattern"),
        ("50:\n- *large", "line 2"),
        ("50:\n\t- large", "line 2"),
        pytest.param("[" * 5000, "nest", id="deep"),
        pytest.param("#" * 200_000, "longer than", id="long"),
        pytest.param(f"0: &a [{'x,' * 100}]\n" + "1: *a\n" * 100, "more than 2000 patterns", id="multiplied"),
    ],
)
def test_unreadable_priorities_are_named_in_one_line_and_let_all_groups_pass(text, named):
    outcome = ranked(text).step()
    (problem,) = outcome.plan.problems
    assert named in problem.message
    assert "\n" not in problem.message
    assert outcome.grown == {"small": 1}


@pytest.mark.parametrize(
    ("text", "rest", "grown"),
    [
        ("1: [medium, large]", (), "medium"),
        ("1: [medium, large]", ("cheapest",), "medium"),
        ("1: [nothing]", ("least-waste",), "small"),
    ],
)
def test_the_rest_of_the_chain_decides_within_a_priority(text, rest, grown):
    assert ranked(text, *rest).step().grown == {grown: 1}


@pytest.mark.parametrize("rest", [(), ("cheapest",), ("least-waste",)])
def test_what_the_preferred_group_cannot_hold_goes_to_the_next_in_the_same_pass(rest):
    world = ranked("3: [medium]\n2: [large]\n1: [small]", *rest)
    world.change("medium", max=2)
    world.pods("web", 20, cpu=1)
    assert world.step().grown == {"medium": 2, "large": 1}


@pytest.mark.parametrize("expander", EXPANDERS)
def test_balancing_evens_out_groups_that_are_alike(expander):
    world = zones(3, 1, 0, expander=(expander,), balance_similar_node_groups=True)
    world.pods("web", 8, cpu=3)
    assert world.step().grown == {"a": 1, "b": 3, "c": 4}


@pytest.mark.parametrize(
    ("difference", "settings", "balanced"),
    [
        ({"memory": "16200Mi"}, {}, True),
        ({"memory": "15Gi"}, {}, False),
        ({"cpu": 5}, {}, False),
        ({"labels": {ZONE: "b", "topology.k8s.aws/zone-id": "az2", "example.com/zone": "b"}}, {}, True),
        ({"labels": {ZONE: "a", "security-zone": "dmz"}}, {}, False),
        ({"labels": {"team": "x"}}, {}, False),
        ({"labels": {"team": "x"}}, {"balancing_ignore_label": ("team",)}, True),
        ({"cpu": 5}, {"balancing_label": ("kubernetes.io/os",)}, True),
        ({}, {"balancing_label": ("absent",)}, False),
    ],
)
def test_which_groups_are_alike(difference, settings, balanced):
    world = zones(0, balance_similar_node_groups=True, **settings)
    world.group("other", **difference)
    world.pods("web", 4, cpu=3)
    assert sorted(world.step().grown.values()) == ([2, 2] if balanced else [4])


def test_an_empty_group_is_like_a_sibling_whose_nodes_show_more_than_it_declares():
    world = zones(0, 0, balance_similar_node_groups=True)
    world.change("a", target=2)
    world.join("a", age=3600, cpu="3500m", labels={"pool": "a", ZONE: "a", "kernel": "6.1"})
    world.pods("web", 6, cpu=3)
    assert world.step().grown == {"a": 1, "b": 3}


def test_balancing_keeps_to_maximums_and_to_groups_that_fit():
    world = zones(0, 0, 0, balance_similar_node_groups=True)
    world.change("a", max=1)
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["c"]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    world.pods("web", 6, cpu=3, affinity=affinity)
    assert world.step().grown == {"a": 1, "b": 5}


@pytest.mark.parametrize("expander", EXPANDERS)
@pytest.mark.parametrize(("present", "more"), [((1, 1, 1), {}), ((0, 0, 0), {"minDomains": 3})])
def test_zone_spread_is_solved_across_groups_in_one_pass(expander, present, more):
    world = zones(*present, expander=(expander,))
    world.pods("web", 9, cpu=3, **spread("web", **more))
    assert [world.step().grown, world.step().grown] == [{"a": 3, "b": 3, "c": 3}, {}]


def test_a_zone_that_cannot_grow_bounds_what_the_others_buy():
    world = zones(1, 1, 1)
    world.change("c", max=2)
    world.pods("web", 12, cpu=3, **spread("web"))
    outcome = world.step()
    assert outcome.grown == {"a": 2, "b": 2, "c": 1}
    assert {group: reason.why for group, reason in outcome.ruled_out("web-9").items()} == {
        "a": ReasonCode.SPREAD,
        "b": ReasonCode.SPREAD,
        "c": ReasonCode.GROUP_AT_MAX,
    }


def test_pods_that_want_a_zone_each_buy_no_more_nodes_than_there_are_zones():
    world = zones(0, 0, 0)
    world.pods("db", 5, **apart("db", ZONE))
    assert [world.step().grown, world.step().grown] == [{"a": 1, "b": 1, "c": 1}, {}]


def test_workloads_that_spread_and_keep_apart_share_their_nodes_in_every_zone():
    world = World()
    for zone in "abc":
        for size, cpu, price in (("small", 2, 3), ("large", 8, 8)):
            world.group(f"{size}-{zone}", cpu=cpu, memory=f"{4 * cpu}Gi", labels={ZONE: zone}, price=price)
    for app in ("web", "api", "db", "queue"):
        world.pods(app, 6, cpu=2, **apart(app), **spread(app, minDomains=3))
    assert world.step().grown == {"large-a": 2, "large-b": 2, "large-c": 2}
