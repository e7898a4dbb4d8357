"""CapacityBuffers: headroom as pods that exist only in the plan."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.batch import BatchWorld, buffer, request, resource_quota, template
from tests.rig import deployment, stateful_set
from tests.rig.builders import condition

CONTROLLED = {"ReadyForProvisioning=True", "LimitedByQuotas=False"}
QUICK = {"scale_down_unneeded_time": 20, "scale_down_delay_after_add": 0}


def with_buffer(replicas=3, most=10, **flags):
    world = BatchWorld(**QUICK, **flags)
    world.group("work", max=most)
    world.add(template("chunk", cpu=3), buffer("spare", "chunk", replicas=replicas))
    return world


def status(world, name="spare"):
    return world.objects["CapacityBuffer", f"default/{name}"]["status"]


def test_a_buffers_nodes_survive_scale_down_and_a_restart_and_go_when_it_is_deleted():
    world = with_buffer()
    assert world.step().grown == {"work": 3}
    assert (status(world)["replicas"], status(world)["podTemplateRef"]) == (3, {"name": "chunk"})
    assert set(world.conditions("spare", kind="CapacityBuffer")) == {*CONTROLLED, "Provisioning=True"}
    world.join("work")
    world.restart()
    world.run(200)
    plan = world.step().plan
    assert (world.targets, plan.unneeded, plan.writes, plan.pods) == ({"work": 3}, {}, (), ())
    assert "spare" in str(plan.nodes["work-0"])
    world.delete("CapacityBuffer", "default/spare")
    world.run(100)
    assert world.targets == {"work": 0}


def test_real_pods_and_requests_come_first_and_the_buffer_refills_behind_them():
    world = with_buffer(most=5)
    world.step()
    world.join("work")
    world.pods("web", node="work-0", cpu=3)
    assert world.step().grown == {"work": 1}
    world.pods("late", 2, cpu=3)
    world.add(request("gang", {"chunk": 2}))
    outcome = world.step()
    assert outcome.grown == {"work": 1}
    assert {verdict.reason.code for verdict in outcome.plan.pods} == {"FitsNode"}
    assert world.conditions("gang")["Provisioned=False"] == "CapacityIsProvisioning"
    assert "max node group size" in world.conditions("spare", "message", "CapacityBuffer")["Provisioning=True"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"percentage": 25}, 3),
        ({"percentage": 25, "replicas": 5}, 5),
        ({"percentage": 100, "replicas": 5, "limits": {"cpu": "13", "memory": "1Ti"}}, 6),
        ({"limits": {"cpu": "5"}}, 2),
        ({"replicas": 0}, 0),
    ],
)
def test_the_count_is_the_larger_of_replicas_and_percentage_up_to_the_limits(spec, expected):
    world = BatchWorld()
    world.group("work", cpu=2)
    world.add(deployment("web", 9, cpu=2), buffer("spare", deployment="web", **spec))
    assert world.step().grown.get("work", 0) == status(world)["replicas"] == expected


def test_a_buffer_follows_the_workload_that_it_names():
    world = BatchWorld()
    world.group("work")
    reference = {"apiGroup": "apps", "kind": "StatefulSet", "name": "db"}
    world.add(stateful_set("db", 2, cpu=3), buffer("spare", scalableRef=reference, percentage=50))
    assert world.step().grown == {"work": 1}
    world.edit("StatefulSet", "default/db", lambda obj: obj["spec"].update(replicas=6))
    assert world.step().grown == {"work": 2}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"template": "missing", "replicas": 1}, "PodTemplate default/missing does not exist"),
        ({"template": "chunk", "replicas": 2**31 - 1}, "up to 50000"),
        ({"template": "chunk", "replicas": 9, "limits": {"requests.cpu": 4}}, "its limits name no resource"),
        ({"template": "chunk"}, "it needs replicas"),
        ({"scalableRef": {"apiGroup": "argoproj.io", "kind": "Rollout", "name": "x"}}, "Rollout.argoproj.io is none"),
    ],
)
def test_a_bad_buffer_says_why_and_stops_no_other(spec, message):
    world = with_buffer()
    world.add(buffer("bad", **spec), buffer("foreign", "chunk", replicas=4, provisioningStrategy="example.com/standby"))
    assert world.step().grown == {"work": 3}
    assert message in world.conditions("bad", "message", "CapacityBuffer")["ReadyForProvisioning=False"]
    assert not world.conditions("foreign", kind="CapacityBuffer")


def of_class(operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}
    }


@pytest.mark.parametrize(
    ("quota", "expected"),
    [
        ({"hard": {"cpu": "10"}, "used": {"cpu": "1500m"}}, 2),
        ({"hard": {"requests.cpu": "4", "cpu": "100"}}, 1),
        ({"hard": {"cpu": "3"}, "used": {"cpu": "5"}}, 0),
        ({"hard": {"limits.cpu": "1", "pods": "1", "requests.storage": "0", "requests.example.com/fpga": "0"}}, 5),
        ({"hard": {"cpu": "3"}, "namespace": "other"}, 5),
        ({"hard": {"cpu": "3"}, "scopes": ["NotTerminating", "NotBestEffort"]}, 1),
        ({"hard": {"cpu": "3"}, "scopes": ["Terminating"]}, 5),
        ({"hard": {"cpu": "3"}, "scopes": ["CrossNamespacePodAffinity"]}, 5),
        ({"hard": {"cpu": "3"}, **of_class("In", "high")}, 1),
        ({"hard": {"cpu": "3"}, **of_class("NotIn", "high")}, 5),
    ],
)
def test_a_buffer_keeps_no_room_for_pods_that_a_resource_quota_would_refuse(quota, expected):
    world = with_buffer(5)
    world.add(template("chunk", cpu=3, priorityClassName="high"), resource_quota("team", **quota))
    assert world.step().grown.get("work", 0) == status(world)["replicas"] == expected
    assert f"LimitedByQuotas={expected < 5}" in world.conditions("spare", kind="CapacityBuffer")


def test_buffers_share_a_resource_quota_oldest_first():
    world = with_buffer()
    world.wait(10)
    world.add(buffer("later", "chunk", replicas=3), resource_quota("team", {"cpu": "12"}))
    assert world.step().grown == {"work": 4}
    assert (
        world.conditions("later", "message", "CapacityBuffer")["LimitedByQuotas=True"] == "1 of its 3 pods fit in team"
    )


def test_a_buffer_neither_buys_nor_loses_nodes_before_the_resource_quotas_have_been_listed():
    world = with_buffer()
    world.change("work", target=1)
    world.join("work")
    world.doubts = dict.fromkeys(("lagging", "unlisted"), frozenset({"ResourceQuota"}))
    world.run(100)
    assert world.targets == {"work": 1}


def test_the_controller_alone_buys_nothing():
    world = with_buffer(capacity_buffer_pod_injection_enabled=False)
    assert not world.step().grown
    assert set(world.conditions("spare", kind="CapacityBuffer")) == CONTROLLED


def test_injection_alone_goes_by_the_status_that_another_controller_wrote_and_keeps_it():
    world = with_buffer(capacity_buffer_controller_enabled=False)
    assert not world.step().grown
    theirs = {"replicas": 2, "podTemplateRef": {"name": "chunk"}, "novelty": 1}
    conditions = [condition("ReadyForProvisioning", True) | {"observedGeneration": 1}]
    world.edit("CapacityBuffer", "default/spare", lambda obj: obj.update(status=theirs | {"conditions": conditions}))
    assert world.step().grown == {"work": 2}
    assert theirs.items() <= status(world).items()
    assert status(world)["conditions"][0] == conditions[0]


def test_no_node_goes_before_the_buffers_have_been_listed_but_pods_get_nodes():
    world = BatchWorld(**QUICK)
    world.group("work", size=2)
    world.group("other")
    world.doubts = dict.fromkeys(("lagging", "unlisted"), frozenset({"CapacityBuffer"}))
    world.pods("web", pool="other")
    world.run(100)
    assert world.targets == {"work": 2, "other": 1}


def test_a_buffer_is_sized_again_when_only_time_has_passed():
    """A new node is credited with its template's labels for 90 seconds. This one never gets the label."""
    world = BatchWorld()
    world.group("work", size=3, labels={"disk": "fast"})
    world.add(template("chunk", cpu=3, nodeSelector={"disk": "fast"}), buffer("spare", "chunk", replicas=4))
    world.step()
    world.join("work", labels={"pool": "work"})
    world.run(80)
    assert world.targets == {"work": 4}
    world.wait(10)
    assert world.step().grown == {"work": 1}


def test_consolidation_does_not_trade_a_buffers_room_away():
    world = BatchWorld(**QUICK, consolidate=True)
    world.group("large", cpu=16, size=1, price=1.0)
    world.group("small", cpu=4, price=0.4)
    world.pods("web", node="large-0", cpu=3)
    world.add(template("chunk", cpu=3), buffer("spare", "chunk", replicas=4))
    world.run(300)
    assert world.targets == {"large": 1, "small": 0}


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(1, 14), st.integers(1, 6)), min_size=1, max_size=4),
    st.lists(st.integers(1, 4), max_size=3),
)
def test_buffers_never_make_scale_up_and_scale_down_undo_each_other(shapes, tenants):
    world = BatchWorld(**QUICK)
    world.group("large", cpu=8, max=30)
    for name, cpu in zip(world.group("small", size=len(tenants), max=30), tenants, strict=True):
        world.pods(
            "tenant", node=name, cpu=cpu, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        )
    for number, (cpu, memory, count) in enumerate(shapes):
        world.add(
            template(f"t{number}", cpu=cpu, memory=f"{memory}Gi"), buffer(f"b{number}", f"t{number}", replicas=count)
        )
    history = []
    for _ in range(24):
        world.run(10)
        for name in world.groups:
            world.join(name)
        history.append(world.targets)
    assert all(targets == history[-1] for targets in history[12:])


def test_a_template_with_an_ephemeral_volume_gets_its_headroom():
    world = BatchWorld()
    world.group("work")
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
    world.add(template("chunk", cpu=3, volumes=[scratch]), buffer("spare", "chunk", replicas=2))
    assert world.step().grown == {"work": 2}
