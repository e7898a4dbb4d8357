"""What Kueue's quotas are set to, and when they are left alone."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.groups import Failure, InstanceState, Pause
from autoscaler.model.nodes import ZONE
from autoscaler.model.reasons import ReasonCode
from autoscaler.model.units import parse_quantity
from tests.batch import BatchWorld, flavor, queue, reservation, resource_group
from tests.rig import GPU, daemon_set, node, taint, toleration


def one_queue(share="50%", size=0, basis=None, **settings):
    world = BatchWorld(**settings)
    world.group("work", size=size, cpu=8)
    world.add(daemon_set("agent", cpu=1), flavor("work"), queue("team", share, "work", basis=basis))
    return world


def cpu(world):
    world.step()
    return world.quotas("team")["work"]


def caveat(world):
    return world.plan().plan.quotas[0].resource_groups[0][0].figures[0].caveat.why


def test_a_quota_follows_bounds_templates_daemon_sets_and_flavors_and_is_written_once():
    world = one_queue()
    assert cpu(world) == "35"
    assert not world.step().plan.writes
    world.change("work", max=20)
    assert cpu(world) == "70"
    world.group("work", cpu=16, max=20)
    assert cpu(world) == "150"
    world.add(daemon_set("elsewhere", cpu=4, pool="other"), daemon_set("logs", cpu="500m"))
    assert cpu(world) == "145"
    world.add(flavor("work", labels={"pool": "other"}))
    assert cpu(world) == "0"


def test_a_group_that_spans_zones_is_shared_out_among_their_flavors():
    world = BatchWorld()
    world.group("wide", cpu=8, labels={ZONE: "a"})
    for size, zone in enumerate("abc", 1):
        world.change("wide", target=size)
        world.join("wide", age=3600, labels={ZONE: zone})
        world.add(flavor(zone, labels={ZONE: zone}))
    world.add(queue("team", "100%", resource_group("abc")))
    [figures] = world.step().plan.quotas
    assert world.quotas("team") == {"a": "32", "b": "24", "c": "24"}
    assert [(pool.group, pool.nodes) for pool in figures.resource_groups[0][1].supply.groups] == [("wide in b", 3)]


def test_a_quota_stays_the_same_while_its_group_grows():
    world = one_queue()
    world.step()
    world.pods("job", 3, cpu=7)
    assert not world.step().plan.writes
    world.join("work", 2)
    assert not world.step().plan.writes


def test_nodes_outside_groups_count_as_they_are_less_daemon_set_and_static_pods():
    world = one_queue("100%")
    mine = {"pool": "work"}
    world.add(node("metal", cpu=32, labels=mine), node("broken", labels=mine, ready=False), node("other"), age=3600)
    world.add(node("cordoned", labels=mine, unschedulable=True))
    world.pods("tenant", node="metal", cpu=20)
    assert cpu(world) == "101"
    world.pods("etcd", node="metal", kind=None, cpu=2, annotations={"kubernetes.io/config.mirror": "x"})
    assert cpu(world) == "99"


def test_the_current_basis_counts_live_nodes_only():
    world = one_queue("100%", basis="current")
    assert cpu(world) == "0"
    world.change("work", target=3)
    world.join("work", 2)
    assert cpu(world) == "14"


def test_a_group_that_cannot_grow_counts_at_its_present_size():
    world = one_queue("100%", size=2)
    world.change("work", pause=Pause.SCALE_DOWN)
    assert cpu(world) == "70"
    world.change("work", pause=Pause.ALL)
    assert cpu(world) == "14"
    world.change("work", pause=Pause.NONE, target=5, launch_failure=Failure("OutOfStock"))
    assert cpu(world) == "14"
    world.wait(301)
    assert cpu(world) == "70"


@pytest.mark.parametrize("limit", [{"max_nodes_total": 6}, {"cores_total": (0, 50)}, {"memory_total": (0, 96)}])
def test_cluster_limits_are_shared_out_among_the_groups_that_queues_use(limit):
    world = BatchWorld(**limit)
    for name, most in (("a", 20), ("b", 10), ("unused", 50)):
        world.group(name, cpu=8, max=most)
    world.add(flavor("a"), flavor("b"), queue("team", "100%", resource_group("ab")))
    world.step()
    assert world.quotas("team") == {"a": "32", "b": "16"}
    world.change("a", target=3)
    assert not world.step().plan.writes
    world.change("b", target=3)
    world.step()
    assert world.quotas("team") == {"a": "24", "b": "24"}


def test_a_node_counts_for_the_first_flavor_that_matches_its_labels_and_taints():
    world = BatchWorld()
    world.group("plain", cpu=1)
    world.group("spot", cpu=2, taints=[taint("spot", "yes")])
    world.group("arm", cpu=4, taints=[taint("arch")])
    world.group("reserved", cpu=8, taints=[taint("reserved")])
    world.add(
        flavor("any", labels={}),
        flavor("declares", labels={}, nodeTaints=[taint("spot", "yes")]),
        flavor("tolerates", labels={}, tolerations=[toleration("arch"), toleration("spot")]),
        queue("team", "100%", resource_group(["any", "declares", "tolerates"])),
    )
    world.step()
    assert world.quotas("team") == {"any": "10", "declares": "20", "tolerates": "40"}


def gpu_quotas(world, *flavors):
    world.add(queue("team", "100%", resource_group(flavors, ["cpu", GPU])))
    world.step()
    return {name: (world.quotas("team")[name], world.quotas("team", GPU)[name]) for name in flavors}


@pytest.mark.parametrize("key", [GPU, "dedicated"])
@pytest.mark.parametrize("limit", [{}, {"max_nodes_total": 4}])
def test_a_flavor_with_only_labels_counts_the_tainted_group_that_they_select(key, limit):
    world = BatchWorld(**limit)
    world.group("gpu", cpu=8, gpus=2, max=4, taints=[taint(key, "present")])
    world.add(flavor("gpu"))
    assert gpu_quotas(world, "gpu") == {"gpu": ("32", "8")}


def test_a_flavor_whose_nodes_are_all_tainted_counts_them_but_never_the_control_plane():
    world = BatchWorld()
    world.group("spot", taints=[taint("spot")])
    world.add(node("control", taints=[taint("node-role.kubernetes.io/control-plane")]))
    world.add(flavor("work", labels={}), queue("team", "100%", "work"))
    assert cpu(world) == "40"


def test_tainted_gpus_count_for_a_broad_flavor_unless_a_narrow_one_has_nothing_else():
    world = BatchWorld()
    world.group("plain", cpu=1)
    world.group("gpu", cpu=8, gpus=2, taints=[taint(GPU)])
    world.group("inference", cpu=8, gpus=2, taints=[taint(GPU), taint("inference")])
    world.add(flavor("any", labels={}), flavor("gpu"))
    assert gpu_quotas(world, "any") == {"any": ("90", "20")}
    assert gpu_quotas(world, "any", "gpu") == {"any": ("10", "0"), "gpu": ("80", "20")}


def test_a_tainted_node_that_gives_its_gpus_gives_its_cpu_to_another_resource_group():
    world = BatchWorld()
    world.group("plain", cpu=1)
    world.group("gpu", cpu=8, gpus=2, taints=[taint(GPU)])
    world.add(flavor("any", labels={}), flavor("gpu"), queue("team", "100%", "any", resource_group(["gpu"], [GPU])))
    world.step()
    assert (world.quotas("team"), world.quotas("team", GPU)) == ({"any": "90"}, {"gpu": "20"})


def test_a_taint_that_leaves_out_some_of_a_flavors_nodes_is_named():
    world = one_queue("100%")
    world.group("database", labels={"pool": "work"}, taints=[taint("database")])
    assert (cpu(world), caveat(world)) == ("70", ReasonCode.TAINT)


@pytest.mark.parametrize(("basis", "limit", "expected"), [(None, 0, "70"), (None, 3, "21"), ("current", 0, "7")])
def test_a_node_that_its_machine_does_not_name_yet_counts_once(basis, limit, expected):
    world = one_queue("100%", basis=basis, max_nodes_total=limit)
    world.change("work", target=1)
    machines = world.launch("work")
    world.set_instances("work", machines, provider_id="")
    world.step()
    world.wait(30)
    world.add(node("early", cpu=8, labels={"pool": "work"}, providerID="simulated://early"))
    assert cpu(world) == expected
    world.pods("job", node="early")
    world.restart()
    assert cpu(world) == expected
    world.set_instances("work", machines, provider_id="simulated://early", state=InstanceState.RUNNING)
    assert cpu(world) == expected


def test_a_node_outside_groups_is_held_back_only_if_it_joins_while_a_group_waits_and_not_for_long():
    world = one_queue("100%")
    world.add(node("old", cpu=11, labels={"pool": "work"}), age=10)
    world.change("work", target=1)
    assert cpu(world) == "80"
    world.add(node("new", cpu=11, labels={"pool": "work"}))
    assert cpu(world) == "80"
    world.wait(301)
    assert cpu(world) == "90"


def test_a_node_that_outlives_its_machine_does_not_count_on_top_of_its_group():
    world = one_queue("100%", size=1)
    assert cpu(world) == "70"
    world.change("work", target=0, instances=())
    assert [cpu(world), cpu(world)] == ["70", "70"]
    world.wait(300)
    assert cpu(world) == "77"


def test_the_nodes_of_a_group_that_cannot_be_read_do_not_count_on_top_of_it():
    world = one_queue("100%", size=2)
    assert cpu(world) == "70"
    del world.groups["work"]
    world.doubts = {"faulty": frozenset({"work"})}
    assert cpu(world) == "70"
    world.wait(3600)
    assert cpu(world) == "70"


def test_a_quota_is_worked_out_again_when_only_time_has_passed():
    """A starting node of no group is taken for the awaited one until its startup time is over."""
    world = one_queue("100%", max_nodes_total=3, max_node_startup_time=60)
    world.add(node("stuck", ready=False), age=10)
    world.change("work", target=1)
    assert [cpu(world), cpu(world), cpu(world)] == ["21"] * 3
    world.wait(60)
    assert cpu(world) == "14"


def test_a_node_gives_its_cpu_to_one_resource_group_and_its_gpus_to_another():
    world = BatchWorld()
    world.group("gpu", gpus=3, max=3)
    world.add(flavor("any", labels={}), flavor("gpu"), queue("team", "50%", "any", resource_group(["gpu"], [GPU])))
    world.step()
    assert (world.quotas("team"), world.quotas("team", GPU)) == ({"any": "6"}, {"gpu": "4"})


def test_a_quota_follows_admitted_workloads_down_and_is_never_raised_by_them():
    world = one_queue("100%")
    assert cpu(world) == "70"
    world.change("work", max=2)
    for total, borrowed, expected in ((60, 10, "50"), (90, 0, "50"), (30, 0, "30"), (0, 0, "14")):
        world.add(copy.deepcopy(world.objects["ClusterQueue", "team"]) | reservation("work", total, borrowed))
        assert cpu(world) == expected


def test_capacity_that_cannot_be_read_never_becomes_a_quota_of_zero():
    world = one_queue()
    assert cpu(world) == "35"
    world.change("work", template=None)
    assert cpu(world) == "35"
    world.restart()
    assert (cpu(world), caveat(world)) == ("35", ReasonCode.UNREADABLE_CAPACITY)
    del world.groups["work"]
    world.doubts = {"faulty": frozenset({"work"})}
    assert cpu(world) == "35"
    world.doubts, world.out_of_reach = {}, "machinedeployments"
    assert cpu(world) == "35"
    world.out_of_reach = ""
    assert cpu(world) == "0"


def test_an_unreadable_group_keeps_its_last_figure_and_stops_no_other_change():
    world = one_queue("100%")
    world.group("more", cpu=8, labels={"pool": "work"})
    assert cpu(world) == "140"
    world.change("more", template=None)
    world.change("work", max=5)
    assert cpu(world) == "105"


def test_a_missing_flavor_and_a_resource_that_no_node_reports_are_left_alone():
    world = BatchWorld()
    world.group("work")
    resources = ("cpu", "ephemeral-storage", GPU)
    world.add(flavor("work"), queue("team", "100%", resource_group(["missing", "work"], resources, nominal="7")))
    world.step()
    assert [world.quotas("team", name) for name in resources] == [
        {"missing": "7", "work": quota} for quota in ("40", "7", "0")
    ]
    assert caveat(world) is ReasonCode.NO_FLAVOR


@pytest.mark.parametrize(
    "share", ["", "60", "0.6", "101%", "-5%", "sixty%", "1e1%", "NaN%", "\u0666%", "9" * 5000 + "%"]
)
def test_a_bad_share_is_reported_and_not_written(share):
    plan = one_queue(share).plan().plan
    assert not plan.writes
    assert plan.quotas[0].trouble.why is ReasonCode.BAD_SHARE
    assert len(plan.problems[0].message) < 200


@given(st.text(st.characters(codec="utf-8")) | st.text("0159.% -e\u0663"), st.text("acemnrtuxi "))
def test_no_share_or_basis_stops_another_queue(share, basis):
    world = BatchWorld()
    for name in ("odd", "sound"):
        world.group(name, max=10, cpu=4)
        world.add(flavor(name))
    world.add(queue("odd", share, "odd", basis=basis), queue("sound", "50%", "sound"))
    world.step()
    assert world.quotas("sound") == {"sound": "20"}


def test_a_bad_basis_is_reported_and_not_written():
    plan = one_queue(basis="live").plan().plan
    assert (plan.writes, plan.quotas[0].trouble.why) == ((), ReasonCode.BAD_BASIS)


@pytest.mark.parametrize(("share", "expected"), [("0%", "0"), (" 12.5 %\n", "8750m"), ("33.333333%", "23333m")])
def test_a_share_is_rounded_down(share, expected):
    assert cpu(one_queue(share)) == expected


def test_shares_add_up_where_they_are_of_the_same_resource_of_the_same_nodes():
    world = one_queue("60%")
    world.group("other")
    world.add(flavor("alias", labels={"pool": "work"}), flavor("other"), queue("apart", "100%", "other"))
    world.add(queue("memory", "100%", resource_group(["work"], ["memory"])), queue("by-hand", None, "work"))
    world.add(queue("pool", "40.5%", "alias", kind="Cohort"))
    plan = world.step().plan
    assert {write.ref.name for write in plan.writes} == {"apart", "memory"}
    assert {one.queue.ref.name: one.trouble.have for one in plan.quotas if one.trouble} == {
        "team": 100.5,
        "pool": 100.5,
    }
    world.add(queue("pool", "40%", "alias", kind="Cohort"))
    assert (cpu(world), world.quotas("pool", kind="Cohort")) == ("42", {"alias": "28"})


def test_a_write_is_not_repeated_while_its_echo_is_on_its_way():
    world = one_queue()
    (write,) = world.plan().plan.writes
    world.written[write.ref.uid] = write
    assert not world.plan().plan.writes


def test_a_tool_that_keeps_reverting_the_quota_is_reported_and_given_ever_longer_rests():
    world = one_queue()

    def revert():
        world.edit("ClusterQueue", "team", lambda obj: obj.update(spec=queue("team", "50%", "work")["spec"]))
        return cpu(world)

    assert [cpu(world), revert(), revert(), revert()] == ["35", "35", "35", "1"]
    assert world.plan().plan.quotas[0].trouble.why is ReasonCode.REVERTED
    world.wait(300)
    assert [cpu(world), revert()] == ["35", "1"]
    world.wait(599)
    assert cpu(world) == "1"
    world.wait(1)
    assert cpu(world) == "35"
    world.wait(3600)
    assert revert() == "35"


def test_figures_are_worked_out_again_only_when_something_behind_them_has_changed():
    world = one_queue(size=2)
    world.add(node("metal", labels={"pool": "work"}))
    world.step()
    (first,) = world.step().plan.quotas
    world.pods("web", node="metal")
    world.wait(5)
    assert world.step().plan.quotas[0] is first


def amounts(resources):
    names = ("nominalQuota", "borrowingLimit", "lendingLimit")
    return {name: parse_quantity(resources["name"], resources[name]) for name in names if name in resources}


@st.composite
def queues(draw):
    """Any that Kueue's webhook would take."""
    kind, in_cohort = draw(st.sampled_from(["ClusterQueue", "Cohort"])), draw(st.booleans())
    resources, flavors = draw(st.permutations(["cpu", "memory", "pods", GPU])), draw(st.permutations("abcd"))
    cut = draw(st.integers(1, 4))
    groups = [resource_group(flavors[part], resources[part]) for part in (slice(cut), slice(cut, 4)) if flavors[part]]
    held = []
    for entry in (entry for group in groups for entry in group["flavors"]):
        for quota in entry["resources"]:
            nominal = draw(st.integers(0, 200))
            quota["nominalQuota"] = draw(st.sampled_from([nominal, str(nominal), f"{nominal}000m"]))
            for name, most in (("borrowingLimit", 500), ("lendingLimit", nominal if kind == "ClusterQueue" else 500)):
                if in_cohort and draw(st.booleans()):
                    quota[name] = str(draw(st.integers(0, most)))
        usage = [{"name": one["name"], "total": draw(st.integers(0, 250))} for one in entry["resources"]]
        held.append({"name": entry["name"], "resources": usage})
    parent = {"cohortName" if kind == "ClusterQueue" else "parentName": "all"} if in_cohort else {}
    made = queue("team", f"{draw(st.integers(0, 100))}%", *groups, kind=kind, fairSharing={"weight": "2"}, **parent)
    return made | {"status": {"flavorsReservation": held if kind == "ClusterQueue" and draw(st.booleans()) else []}}


@given(queues(), st.lists(st.tuples(st.integers(0, 30), st.integers(1, 8), st.integers(0, 2)), min_size=3, max_size=3))
def test_every_write_keeps_the_webhooks_rules_and_changes_nothing_but_quotas(before, groups):
    world = BatchWorld()
    for name, (most, cores, gpus) in zip("abc", groups, strict=True):
        world.group(name, max=most, cpu=cores, gpus=gpus)
    world.add(daemon_set("agent", cpu="1500m"), *map(flavor, "abcd"), before)
    world.step()
    assert not world.step().plan.writes
    after = copy.deepcopy(world.objects[before["kind"], "team"])
    held = {(f["name"], r["name"]): r for f in before["status"]["flavorsReservation"] for r in f["resources"]}
    for old_group, group in zip(before["spec"]["resourceGroups"], after["spec"]["resourceGroups"], strict=True):
        for old_entry, entry in zip(old_group["flavors"], group["flavors"], strict=True):
            assert [one["name"] for one in entry["resources"]] == group["coveredResources"]
            for old, new in zip(old_entry["resources"], entry["resources"], strict=True):
                was, now = amounts(old), amounts(new)
                assert now.keys() == was.keys() and min(now.values()) >= 0
                assert now.get("borrowingLimit") == was.get("borrowingLimit")
                if "lendingLimit" in was:
                    valid = min(was["lendingLimit"], now["nominalQuota"])
                    assert now["lendingLimit"] == (valid if before["kind"] == "ClusterQueue" else was["lendingLimit"])
                reserved = parse_quantity(new["name"], held.get((entry["name"], new["name"]), {}).get("total", 0))
                assert now["nominalQuota"] >= min(reserved, was["nominalQuota"])
                new.update({name: old[name] for name in was})
    assert after["spec"] == before["spec"]
